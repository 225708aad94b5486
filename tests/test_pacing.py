import pytest

from snaketune.sweep.minder import _pruning_pause


@pytest.mark.parametrize(
    ("age", "cost", "pause"), [(2, 0, 0.1), (86400, 0, 5), (2, 0.3, 3), (86400, 100, 60)]
)
def test_pruning_looks_often_at_young_trainings_unless_looking_is_slow(age, cost, pause):
    assert _pruning_pause(age, cost) == pytest.approx(pause)
