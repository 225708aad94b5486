"""Which earlier trials' shared stages a draw could take over, and what that would leave to pay."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from snaketune.search.samplers.base import Observation, Problem
from snaketune.search.samplers.layout import Array, Layout

# A measured stage may take no time, and no draw is free: it counts toward `search.trials`.
_LEAST_COST = 0.05
_LATEST = 200


class Offer(NamedTuple):
    kept: NDArray[np.bool_]
    """The columns that are taken over."""
    rows: Array
    """The trials to take them from, the best first."""
    cost: float
    """As a share of a trial that reuses nothing."""


def offers(problem: Problem, layout: Layout, history: Sequence[Observation]) -> Iterator[Offer]:
    """One for each shared stage that leaves something to vary, once a whole trial is measured."""
    measured = [seen.costs for seen in history if seen.state == "done" and seen.costs][-_LATEST:]
    seconds = [median(column) for column in zip(*measured, strict=False)]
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
            rows = layout.rows([seen.point for seen in usable[:_LATEST]])
            kept = np.array([axis.label in labels for axis in problem.space.axes])
            yield Offer(kept, rows, max(sum(seconds[place + 1 :]) / sum(seconds), _LEAST_COST))
