"""Redraw the report's budget figure in your own style, from its numbers.

python redraw_figure.py STUDY.toml    # writes budget.pdf here
"""

import sys

import matplotlib.pyplot as plt
import pandas as pd

import hpcxai as hx

# Each figure of the report has a CSV of the same name. A column NAME_margin is half of NAME's 95% interval.
numbers = pd.read_csv(hx.Study.load(sys.argv[1]).folder / "report" / "budget.csv")

with plt.rc_context({"font.family": "serif", "xtick.direction": "in", "ytick.direction": "in"}):
    figure, axes = plt.subplots(figsize=(3.4, 2.4), layout="constrained")
    for term, dashes in {"production": "-", "dissipation": "--", "viscous_diffusion": ":"}.items():
        y, mean, margin = numbers["y_plus"], numbers[term], numbers[f"{term}_margin"]
        axes.plot(y, mean, dashes, color="black", label=term.replace("_", " "))
        axes.fill_between(y, mean - margin, mean + margin, color="0.85")
    axes.set(xlabel="$y^+$", ylabel=r"gain, in $u_\tau^4/\nu$", xlim=(0, 60))
    axes.legend(frameon=False)
    figure.savefig("budget.pdf")
