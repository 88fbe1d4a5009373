"""Make a channel flow, and draw its statistics over published ones."""

from collections.abc import Sequence
from pathlib import Path

from hpcxai.errors import UserError
from hpcxai.parallel.world import World
from hpcxai.report.validation import write_validation
from hpcxai.stages.pipeline import run_stages
from hpcxai.stages.state import flow_stage
from hpcxai.store.published import read_published
from hpcxai.study import Study

SAME_CASE = 0.05
"""How far a simulation's nominal Re_tau may be from the published one."""


def validate(study: Study, references: Sequence[Path]) -> Path:
    """Return the page's path."""
    published = read_published(references)
    if not study.is_channel:
        raise UserError(f"{study.folder}: is a measured plane, but the published profiles are a channel's.")
    if not study.source and abs(study.flow.re_tau / published.re_tau - 1) > SAME_CASE:
        raise UserError(
            f"{references[0]}: is of Re_tau {published.re_tau:.2f}, but the study has flow.re_tau = "
            f"{study.flow.re_tau}. Set that, and the published box, in the study."
        )
    run_stages(study, [flow_stage(study), "budget"])

    def write() -> Path:
        page, table = write_validation(study, published)
        print(f"{table.to_string(index=False)}\nvalidate: {page}", flush=True)
        return page

    return World.start("cpu").on_root(write)
