"""Quantities that need only u, v and their derivatives in x and y, so that a PIV plane has them."""

from hpcxai.device import Array
from hpcxai.flow.derivatives import derivative
from hpcxai.flow.fluctuations import Fluctuations


def vorticity(flow: Fluctuations) -> Array:
    """ω_z = ∂v/∂x − ∂u/∂y, of the total velocity."""
    return derivative(flow.total[1], flow.grid, "x") - derivative(flow.total[0], flow.grid, "y")


def strain_rate(flow: Fluctuations) -> Array:
    """S = √(2 SᵢⱼSᵢⱼ) over the x and y components, of the total velocity."""
    (ux, vx), (uy, vy) = (derivative(flow.total[:2], flow.grid, direction) for direction in "xy")
    return flow.xp.sqrt(2 * (ux**2 + vy**2) + (uy + vx) ** 2)


def dissipation(flow: Fluctuations) -> Array:
    """−ν ∂uᵢ/∂xⱼ ∂uᵢ/∂xⱼ over the four in-plane gradients of the fluctuation, out of nine."""
    return -flow.viscosity * (flow.d("x")[:2] ** 2 + flow.d("y")[:2] ** 2).sum(axis=0)
