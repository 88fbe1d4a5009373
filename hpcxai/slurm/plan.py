"""The jobs that a study still needs, and which waits for which."""

from collections.abc import Iterator
from dataclasses import dataclass

from hpcxai.stages import state
from hpcxai.study import Study


@dataclass(frozen=True)
class Job:
    stage: str
    after: tuple[str, ...] = ()
    """The names of the jobs that must succeed first."""
    target: str | None = None
    tasks: int = 1
    streamed: bool = False

    @property
    def name(self) -> str:
        return "-".join(filter(None, ["stream" if self.streamed else self.stage, self.target]))


@state.unchanging()
def plan(study: Study, most_tasks: int) -> list[Job]:
    """In an order in which they can be queued."""
    jobs: list[Job] = []
    if flow_grows := state.flow_grows(study):
        jobs.append(Job(state.flow_stage(study)))
    if jobs or not state.budget(study):
        jobs.append(Job("budget", _ends(jobs)))
    flow = list(jobs)
    for target in study.train.targets:
        branch = list(flow)
        if not state.model(study, target):
            branch.append(Job("train", _ends(branch), target))
        for streamed, count in _explanations(study, target, flow_grows):
            branch.append(Job("explain", _ends(branch), target, min(count, most_tasks), streamed))
        jobs += branch[len(flow) :]
    if jobs or not state.overlap(study):
        jobs.append(Job("structures", _ends(jobs)))
    if state.tested(study) and (jobs or not state.trust(study)):
        jobs.append(Job("trust", _ends(jobs)))
    if jobs or not state.report(study):
        jobs.append(Job("report", _ends(jobs)))
    return jobs


def _ends(jobs: list[Job]) -> tuple[str, ...]:
    """Those that none of the others waits for. To wait for them is to wait for all."""
    return tuple(job.name for job in jobs if not any(job.name in other.after for other in jobs))


def _explanations(study: Study, target: str, flow_grows: bool) -> Iterator[tuple[bool, int]]:
    """For the whole maps and then the streamed ones, if any are left: whether streamed, and at most how many."""
    whole = rest = 0
    for method in study.explain.methods:
        if flow_grows or not state.explanation(study, method, target):
            left = study.explain.snapshots - len(state.explained(study, method, target))
            room = min(left, max(0, state.most_kept(study, method) - len(state.kept(study, method, target))))
            # With every map stored, one task may still have to record the result.
            whole = max(whole, room, not left and not state.explanation(study, method, target))
            rest = max(rest, left - room)
    yield from ((streamed, int(count)) for streamed, count in ((False, whole), (True, rest)) if count)
