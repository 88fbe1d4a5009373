"""What a study's report holds, in order."""

import math
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

from hpcxai.parallel.tasks import run_tasks
from hpcxai.parallel.world import World
from hpcxai.report.attributions import attribution_section
from hpcxai.report.cautions import cautions
from hpcxai.report.channel_claims import channel_claims
from hpcxai.report.channel_flow import channel_section
from hpcxai.report.explorer import Explorer, packed_plotly
from hpcxai.report.jet_claims import jet_claims
from hpcxai.report.learning import learning_section
from hpcxai.report.page import save, write_page
from hpcxai.report.plane_flow import plane_section
from hpcxai.report.plot import Draw
from hpcxai.report.results import Results
from hpcxai.report.shapley import shapley_section
from hpcxai.report.structures import structure_section
from hpcxai.report.trust import trust_section

MOST_FORKS = 8
CELLS_AT_ONCE = 2**25
"""Each fork holds whole fields with their derivatives, so a large grid gets fewer."""


def _sections(results: Results) -> dict[str, list[Draw]]:
    is_channel = results.grid.is_channel
    sections = {
        "Flow": channel_section if is_channel else plane_section,
        "Prediction": learning_section,
        "Explanations": attribution_section,
        "Structures": structure_section,
        "Shapley values": shapley_section,
        "Trust": trust_section,
        "The paper's claims": channel_claims if is_channel else jet_claims,
    }
    return {title: list(section(results)) for title, section in sections.items()}


def write_report(results: Results, world: World) -> list[str]:
    """Collective. Return the names of the files beside the page."""
    folder, sections, explorer = results.study.report_record.folder, _sections(results), Explorer(results)
    tasks: list[Callable[[], Any]] = [partial(explorer.frame, snapshot) for snapshot in explorer.snapshots]
    tasks += [partial(save, draw, folder) for draws in sections.values() for draw in draws]
    tasks.append(packed_plotly)
    forks = min(MOST_FORKS, CELLS_AT_ONCE // math.prod(results.grid.shape))
    done = iter(run_tasks(tasks, world, forks))
    frames = list(islice(done, len(explorer.snapshots)))
    shown = {title: list(islice(done, len(draws))) for title, draws in sections.items()}
    content = explorer.content(frames, plotly=next(done))
    world.on_root(lambda: write_page(results.study, folder, shown, cautions(results), content))
    return [f"{item.name}.{kind}" for items in shown.values() for item in items for kind in item.kinds]
