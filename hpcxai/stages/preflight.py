"""Refuse, before any work is spent, what a later stage would."""

import json

from hpcxai.errors import UserError
from hpcxai.flow.quantities import quantity
from hpcxai.stages import state
from hpcxai.structures.classical import classical_kind
from hpcxai.study import FLOW_IDENTITY, Study


@state.unchanging()
def check_study(study: Study) -> None:
    for name in (*study.train.targets, *study.structures.averages):
        quantity(name)
    for name in (*study.classical, study.explain.kernel_shap.players):
        classical_kind(name, study.is_channel)
    _refuse_changes(study)
    stored = state.listed(study.snapshots_folder)
    if stored and not study.flow_record.read():
        raise UserError(
            f"{study.snapshots_folder}: holds snapshots, but {study.flow_record.path} is missing, so they may be "
            "another flow's. Restore that file, or choose another folder."
        )
    if not study.source or study.flow.snapshots:
        _refuse_fewer(
            study,
            "flow.snapshots",
            study.flow.count,
            len(stored) if study.source else max(stored, default=-1) + 1,
        )
    for target in study.train.targets:
        trained = study.model_record(target).stored_result()
        _refuse_fewer(study, "train.epochs", study.train.epochs, trained.get("epochs", 0))
    for method, target in study.explained:
        _refuse_other_model(study, method, target)
        _refuse_fewer(study, "explain.snapshots", study.explain.snapshots, len(state.explained(study, method, target)))


def _refuse_changes(study: Study) -> None:
    conflicts = {record.folder: changed for record in study.records() if (changed := record.conflicts())}
    if not conflicts:
        return
    folder, changed = next(iter(conflicts.items()))
    key, values = next(iter(changed.items()))
    outermost = [path for path in conflicts if not conflicts.keys() & set(path.parents)]
    anew = f"delete these to compute them anew: {', '.join(str(path.relative_to(study.folder)) for path in outermost)}"
    if key == FLOW_IDENTITY:
        raise UserError(f"{folder}: was made from a flow that is no longer there. Restore that flow, or {anew}.")
    before, now = ("unset" if value is None else json.dumps(value) for value in values)
    raise UserError(
        f"{folder}: was made with {key} = {before}, but the study now says {now}. Put {key} back, choose another "
        f"folder, or {anew}."
    )


def _refuse_other_model(study: Study, method: str, target: str) -> None:
    record = study.explanation_record(method, target)
    if state.explained(study, method, target) and record.read().get("inputs") != state.explanation_inputs(
        study, target
    ):
        raise UserError(
            f"{record.folder}: explains a model that train.epochs = {study.train.epochs} would replace, or that is "
            "gone. Put train.epochs back, delete that folder, or set explain.tag to keep it beside new explanations."
        )


def _refuse_fewer(study: Study, key: str, wanted: int, stored: int) -> None:
    if wanted < stored:
        raise UserError(
            f"{study.folder}: already holds the results of {key} = {stored}, but the study now says {wanted}. "
            f"A count can only grow: set {key} to {stored} or more, or choose another folder."
        )
