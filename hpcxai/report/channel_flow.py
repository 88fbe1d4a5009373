"""A channel's mean profiles, budget and history, in wall units."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline

from hpcxai.flow.blocks import Estimate, Means
from hpcxai.flow.budget import TERMS
from hpcxai.flow.quantities import quantity
from hpcxai.flow.statistics import MeanFlow, WallUnits
from hpcxai.report.flow_results import FlowResults
from hpcxai.report.plot import (
    INTERVALS,
    Draw,
    Headline,
    Plot,
    Table,
    against_height,
    curve,
    panels,
    with_margin,
    with_margins,
)

VELOCITIES = ("U_plus", "u_rms_plus", "v_rms_plus", "w_rms_plus", "uv_plus")


def channel_section(results: FlowResults) -> Iterator[Draw]:
    return (partial(draw, results) for draw in (channel_summary, profiles, budget, history))


def wall_profiles(results: FlowResults, means: Means) -> pd.DataFrame:
    """In the wall units of these same means."""
    mean = MeanFlow.of_moments(means)
    wall = WallUnits.of(mean.velocity, results.grid, results.series.viscosity)
    velocities = [results.profile(mean.velocity[0]), *np.sqrt(results.profile(mean.rms**2))]
    velocities.append(results.profile(mean.stresses[0, 1], sign=-1) / wall.velocity)
    terms = {name: results.profile(means[name]) / wall.power for name in TERMS}
    return pd.DataFrame(
        {"y_plus": results.grid.wall_distance[results.half] / wall.length}
        | {name: values / wall.velocity for name, values in zip(VELOCITIES, velocities, strict=True)}
        | {**terms, "sum": sum(terms.values())}
    )


def headline_numbers(profiles: pd.DataFrame, re_tau: float) -> pd.Series:
    """Of ours and of published profiles alike. Splines find the peaks and the centre between the points."""
    y = np.linspace(0, re_tau, 4001)
    fine = pd.DataFrame(CubicSpline(profiles["y_plus"], profiles.to_numpy())(y), columns=profiles.columns)
    return pd.Series(
        {
            "Re_τ": re_tau,
            "Bulk U⁺": np.trapezoid(fine["U_plus"], y) / re_tau,
            "Centre U⁺": fine["U_plus"].iloc[-1],
            **{f"Peak rms {name}⁺": fine[f"{name}_rms_plus"].max() for name in "uvw"},
            "Peak production": fine["production"].max(),
            "Wall dissipation": -profiles["dissipation"].iloc[0],
            "Budget residual": profiles["sum"].abs().max() / fine["production"].max(),
        }
    )


def headlines(results: FlowResults) -> dict[str, Estimate]:
    def measure(means: Means) -> pd.Series:
        wall = WallUnits.of(MeanFlow.of_moments(means).velocity, results.grid, results.series.viscosity)
        return headline_numbers(wall_profiles(results, means), results.grid.y.length / 2 / wall.length)

    values, margins = results.flow_blocks.estimate(measure)
    return {name: Estimate(value, margin) for (name, value), margin in zip(values.items(), margins, strict=True)}


def estimated_profiles(results: FlowResults) -> dict[str, Estimate]:
    values, margins = results.flow_blocks.estimate(partial(wall_profiles, results))
    return {name: Estimate(values[name].to_numpy(), margin) for name, margin in zip(values, margins.T, strict=True)}


def resolution(results: FlowResults) -> tuple[float, float]:
    """Δx⁺ and Δz⁺ of the modes that are kept, as the literature states them."""
    padding = 1 if results.study.source else 1.5
    x, z = (padding * axis.weights[0] / results.wall.length for axis in (results.grid.x, results.grid.z))
    return x, z


def case(results: FlowResults) -> dict[str, str]:
    grid, wall, times = results.grid, results.wall, results.statistics["history"][:, 0]
    return {
        "Box, wall units": f"{grid.x.length / wall.length:.0f} × {grid.z.length / wall.length:.0f}",
        "Δx⁺, Δz⁺": "{:.1f}, {:.1f}".format(*resolution(results)),
        "Duration t⁺": f"{np.ptp(times) / wall.time:.0f}",
        "Correlation time t⁺": f"{results.correlation_time / wall.time:.0f}",
    }


def channel_summary(results: FlowResults) -> Table:
    numbers = headlines(results)
    residual = numbers.pop("Budget residual").value
    values = case(results) | {name: with_margin(each) for name, each in numbers.items()}
    caption = (
        f"{len(results.series)} snapshots, in wall units of the measured friction. The residual is the largest sum "
        f"of the averaged terms, over peak production. Intervals here and below are 95%, from blocks in time that "
        "last several correlation times of the mean k."
    )
    y, z, x = results.grid.shape
    text = (
        f"A channel at Re_τ {values['Re_τ']}, in {len(results.series):,} snapshots of {x} × {y} × {z} points. Its "
        f"TKE budget closes to {residual:.1%} of peak production."
    )
    table = pd.DataFrame([values | {"Budget residual": f"{residual:.1%}"}])
    return Table("flow_summary", caption, table, [Headline("Flow", text)])


def profiles(results: FlowResults) -> Plot:
    table, y = estimated_profiles(results), results.y_plus
    figure, axes = panels(3)
    mean, rms, shear = axes
    curve(mean, y, table["U_plus"], label="DNS")
    viscous = np.geomspace(0.8, 12)
    mean.plot(viscous, viscous, "k:", linewidth=0.8, label="$U^+ = y^+$")
    against_height(mean, y, "$U^+$")
    for name in "uvw":
        curve(rms, y, table[f"{name}_rms_plus"], label=f"${name}$")
    curve(shear, y, table["uv_plus"], -1, label=r"$-\langle uv \rangle^+$")
    shear.plot(y, 1 - y / results.re_tau, "k:", linewidth=0.8, label="total, $1 - y/h$")
    for panel, label in ((rms, "rms velocity / $u_\\tau$"), (shear, "shear stress / $\\tau_w$")):
        panel.set(xlabel="$y^+$", ylabel=label, xlim=(0, y[-1]), ylim=(0, None))
    for panel in axes:
        panel.legend()
    caption = f"Mean velocity, rms velocities and Reynolds shear stress. {INTERVALS}"
    return Plot("profiles", caption, figure, with_margins({name: table[name] for name in VELOCITIES}, y_plus=y))


def budget(results: FlowResults) -> Plot:
    table, y = estimated_profiles(results), results.y_plus
    figure, (axes,) = panels(1, height=3)
    for name in TERMS:
        curve(axes, y, table[name], label=f"${quantity(name).symbol}$")
    curve(axes, y, table["sum"], color="k", linestyle="--", linewidth=0.8, label="sum")
    axes.set(xlabel="$y^+$", ylabel=r"gain of $k$, in $u_\tau^4/\nu$", xlim=(0, y[-1]))
    axes.legend(ncols=2)
    caption = (
        "The averaged TKE budget: production P, turbulent transport T, velocity-pressure-gradient Π, viscous "
        f"diffusion V and dissipation ε. Convection C and the instantaneous term I average to zero. {INTERVALS}"
    )
    return Plot("budget", caption, figure, with_margins({name: table[name] for name in (*TERMS, "sum")}, y_plus=y))


def history(results: FlowResults) -> Plot:
    time, friction, bulk, energy = results.statistics["history"].T
    wall = results.wall
    table = pd.DataFrame(
        {
            "t_plus": time / wall.time,
            "re_tau": results.re_tau * friction / wall.velocity,
            "bulk_velocity_plus": bulk / wall.velocity,
            "k_plus": energy / wall.velocity**2,
        }
    )
    figure, axes = panels(3, height=1.8)
    for panel, column, label in zip(axes, table.columns[1:], (r"$Re_\tau$", "$U_b^+$", "$k^+$"), strict=True):
        panel.plot(table["t_plus"], table[column], linewidth=0.9)
        panel.update_datalim([(table["t_plus"][0], table[column].mean() * share) for share in (0.99, 1.01)])
        panel.set(xlabel="$t^+$", ylabel=label)  # The least range keeps a constant from showing its rounding.
    caption = "Friction, bulk velocity and mean TKE of each snapshot. A drift means that the transient was too short."
    return Plot("history", caption, figure, table)
