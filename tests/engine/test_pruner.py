import pytest

from snaketune.engine.pruner import pause_after


@pytest.mark.parametrize(
    ("age", "cost", "pause"), [(2, 0, 0.25), (86400, 0, 5), (2, 0.3, 3), (86400, 100, 60)]
)
def test_pruning_looks_often_at_young_trainings_unless_looking_is_slow(age, cost, pause):
    assert pause_after(age, cost) == pytest.approx(pause)
