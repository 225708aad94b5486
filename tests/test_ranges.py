import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from snaketune.ranges import split_range


@given(st.integers(0, 300), st.integers(1, 40))
def test_cuts_are_numpys_less_the_empty_ones(total, shards):
    parts = np.array_split(np.arange(total), shards)
    assert split_range(total, shards) == [(part[0], part[-1] + 1) for part in parts if len(part)]


def test_more_shards_than_items_cost_nothing():
    assert split_range(2, 10**15) == [(0, 1), (1, 2)]
