"""Train a torch module of your own on a study's flow, explain it, and find its structures.

python own_model.py STUDY.toml
"""

import sys

import torch

import hpcxai as hx

TARGET = "production"

run = hx.open_run(sys.argv[1])  # after `hpcxai simulate` or `hpcxai import`
flow = run.flow
pairs = [n for n in flow.indices if n + 1 in flow.indices]
training, unseen = pairs[: len(pairs) * 3 // 4], pairs[-2:]

# Any module from (batch, component, y, z, x) to (batch, target component, y, z, x).
torch.manual_seed(0)
network = torch.nn.Sequential(
    torch.nn.Conv3d(len(flow.components), 8, 3, padding=1), torch.nn.Tanh(), torch.nn.Conv3d(8, 1, 1)
)
model = hx.wrap_network(network, flow, TARGET, training=training)  # adds the scaling: physical units in and out


def pair(n):
    """A snapshot's velocity, and the next one's target."""
    return flow.read(n), run.quantity(TARGET, n + 1, model.scaling.mean)


optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for n in training * 3:
    velocity, later = map(torch.from_numpy, pair(n))
    optimizer.zero_grad()
    ((model(velocity[None]) - later) / model.output_scale).square().mean().backward()
    optimizer.step()

# The same as a section [own.mine] with this path in the study file. Our own networks are left out.
study = run.study.with_overrides([f"own.mine.path={run.study.folder / 'my_maps'}", "train.targets=[]"])
for n in unseen:
    phi = hx.gradient_shap(model, *pair(n), baseline=model.mean_velocity)
    print(f"snapshot {n}: {phi.samples} gradients, estimated error {phi.relative_error:.1%}")
    hx.save_map(study, "mine", n, phi.values)

structures = hx.all_structures(study)["own", "mine"]
print(structures.table[["snapshot", "label", "volume_plus", "y_plus_min", "mean_attribution"]].head())
