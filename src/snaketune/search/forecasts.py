"""Where a learning curve is heading, and whether such forecasts have come true."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import combinations, groupby
from statistics import fmean, linear_regression

from snaketune.search.curves import LossCurve

_POINTS_A_DOUBLING = 7
# In doublings of the step. Curves flatten, so a line drawn to their end would promise too much.
_AHEAD = 0.75


def smoothed(points: Sequence[tuple[float, float]]) -> tuple[LossCurve, LossCurve]:
    """At each step, the level of the line through the latter half so far, and its forecast.

    A slow starter is behind but falls steeply, so its forecast is fairer to it than its level.
    """
    logs = [(math.log2(step), loss) for step, loss in points if step > 0]
    bins = (list(own) for _, own in groupby(logs, lambda p: p[0] * _POINTS_A_DOUBLING // 1))
    means = [(fmean(x for x, _ in own), sum(y / len(own) for _, y in own)) for own in bins]
    levels, forecasts = [], []
    for index, (at, loss) in enumerate(means):
        recent = means[max(index - _POINTS_A_DOUBLING, 0) : index + 1]
        recent = [(x - at, y) for x, y in recent if x > at - 1 - 1e-9 and abs(y) < 1e100]
        slope, level = 0.0, loss if abs(loss) < 1e100 else math.inf
        if len(recent) > 1 and level < math.inf:
            slope, level = linear_regression(*zip(*recent, strict=True))
        step = float(f"{2**at:.12g}")
        levels.append((step, level))
        forecasts.append((step, level + _AHEAD * min(slope, 0)))
    return levels, forecasts


def value_at(curve: LossCurve, step: float) -> float | None:
    """Interpolated, since trainings may report at different steps. None beyond the last."""
    index = bisect_left(curve, (step, -math.inf))
    if index == len(curve):
        return None
    (before, low), (after, high) = curve[max(index - 1, 0)], curve[index]
    if after == step or not index or math.isinf(low + high):
        return high
    return low + (high - low) * (step - before) / (after - before)


def agreement(pairs: Sequence[tuple[float, float]]) -> float:
    """Kendall's tau: 1 if both numbers put the pairs in one order, and -1 if in opposite orders."""
    votes = [
        ((a > c) - (a < c)) * ((b > d) - (b < d))
        for (a, b), (c, d) in combinations(pairs, 2)
        if b != d
    ]
    return fmean(votes) if votes else 0.0
