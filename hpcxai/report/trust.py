"""The tests of the explanations."""

from collections.abc import Iterator
from functools import partial
from operator import itemgetter

import numpy as np
import pandas as pd

from hpcxai.flow.blocks import Blocks, Estimate
from hpcxai.report.plot import (
    INTERVALS,
    Draw,
    Headline,
    Plot,
    Table,
    curve,
    panels,
    shared_legend,
    with_margin,
    with_margins,
)
from hpcxai.report.results import Results, StructureSet
from hpcxai.structures.overlap import ratio

RANKINGS = {
    "attribution": r"$\Vert\phi\Vert$",
    "speed": r"$\Vert u\Vert$",
    "random": "random",
    "shifted": r"$\Vert\phi\Vert$, shifted",
}
REGIONS = ("structures", "Q events", "shifted structures")
SIZE, NET, ENERGY, VOLUME = range(4)


def trust_section(results: Results) -> Iterator[Draw]:
    if not results.trust:
        return
    folder, snapshots = results.study.trust_record.folder, results.trust["snapshots"]
    tests = {name: results.blocks(folder / f"{name}.h5", snapshots) for name in results.trust["tests"]}
    sets = {each: tests[each.name] for each in results.explained if each.name in tests}
    yield from (partial(draw, results, sets) for draw in (removal, shuffling))
    if "solver" in tests:
        yield from (partial(draw, results, list(sets), tests["solver"]) for draw in (solver_test, solver_ratios))


def _gain_lost(blocks: Blocks, ranking: str) -> Estimate:
    return blocks.estimate(lambda m: ratio(m[ranking] - m["ends"][0], abs(m["ends"][1] - m["ends"][0])))


def removal(results: Results, sets: dict[StructureSet, Blocks]) -> Plot:
    figure, axes = panels(len(sets), height=2.1, sharex=True)
    removed, tables = np.array(results.trust["removed"]), []
    for panel, (each, blocks) in zip(axes, sets.items(), strict=True):
        lost = {name: _gain_lost(blocks, name) for name in RANKINGS if name in blocks.sums}
        for name, estimate in lost.items():
            curve(panel, 100 * removed, estimate, label=RANKINGS[name], marker="o", markersize=2.5)
        panel.set(xscale="log", xlabel="cells removed, %", title=each.label)
        tables.append(with_margins(lost, set=each.name, removed=removed))
    figure.supylabel("relative rise of the error", fontsize="medium")
    shared_legend(figure)
    caption = (
        "Faithfulness: the rise of the network's mean square error as the top cells of each ranking take the "
        f"baseline, over the rise when all do, in {len(results.trust['snapshots'])} snapshots. A faithful map rises "
        f"fastest. Scattered random cells also add noise of a kind that the network never saw. {INTERVALS}"
    )
    return Plot("faithfulness", caption, figure, pd.concat(tables))


def shuffling(results: Results, sets: dict[StructureSet, Blocks]) -> Table:
    rows = []
    left = max(float(blocks.means["like_shuffled"][0]) for blocks in sets.values())
    for each, blocks in sets.items():
        row = {"Explanation": each.title}
        for key, other in (("like_shuffled", "the shuffled network's map"), ("like_speed", "‖u‖")):
            correlation, top = map(Estimate, *blocks.estimate(itemgetter(key)))
            row |= {f"Rank correlation with {other}": with_margin(correlation, 2)}
            row |= {f"Top tenth shared with {other}": with_margin(top, 2)}
        rows.append(row)
    caption = (
        "How much of the map is left when the weights of each layer are shuffled, and how much ‖u‖ alone gives. A map "
        "that depends only on what the network has learnt has a correlation of 0 and shares 0.1; one that ignores the "
        "network has 1 and 1." + " Each plane is scaled by its own rms first." * results.grid.is_channel
    )
    text = (
        f"The maps' rank correlation with those of a network whose weights are shuffled is at most {left:.2f}; "
        "0 would mean that they depend only on what was learnt."
    )
    return Table("shuffled_weights", caption, pd.DataFrame(rows), [Headline("Shuffled weights", text)])


def _solver_measures(results: Results, each: StructureSet, blocks: Blocks) -> dict[str, Estimate]:
    """Each for the `REGIONS`, in wall units."""
    energy_unit = results.wall.velocity**2

    def per_energy(effects: np.ndarray, column: int) -> np.ndarray:
        return ratio(effects[:, column] / results.unit(each.target), effects[:, ENERGY] / energy_unit)

    return {
        "change_per_energy": blocks.estimate(lambda m: per_energy(m[each.name], SIZE)),
        "net_change_per_energy": blocks.estimate(lambda m: per_energy(m[each.name], NET)),
        "structures_over_region": blocks.estimate(lambda m: ratio((e := per_energy(m[each.name], SIZE))[0], e)),
        "change": blocks.estimate(lambda m: m[each.name][:, SIZE] / results.unit(each.target)),
        "structures_change_over_region": blocks.estimate(lambda m: ratio(m[each.name][0, SIZE], m[each.name][:, SIZE])),
        "energy_removed": blocks.estimate(lambda m: m[each.name][:, ENERGY] / energy_unit),
        "volume": blocks.estimate(lambda m: m[each.name][:, VOLUME]),
    }


def _comparison(estimate: Estimate, region: int) -> str:
    value, margin = estimate.value[region], estimate.margin[region]
    verdict = "more" if value - margin > 1 else "less" if value + margin < 1 else "no clear difference"
    return f"{with_margin(Estimate(value, margin))}: {verdict}"


def solver_test(results: Results, sets: list[StructureSet], blocks: Blocks) -> Plot:
    figure, axes = panels(len(sets), height=1.9)
    tables = []
    for panel, each in zip(axes, sets, strict=True):
        measures = _solver_measures(results, each, blocks)
        value, margin = measures["change_per_energy"]
        bars = panel.bar(REGIONS, value, yerr=np.where(np.isinf(margin), np.nan, margin), color=["C0", "C1", "C6"])
        panel.set(title=each.label, xticks=[], ylim=(0, None))
        tables.append(with_margins(measures, set=each.name, region=REGIONS))
    figure.supylabel(r"$\langle|\Delta\,\mathrm{term}|\rangle^+ / \Delta k^+$", fontsize="medium")
    figure.legend(bars, REGIONS, loc="outside upper center", ncols=3)
    caption = (
        f"The test in the solver. {results.study.trust.damping:.0%} of the fluctuation is taken away inside a region, "
        "continuity and the wall condition are restored, and the DNS advances by the horizon. Bars are the mean size "
        "of the change in the term, for each unit of energy removed, with 95% intervals. Shifted structures have the "
        "same shapes and heights. The CSV file has the signed change too."
    )
    return Plot("solver_test", caption, figure, pd.concat(tables))


def solver_ratios(results: Results, sets: list[StructureSet], blocks: Blocks) -> Table:
    rows = []
    for each in sets:
        measures = _solver_measures(results, each, blocks)
        rows.append(
            {
                "Explanation": each.title,
                "For each unit of energy, over Q events": _comparison(measures["structures_over_region"], 1),
                "For each unit of energy, over shifted": _comparison(measures["structures_over_region"], 2),
                "For the same volume, over shifted": _comparison(measures["structures_change_over_region"], 2),
            }
        )
    table = pd.DataFrame(rows)
    _, by_energy, by_volume = (int(table[column].str.endswith("more").sum()) for column in table.columns[1:])
    text = (
        f"Damping the structures changes the target clearly more than damping shifted copies for {by_volume} of "
        f"{len(sets)} explanations at the same volume, and for {by_energy} at the same energy."
    )
    caption = "The change that damping the structures makes in the flow, as a multiple of what the other regions make."
    return Table("solver_ratios", caption, table, [Headline("Test in the solver", text)])
