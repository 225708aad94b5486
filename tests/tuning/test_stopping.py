"""When no more trials are drawn."""

import pytest
from support.tuning import STAGE, Tuning

from snaketune.policy.position import Span, Spans
from snaketune.tuning.stopping import busy_seconds


def drawn_under(stop, losses, **search):
    tuning = Tuning(list(range(len(losses))), {"stop": stop, **search})
    tuning.run(lambda params: [(1, losses[params["x"]])])
    return len(tuning.tuner.outcomes), tuning.tuner.drawing.stop_reason


def with_span(tuning, draw, start, end, gpu_seconds=0):
    tuning.finish(draw, loss=1)
    spans = Spans([Span(STAGE, start, start, end, end - start, 0, gpu_seconds)])
    tuning.tuner.on_trial(tuning.tuner.outcomes[draw.number]._replace(spans=spans))


def test_the_target_ends_it_but_only_after_a_settings_last_repeat():
    assert drawn_under({"target": 2}, [5, 2, 1]) == (2, "loss has reached the target of 2")
    assert drawn_under({"target": 2}, [5, 2, 1], repeats=3)[0] == 6


@pytest.mark.parametrize(
    ("losses", "count"), [([3, 4, 4, 1], 3), ([3, 3, 3, 1], 3), ([3, 4, 2, 4, 4, 1], 5)]
)
def test_patience_counts_from_the_last_improvement_and_a_tie_is_none(losses, count):
    assert drawn_under({"patience": 2}, losses)[0] == count


def test_time_counts_overlaps_once_and_pauses_not_at_all():
    tuning = Tuning([1, 2, 3])
    for start, end in [(0, 10), (5, 20), (1000, 1005)]:
        with_span(tuning, tuning.draw(), start, end)
    assert busy_seconds(tuning.tuner.outcomes.values()) == 25


def test_gpu_hours_add_up_over_the_trials():
    tuning = Tuning([1, 2, 3], {"stop": {"gpu_hours": 1}})
    for _ in range(2):
        with_span(tuning, tuning.draw(), 0, 1, gpu_seconds=1800)
    assert not tuning.draw() and "GPU-hours" in tuning.tuner.drawing.stop_reason


def test_an_open_trial_breaks_a_streak_of_failures():
    tuning = Tuning(list(range(9)), {"max_failure_streak": 3})
    for number in [tuning.draw().number for _ in range(5)]:
        if number != 2:
            tuning.tuner.on_trial(tuning.tuner.outcomes[number]._replace(status="failed"))
    assert not tuning.tuner.drawing.failure_streak()
    tuning.tuner.on_trial(tuning.tuner.outcomes[2]._replace(status="failed"))
    assert len(tuning.tuner.drawing.failure_streak()) == 5 and not tuning.draw()
