"""Find the structures of any field: here, of the fluctuation's kinetic energy.

python label_field.py STUDY.toml
"""

import sys

import numpy as np

import hpcxai as hx

run = hx.open_run(sys.argv[1])
grid, n = run.flow.grid, run.flow.indices[-1]

energy = (run.quantity("velocity", n) ** 2).sum(axis=0) / 2  # any array (y, z, x) will do
field = energy / energy.mean()

# The threshold with the most structures. They join across the periodic edges, and not across the walls.
sweep = hx.percolation(field, np.geomspace(0.5, 8, 40), periodic=grid.periodic, volumes=grid.cell_volumes)
labels, count = hx.label(field > sweep.best, periodic=grid.periodic)

volumes = np.bincount(labels.ravel(), np.broadcast_to(grid.cell_volumes, grid.shape).ravel())[1:]
print(f"H = {sweep.best:.2f}: {count} structures, of which the largest has {volumes.max() / volumes.sum():.0%}")
