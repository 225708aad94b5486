"""A stage run's next action."""

from types import SimpleNamespace

import pytest

from snaketune.model.ends import End, Verdict
from snaketune.model.records import Draw
from snaketune.policy import actions
from snaketune.policy.actions import Situation, next_action
from snaketune.policy.position import Attempt, StageRecords, locate
from snaketune.policy.retries import MOST_LOST

KILL, STOP = Verdict("pruned", "killed"), Verdict("interrupted", "stopped")
JOB = SimpleNamespace(stage="score", attempt=1, upstream={"fit": 1})
LIVE = Attempt("score", 1)


def records(score, fit=("done",)):
    """Each stage's attempts are given by their outcomes, with None for one that is live."""
    attempts = {
        stage: [
            Attempt(stage, number, outcome and End(outcome, attempt=number))
            for number, outcome in enumerate(outcomes, 1)
        ]
        for stage, outcomes in {"fit": fit, "score": score}.items()
    }
    return StageRecords(Draw(0, "", {}, ""), attempts, locate(dict.fromkeys(attempts), attempts))


@pytest.mark.parametrize(
    ("attempts", "situation", "action"),
    [
        ([], {}, actions.Submit()),
        (["interrupted"], {}, actions.Submit()),
        (["failed", "retry"], {}, actions.Submit()),
        ([], {"delegates": True}, actions.Delegate()),
        ([], {"may_start": False}, actions.Leave()),
        (["done"], {}, actions.Leave()),
        (["failed"], {}, actions.Leave()),
        (["done"], {"halt": KILL}, actions.Leave()),
        ([], {"halt": STOP}, actions.Leave()),
        (["interrupted"], {"halt": KILL}, actions.Close(KILL)),
        ([None], {}, actions.Adopt(LIVE)),
        ([None], {"may_start": False}, actions.Adopt(LIVE)),
        ([None], {"delegates": True}, actions.Delegate()),
        ([None], {"delegates": True, "halt": STOP}, actions.Adopt(LIVE)),
        ([], {"following": JOB}, actions.Wait()),
        ([None], {"following": JOB}, actions.Wait()),
        (["done"], {"following": JOB}, actions.Wait()),
        ([None], {"following": JOB, "halt": KILL}, actions.Halt(KILL)),
        ([None], {"following": JOB, "halt": KILL, "is_halting": True}, actions.Wait()),
        ([None, "redo"], {"following": JOB}, actions.Halt(actions.BEING_REDONE)),
    ],
)
def test_the_next_action(attempts, situation, action):
    assert next_action(records(attempts), Situation("score", **situation)) == action


@pytest.mark.parametrize("fit", [("done", "redo"), ("done", "redo", "done")])
def test_a_job_that_builds_on_a_stage_which_is_redone_is_halted(fit):
    action = next_action(records([None], fit), Situation("score", following=JOB))
    assert action == actions.Halt(actions.BEING_REDONE)


def test_a_job_that_keeps_vanishing_fails_its_stage():
    action = next_action(records(["interrupted"]), Situation("score", times_lost=MOST_LOST))
    assert action.why.outcome == "failed"
