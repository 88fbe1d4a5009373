"""The explanations: their accuracy, and maps of one snapshot."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from hpcxai.report.plot import Draw, Headline, Plot, Table
from hpcxai.report.results import Results, StructureSet
from hpcxai.report.slices import Panel, draw_maps, where

CHOICES = {
    "mean": "the mean flow",
    "zero": "zero velocity",
    "snapshots": "training snapshots",
    "truth": "the true later field",
    "prediction": "the intact prediction",
}


def attribution_section(results: Results) -> Iterator[Draw]:
    if results.explanations:
        yield partial(accuracy_table, results)
    for start in range(0, len(results.maps), 3):
        yield partial(maps, results, results.maps[start : start + 3], start // 3 + 1)


def accuracy_table(results: Results) -> Table:
    def percent(value: float | None) -> str:
        return "unknown" if value is None else f"{value:.1%}"

    rows = []
    for each, summary in results.explanations.items():
        choices = {} if each.method == "grad_cam" else results.study.explain.choices(each.method)
        rows.append(
            {
                "Explanation": each.title,
                "Absent inputs take": CHOICES.get(choices.get("baseline", ""), "–"),
                "Reference": CHOICES.get(choices.get("reference", ""), "–"),
                "Snapshots": summary["snapshots"],
                "Samples a snapshot": f"{summary['mean_samples']:.0f}",
                "Largest estimated error": percent(summary["largest_error"]),
                "Mean completeness gap": percent(summary["mean_gap"]) if each.method.endswith("shap") else "–",
            }
        )
    caption = (
        "The explained number is the mean square error of the prediction against the reference, so useful inputs have "
        "negative values; Grad-CAM explains the outputs themselves. The error is the sampling error in the relative "
        "L2 norm, and the gap is how far the values' sum is from the change that they explain."
    )
    errors = [error for summary in results.explanations.values() if (error := summary["largest_error"]) is not None]
    text = f"The estimated sampling error is at most {max(errors, default=0):.1%}, where there is an estimate."
    return Table("explanations", caption, pd.DataFrame(rows), [Headline("Explanations", text)] * bool(errors))


def _panel(results: Results, each: StructureSet, snapshot: int) -> Panel:
    labels, heat = each.labels.read(snapshot)[0], results.stored(each).heat(snapshot)
    assert heat is not None
    rms = np.sqrt(
        np.average(heat.astype(np.float64) ** 2, weights=np.broadcast_to(results.grid.cell_volumes, heat.shape))
    )
    symbol = r"$|\phi|/A$" if each.method == "kernel_shap" else r"$\Vert\phi\Vert$"
    return Panel(each.name, f"{each.label}:", f"{symbol} / rms", heat / (rms or 1), signed=False, outline=labels > 0)


def maps(results: Results, sets: list[StructureSet], number: int) -> Plot:
    # The first that is stored whole.
    snapshots = [min(results.stored(each).whole.intersection(each.snapshots)) for each in sets]
    row = [_panel(results, each, snapshot) for each, snapshot in zip(sets, snapshots, strict=True)]
    caption = (
        f"The size of the attributions over their rms in snapshot {', '.join(map(str, dict.fromkeys(snapshots)))}"
        f"{where(results)}. Lines bound the structures."
    )
    return Plot(f"attributions_{number}", caption, *draw_maps(results, [row]))
