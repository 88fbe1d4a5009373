"""A paper's claims beside what the data shows."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from hpcxai.flow.blocks import Estimate
from hpcxai.report.plot import Headline, Table, with_margin


class Claim(NamedTuple):
    """It holds if the measure lies between `low` and `high`."""

    text: str
    measure: str
    low: float = -np.inf
    high: float = np.inf


class Finding(NamedTuple):
    claim: Claim
    estimate: Estimate
    chance: float = np.nan
    """What the measure would be if the structures were unrelated to each other and to the flow."""


def verdict(claim: Claim, value: float, margin: float) -> str:
    if claim.low <= value - margin and value + margin <= claim.high:
        return "agrees"
    return "differs" if value + margin < claim.low or value - margin > claim.high else "too little data"


def _condition(claim: Claim) -> str:
    if np.isinf(claim.high) or np.isinf(claim.low):
        return f"above {claim.low}" if np.isinf(claim.high) else f"below {claim.high}"
    return f"{claim.low} to {claim.high}"


def findings_table(findings: Sequence[Finding], paper: str, remark: str = "") -> Table:
    has_chance = any(np.isfinite(each.chance) for each in findings)
    rows = [
        {
            "The paper's claim": claim.text,
            "Measure": claim.measure,
            "Holds if": _condition(claim),
            "This data": with_margin(estimate),
            **({"By chance": f"{chance:.3f}" if np.isfinite(chance) else "–"} if has_chance else {}),
            "Verdict": verdict(claim, *estimate),
        }
        for claim, estimate, chance in findings
    ]
    caption = (
        f"The claims of “{paper}” on this data, which is not the paper's. The paper states most of them in words; the "
        "measures and their limits are hpcxai's. Intervals are 95%, from blocks in time; a value without one has no "
        f"estimate of its uncertainty. {remark}"
    )
    tally = Counter(row["Verdict"] for row in rows)
    text = (
        f"This study can test {len(rows)}. The data agrees with {tally['agrees']} and differs from "
        f"{tally['differs']}; for {tally['too little data']} there is too little of it."
    )
    return Table("claims", caption.strip(), pd.DataFrame(rows), [Headline("The paper's claims", text)])
