"""Where a learning curve is heading, and whether such forecasts have come true."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from decimal import ROUND_FLOOR, Context
from itertools import combinations, groupby
from statistics import fmean, linear_regression, median, variance

from snaketune.search.curves import LossCurve

_POINTS_A_DOUBLING = 7
# In doublings of the step. Curves flatten, so a line drawn to their end would promise too much.
_AHEAD = 0.75
_HUGE = 1e100


def smoothed(points: Sequence[tuple[float, float]]) -> tuple[LossCurve, LossCurve]:
    """At each step, the level of the line through the latter half so far, and its forecast.

    A slow starter is behind but falls steeply, so its forecast is fairer to it than its level.
    """
    logs = [(math.log2(step), loss) for step, loss in points if step > 0]
    bins = [list(own) for _, own in groupby(logs, lambda point: _bin(point[0]))]
    # Half a bin would not compare with the others' whole ones.
    if len(bins) > 1 and _bin(math.log2(2 * points[-1][0] - points[-2][0])) == _bin(logs[-1][0]):
        bins.pop()
    means = [(fmean(x for x, _ in own), sum(y / len(own) for _, y in own)) for own in bins]
    levels, forecasts = [], []
    for index, (at, loss) in enumerate(means):
        recent = means[max(index - _POINTS_A_DOUBLING, 0) : index + 1]
        recent = [(x - at, y) for x, y in recent if x > at - 1 - 1e-9 and abs(y) < _HUGE]
        slope, level = 0.0, loss if abs(loss) < _HUGE else math.inf
        if len(recent) > 1 and level < math.inf:
            slope, level = linear_regression(*zip(*recent, strict=True))
        step = float(f"{2**at:.12g}")
        levels.append((step, level))
        forecasts.append((step, level + _AHEAD * min(slope, 0)))
    return levels, forecasts


def _bin(doublings: float) -> float:
    return doublings * _POINTS_A_DOUBLING // 1


def value_at(curve: LossCurve, step: float) -> float | None:
    """Interpolated, since trainings may report at different steps. None outside them."""
    index = bisect_left(curve, (step, -math.inf))
    if index == len(curve) or (not index and step < rounded_down(curve[0][0])):
        return None
    (before, low), (after, high) = curve[max(index - 1, 0)], curve[index]
    if after == step or not index or math.isinf(low + high):
        return high
    return low + (high - low) * (step - before) / (after - before)


def rounded_down(step: float) -> float:
    """To two digits, so that all trainings share a few hundred calibrations at most."""
    return float(Context(2, ROUND_FLOOR).create_decimal(str(step)))


def agreement(pairs: Sequence[tuple[float, float]]) -> float:
    """Kendall's tau: 1 if both numbers put the pairs in one order, and -1 if in opposite orders."""
    votes = [
        ((a > c) - (a < c)) * ((b > d) - (b < d))
        for (a, b), (c, d) in combinations(pairs, 2)
        if b != d
    ]
    return fmean(votes) if votes else 0.0


class Calibration:
    """The line from finished trainings' forecasts at one step to their losses, and its scatter.

    Pruning lets only the promising finish. That would sink a correlation, but leaves a line true.
    """

    def __init__(self, pairs: Sequence[tuple[float, float]]) -> None:
        """It takes three pairs at least, and two different numbers on either side."""
        forecasts, losses = zip(*pairs, strict=True)
        self._x, self._y = _Scale(forecasts), _Scale(losses)
        xs, ys = list(map(self._x.of, forecasts)), list(map(self._y.of, losses))
        self._count, self._centre, self._mean = len(xs), fmean(xs), fmean(ys)
        self._spread = sum((x - self._centre) ** 2 for x in xs)
        self._slope = max(linear_regression(xs, ys).slope, 0)
        misses = (
            y - self._mean - self._slope * (x - self._centre) for x, y in zip(xs, ys, strict=True)
        )
        self._scatter = math.sqrt(sum(miss**2 for miss in misses) / (self._count - 2))
        self.uncertainty = min(self._scatter**2 / variance(ys), 1.0)
        """The share of the losses' variance that the forecasts leave open."""

    @classmethod
    def of(cls, pairs: Iterable[tuple[float | None, float]]) -> "Calibration | None":
        usable = [(x, y) for x, y in pairs if x is not None and max(abs(x), abs(y)) < _HUGE]
        varied = all(len(set(side)) > 1 for side in zip(*usable, strict=True))
        return cls(usable) if len(usable) >= 3 and varied else None

    def loss(self, forecast: float, luck: float = 0) -> float:
        """The likeliest, or that with so many standard deviations of luck."""
        away = self._x.of(min(forecast, _HUGE)) - self._centre
        deviation = self._scatter * math.sqrt(1 + 1 / self._count + away**2 / self._spread)
        # About as Student's t widens a bound that rests on few pairs.
        luck *= 1 + 1 / (self._count - 2)
        return self._y.back(self._mean + self._slope * away - luck * deviation)


class _Scale:
    """Even among the better half and logarithmic beyond, so that a diverged run sways little."""

    def __init__(self, values: Sequence[float]) -> None:
        self._low = min(values)
        self._unit = median(value - self._low for value in values if value > self._low)

    def of(self, value: float) -> float:
        return math.asinh(min(max((value - self._low) / self._unit, -_HUGE), _HUGE))

    def back(self, position: float) -> float:
        return self._low + self._unit * math.sinh(min(max(position, -100), 100))
