"""Whether a field can be the total velocity of a channel flow. Mixed-up axes and components cannot."""

import numpy as np

from hpcxai.errors import UserError
from hpcxai.flow.derivatives import derivative
from hpcxai.flow.statistics import plane_mean
from hpcxai.grid import Grid

LAYOUT = "import.axes, import.variables and import.components"


def check_channel(velocity: np.ndarray, grid: Grid, added_walls: tuple[int, int], limit: float, where: str) -> None:
    """`velocity` is (3, y, z, x), in any unit. A wall that was added holds zeros, which prove nothing."""
    means = plane_mean(velocity, grid)[:, :, 0, 0]
    _check_frame(velocity, means[0], where)
    _check_direction(velocity, means @ grid.y.weights / 2, where)
    for side, added in zip((1, -1), added_walls, strict=True):
        if _slips(velocity[:, ::side], means[0, ::side], grid.wall_distance[::side], added):
            raise UserError(
                f"{where}: the velocity does not vanish at the {'lower' if side == 1 else 'upper'} wall. If y holds "
                f"cell centres or ghost cells, set import.walls. Else check {LAYOUT}: y must run from wall to wall, "
                "and u be in the frame of the walls."
            )
    if (ratio := relative_divergence(velocity, grid)) > limit:
        raise UserError(
            f"{where}: the divergence is {ratio:.2f} of its terms, so axes or components are mixed up, or a length "
            f"or the direction of y is wrong. Check {LAYOUT}, and import.lx, lz and y. For coarse or filtered data, "
            "raise import.divergence_limit."
        )


def relative_divergence(velocity: np.ndarray, grid: Grid) -> float:
    """‖∂u/∂x + ∂v/∂y + ∂w/∂z‖ / √(‖∂u/∂x‖² + ‖∂v/∂y‖² + ‖∂w/∂z‖²), which is 1 for unrelated terms."""

    def square(field: np.ndarray) -> float:
        return float(plane_mean(field**2, grid).ravel() @ grid.y.weights)

    # In laminar flow all three terms are rounding errors.
    total, terms = np.zeros_like(velocity[0]), 1e-8 * square(velocity[0])
    for component, direction in zip(velocity, "xyz", strict=True):
        term = derivative(component, grid, direction)
        total += term
        terms += square(term)
    return (square(total) / terms) ** 0.5


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


def _check_frame(velocity: np.ndarray, profile: np.ndarray, where: str) -> None:
    speed, core = -profile[0], profile[len(profile) // 2]
    if speed > 0.05 * (core + speed) > 0 and velocity[0, 0].std() < 0.01 * speed:
        raise UserError(
            f"{where}: the wall moves at u = {-speed:.4g}, so the velocity is in a moving frame. Write it in the frame "
            "of the walls: add the frame's speed to u, and shift x by that speed times the time."
        )


def _check_direction(velocity: np.ndarray, bulk: np.ndarray, where: str) -> None:
    if np.abs(bulk).max() <= 0.5 * _rms(velocity[:, len(velocity[0]) // 2]):
        raise UserError(
            f"{where}: there is next to no mean flow, so these are fluctuations, or in a frame that moves with the "
            "flow. Write the total velocity in the frame of the walls."
        )
    if bulk[0] < 2 * np.abs(bulk[1:]).max():
        raise UserError(
            f"{where}: the mean velocity is (u, v, w) = ({', '.join(f'{part:.3g}' for part in bulk)}), but the flow "
            f"must run along +x. Check {LAYOUT}; if it runs along -x, mirror the files."
        )


def _slips(velocity: np.ndarray, profile: np.ndarray, distance: np.ndarray, added: int) -> bool:
    """At the first y. Towards an added wall, the mean profile must head for zero."""
    if added:
        at_wall = profile[1] - distance[1] * (profile[2] - profile[1]) / (distance[2] - distance[1])
        return bool(abs(at_wall) > 0.25 * profile.max())
    # The second term allows for values packed into 16 bits.
    return _rms(velocity[:, 0]) > 0.05 * _rms(velocity[:, 1]) + 1e-4 * profile.max()
