from random import Random

import pytest

from snaketune.search.samplers.base import Observation
from snaketune.search.samplers.history import ranks, shortened


def test_results_rank_before_the_pruned_the_open_and_the_failed():
    history = [Observation({}, state) for state in ("failed", "open", "pruned")]
    history += [Observation({}, "done", (loss,)) for loss in (1e9, -3.0)]
    found = ranks(history, Random(0))
    assert found == sorted(found, reverse=True)


@pytest.mark.parametrize("objectives", [1, 2])
def test_a_long_history_keeps_its_best_and_its_latest_in_order(objectives):
    def kept(count):
        history = [
            Observation({"n": n}, "done", (abs(n - 100),) * objectives) for n in range(count)
        ]
        history[99] = Observation({"n": 99}, "failed")
        return [seen.point["n"] for seen in shortened(history, Random(0))]

    assert kept(300) == list(range(300))
    assert kept(5000) == [*range(75, 99), *range(100, 126), *range(4750, 5000)]
