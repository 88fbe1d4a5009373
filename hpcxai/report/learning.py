"""How well the networks predict."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from hpcxai.flow.quantities import quantity
from hpcxai.report.plot import Draw, Headline, Plot, Table, panels, shared_legend
from hpcxai.report.results import Results, words
from hpcxai.report.slices import Panel, draw_maps, where
from hpcxai.store.reader import read_arrays

SLOWEST = 0.1
"""In exit speeds. Percentage errors are relative to the local speed, or to this where the flow is slower."""


def learning_section(results: Results) -> Iterator[Draw]:
    if results.models:
        yield from (partial(skill_table, results), partial(learning_curves, results))
    yield from (partial(prediction, results, target) for target in results.models)


def _skill_in_words(target: str, errors: dict[str, float]) -> str:
    baseline = min(error for name, error in errors.items() if name != "network")
    return f"{errors['network']:.2f} ({baseline:.2f}) for {words(target)}"


def skill_table(results: Results) -> Table:
    rows = []
    for target, model in results.models.items():
        errors, paper = model["unseen"]["relative_l2"], model["unseen"]["paper_error"]
        rows.append(
            {
                "Target": words(target),
                **{name.capitalize(): f"{error:.3f}" for name, error in errors.items()},
                "MSE over the mean's": f"{errors['network'] ** 2:.3f}",
                "Paper's measure": f"{paper['network']:.2%}",
                "Paper's measure of the mean": f"{paper['mean']:.2%}",
                "Training, validation, unseen pairs": ", ".join(map(str, model["pairs"].values())),
            }
        )
    held_out = "unseen snapshots" if results.study.train.split == "time" else "the validation pairs of a random split"
    caption = (
        f"Volume-weighted relative L2 error of the fluctuation on {held_out}, for the network and the baselines on the "
        "same cells. Persistence predicts no change. The channel paper's measure is the mean absolute error over the "
        "largest fluctuation; it is small even for the mean, so it cannot judge a model."
    )
    each = (_skill_in_words(target, model["unseen"]["relative_l2"]) for target, model in results.models.items())
    text = f"On {held_out}, the relative L2 error, with the best baseline's in brackets, is {', '.join(each)}."
    return Table("skill", caption, pd.DataFrame(rows), [Headline("Prediction", text)])


def learning_curves(results: Results) -> Plot:
    figure, axes = panels(len(results.models), sharey=True)
    tables = []
    for panel, (target, model) in zip(axes, results.models.items(), strict=True):
        table = pd.DataFrame(model["history"])
        for part in ("training", "validation"):
            panel.plot(table["epoch"], table[part], marker="o", markersize=2.5, label=part)
        baselines = {name: error for name, error in model["validation"]["relative_l2"].items() if name != "network"}
        for (name, error), style in zip(reversed(baselines.items()), ("-", "--", ":"), strict=False):
            panel.axhline(error, color="0.4", linestyle=style, linewidth=0.8, label=name)
        panel.set(xlabel="epoch", title=words(target))
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        tables.append(table.assign(target=target, **baselines))
    axes[0].set(ylabel="relative $L_2$ error", ylim=(0, None))
    shared_legend(figure, beside=True)
    caption = (
        "Learning curves, with the baselines on the validation pairs. The "
        "epoch with the least validation error is kept."
    )
    return Plot("learning_curves", caption, figure, pd.concat(tables))


def example(results: Results, target: str) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """The truth, the prediction, the scale of their difference, and the snapshot. NaN marks invalid vectors."""
    arrays, attributes = read_arrays(results.study.model_record(target).folder / "example.h5")
    truth, predicted, scale = (
        np.where(arrays["valid"], arrays["truth"], np.nan),
        arrays["prediction"],
        arrays["scale"],
    )
    if _in_percent_of_speed(results, target):
        truth, predicted = truth + arrays["mean_velocity"], predicted + arrays["mean_velocity"]
        scale = np.maximum(np.linalg.norm(truth, axis=0), SLOWEST)
    return truth, predicted, scale, int(attributes["snapshot"])


def _in_percent_of_speed(results: Results, target: str) -> bool:
    return target == "velocity" and not results.grid.is_channel


def prediction(results: Results, target: str) -> Plot:
    truth, predicted, scale, snapshot = example(results, target)
    errors, unit = 100 * (predicted - truth) / scale, results.unit(target)
    rows = []
    for index, symbol in enumerate("uvw"[: len(truth)] if len(truth) > 1 else [quantity(target).symbol]):
        label, suffix = results.axis_label(target, symbol), f"_{symbol}" * (len(truth) > 1)
        true = truth[index] / unit
        rows.append(
            [
                Panel(f"truth{suffix}", "true", label, true),
                Panel(f"prediction{suffix}", "predicted", label, predicted[index] / unit, scale_from=true),
                Panel(f"error_percent{suffix}", "error,", "%", errors[index]),
            ]
        )
    relative_to = (
        f"the local speed, or of {SLOWEST} V where the flow is slower"
        if _in_percent_of_speed(results, target)
        else "the local rms"
    )
    caption = (
        f"{words(target).capitalize()} {results.study.train.horizon} snapshot(s) after snapshot {snapshot}"
        f"{where(results)}. The error is in percent of {relative_to}."
    )
    return Plot(f"prediction_{target}", caption, *draw_maps(results, rows))
