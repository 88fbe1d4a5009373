import numpy as np
import pandas as pd
import pytest

import hpcxai as hx
from hpcxai.flow.statistics import fold
from hpcxai.structures.catalogue import catalogue
from hpcxai.structures.conditional import HALF_WINDOW, window_sums
from hpcxai.structures.criteria import Criterion
from hpcxai.structures.overlap import occupancy
from hpcxai.structures.segmentation import TOO_SMALL, Segmenter

GRID = hx.Grid.channel(np.tanh(np.linspace(-1, 1, 31)) / np.tanh(1), nx=10, nz=8, lx=5, lz=2)


def box(y, z, x):
    mask = np.zeros(GRID.shape, bool)
    mask[np.ix_(y, z, x)] = True
    return mask


def test_planted_boxes_across_the_periodic_edges():
    field = box([1, 2], [7, 0], [8, 9, 0]) * 2.0 - box([3, 4, 5], [0], [0, 1, 2]) * 2.0 + box([20], [3], [3]) * 2.0
    labels = Segmenter(GRID, min_volume=0.03).labels(Criterion(signed=True)(field), 1.0)
    assert labels[20, 3, 3] == TOO_SMALL
    table = catalogue(labels, GRID, {"field": field}, wall_unit=0.004)
    y = GRID.y.points
    assert table["cells"].tolist() == [12, 9]
    assert table["volume"][0] == pytest.approx((y[3] + y[2] - y[1] - y[0]) / 2 * 0.5 * 1.5)
    assert table.loc[0, ["x_extent", "x_centroid", "z_extent", "z_centre"]].tolist() == pytest.approx(
        [1.5, 4.5, 0.5, 1.875]
    )
    assert table["y_plus_min"].tolist() == pytest.approx([(y[1] + 1) / 0.004, (y[3] + 1) / 0.004])
    assert table["wall_attached"].tolist() == [True, False]
    assert table["mean_field"].tolist() == pytest.approx([2, -2])


def test_no_structures_give_an_empty_table_with_the_same_columns():
    empty, one = (
        catalogue(mask.astype(int), GRID, {}, 0.01) for mask in (box([1], [1], [1]) & False, box([1], [1], [1]))
    )
    assert empty.empty
    assert list(empty) == list(one)


def test_overlap_is_by_plane_with_the_halves_folded():
    shares = occupancy({"a": box([2], range(8), [0, 1, 2, 3]), "b": box([2, 28], range(8), [3, 4])}, GRID)
    assert shares[:, 2].ravel().tolist() == pytest.approx([0.2, 0.2, 0.05])
    np.testing.assert_array_equal(shares[:, 28], shares[:, 2])


def test_windows_centre_on_structures_and_skip_invalid_vectors():
    grid = hx.Grid.plane(np.arange(9.0), np.arange(6.0))
    field, valid = np.arange(54.0).reshape(1, 6, 1, 9), np.ones(grid.shape, bool)
    valid[4, 0, 8] = False
    table = pd.DataFrame({"y_centre": [4.0], "x_centre": [7.0], "mean_vorticity": [-1.0]})
    positive, (values, counts) = window_sums(field, valid, table, grid)
    assert not positive.any()
    assert values[HALF_WINDOW, HALF_WINDOW - 1 : HALF_WINDOW + 3].tolist() == [42, 43, 0, 0]
    assert counts.sum() == 53


def test_halves_fold_on_points_that_are_not_symmetric():
    y = np.sinh(np.linspace(-1.2, 1.2, 80) + 0.1)
    y = 2 * (y - y[0]) / np.ptp(y) - 1
    folded = fold((y**2 + y)[:, None, None], hx.Grid.channel(y, 4, 4, 1, 1))
    np.testing.assert_allclose(folded.ravel(), y**2, atol=2e-4)
