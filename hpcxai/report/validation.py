"""A page with a channel's statistics over published ones."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

from hpcxai.flow.budget import TERMS
from hpcxai.report.cautions import short_series
from hpcxai.report.channel_flow import budget, case, headline_numbers, headlines, history, profiles
from hpcxai.report.flow_results import FlowResults
from hpcxai.report.page import save, write_page
from hpcxai.report.plot import Headline, Plot, Table, with_margin
from hpcxai.store.published import Published
from hpcxai.study import Study

LIMITS = {
    "Re_τ": 0.02,
    "Bulk U⁺": 0.015,
    "Centre U⁺": 0.015,
    **{f"Peak rms {name}⁺": 0.03 for name in "uvw"},
    "Peak production": 0.03,
    "Wall dissipation": 0.06,
}
"""Relative. Independent databases differ by about a third of these, and by two thirds in wall dissipation."""
MOST_RESIDUAL = 0.02


def comparison(results: FlowResults, published: Published) -> pd.DataFrame:
    ours, theirs = headlines(results), headline_numbers(published.profiles, published.re_tau)
    rows = [
        (name, with_margin(ours[name], 4), f"{theirs[name]:#.4g}", ours[name].value / theirs[name] - 1, limit)
        for name, limit in LIMITS.items()
    ]
    residual = ours["Budget residual"].value
    rows.append(("Budget residual", f"{residual:.2%}", f"{theirs['Budget residual']:.2%}", residual, MOST_RESIDUAL))
    return pd.DataFrame(
        [(*row, f"{off:+.2%}", f"{limit:.1%}", "yes" if abs(off) <= limit else "no") for *row, off, limit in rows],
        columns=["Measure", "This run", "Published", "Difference", "Limit", "Within it"],
    )


def _mark(axes: Axes, published: Published, column: str, colour: int, sign: int = 1) -> None:
    table = published.profiles.iloc[:: max(1, len(published.profiles) // 32)]
    style = {"markersize": 3, "markerfacecolor": "none", "markeredgewidth": 0.6, "scalex": False}
    axes.plot(table["y_plus"], sign * table[column], "o", color=f"C{colour}", **style)  # type: ignore[arg-type]


def _marked(plot: Plot) -> Plot:
    return replace(plot, caption=f"{plot.caption} Circles are published.")


def _profiles(results: FlowResults, published: Published) -> Plot:
    plot = profiles(results)
    mean, rms, shear = plot.figure.axes
    _mark(mean, published, "U_plus", 0)
    _mark(shear, published, "uv_plus", 0, sign=-1)
    for colour, name in enumerate("uvw"):
        _mark(rms, published, f"{name}_rms_plus", colour)
    return _marked(plot)


def _budget(results: FlowResults, published: Published) -> Plot:
    plot = budget(results)
    for colour, name in enumerate(TERMS):
        if name in published.profiles:
            _mark(plot.figure.axes[0], published, name, colour)
    return _marked(plot)


def write_validation(study: Study, published: Published) -> tuple[Path, pd.DataFrame]:
    """The page's path, and its table."""
    results, folder = FlowResults(study), study.folder / "validation"
    table = comparison(results, published)
    caption = (
        f"This run, with 95% intervals from blocks in time, beside {', '.join(published.files)}. The residual is the "
        f"largest sum of the averaged terms, over peak production. {' '.join(published.credit)}"
    )
    missed = table["Measure"][table["Within it"] == "no"].tolist()
    headline = Headline("Validation", f"{len(table) - len(missed)} of {len(table)} measures are within their limits.")
    tables = [
        partial(Table, "comparison", caption, table, [headline]),
        partial(Table, "case", f"{len(results.series)} snapshots.", pd.DataFrame([case(results)])),
    ]
    figures = [partial(_profiles, results, published), partial(_budget, results, published), partial(history, results)]
    warnings = [f"Outside the limits: {', '.join(missed)}."] * bool(missed)
    warnings += short_series({"flow": results.flow_blocks})
    sections = {"Validation": [save(draw, folder) for draw in tables], "Profiles": [save(d, folder) for d in figures]}
    write_page(study, folder, sections, warnings)
    return folder / "index.html", table
