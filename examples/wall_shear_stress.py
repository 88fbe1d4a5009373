"""Add a quantity, and use it as a network's target, as a criterion for structures, and as an average over them.

python wall_shear_stress.py STUDY.toml
"""

import sys

import hpcxai as hx


def wall_shear_stress(flow: hx.Fluctuations):
    """τ' = ν ∂u'/∂n on the nearer wall. A quantity fills the grid, so every height repeats its wall's value."""
    slope = flow.d("y")[0]  # ∂u'/∂y, (y, z, x)
    lower_half = flow.like_fields(flow.grid.away_from_wall) > 0
    return flow.viscosity * flow.xp.where(lower_half, slope[0], -slope[-1])  # xp is numpy, or CuPy on a GPU


hx.register_quantity(
    hx.Quantity("wall_shear_stress", wall_shear_stress, symbol=r"\tau_w", dimensions=(2, 0), mirrors_as="scalar")
)

study = hx.Study.load(
    sys.argv[1],
    [
        "train.targets=[wall_shear_stress]",
        "structures.classical=[wall_shear_stress]",  # where |τ'| > H standard deviations
        "structures.averages=[wall_shear_stress]",
    ],
)
hx.train(study)  # after `hpcxai simulate` or `hpcxai import`
hx.explain(study)
found = hx.all_structures(study)

drivers, patches = found["gradient_shap", "wall_shear_stress"], found["classical", "wall_shear_stress"]
print(f"{len(drivers.table)} structures drive the wall shear stress, with H = {drivers.threshold:.2f}")
print(patches.table[["snapshot", "x_extent", "z_extent", "mean_wall_shear_stress"]].head())
