"""Explain a study's network with another of Captum's methods, and compare that with gradient SHAP.

python captum_method.py STUDY.toml
"""

import sys

import xarray as xr

import hpcxai as hx

run = hx.open_run(sys.argv[1])  # a finished study
target = run.study.train.targets[0]

# In the study, where the maps go on to structures and the report like any others.
settings = [
    f"train.targets=[{target}]",
    "explain.methods=[gradient_shap,captum]",
    "explain.captum.method=IntegratedGradients",
    "explain.captum.options={n_steps = 8}",
]
maps = hx.explain(run.study, *settings)
ours, captums = maps["gradient_shap", target].to_xarray(), maps["captum", target].to_xarray()
correlation = float(xr.corr(ours["u"], captums["u"]))
print(f"The two methods' maps of u correlate by {correlation:.2f}")

# Or on arrays, for one snapshot.
model, n = hx.train(run.study)[target], maps["captum", target].indices[0]
velocity, later = run.flow.read(n), run.quantity(target, n + model.horizon, model.scaling.mean)
phi = hx.captum_attribution("IntegratedGradients", model, velocity, later, baseline=model.mean_velocity, n_steps=8)
print(phi.values.shape)
