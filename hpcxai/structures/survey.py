"""One snapshot's table of structures, and the statistics of the flow in and round them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from hpcxai.device import to_host
from hpcxai.flow.fluctuations import Fluctuations
from hpcxai.flow.quantities import Quantity, quantity
from hpcxai.flow.statistics import WallUnits
from hpcxai.structures.catalogue import catalogue, geometry, means
from hpcxai.structures.conditional import quadrant_of, velocity_shares, window_sums
from hpcxai.structures.labelling import Regions

PLANE_QUANTITIES = ("vorticity", "strain_rate", "in_plane_dissipation")


def averaged_quantities(averages: Sequence[str], is_channel: bool) -> list[Quantity]:
    """The velocity is always averaged, by component."""
    names = dict.fromkeys([*(() if is_channel else PLANE_QUANTITIES), *averages])
    return [quantity(name) for name in names if name != "velocity"]


def survey(
    labels: np.ndarray,
    flow: Fluctuations,
    valid: np.ndarray | None,
    fields: dict[str, np.ndarray],
) -> tuple[dict[str, np.ndarray], pd.DataFrame]:
    """Arrays to add up over snapshots, and the table, with the means of the velocity and of these fields."""
    sums, table = (
        _between_walls(labels, flow, fields) if flow.grid.is_channel else _on_plane(labels, flow, fields, valid)
    )
    attached = (table["volume"] * table.get("wall_attached", 0)).sum()
    return sums | {"kept": np.array([len(table), table["volume"].sum(), attached])}, table


def _between_walls(
    labels: np.ndarray, flow: Fluctuations, fields: dict[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], pd.DataFrame]:
    grid, regions = flow.grid, Regions.of_labels(labels)
    units = WallUnits.of(flow.mean.velocity, grid, flow.viscosity)
    table = geometry(regions, grid, units.length)
    # From the total velocity, so that no fluctuation is computed outside the structures.
    for name, total, mean in zip("uvw", flow.total_on_host, flow.mean.velocity, strict=True):
        weights = grid.cell_volumes * (grid.away_from_wall if name == "v" else 1)
        table[f"mean_{name}"] = regions.integrals(total, weights, mean) / table["volume"]
    table |= means(regions, grid, fields, table["volume"])
    table["quadrant"] = quadrant_of(table["mean_u"], table["mean_v"]).astype(int)
    return velocity_shares(regions, flow, units.velocity), pd.DataFrame(table)


def _on_plane(
    labels: np.ndarray, flow: Fluctuations, fields: dict[str, np.ndarray], valid: np.ndarray | None
) -> tuple[dict[str, np.ndarray], pd.DataFrame]:
    fields = dict(zip("uvw", to_host(flow.velocity), strict=False)) | fields
    table = catalogue(labels, flow.grid, fields)
    overall = fields["in_plane_dissipation"].mean(where=True if valid is None else valid) if len(table) else 1
    table["relative_dissipation"] = table["mean_in_plane_dissipation"] / overall
    planes = np.stack([fields[name] for name in ("vorticity", "u", "v")])
    return {"windows": window_sums(planes, valid, table, flow.grid)}, table
