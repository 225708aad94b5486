"""Who passes a stage's `only_if`."""

import math

import pytest
from support.tuning import STAGE, Tuning


def reasons(gate, values, infeasible=(), **top):
    """Bring one trial after another to the gate, and return why each was stopped."""
    stages = {
        STAGE: {"command": "a"},
        "test": {"command": "b", "only_if": {"metric": "loss", **gate}},
    }
    tuning, found = Tuning(list(range(len(values))), stages=stages, **top), []
    for value in values:
        draw = tuning.draw()
        at_gate = {"stage": "test", "passed": 1, "gate_values": {"test": value}}
        outcome = tuning.tuner.outcomes[draw.number]._replace(**at_gate)
        tuning.tuner.on_trial(outcome)
        verdict = tuning.tuner.before_stage(outcome)
        found.append(verdict and verdict.reason)
        if verdict:
            tuning.stop(draw.number, verdict)
        else:
            violations = (int(value in infeasible),)
            done = outcome._replace(status="done", losses=(value,), violations=violations, passed=2)
            tuning.tuner.on_trial(done)
    return found


def test_a_value_at_a_limit_passes():
    assert reasons({"above": 1, "below": 3}, [0, 1, 3, 4]) == [
        "loss 0 is below 1",
        None,
        None,
        "loss 4 is above 3",
    ]


@pytest.mark.parametrize("value", [math.nan, -math.inf])
def test_a_value_that_is_not_finite_never_passes(value):
    assert "not a finite number" in reasons({"best_fraction": 1}, [value])[0]


def test_a_share_holds_once_enough_others_have_come_and_ties_pass():
    found = reasons({"best_fraction": 0.25, "min_trials": 2}, [1, 9, 5, 1])
    assert found == [None, None, "loss 5 is outside the best 25% of 3", None]


def test_infeasible_trials_set_no_bar():
    limit = {"constraints": {"metric": "size", "below": 0}}
    found = reasons({"best_fraction": 0.25, "min_trials": 1}, [1, 2, 3, 8, 9], [1, 2, 3], **limit)
    assert list(map(bool, found)) == [False, False, False, False, True]
