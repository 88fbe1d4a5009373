"""Sums over runs of cells, against numpy's over all cells."""

import numpy as np
import pytest
import scipy.ndimage

import hpcxai as hx
from hpcxai.flow.fluctuations import Fluctuations
from hpcxai.flow.statistics import WallUnits, fold
from hpcxai.structures.conditional import U_PLUS_EDGES
from hpcxai.structures.criteria import magnitude
from hpcxai.structures.labelling import Regions
from hpcxai.structures.survey import survey


@pytest.mark.parametrize("share", [0, 0.02, 0.3, 0.95, 1])
@pytest.mark.parametrize("shape", [(37, 30, 50), (21, 1, 64), (3, 5, 9)])
def test_volumes_and_integrals_of_regions(shape, share):
    random = np.random.default_rng(0)
    mask, field = random.random(shape) < share, random.normal(size=shape)
    labels, count = scipy.ndimage.label(mask)
    for regions in (Regions.of_mask(mask, False), Regions.of_labels(np.where(mask, labels, -1))):
        np.testing.assert_array_equal(regions.paint(), labels)
        for volumes in (random.random((shape[0], 1, 1)), random.random((shape[0], 1, shape[2]))):
            for found, density in (
                (regions.volumes(volumes), 1 + 0 * field),
                (regions.integrals(field, volumes), field),
            ):
                np.testing.assert_allclose(found, np.bincount(labels.ravel(), (volumes * density).ravel())[1:])
        assert regions.count == count


def test_survey_of_labels_that_touch():
    grid, random = hx.Grid.channel(np.tanh(np.linspace(-1, 1, 37)), 50, 30, 2, 1), np.random.default_rng(0)
    total = (9 * random.normal(size=(3, *grid.shape)) + 20 * grid.y.points[:, None, None] ** 2).astype(np.float32)
    flow, labels = (
        Fluctuations(total, hx.MeanFlow.of_snapshot(total, grid), grid, 0.02),
        random.integers(-1, 4, grid.shape),
    )
    sums, table = survey(labels, flow, None, {})
    u, v, inside = flow.u, flow.v * grid.away_from_wall, labels > 0
    for row in table.itertuples():
        weights = grid.cell_volumes * (labels == row.label)
        assert (row.cells, row.mean_v) == pytest.approx(((labels == row.label).sum(), np.average(v, weights=weights)))
    quadrants = np.array([(u > 0) & (v > 0), (u <= 0) & (v > 0), (u <= 0) & (v <= 0), (u > 0) & (v <= 0)])
    for name, cells in (("quadrants", quadrants & inside), ("quadrants_of_flow", quadrants)):
        np.testing.assert_allclose(sums[name], fold(cells.mean(axis=(2, 3), keepdims=True), grid))
    u_plus = u.astype(float) / WallUnits.of(flow.mean.velocity, grid, 0.02).velocity
    counts = np.array([np.histogram(plane[mask], U_PLUS_EDGES)[0] for plane, mask in zip(u_plus, inside, strict=True)])
    assert 0 < counts.sum() < inside.sum()
    np.testing.assert_allclose(sums["speed_histogram"], (counts + counts[::-1]) / 2 / 1500)


def test_magnitude_of_tiny_values():
    values = np.random.default_rng(0).normal(size=(3, 7, 11, 31))
    np.testing.assert_allclose(magnitude((1e-30 * values).astype("f4")), 1e-30 * np.linalg.norm(values, axis=0), 1e-6)
