"""The mean flow in a measured plane, and its bad vectors."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hpcxai.flow.blocks import Estimate, Means
from hpcxai.flow.statistics import MeanFlow
from hpcxai.report.flow_results import FlowResults
from hpcxai.report.plot import INTERVALS, Draw, Headline, Plot, curve, long_form, panels


def plane_section(results: FlowResults) -> Iterator[Draw]:
    return (partial(draw, results) for draw in (plane_profiles, flagged_vectors))


def plane_profiles(results: FlowResults) -> Plot:
    grid, measured = results.grid, results.statistics["flagged"].sum(axis=0) < 1 - 1e-9

    def measure(means: Means) -> np.ndarray:
        flow = MeanFlow.of_moments(means)
        return np.where(measured, [flow.velocity[0], flow.rms[0]], np.nan)[:, :, 0]

    (velocity, rms), (velocity_margin, rms_margin) = results.flow_blocks.estimate(measure)
    figure, (field, mean, intensity) = panels(3, height=2.6)
    image = field.pcolormesh(grid.x.points, grid.y.points, velocity, cmap="viridis", rasterized=True)
    figure.colorbar(image, label="$U/V$")
    field.set(xlabel="$x/D$", ylabel="$y/D$")
    for column in (len(grid.x) * share // 6 for share in (1, 3, 5)):
        y, label = grid.y.points, f"$x/D = {grid.x.points[column]:.2f}$"
        line = curve(mean, y, Estimate(velocity[:, column], velocity_margin[:, column]), label=label)
        curve(intensity, y, Estimate(rms[:, column], rms_margin[:, column]))
        field.axvline(grid.x.points[column], color=line.get_color(), linewidth=0.8)
    mean.set(xlabel="$y/D$", ylabel="$U/V$")
    intensity.set(xlabel="$y/D$", ylabel=r"$u_\mathrm{rms}/V$")
    figure.legend(loc="outside upper right", ncols=3)
    table = long_form(
        ("x", grid.x.points),
        ("y", grid.y.points),
        U=velocity,
        u_rms=rms,
        U_margin=velocity_margin,
        u_rms_margin=rms_margin,
    )
    caption = (
        f"Mean streamwise velocity over the valid vectors of {len(results.series)} frames, and profiles at three "
        "stations. D is the nozzle's diameter and V its exit speed; the picture is turned so that x is streamwise. "
        + INTERVALS
    )
    return Plot("mean_profiles", caption, figure, table)


def flagged_vectors(results: FlowResults) -> Plot:
    grid, shares = results.grid, results.statistics["flagged"][:, :, 0]
    figure, axes = panels(2, height=2.6)
    for panel, share, title in zip(axes, shares, ("invalid in the files", "outliers"), strict=True):
        limit = max(1.0, 100 * share.max())
        image = panel.pcolormesh(
            grid.x.points, grid.y.points, 100 * share, cmap="Reds", vmin=0, vmax=limit, rasterized=True
        )
        figure.colorbar(image, label="% of frames")
        panel.set(xlabel="$x/D$", ylabel="$y/D$", title=title)
    invalid, outliers = (f"{share.sum() * len(results.series):,.0f} vectors ({share.mean():.2%})" for share in shares)
    caption = (
        f"{invalid} are flagged, masked or missing in the files, and {outliers} are outliers. They are filled in for "
        "the network, and stay out of means, losses and structures."
    )
    table = long_form(("x", grid.x.points), ("y", grid.y.points), invalid=shares[0], outlier=shares[1])
    text = (
        f"A measured plane, in {len(results.series):,} frames of {len(grid.x)} × {len(grid.y)} vectors, of which "
        f"{shares.sum(axis=0).mean():.2%} are invalid or outliers."
    )
    return Plot("flagged_vectors", caption, figure, table, [Headline("Flow", text)])
