"""How many ranks the DNS can use."""

from hpcxai.dns.channel import modes_of
from hpcxai.errors import UserError
from hpcxai.stages import state
from hpcxai.study import Study


def refuse_spare_ranks(study: Study, ranks: int, way_out: str | None = None) -> None:
    """Refuse ranks that would get no slab, if the study has a DNS still to do. It reads records, on one rank."""
    if study.source or state.flow(study):
        return
    modes = modes_of(study.flow)
    most, slab = min((modes.pairs, "pair of planes"), (len(modes), "Fourier mode"))
    if ranks > most:
        way_out = way_out or f"Run `hpcxai simulate` on {most} or fewer, and then the other stages on any number."
        raise UserError(
            f"{study.folder}: the DNS of flow.points = {list(study.flow.points)} works on at most {most} ranks, one "
            f"for each {slab}, not on {ranks}. {way_out}"
        )
