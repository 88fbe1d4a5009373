"""Percolation and labelling of 21 million cells, on one core."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import cc3d
import numpy as np
import scipy.ndimage

import hpcxai as hx
from benchmarks.measure import Row, seconds
from hpcxai.structures.labelling import Regions

WRAPPED = (False, True, True)


def _cc3d_volumes(mask: np.ndarray) -> np.ndarray:
    labels = cc3d.connected_components(mask, connectivity=6)
    return cc3d.statistics(labels, no_slice_conversion=True)["voxel_counts"][1:]


def _labels_and_volumes(mask: np.ndarray, periodic: tuple[bool, ...]) -> tuple[np.ndarray, np.ndarray]:
    regions = Regions.of_mask(mask, periodic)
    return regions.paint(), regions.volumes()


def percolation(options: Namespace, world: hx.World) -> Iterator[Row]:
    # Like an attribution's norm over its rms: smooth over a few cells, and intermittent.
    noise = np.random.default_rng(0).standard_normal((192, 288, 384), np.float32)
    field = scipy.ndimage.gaussian_filter(noise, (2, 2, 4), mode="wrap")
    field = np.exp(field / field.std())
    field /= np.sqrt(np.mean(field**2))
    thresholds, peer = np.geomspace(0.1, 10, 40), []
    theirs = seconds(lambda: peer.extend(_cc3d_volumes(field > h) for h in thresholds), 1, warm_up=0)
    unwrapped = hx.percolation(field, thresholds)
    assert unwrapped.counts.tolist() == [len(volumes) for volumes in peer]
    assert np.allclose(unwrapped.largest_fraction, [volumes.max() / volumes.sum() for volumes in peer])
    ours = seconds(lambda: hx.percolation(field, thresholds, WRAPPED), 3, warm_up=0)
    yield Row.speed_up("Percolation, 21 M cells, 40 thresholds, with volumes", ours, "cc3d", theirs, 8)

    masks = {"at the percolation's threshold": field > unwrapped.best, "dense": field > 0.3, "white noise": noise > 0.5}
    for name, mask in masks.items():
        assert np.array_equal(np.sort(_labels_and_volumes(mask, (False,) * 3)[1]), np.sort(_cc3d_volumes(mask)))
        ours = seconds(partial(_labels_and_volumes, mask, WRAPPED), 3)
        theirs = seconds(partial(_cc3d_volumes, mask), 3, warm_up=0)
        work = f"One labelling with volumes, 21 M cells, {name}"
        yield Row.speed_up(work, ours, "cc3d", theirs, 1, filled=float(mask.mean()))
