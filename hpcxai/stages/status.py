"""How far a study has come, and what to type next."""

from collections.abc import Sequence

from hpcxai.learn.verdict import shortcomings
from hpcxai.stages import state
from hpcxai.stages.preflight import check_study
from hpcxai.study import Study


@state.unchanging()
def status(study: Study, arguments: str, jobs: Sequence[str] = (), advice: str | None = None) -> list[str]:
    """`arguments` name the study on a command line. A submitted one has lines on its `jobs`, and `advice`."""
    check_study(study)
    stored = len(state.listed(study.snapshots_folder))
    wanted = "" if study.source else f" of {study.flow.count}"
    grows = state.flow_grows(study)
    later = ", and its source has grown" if grows and state.flow(study) else ""
    rows = [
        (state.flow_stage(study), not grows, f"{stored}{wanted} snapshots{later}"),
        ("budget", state.budget(study), ""),
    ]
    warnings = []
    for target in study.train.targets:
        model = state.model(study, target)
        if model:
            warnings.append(shortcomings(target, model["unseen"]))
            detail = (
                f": relative L2 error {model['unseen']['relative_l2']['network']:.3f} after {model['epochs']} epochs"
            )
        else:
            detail = ": begun" if (study.model_record(target).folder / "checkpoint.pt").exists() else ""
        rows.append(("train", model, target + detail))
    for method, target in study.explained:
        done = len(state.explained(study, method, target))
        detail = f"{target} by {method}: {done} of {study.explain.snapshots} snapshots"
        rows.append(("explain", state.explanation(study, method, target), detail))
    rows.append(("structures", state.overlap(study), ""))
    if state.tested(study):
        rows.append(("trust", state.trust(study), ""))
    rows.append(("report", state.report(study), ""))

    lines = [f"{study.name}: {study.folder}"]
    lines += [f"  {stage:<11}{'done' if done else 'to do':<7}{detail}".rstrip() for stage, done, detail in rows]
    lines += [f"WARNING: {warning}" for warning in warnings if warning]
    waiting = next((stage for stage, done, _ in rows if not done), None)
    if waiting and advice:
        return [*lines, *jobs, f"Next: {advice}"]
    if waiting:
        return [*lines, f"Next: hpcxai run {arguments}", f"  or only: hpcxai {waiting} {arguments}"]
    return [*lines, f"Next: open {study.report_record.folder / 'index.html'}"]
