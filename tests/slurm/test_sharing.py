"""Jobs that share a run folder."""

import pytest
from cluster.chain import assert_same_results
from support import assert_same_arrays

import hpcxai as hx
from hpcxai.stages import state
from hpcxai.stages.explain import share_of
from hpcxai.stages.locks import Assignment, claimed
from hpcxai.stages.pipeline import run_stages

PAIR = ("gradient_shap", "production")
TRAIN, FIRST_OF_TWO = Assignment("production"), Assignment("production", 0, 2)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (None, TRAIN),
        (FIRST_OF_TWO, None),
        (TRAIN, TRAIN),
        (TRAIN, FIRST_OF_TWO),
        (FIRST_OF_TWO, FIRST_OF_TWO),
        (FIRST_OF_TWO, Assignment("production", 1, 3)),
    ],
)
def test_same_work_is_refused_until_the_first_job_ends(tmp_path, first, second):
    with claimed(tmp_path, first), pytest.raises(hx.UserError, match="another hpcxai run"), claimed(tmp_path, second):
        pass
    with claimed(tmp_path, second):
        pass


def test_shares_are_fixed_and_disjoint_and_add_up_to_one_run(uninterrupted, copy_of):
    study = hx.Study.load(copy_of(uninterrupted, "explanations", "structures"))
    with pytest.raises(hx.UserError, match="explain stage has not finished"):
        run_stages(study, ["explain"], Assignment("production", 0, 3, streamed=True))
    for streamed in (False, True):
        parts = [Assignment("production", share, 3, streamed) for share in (2, 0, 1)]
        shares = [share_of(study, *PAIR, part)[streamed] for part in parts]
        assert sorted(index for share in shares for index in share) == sorted(state.to_explain(study, *PAIR)[streamed])
        assert max(map(len, shares)) - min(map(len, shares)) == 1
        for part, share in zip(parts, shares, strict=True):
            assert share_of(study, *PAIR, part)[streamed] == share
            before, neighbour = state.explained(study, *PAIR), Assignment("production", (part.share + 1) % 3, 3)
            with claimed(study.folder, neighbour), claimed(study.folder, Assignment("dissipation")):
                run_stages(study, ["explain"], part)
            assert state.explained(study, *PAIR) == sorted(before + share)
        assert bool(state.explanation(study, *PAIR)) == streamed
    assert_same_results(uninterrupted.with_suffix(""), study.folder, "explanations")


def test_shares_of_every_method_on_a_measured_flow(finished_jet, copy_of):
    study = hx.Study.load(copy_of(finished_jet, "explanations", "structures"))
    for share in (1, 0):
        assert not any(state.explanation(study, *pair) for pair in study.explained)
        run_stages(study, ["explain"], Assignment("velocity", share, 2))
    assert all(state.explanation(study, *pair) for pair in study.explained)
    assert_same_arrays(finished_jet.with_suffix("") / "explanations", study.folder / "explanations", 2e-3)
