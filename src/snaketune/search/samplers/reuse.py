"""Which earlier trials' shared stages a draw could take over, and what that would leave to pay."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from snaketune.search.samplers.base import Observation, Problem
from snaketune.search.samplers.layout import Array, Layout
from snaketune.search.space import Point

# A measured stage may take no time, and no draw is free: it counts toward `search.trials`.
_LEAST_COST = 0.05
_LATEST, _SPARE = 200, 2


class Offer(NamedTuple):
    kept: NDArray[np.bool_]
    """The columns that are taken over."""
    rows: Array
    """The trials to take them from, the best first."""
    cost: float
    """As a share of a trial that reuses nothing."""


def offers(problem: Problem, layout: Layout, history: Sequence[Observation]) -> Iterator[Offer]:
    """One for each shared stage that leaves something to vary.

    Until a whole trial has been measured, its stages are taken to cost the same."""
    if not any(problem.shared):
        return
    measured = [seen.costs for seen in history if seen.state == "done" and seen.costs][-_LATEST:]
    seconds = [median(column) for column in zip(*measured, strict=False)]
    seconds = seconds or [1.0] * (len(problem.shared) + 1)
    # A stage that depends on nothing runs once, whatever is drawn.
    seconds[: sum(not labels for labels in problem.shared)] = [
        0.0 for labels in problem.shared if not labels
    ]
    if not sum(seconds):
        return
    ordered = sorted(history, key=lambda seen: (not seen.losses, not seen.feasible, seen.losses))
    for place, labels in enumerate(problem.shared):
        if 0 < len(labels) < layout.width and labels not in problem.shared[place + 1 :]:
            # A stage that failed, or was pruned, would do so for the new trial too.
            usable = [s for s in ordered if s.state in ("done", "open") or len(s.costs) > place]
            if not usable:
                continue
            rows = layout.rows([seen.point for seen in usable[:_LATEST]])
            kept = np.array([axis.label in labels for axis in problem.space.axes])
            yield Offer(kept, rows, max(sum(seconds[place + 1 :]) / sum(seconds), _LEAST_COST))


def opening(reusable: Sequence[Offer], layout: Layout, rng: np.random.Generator) -> Point:
    """A blind draw. It starts a shared stage anew only as often as that stage is cheap."""
    for kept, rows, cost in reversed(reusable):
        tried = np.unique(np.nan_to_num(rows[:, kept], nan=-1), axis=0)
        if len(tried) >= max(kept.sum() + _SPARE, len(rows) * cost):
            return layout.point(np.where(kept, rows[rng.integers(len(rows))], np.nan))
    return {}
