"""An analytic channel flow with no symmetry, and files of it as other solvers would write them."""

from dataclasses import dataclass, field

import h5py
import numpy as np

RE_TAU, LX, LZ = 30.0, 5.0, 2.0


def stretched(points):
    return np.tanh(1.5 * points) / np.tanh(1.5)


@dataclass
class Flow:
    """Stored with half-height `h` and friction velocity `speed`. The points `y` are in half-heights."""

    y: np.ndarray = field(default_factory=lambda: stretched(np.linspace(-1, 1, 15)))
    nz: int = 6
    nx: int = 8
    h: float = 1.0
    speed: float = 1.0
    end_points: int = 0

    def __post_init__(self):
        self.z, self.x = (np.arange(n + self.end_points) * size / n for n, size in [(self.nz, LZ), (self.nx, LX)])
        self.viscosity = self.h * self.speed / RE_TAU

    def exact(self, time):
        """(u, v, w, p) in wall units: a mean whose wall shear averages RE_TAU, plus the curl of two waves."""
        y, z, x = np.meshgrid(self.y, self.z, self.x, indexing="ij")
        shape = np.polynomial.Polynomial([1, 0, -1]) ** 2 * np.polynomial.Polynomial([1, 0.3])
        a, b = 2 * np.pi / LX, 2 * np.pi / LZ
        first, second = a * x + b * z - time, 2 * a * x - b * z + 0.7 * time + 1
        u = RE_TAU / 2 * (1 - y**2) * (1 + 0.2 * y) + shape.deriv()(y) * np.sin(first)
        v = shape(y) * (0.5 * b * np.cos(second) - a * np.cos(first))
        return np.array([u, v, 0.5 * shape.deriv()(y) * np.sin(second), (2 + y) * np.cos(first)])

    def stored(self, time):
        return self.exact(time) * np.reshape(self.speed ** np.array([1, 1, 1, 2]), (4, 1, 1, 1))

    def variables(self, time):
        """Without pressure, in (y, z, x) order."""
        lines = {name: getattr(self, name) * self.h for name in "xyz"}
        numbers = {"time": time * self.h / self.speed, "nu": self.viscosity}
        return dict(zip("uvw", self.stored(time), strict=False)) | lines | numbers


def write_hdf5(path, datasets, **attributes):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(datasets)
        file.attrs.update(attributes)
    return path


def write_authors(folder, times, flow=None, first=1000, as_attributes=False):
    flow = flow or Flow(speed=0.06)
    for number, time in enumerate(times, first):
        datasets = {name: flow.variables(time)[name] for name in "uvwy"}
        datasets |= {"mx": [flow.nx], "my": [len(flow.y)], "mz": [flow.nz]}
        numbers = {
            "Re": [1 / flow.viscosity],
            "alp": [2 * np.pi / LX],
            "bet": 2 * np.pi / LZ,
            "time": time / flow.speed,
        }
        path = folder / f"P125_83pi.{number}.h5.uvw"
        write_hdf5(path, datasets | ({} if as_attributes else numbers), **(numbers if as_attributes else {}))
    return folder
