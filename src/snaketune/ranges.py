"""Splits a range of indices between shards."""

import itertools


def split_range(total: int, shards: int) -> list[tuple[int, int]]:
    """Return (start, end) pairs as numpy.array_split cuts them, without the empty ones."""
    size, longer = divmod(total, shards)
    edges = [index * size + min(index, longer) for index in range(min(shards, total) + 1)]
    return list(itertools.pairwise(edges))
