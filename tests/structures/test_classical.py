import numpy as np
import pytest

import hpcxai as hx
from hpcxai.flow.derivatives import derivative
from hpcxai.flow.fluctuations import Fluctuations
from hpcxai.structures.classical import KINDS, classical_kind
from hpcxai.structures.criteria import Criterion
from hpcxai.structures.segmentation import Segmenter
from hpcxai.structures.survey import survey

GRID = hx.Grid.channel(-np.cos(np.linspace(0, np.pi, 65)), nx=12, nz=64, lx=3, lz=2)
Y, Z, X = np.meshgrid(*(axis.points for axis in GRID.axes), indexing="ij")
LAMINAR = np.stack([10 * (1 - Y**2), 0 * Y, 0 * Y])


def flow_of(fluctuation, rms=(1, 1, 1)):
    stresses = np.diag(np.square(rms))[:, :, None, None, None] * np.ones((65, 1, 1))
    return Fluctuations(LAMINAR + fluctuation, hx.MeanFlow(LAMINAR[:, :, :1, :1], stresses), GRID, 0.05)  # u_τ = 1


@pytest.mark.parametrize("name", ["chong", "q_criterion", "lambda2"])
def test_planted_vortex_is_found_across_the_periodic_edge_and_shear_is_not(name):
    """The stream function exp(−r²/a²) turns faster than it strains within r = a/√2."""
    dy, dz, a = Y + 0.3, (Z + 1) % 2 - 1, 0.25
    swirl = np.exp(-(dy**2 + dz**2) / a**2)
    field = KINDS[name](flow_of(np.stack([0 * Y, -dz * swirl, dy * swirl])))
    labels = Segmenter(GRID, 0).labels([field], 1e-5 * field.max())
    _, table = survey(labels, flow_of(0), None, {})
    (vortex,) = table.itertuples()
    assert vortex.volume == pytest.approx(np.pi * a**2 / 2 * 3, rel=0.08)
    assert (vortex.y_centroid, (vortex.z_centroid + 1) % 2) == pytest.approx((-0.3, 1), abs=0.01)


def test_vortex_criteria_are_those_of_the_gradients_eigenvalues():
    flow = flow_of(np.random.default_rng(0).normal(size=LAMINAR.shape))
    a = np.moveaxis([derivative(flow.total, GRID, d) for d in "xyz"], (0, 1), (-1, -2))[20:24]
    strain, rotation = (a + a.swapaxes(-1, -2)) / 2, (a - a.swapaxes(-1, -2)) / 2
    middle = np.linalg.eigvalsh(strain @ strain + rotation @ rotation)[..., 1]
    np.testing.assert_allclose(KINDS["lambda2"](flow)[20:24], -middle, atol=1e-6 * np.abs(middle).max())
    q = ((rotation**2).sum(axis=(-1, -2)) - (strain**2).sum(axis=(-1, -2))) / 2
    np.testing.assert_allclose(KINDS["q_criterion"](flow)[20:24], q, atol=1e-8 * q.max())
    expected = q**3 + 27 / 4 * np.linalg.det(a) ** 2
    np.testing.assert_allclose(KINDS["chong"](flow)[20:24], expected, atol=1e-8 * expected.max())


def test_planted_events_get_their_quadrants_in_both_halves():
    fluctuation = np.zeros(LAMINAR.shape)
    for place, (y, u, v) in enumerate([(10, -4, 1), (10, 4, -1), (54, -4, -1), (54, 4, -1), (20, -3, 1)]):
        fluctuation[:2, y, 4 * place : 4 * place + 2, :3] = np.reshape([u, v], (2, 1, 1))
    flow = flow_of(fluctuation, rms=(4, 0.5, 1))  # |uv| is 2 or 1.5 times u_rms v_rms.

    def found(name, threshold=None):
        kind = KINDS[name]
        labels = Segmenter(GRID, 0).labels(Criterion(signed=kind.signed)(kind(flow)), threshold or kind.usual)
        sums, table = survey(labels, flow, None, {})
        return table.sort_values("z_centre")["quadrant"].tolist(), sums["quadrants"][:, 10].ravel() * 64 * 12

    quadrants, cells = found("q_events")
    assert (quadrants, cells.tolist()) == ([2, 4, 2, 1], pytest.approx([3, 6, 0, 3]))
    assert [found(name)[0] for name in ("ejections", "sweeps")] == [[2, 2], [4]]
    assert [found(f"{speed}_speed_streaks", 3.5)[0] for speed in ("low", "high")] == [[2, 2], [4, 1]]
    assert len(found("streaks", 2.5)[0]) == 5


def test_unknown_kind_and_channel_kind_on_a_plane_are_refused():
    with pytest.raises(hx.UserError, match="Did you mean q_events"):
        classical_kind("qevents", True)
    with pytest.raises(hx.UserError, match="of a channel"):
        classical_kind("chong", False)
