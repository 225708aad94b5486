"""Dominance between results with several objectives. Lower is better throughout."""

from collections.abc import Sequence
from operator import le

Losses = tuple[float, ...]


def dominates(one: Losses, other: Losses) -> bool:
    return one != other and all(map(le, one, other))


def pareto_ranks(losses: Sequence[Losses]) -> list[int]:
    """Return each result's rank: 0 for the front, 1 for the front of the rest, and so on."""
    if losses and len(losses[0]) == 1:
        rank_of = {loss: rank for rank, loss in enumerate(sorted(set(losses)))}
        return [rank_of[loss] for loss in losses]
    fronts: list[list[Losses]] = []
    ranks = [0] * len(losses)
    # In sorted order nothing is dominated by what follows it.
    for index in sorted(range(len(losses)), key=losses.__getitem__):
        # Bisect for the first front in which nothing dominates this result.
        low = 0
        high = len(fronts)
        while low < high:
            middle = (low + high) // 2
            # With two objectives, a front's last member is its lowest in the second.
            members = fronts[middle][-1:] if len(losses[index]) == 2 else reversed(fronts[middle])
            if any(dominates(member, losses[index]) for member in members):
                low = middle + 1
            else:
                high = middle
        if low == len(fronts):
            fronts.append([])
        fronts[low].append(losses[index])
        ranks[index] = low
    return ranks
