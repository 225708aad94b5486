"""Finds the shared stages that a draw could reuse, and what would be left for it to pay."""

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
# The most trials that costs are measured on, or that an offer holds.
_MOST_TRIALS = 200
# Random draws reuse a stage once it has run for as many settings as it has axes, and this many.
_SPARE_TRIES = 2


class Offer(NamedTuple):
    """A way to draw that copies some axes from an earlier trial, and so shares its stages."""

    kept: NDArray[np.bool_]
    """The columns that are taken over."""
    rows: Array
    """The trials to take them from, the best first."""
    cost: float
    """What is left to run, as a share of a trial that reuses nothing."""


def offers(problem: Problem, layout: Layout, history: Sequence[Observation]) -> Iterator[Offer]:
    """Yield an offer for each shared stage that leaves something to vary.

    Until a whole trial has been measured, its stages are taken to cost the same.
    """
    if not any(problem.shared):
        return
    measured = [seen.costs for seen in history if seen.state == "done" and seen.costs][
        -_MOST_TRIALS:
    ]
    seconds = [median(column) for column in zip(*measured, strict=False)]
    seconds = seconds or [1.0] * (len(problem.shared) + 1)
    # A stage that depends on nothing runs once, whatever is drawn.
    free_stages = sum(not labels for labels in problem.shared)
    seconds[:free_stages] = [0.0] * free_stages
    if not sum(seconds):
        return
    ordered = sorted(history, key=lambda seen: (not seen.losses, not seen.feasible, seen.losses))
    for stage, labels in enumerate(problem.shared):
        if 0 < len(labels) < layout.width and labels not in problem.shared[stage + 1 :]:
            # A stage that failed, or was pruned, would do so for the new trial too.
            usable = [s for s in ordered if s.state in ("done", "open") or len(s.costs) > stage]
            if not usable:
                continue
            rows = layout.rows([seen.point for seen in usable[:_MOST_TRIALS]])
            kept = np.array([axis.label in labels for axis in problem.space.axes])
            yield Offer(kept, rows, max(sum(seconds[stage + 1 :]) / sum(seconds), _LEAST_COST))


def startup_point(reusable: Sequence[Offer], layout: Layout, rng: np.random.Generator) -> Point:
    """Return the axes that a random draw copies from an earlier trial, if any.

    The dearer a shared stage is, the less often it is started anew.
    """
    for kept, rows, cost in reversed(reusable):
        tried = np.unique(np.nan_to_num(rows[:, kept], nan=-1), axis=0)
        if len(tried) >= max(kept.sum() + _SPARE_TRIES, len(rows) * cost):
            return layout.point(np.where(kept, rows[rng.integers(len(rows))], np.nan))
    return {}
