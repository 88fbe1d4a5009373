"""From the files of your own DNS and your own trained network to structures and a report.

python own_dns.py    # in a folder with own_dns.toml, dns/field_NUMBER.npz and weights.pt
"""

from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

import hpcxai as hx

# Your network, in your own units and axis order. This one predicts the next snapshot's velocity.
network = torch.nn.Sequential(torch.nn.Conv3d(3, 8, 3, padding=1), torch.nn.Tanh(), torch.nn.Conv3d(8, 3, 1))
network.load_state_dict(torch.load("weights.pt", weights_only=True))

files = {int(path.stem.split("_")[1]): path for path in Path("dns").glob("field_*.npz")}
numbers = sorted(files)[-4:]  # snapshots that the network was not trained on

Path("maps").mkdir(exist_ok=True)
for number, next_number in pairwise(numbers):
    velocity, later = np.load(files[number])["velocity"], np.load(files[next_number])["velocity"]
    mean_flow = velocity.mean(axis=(1, 3), keepdims=True)  # over x and z
    phi = hx.gradient_shap(network, velocity, later, baseline=mean_flow)
    np.save(f"maps/phi_{number}.npy", phi.values)

# Imports the DNS and the maps, and finds their structures and the classical ones.
report = hx.write_report("own_dns.toml")
print(report)
