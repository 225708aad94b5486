"""What the samplers ask of a history: its order of merit, its useful part, whether it suffices."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random

import numpy as np

from snaketune.search.pareto import pareto_ranks
from snaketune.search.samplers.base import Observation

_KEEP_BEST, _KEEP_LATEST = 50, 250


def ranks(history: Sequence[Observation], rng: Random) -> list[float]:
    """Lower is better: losses by Pareto rank, then the pruned without one, the open, the failed.

    Ties fall at random, so that no part of a front or a plateau is always preferred.
    """
    fronts = iter(pareto_ranks([seen.losses for seen in history if seen.losses]))
    last = {"pruned": len(history), "open": len(history) + 1, "failed": len(history) + 2}
    return [(next(fronts) if s.losses else last[s.state]) + rng.random() / 2 for s in history]


def excesses(history: Sequence[Observation]) -> list[float]:
    """Each trial's worst violation, in that constraint's typical size. NaN where there is none."""
    known = np.array([seen.violations for seen in history if seen.violations], dtype=float)
    if not len(known):
        return [math.nan] * len(history)
    sizes = [np.median(column[column > 0]) if column.any() else 1.0 for column in np.abs(known.T)]
    worst = iter(np.arcsinh(np.clip(known / sizes, -1e9, 1e9)).max(axis=1).tolist())
    return [next(worst) if seen.violations else math.nan for seen in history]


def penalised(history: Sequence[Observation]) -> Sequence[Observation]:
    """For samplers that use order alone: the infeasible come last, the nearest miss first."""
    if all(seen.feasible for seen in history):
        return history
    worst = np.max([seen.losses for seen in history if seen.losses], axis=0).tolist()

    def behind(seen: Observation, excess: float) -> Observation:
        losses = tuple(loss + (abs(loss) + 1) * (1 + excess) for loss in worst)
        return Observation(seen.point, seen.state, losses)

    pairs = zip(history, excesses(history), strict=True)
    return [seen if seen.feasible else behind(seen, excess) for seen, excess in pairs]


def shortened(history: Sequence[Observation], rng: Random) -> list[Observation]:
    """The best and the latest, in the order of the draws: a draw's cost grows with its history."""
    if len(history) <= _KEEP_BEST + _KEEP_LATEST:
        return list(history)
    if len(next((seen.losses for seen in history if seen.losses), ())) > 1:
        merits = ranks(history, rng)
    else:
        merits = [seen.losses[0] if seen.losses else math.inf for seen in history]
    best = np.argpartition(merits, _KEEP_BEST)[:_KEEP_BEST].tolist()
    latest = range(len(history) - _KEEP_LATEST, len(history))
    return [history[index] for index in sorted({*best, *latest})]


def informative(history: Sequence[Observation], ended: int, scored: int = 2) -> bool:
    """Whether that many trials have ended, and that many of them with a loss to compare."""

    def holds(count: int, found: Iterator[Observation]) -> bool:
        return len(list(islice(found, count))) == count

    enough = holds(ended, (seen for seen in history if seen.state != "open"))
    return enough and holds(scored, (seen for seen in history if seen.losses))
