"""How a channel's sets of structures overlap at each height, beside the level of chance."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from hpcxai.flow.blocks import Estimate
from hpcxai.report.plot import INTERVALS, Draw, Plot, against_height, curve, panels, shared_legend, with_margins
from hpcxai.report.results import Results, StructureSet
from hpcxai.structures.overlap import AND, ratio

Group = Sequence[StructureSet]

CHANCE = "Dotted lines are the level of chance, for sets that fill each plane as these do but are unrelated."
PAPERS_GROUPS = {
    "triple": ("production", "dissipation", "viscous_diffusion"),
    "pair": ("turbulent_transport", "velocity_pressure_gradient"),
}


def coincidence_plots(results: Results) -> Iterator[Draw]:
    yield partial(volumes, results)
    for name, targets in PAPERS_GROUPS.items():
        if results.by_target.keys() >= set(targets):
            yield partial(intersection, results, [results.by_target[target] for target in targets], name)
    if len(results.maps) > 1:
        yield partial(each_inside_each, results)
    terms = [each for each in results.maps if each.target != "velocity"] or results.maps
    references = [each for each in results.sets if each not in terms]
    if terms and references:
        yield partial(against_classical, results, terms, references)


class _Curves:
    """Draws against y⁺ in percent, and keeps the numbers."""

    def __init__(self, results: Results) -> None:
        self.results, self.y = results, results.y_plus
        self._estimates: dict[str, Estimate] = {}
        self._chances: dict[str, np.ndarray] = {}

    def volume(self, axes: Axes, group: Group, **style: Any) -> None:
        results = self.results
        estimate = results.overlap.estimate(lambda means: results.profile(results.share(*group, of=means)))
        self._estimates[_name(group)] = estimate
        curve(axes, self.y, estimate, 100, label=_label(group), **style)
        against_height(axes, self.y, "volume, % of the plane")

    def inside(self, axes: Axes, own: Group, others: Group, **style: Any) -> None:
        """The share of `own`'s intersection that lies in all the others too."""
        results, name = self.results, f"{_name(own)} inside {_name(others)}"
        self._estimates[name] = estimate = results.overlap.estimate(
            lambda means: results.profile(ratio(results.share(*own, *others, of=means), results.share(*own, of=means)))
        )
        self._chances[f"{name}_by_chance"] = chance = results.profile(np.prod([*map(results.share, others)], axis=0))
        colour = curve(axes, self.y, estimate, 100, **style).get_color()
        axes.plot(self.y, 100 * chance, ":", color=colour, linewidth=0.9)
        against_height(axes, self.y, "coincidence, %")
        axes.set_ylim(0, 100)

    def numbers(self) -> pd.DataFrame:
        return with_margins(self._estimates, y_plus=self.y).join(pd.DataFrame(self._chances))


def _name(group: Group) -> str:
    return AND.join(each.name for each in group)


def _label(group: Group) -> str:
    return r" $\cap$ ".join(each.label for each in group)


def volumes(results: Results) -> Plot:
    figure, (axes,) = panels(1, height=3)
    curves = _Curves(results)
    for each in results.sets:
        curves.volume(axes, [each], linestyle="--" if each.method == "classical" else "-")
    axes.set_ylim(bottom=0)
    figure.legend(loc="outside right center")
    caption = (
        "The share of each plane that is above the threshold, with structures of every size. The CSV file has every "
        f"pair and triple too. {INTERVALS}"
    )
    table = results.shares_table().reset_index().join(curves.numbers().filter(like="_margin"))
    return Plot("volume", caption, figure, table)


def intersection(results: Results, sets: Group, name: str) -> Plot:
    """The paper's figures 3 and 4."""
    figure, (volume, coincidence) = panels(2, height=2.7)
    curves = _Curves(results)
    groups = [group for size in range(1, len(sets) + 1) for group in combinations(sets, size)]
    for number, group in enumerate(groups):
        is_all = len(group) == len(sets)
        style = {"color": "k" if is_all else f"C{number}", "linestyle": "-" if len(group) == 1 else "--"}
        curves.volume(volume, group, **style)
        if not is_all:
            curves.inside(coincidence, group, [each for each in sets if each not in group], **style)
    volume.set_ylim(bottom=0)
    figure.legend(loc="outside upper center", ncols=len(groups))
    caption = (
        f"Left: the volumes of {' and '.join(each.title for each in sets)}, and of their intersections. Right: the "
        f"intersection of all, as a share of each of those volumes. {CHANCE} {INTERVALS}"
    )
    return Plot(name, caption, figure, curves.numbers())


def each_inside_each(results: Results) -> Plot:
    figure, axes = panels(len(results.maps), height=2.2, sharey=True, sharex=True)
    curves = _Curves(results)
    for panel, own in zip(axes, results.maps, strict=True):
        for number, other in enumerate(results.maps):
            if other is not own:
                curves.inside(panel, [own], [other], color=f"C{number}")
        panel.set_title(f"structures of {own.label}")
        panel.label_outer()
    keys = [Line2D([], [], color=f"C{n}", label=f"inside {each.label}") for n, each in enumerate(results.maps)]
    figure.legend(handles=keys, loc="outside upper center", ncols=6)
    caption = f"The share of each set that lies inside each other set. {CHANCE} {INTERVALS}"
    return Plot("coincidence", caption, figure, curves.numbers())


def against_classical(results: Results, sets: Group, references: Group) -> Plot:
    """The paper's figure 5, for every set."""
    pairs = [(own, reference) for own in sets for reference in references]
    figure, axes = panels(len(pairs), len(references), height=1.6, sharey=True, sharex=True)
    curves = _Curves(results)
    for panel, (own, reference) in zip(axes, pairs, strict=True):
        curves.inside(panel, [own], [reference], label="as a share of the first")
        curves.inside(panel, [reference], [own], label="as a share of the second", linestyle="--")
        panel.set_title(_label([own, reference]))
        panel.label_outer()
    shared_legend(figure)
    caption = f"Coincidence with the classical structures and with those of the velocity. {CHANCE} {INTERVALS}"
    return Plot("classical", caption, figure, curves.numbers())
