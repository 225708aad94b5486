import pytest
from report.sweeps import Written

from snaketune.report.activity import expected_trials, seconds_left


def test_time_left_shares_the_work_between_the_slots(tmp_path):
    sweep = Written(tmp_path, {"x": {"uniform": [0, 9]}}, ["train"], search={"parallel": 2})
    assert seconds_left(sweep.view(), 10) is None
    for x, seconds in enumerate([50, 130]):
        sweep.add({"x": x}, {"loss": x}, wait=10, seconds=seconds)
    assert seconds_left(sweep.view(), 10) == pytest.approx(8 * 100 / 2)
    assert seconds_left(sweep.view(), 3) == pytest.approx(100)
    sweep.add({"x": 2})
    assert seconds_left(sweep.view(), 10) == pytest.approx(8 * 100)


def test_a_small_space_expects_fewer_trials_than_the_config_asks_for(tmp_path):
    search = {"trials": 50, "repeats": 2, "skip": [{"x": 3}]}
    assert expected_trials(Written(tmp_path, {"x": {"randint": [1, 4]}}, search=search).view()) == 6
