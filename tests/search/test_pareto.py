from hypothesis import given
from hypothesis import strategies as st

from snaketune.search.pareto import dominates, pareto_ranks


def test_dominance_needs_one_better_and_none_worse():
    assert dominates((1, 2), (1, 3))
    assert not dominates((1, 2), (1, 2))
    assert not dominates((0, 3), (1, 2))


@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), max_size=25))
def test_each_rank_is_one_more_than_the_worst_that_dominates_it(losses):
    ranks = pareto_ranks(losses)
    for loss, rank in zip(losses, ranks, strict=True):
        above = [r for other, r in zip(losses, ranks, strict=True) if dominates(other, loss)]
        assert rank == max(above, default=-1) + 1
