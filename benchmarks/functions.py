"""The first call of each array function, which imports and loads compiled code, beside its later calls."""

import multiprocessing
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import hpcxai as hx
from benchmarks.measure import CHANNEL_KINDS, Row, seconds
from hpcxai.parallel.world import World

SHAPES = [(37, 30, 50), (97, 90, 150)]
WRAPS = (False, True, True)


def _calls(shape: tuple[int, int, int]) -> dict:
    (ny, nz, nx), random = shape, np.random.default_rng(0)
    grid = hx.Grid.channel(y=-np.cos(np.linspace(0, np.pi, ny)), nx=nx, nz=nz, lx=4.0, lz=2.0)
    velocity = random.standard_normal((3, *shape), np.float32)
    field, network = velocity[0], hx.UNet(3, 1, CHANNEL_KINDS, width=8, levels=3).eval()
    regions = np.arange(nx) * 4 // nx + 1
    return {
        "tke_budget": lambda: hx.tke_budget(velocity, grid, viscosity=0.01),
        "label": lambda: hx.label(field > 1, periodic=WRAPS),
        "percolation": lambda: hx.percolation(field, np.linspace(0, 3, 40), periodic=WRAPS),
        "gradient_shap, 4 gradients": lambda: hx.gradient_shap(network, velocity, field, samples=4),
        "kernel_shap, 16 coalitions": lambda: hx.kernel_shap(network, velocity, field, regions, budget=16),
        "grad_cam": lambda: hx.grad_cam(network, velocity, "bottleneck"),
        "captum_attribution": lambda: hx.captum_attribution("Saliency", network, velocity, field),
        "shapley_values, 100 players": lambda: hx.shapley_values(lambda z: z.sum(axis=1) ** 2, 100, budget=1024),
    }


def _times(shape: tuple[int, int, int]) -> dict[str, list[float]]:
    return {name: [seconds(call, 1, warm_up=0) for _ in range(2)] for name, call in _calls(shape).items()}


def functions(options: Namespace, world: World) -> Iterator[Row]:
    for shape in SHAPES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            times = fresh.submit(_times, shape).result()
        for name, (first, later) in times.items():
            yield Row.speed_up(f"{name}, {' x '.join(map(str, shape))}", later, "its first call", first, None)
