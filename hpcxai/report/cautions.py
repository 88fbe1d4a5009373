"""The warnings at the top of a page."""

from collections.abc import Iterator, Mapping

from hpcxai.flow.blocks import Blocks
from hpcxai.learn.verdict import shortcomings
from hpcxai.report.channel_flow import resolution
from hpcxai.report.results import Results

ROUGH_WIDENING = 1.4
"""That of a series of about eight correlation times."""
USUAL_RESOLUTION = (19.0, 10.0)
"""The coarsest Δx⁺ and Δz⁺ of published channel DNS."""


def cautions(results: Results) -> Iterator[str]:
    if waiting := results.finished.waiting:
        yield (
            f"The study is not finished, so this page lacks some results of: {', '.join(waiting)}. The command "
            "hpcxai run completes both."
        )
    for part in (_of_networks, _of_structures, _of_flow):
        yield from part(results)


def short_series(series: Mapping[str, Blocks]) -> Iterator[str]:
    if short := [name for name, blocks in series.items() if blocks.widening > ROUGH_WIDENING]:
        yield (
            f"The snapshots of the {' and of the '.join(short)} span few correlation times, so their intervals are "
            "wide and rough. Raise flow.snapshots."
        )


def _of_networks(results: Results) -> Iterator[str]:
    yield from filter(None, (shortcomings(target, model["unseen"]) for target, model in results.models.items()))
    if results.models and results.study.train.split == "random":
        yield "The split is random, so most explained frames were also training inputs, and the errors are too kind."
    for each, summary in results.explanations.items():
        if count := summary["unconverged"]:
            yield f"For {each.title}, {count} snapshots ran out of samples before they met the tolerance."


def _of_structures(results: Results) -> Iterator[str]:
    for each in results.sets:
        if each.percolation and each.threshold == each.percolation.best and not each.percolation.has_peak:
            yield f"For {each.title}, the count of structures has no maximum, so H keeps the top tenth of the field."
    if results.sets and (shared := len(results.shared_snapshots)) < (
        most := max(len(each.snapshots) for each in results.sets)
    ):
        yield f"The sets are compared on the {shared} snapshots that all of them have, though some have {most}."


def _of_flow(results: Results) -> Iterator[str]:
    if results.grid.is_channel:
        x, z = resolution(results)
        if x > USUAL_RESOLUTION[0] or z > USUAL_RESOLUTION[1]:
            yield (
                f"The grid (Δx⁺ = {x:.0f}, Δz⁺ = {z:.0f}) is coarser than a published DNS would be, so the smallest "
                "eddies are missing. Use a finer one for results to publish."
            )
        yield from short_series(
            {"flow": results.flow_blocks} | ({"structures": results.overlap} if results.sets else {})
        )
    if flags := results.study.flow_record.read()["result"].get("unknown_flags"):
        yield (
            f"The files have flag columns of unknown meaning, which were ignored: {', '.join(flags)}. See "
            "import.good_flags."
        )
