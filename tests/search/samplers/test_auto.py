import pytest

from snaketune.search.samplers.auto import turns
from snaketune.search.samplers.base import Problem
from snaketune.search.syntax import parse_space

NUMBERS = {"x": {"uniform": [0, 1]}, "n": {"randint": [1, 9]}}

pytestmark = pytest.mark.oldest


@pytest.mark.parametrize(
    ("raw", "objectives", "budget", "parallel", "expected"),
    [
        (NUMBERS, 1, 100, 1, {"Gp"}),
        (NUMBERS, 1, 200, 1, {"Gp", "CmaEs"}),
        (NUMBERS, 1, 200, 50, {"Gp"}),
        (NUMBERS, 2, 200, 1, {"Gp"}),
        (NUMBERS | {"c": {"choice": ["p", "q"]}}, 1, 900, 1, {"Gp", "OptunaTpe"}),
    ],
)
def test_it_picks_by_the_space_and_the_budget(raw, objectives, budget, parallel, expected):
    problem = Problem(parse_space(raw), objectives, budget, parallel)
    assert {type(sampler).__name__ for sampler in turns(problem)} == expected
