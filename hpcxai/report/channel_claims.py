"""The channel paper's claims, each as a number that this study can measure."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from hpcxai.flow.blocks import Estimate, Means
from hpcxai.report.claims import Claim, Finding, findings_table
from hpcxai.report.plot import Draw, Table
from hpcxai.report.results import Results, words
from hpcxai.structures.overlap import ratio
from hpcxai.study import PAPERS_KINDS as KINDS

PAPER = "Explainable deep learning reveals the physical mechanisms behind the turbulent kinetic energy equation"
P, EPSILON, V, T, PI = (
    "production",
    "dissipation",
    "viscous_diffusion",
    "turbulent_transport",
    "velocity_pressure_gradient",
)

Band = tuple[float, float]
ALL, VISCOUS, BUFFER, INNER, OUTER = (0, np.inf), (0, 10), (10, 20), (0, 30), (30, np.inf)


@dataclass(frozen=True)
class Sample:
    """Means over some of the snapshots, by band of y⁺. If `unrelated`, sets overlap and move only by chance."""

    results: Results
    means: Means
    unrelated: bool = False

    def integral(self, profile: np.ndarray | float, band: Band) -> np.ndarray:
        grid = self.results.grid
        y = grid.wall_distance / self.results.wall.length
        return np.ravel(profile * grid.cell_volumes) @ ((band[0] <= y) & (y < band[1]))

    def volume(self, band: Band, *names: str) -> np.ndarray:
        sets = [self.results.by_target[name] for name in names]
        groups = [[each] for each in sets] if self.unrelated else [sets]
        return self.integral(np.prod([self.results.share(*group, of=self.means) for group in groups], axis=0), band)

    def inside(self, own: str, other: str, band: Band) -> np.ndarray:
        return ratio(self.volume(band, own, other), self.volume(band, own))

    def either_way(self, first: str, second: str, band: Band) -> np.ndarray:
        return np.fmax(self.inside(first, second, band), self.inside(second, first, band))

    def union_share(self, first: str, second: str, band: Band) -> np.ndarray:
        both = self.volume(band, first, second)
        return ratio(both, self.volume(band, first) + self.volume(band, second) - both)

    def mean_height(self, name: str) -> np.ndarray:
        results = self.results
        y = results.grid.wall_distance[:, None, None] / results.wall.length
        return ratio(
            self.integral(y * results.share(results.by_target[name], of=self.means), ALL), self.volume(ALL, name)
        )

    def kept(self, band: Band, *quadrants: int) -> np.ndarray:
        """The volume of one set's kept structures, in these quadrants or in all."""
        own, flow = self.means["quadrants"], self.means["quadrants_of_flow"]
        # By chance, structures take the quadrants as their plane does, or if none are named, any height alike.
        shares = own
        if self.unrelated:
            shares = flow * (own.sum(axis=0) if quadrants else 1)
        return self.integral(shares[[q - 1 for q in quadrants] or slice(None)].sum(axis=0), band)


class Test(NamedTuple):
    claim: Claim
    needs: tuple[str, ...]
    """With one name, the measure reads that set's own statistics; with more, their overlap."""
    measure: Callable[[Sample], np.ndarray]
    has_chance: bool = False


def _of_one_term(term: str) -> Iterator[Test]:
    name = words(term).capitalize()
    yield Test(
        Claim(f"{name}: most structures lie below y⁺ = 30", "their share of the volume", low=0.5),
        (term,),
        lambda s: ratio(s.kept(INNER), s.kept(ALL)),
        True,
    )
    if term in (P, V):
        yield Test(
            Claim(f"{name}: they are densest near y⁺ = 15", "density at y⁺ 10 to 20, over the mean below 30", low=1),
            (term,),
            lambda s: ratio(s.kept(BUFFER) * s.integral(1, INNER), s.kept(INNER) * s.integral(1, BUFFER)),
            True,
        )
    if term == EPSILON:
        yield Test(
            Claim(f"{name}: they vanish above y⁺ = 30", "their share of the volume there", high=0.05),
            (term,),
            lambda s: ratio(s.kept(OUTER), s.kept(ALL)),
            True,
        )
        yield Test(
            Claim(f"{name}: they depend little on u", "share with u > 0, at all heights", 0.4, 0.6),
            (term,),
            lambda s: ratio(s.kept(ALL, 1, 4), s.kept(ALL, 1, 2, 3, 4)),
            True,
        )
    yield Test(
        Claim(f"{name}: near the wall, fast fluid matters more", "share with u > 0 below y⁺ = 10", low=0.5),
        (term,),
        lambda s: ratio(s.kept(VISCOUS, 1, 4), s.kept(VISCOUS, 1, 2, 3, 4)),
        True,
    )
    yield Test(
        Claim(f"{name}: sweeps outweigh ejections", "sweeps' share of the two, at all heights", low=0.5),
        (term,),
        lambda s: ratio(s.kept(ALL, 4), s.kept(ALL, 2, 4)),
        True,
    )


def _inside(text: str, own: str, other: str, band: Band, low: float, high: float = np.inf) -> Test:
    where = f"above y⁺ = {band[0]}" if band[0] else f"below y⁺ = {band[1]}"
    return Test(
        Claim(text, f"the share inside, {where}", low, high), (own, other), lambda s: s.inside(own, other, band), True
    )


def _larger(text: str, own: str, other: str, band: Band) -> Test:
    claim = Claim(text, f"ratio of their volumes at y⁺ {band[0]} to {band[1]}", low=1)
    return Test(claim, (own, other), lambda s: ratio(s.volume(band, own), s.volume(band, other)))


def _under_half(text: str, term: str, kind: str, band: Band) -> Test:
    claim = Claim(text, "the greater share of one inside the other", high=0.5)
    return Test(claim, (term, kind), lambda s: s.either_way(term, kind, band), True)


def _not_captured(term: str) -> Test:
    def greatest(s: Sample) -> np.ndarray:
        return np.fmax.reduce([s.inside(term, kind, (15, np.inf)) for kind in KINDS])

    claim = Claim(f"From y⁺ = 15, no classical kind captures {words(term)}", "the greatest share inside one", high=0.5)
    return Test(claim, (term, *KINDS), greatest, True)


def _dip_at_buffer(s: Sample) -> np.ndarray:
    below, at, above = (np.mean([s.inside(T, kind, band) for kind in KINDS]) for band in (VISCOUS, BUFFER, (20, 40)))
    return at - np.minimum(below, above)


def _lead_of_transport_and_pressure(s: Sample) -> np.ndarray:
    others = [s.union_share(*pair, OUTER) for pair in combinations((P, EPSILON, V, T, PI), 2) if pair != (T, PI)]
    return s.union_share(T, PI, OUTER) - np.fmax.reduce(others)


TESTS = [
    *(test for term in (P, EPSILON, V, T) for test in _of_one_term(term)),
    Test(
        Claim(
            "Transport structures reach farthest from the wall", "their mean y⁺, less the highest of P, ε and V", low=0
        ),
        (T, P, EPSILON, V),
        lambda s: s.mean_height(T) - np.max([s.mean_height(term) for term in (P, EPSILON, V)]),
    ),
    _larger("Near the wall, dissipation structures outsize production's", EPSILON, P, INNER),
    _larger("Near the wall, dissipation structures outsize viscous diffusion's", EPSILON, V, INNER),
    _larger("Near y⁺ = 15, production structures outsize viscous diffusion's", P, V, BUFFER),
    _larger("Closer to the wall, it is the other way round", V, P, VISCOUS),
    _inside("About 99% of production structures lie inside dissipation's", P, EPSILON, VISCOUS, 0.94),
    _inside("About 99% of viscous diffusion structures lie inside dissipation's", V, EPSILON, VISCOUS, 0.94),
    Test(
        Claim(
            "In the outer layer only T and Π persist",
            "largest volume of P, ε and V over the smaller of theirs",
            high=0.2,
        ),
        (T, PI, P, EPSILON, V),
        lambda s: ratio(max(s.volume(OUTER, t) for t in (P, EPSILON, V)), min(s.volume(OUTER, t) for t in (T, PI))),
    ),
    _inside("55 to 60% of Π structures lie inside T's", PI, T, OUTER, 0.5, 0.65),
    Test(
        Claim("In the outer layer T and Π coincide most", "their intersection over union, less the next pair's", low=0),
        (T, PI, P, EPSILON, V),
        _lead_of_transport_and_pressure,
        True,
    ),
    Test(
        Claim(
            "There, the volumes of T and Π run nearly parallel",
            "their ratio above y⁺ = 60, over that at 30 to 60",
            0.8,
            1.25,
        ),
        (T, PI),
        lambda s: ratio(*(ratio(s.volume(band, PI), s.volume(band, T)) for band in ((60, np.inf), (30, 60)))),
    ),
    _inside("Q events lie largely inside dissipation structures", "q_events", EPSILON, VISCOUS, 0.5),
    _inside("So do the few streaks that are closest to the wall", "streaks", EPSILON, (0, 3), 0.5),
    _inside("About 90% of the velocity's SHAP structures lie inside dissipation's", "velocity", EPSILON, VISCOUS, 0.85),
    _under_half("In the outer layer, T and Q events coincide by under 50%", T, "q_events", OUTER),
    Test(
        Claim("There, Q events are the kind most like T", "intersection over union, less that of the next kind", low=0),
        (T, *KINDS),
        lambda s: s.union_share(T, KINDS[0], OUTER) - np.fmax(*(s.union_share(T, k, OUTER) for k in KINDS[1:])),
        True,
    ),
    Test(
        Claim("T's coincidences dip near y⁺ = 15", "mean share inside the three kinds, less the lower side's", high=0),
        (T, *KINDS),
        _dip_at_buffer,
        True,
    ),
    _under_half("Near the wall, ε and vortices coincide by under 50%", EPSILON, "chong", INNER),
    _under_half("T and vortices coincide by under 50%", T, "chong", ALL),
    Test(
        Claim("Vortices are the kind least like T", "intersection over union, less the lower of the others'", high=0),
        (T, *KINDS),
        lambda s: s.union_share(T, KINDS[2], ALL) - np.fmin(*(s.union_share(T, kind, ALL) for kind in KINDS[:2])),
        True,
    ),
    *map(_not_captured, (P, EPSILON, V, T, PI)),
]


def _finding(results: Results, test: Test) -> Finding:
    blocks = results.by_target[test.needs[0]].blocks if len(test.needs) == 1 else results.overlap
    chance = float(test.measure(Sample(results, blocks.means, unrelated=True))) if test.has_chance else np.nan
    return Finding(test.claim, blocks.estimate(lambda means: float(test.measure(Sample(results, means)))), chance)


def channel_claims(results: Results) -> Iterator[Draw]:
    tests = [test for test in TESTS if results.by_target.keys() >= set(test.needs)]
    if results.sets and (tests or results.models):
        yield partial(_table, results, tests)


def _table(results: Results, tests: list[Test]) -> Table:
    findings = [_finding(results, test) for test in tests]
    lacking = len(TESTS) - len(findings)
    if errors := [model["unseen"]["paper_error"] for model in results.models.values()]:
        worst = max(errors, key=lambda error: error["network"])
        claim = Claim("The networks err by under 1%", "the worst mean error over the largest fluctuation", high=0.01)
        findings.insert(0, Finding(claim, Estimate(worst["network"], 0), worst["mean"]))
    remark = "By chance, sets are unrelated to each other and to the flow; a network's chance is the mean profile."
    if results.study.structures.scale == "height":
        remark += ' A threshold scaled by height finds structures at every height: see structures.scale = "global".'
    if lacking:
        remark += f" {lacking} more claims need targets or kinds of structure that this study lacks."
    return findings_table(findings, PAPER, remark)
