import math

import pytest

from snaketune.search.curves import trend
from snaketune.search.forecasts import smoothed, value_at


def test_a_long_noisy_curve_becomes_a_few_even_points():
    points = [(step, 20 - math.log2(step) + (-1) ** step) for step in range(1, 4097)]
    levels, forecasts = smoothed(points)
    assert len(levels) < 100
    assert value_at(levels, 1024) == pytest.approx(10, abs=0.05)
    assert value_at(forecasts, 1024) == pytest.approx(9.25, abs=0.05)
    assert value_at(levels, 5000) is None


@pytest.mark.parametrize("bad", [math.nan, math.inf, 1e308])
def test_a_value_that_is_no_number_is_the_worst_until_the_curve_recovers(bad):
    levels, _ = smoothed([(0, 9), (1, 5), (2, 4), (3, bad), (4, 3)])
    assert levels == [(1, 5), (2, 4), (3, math.inf), (4, 3)]


@pytest.mark.parametrize(
    ("losses", "expected"),
    [([3, 2, 1], -1), ([1, 2, 3], 1), ([3, 2, 6], 0), ([2, 2], 0), ([math.nan], 0), ([], 0)],
)
def test_overfitting_is_no_sign_of_the_wrong_direction(losses, expected):
    assert trend(losses) == expected


def test_a_running_curve_reads_as_it_will_once_it_has_gone_on():
    """Or it would seem to differ from a finished one with the same values."""
    points = [(step, 100 / step) for step in range(1, 60)]
    _, whole = smoothed(points)
    for count in range(1, 60):
        _, part = smoothed(points[:count])
        assert part == whole[: len(part)] and part[-1][0] > 0.85 * count
