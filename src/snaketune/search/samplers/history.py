"""Ranks, shortens and checks the history of trials that a sampler is given."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random

import numpy as np

from snaketune.search.pareto import pareto_ranks
from snaketune.search.samplers.base import Observation

_KEEP_BEST = 50
_KEEP_LATEST = 250


def ranks(history: Sequence[Observation], rng: Random) -> list[float]:
    """Return each trial's rank, where lower is better.

    Trials with losses come first, by Pareto rank. Then come the pruned, the open and the failed.
    Ties fall at random, so that no part of a front or a plateau is always preferred.
    """
    fronts = iter(pareto_ranks([seen.losses for seen in history if seen.losses]))
    last = {"pruned": len(history), "open": len(history) + 1, "failed": len(history) + 2}
    return [(next(fronts) if s.losses else last[s.state]) + rng.random() / 2 for s in history]


def excesses(history: Sequence[Observation]) -> list[float]:
    """Return each trial's worst violation, scaled by that constraint's typical size.

    It is NaN for a trial whose constraints were not measured.
    """
    known = np.array([seen.violations for seen in history if seen.violations], dtype=float)
    if not len(known):
        return [math.nan] * len(history)
    sizes = [np.median(column[column > 0]) if column.any() else 1.0 for column in np.abs(known.T)]
    worst = iter(np.arcsinh(np.clip(known / sizes, -1e9, 1e9)).max(axis=1).tolist())
    return [next(worst) if seen.violations else math.nan for seen in history]


def penalised(history: Sequence[Observation]) -> Sequence[Observation]:
    """Give infeasible trials losses behind all others, the nearest miss first.

    This is for samplers that go by order alone.
    """
    if all(seen.feasible for seen in history):
        return history
    worst = np.max([seen.losses for seen in history if seen.losses], axis=0).tolist()

    def behind(seen: Observation, excess: float) -> Observation:
        losses = tuple(loss + (abs(loss) + 1) * (1 + excess) for loss in worst)
        return Observation(seen.point, seen.state, losses)

    pairs = zip(history, excesses(history), strict=True)
    return [seen if seen.feasible else behind(seen, excess) for seen, excess in pairs]


def shortened(history: Sequence[Observation], rng: Random) -> list[Observation]:
    """Return the best and the latest trials, in the order of the draws.

    A draw's cost grows with its history.
    """
    if len(history) <= _KEEP_BEST + _KEEP_LATEST:
        return list(history)
    first_losses = next((seen.losses for seen in history if seen.losses), ())
    if len(first_losses) > 1:
        merits = ranks(history, rng)
    else:
        merits = [seen.losses[0] if seen.losses else math.inf for seen in history]
    best = np.argpartition(merits, _KEEP_BEST)[:_KEEP_BEST].tolist()
    latest = range(len(history) - _KEEP_LATEST, len(history))
    return [history[index] for index in sorted({*best, *latest})]


def informative(history: Sequence[Observation], ended: int, scored: int = 2) -> bool:
    """Return whether at least `ended` trials have ended, and `scored` have a loss."""

    def has_at_least(count: int, found: Iterator[Observation]) -> bool:
        return len(list(islice(found, count))) == count

    enough = has_at_least(ended, (seen for seen in history if seen.state != "open"))
    return enough and has_at_least(scored, (seen for seen in history if seen.losses))
