"""The jet paper's claims, beside what this data shows."""

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from hpcxai.flow.blocks import Estimate, jackknife_margin
from hpcxai.report.claims import Claim, Finding, findings_table
from hpcxai.report.learning import SLOWEST, example
from hpcxai.report.plane_structures import pair_agreement
from hpcxai.report.plot import Draw, Table
from hpcxai.report.results import Results
from hpcxai.report.shapley import with_importance

BLOCKS = 10
FEWEST_STRUCTURES = 100


def _ranks(table: pd.DataFrame, first: pd.Series, second: str) -> float:
    return float(pd.DataFrame({"a": first, "b": table[second]}).corr("spearman").to_numpy()[0, 1])


def _strongest_over_moderate(table: pd.DataFrame) -> float:
    rank = table["mean_vorticity"].abs().rank(pct=True)
    return table["Phi"][rank > 0.8].mean() / table["Phi"][rank.between(0.2, 0.6)].mean()


def _round_over_others(table: pd.DataFrame) -> float:
    is_round = table["shape_factor"].between(0.8, 1.25)
    return table["Phi"][is_round].mean() / table["Phi"][~is_round].mean()


STRUCTURE_CLAIMS: dict[Claim, Callable[[pd.DataFrame], float]] = {
    Claim("Larger structures have larger Shapley values", "rank correlation of |φ| with area", low=0): lambda t: _ranks(
        t, t["shapley_value"].abs(), "volume"
    ),
    Claim(
        "For each unit of area, large structures are not the important ones",
        "rank correlation of Φ with area",
        high=0.3,
    ): lambda t: _ranks(t, t["Phi"], "volume"),
    Claim(
        "Moderate vorticity matters more than the highest",
        "mean Φ in the top fifth of |ω|, over that in the second and third fifths",
        high=1,
    ): _strongest_over_moderate,
    Claim("Most structures have Φ between 0.1 and 0.2", "their share", low=0.5): lambda t: (
        t["Phi"].between(0.1, 0.2).mean()
    ),
    Claim("Φ above 0.5 is negligible", "its share", high=0.02): lambda t: (t["Phi"] > 0.5).mean(),
    Claim("Both signs of vorticity are about as common", "the positive share", 0.4, 0.6): lambda t: (
        t["mean_vorticity"] > 0
    ).mean(),
    Claim("Round structures are the most common", "median shape factor", 0.8, 1.25): lambda t: t[
        "shape_factor"
    ].median(),
    Claim(
        "Round structures have the highest Φ",
        "mean Φ at shape factors 0.8 to 1.25, over that of the rest",
        low=1,
    ): _round_over_others,
    Claim("Φ rises with dissipation", "rank correlation of Φ with relative dissipation", low=0): lambda t: _ranks(
        t, t["Phi"], "relative_dissipation"
    ),
    Claim(
        "Dissipation gathers at moderate vorticity, not at the highest",
        "rank correlation of |ω| with relative dissipation",
        high=0.3,
    ): lambda t: _ranks(t, t["mean_vorticity"].abs(), "relative_dissipation"),
}


def half_interval(table: pd.DataFrame, measure: Callable[[pd.DataFrame], float]) -> float:
    """Of 95%, by a jackknife over blocks of consecutive frames, since frames are correlated."""
    frames = np.unique(table["snapshot"])
    if len(frames) < BLOCKS or len(table) < FEWEST_STRUCTURES:
        return np.inf
    values = [measure(table[~table["snapshot"].isin(block)]) for block in np.array_split(frames, BLOCKS)]
    return float(jackknife_margin(values))


def _measured(results: Results) -> Iterator[tuple[Claim, float, float]]:
    """Each claim that this study can test, with its value and half its interval."""
    sets = {each.method: each for each in results.explained if each.target == "velocity"}
    truth, predicted, scale, _ = example(results, "velocity")
    errors = (np.abs(predicted - truth) / scale)[:, scale > SLOWEST]
    claim = Claim("Predictions are within ±4%", f"share of one frame's vectors faster than {SLOWEST} V", low=0.9)
    yield claim, float((errors < 0.04).mean()) if errors.size else np.nan, 0

    if "kernel_shap" in sets and results.study.explain.kernel_shap.players == "vorticity":
        sweep, table = sets["kernel_shap"].percolation, with_importance(sets["kernel_shap"].table)
        claim = Claim("The count of vortices peaks at |ω| D/V = 0.354", "the percolation threshold", 0.24, 0.53)
        yield claim, sweep.best if sweep and sweep.has_peak else np.nan, 0
        for claim, measure in STRUCTURE_CLAIMS.items():
            yield claim, measure(table) if len(table) > 1 else np.nan, half_interval(table, measure)

    if {"kernel_shap", "gradient_shap", "grad_cam"} <= set(sets):
        shapes = {
            frozenset((a.method, b.method)): pair_agreement(results, a, b)["shapes"]
            for a, b in combinations(sets.values(), 2)
        }
        with_kernel = np.max([shapes[frozenset(("kernel_shap", other))] for other in ("gradient_shap", "grad_cam")])
        claim = Claim(
            "Grad-CAM and gradient SHAP find like structures, and Kernel SHAP others",
            "correlation of their average structures, less the higher of theirs with Kernel SHAP's",
            low=0,
        )
        yield claim, shapes[frozenset(("gradient_shap", "grad_cam"))] - with_kernel, 0


def jet_claims(results: Results) -> Iterator[Draw]:
    def table() -> Table:
        rows = [Finding(claim, Estimate(value, margin)) for claim, value, margin in _measured(results)]
        return findings_table(rows, "Data-Driven Insights into Jet Turbulence: Explainable AI Approaches")

    if results.sets and "velocity" in results.models:
        yield table
