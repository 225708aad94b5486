"""Where a learning curve is heading, and whether such forecasts have come true."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from decimal import ROUND_FLOOR, Context
from itertools import combinations, groupby
from statistics import fmean, linear_regression, median, variance

from snaketune.search.curves import LossCurve

_BINS_PER_DOUBLING = 7
# In doublings of the step. Curves flatten, so a line drawn to their end would promise too much.
_AHEAD = 0.75
# A loss beyond this counts as diverged. Its square is still a finite number.
_HUGE = 1e100


def smoothed(points: Sequence[tuple[float, float]]) -> tuple[LossCurve, LossCurve]:
    """Return two curves: a training's smoothed levels, and its forecasts.

    At each step, a line is fitted to the latter half of the training so far, against the logarithm
    of the step. The level is that line at the step, and the forecast is the line a little further
    on. A slow starter is behind but falls steeply, so its forecast is fairer to it than its level.
    """
    means = _bin_means(points)
    levels = []
    forecasts = []
    for index, (at, loss) in enumerate(means):
        recent = means[max(index - _BINS_PER_DOUBLING, 0) : index + 1]
        recent = [(x - at, y) for x, y in recent if x > at - 1 - 1e-9 and abs(y) < _HUGE]
        slope = 0.0
        level = loss if abs(loss) < _HUGE else math.inf
        if len(recent) > 1 and level < math.inf:
            slope, level = linear_regression(*zip(*recent, strict=True))
        step = float(f"{2**at:.12g}")
        levels.append((step, level))
        forecasts.append((step, level + _AHEAD * min(slope, 0)))
    return levels, forecasts


def _bin_means(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the mean log2(step) and the mean loss of each complete bin."""
    logs = [(math.log2(step), loss) for step, loss in points if step > 0]
    bins = [list(members) for _, members in groupby(logs, lambda point: _bin(point[0]))]
    if len(bins) > 1:
        next_step = 2 * points[-1][0] - points[-2][0]
        if _bin(math.log2(next_step)) == _bin(logs[-1][0]):
            bins.pop()  # half a bin would not compare with other trainings' whole ones
    return [
        (fmean(x for x, _ in members), sum(y / len(members) for _, y in members))
        for members in bins
    ]


def _bin(doublings: float) -> float:
    return doublings * _BINS_PER_DOUBLING // 1


def value_at(curve: LossCurve, step: float) -> float | None:
    """Return the curve's value at `step`, or None outside its steps.

    It is interpolated, since trainings may report at different steps.
    """
    index = bisect_left(curve, (step, -math.inf))
    if index == len(curve) or (not index and step < rounded_down(curve[0][0])):
        return None
    before, low = curve[max(index - 1, 0)]
    after, high = curve[index]
    if after == step or not index or math.isinf(low + high):
        return high
    return low + (high - low) * (step - before) / (after - before)


def rounded_down(step: float) -> float:
    """Round down to two digits, so that all trainings share a few hundred calibrations."""
    return float(Context(2, ROUND_FLOOR).create_decimal(str(step)))


def agreement(pairs: Sequence[tuple[float, float]]) -> float:
    """Return Kendall's tau: 1 if x and y put the pairs in one order, -1 if in opposite orders."""
    votes = [
        _compare(x1, x2) * _compare(y1, y2)
        for (x1, y1), (x2, y2) in combinations(pairs, 2)
        if y1 != y2
    ]
    return fmean(votes) if votes else 0.0


def _compare(one: float, other: float) -> int:
    return (one > other) - (one < other)


class Calibration:
    """The line from finished trainings' forecasts at one step to their losses, and its scatter.

    Pruning lets only the promising finish. That would sink a correlation, but leaves a line true.
    """

    def __init__(self, pairs: Sequence[tuple[float, float]]) -> None:
        """Fit the line to (forecast, loss) pairs. `of` checks that they suffice."""
        forecasts, losses = zip(*pairs, strict=True)
        self._x = _Scale(forecasts)
        self._y = _Scale(losses)
        xs = list(map(self._x.of, forecasts))
        ys = list(map(self._y.of, losses))
        self._count = len(xs)
        self._centre = fmean(xs)
        self._mean = fmean(ys)
        self._spread = sum((x - self._centre) ** 2 for x in xs)
        self._slope = max(linear_regression(xs, ys).slope, 0)
        residuals = (
            y - self._mean - self._slope * (x - self._centre) for x, y in zip(xs, ys, strict=True)
        )
        self._scatter = math.sqrt(sum(residual**2 for residual in residuals) / (self._count - 2))
        self.uncertainty = min(self._scatter**2 / variance(ys), 1.0)
        """The share of the losses' variance that the forecasts leave open."""

    @classmethod
    def of(cls, pairs: Iterable[tuple[float | None, float]]) -> "Calibration | None":
        """Return the calibration, or None without three pairs that vary on both sides."""
        usable = [(x, y) for x, y in pairs if x is not None and max(abs(x), abs(y)) < _HUGE]
        varied = all(len(set(side)) > 1 for side in zip(*usable, strict=True))
        return cls(usable) if len(usable) >= 3 and varied else None

    def loss(self, forecast: float, sigmas: float = 0) -> float:
        """Return the likeliest final loss, lowered by `sigmas` standard deviations."""
        offset = self._x.of(min(forecast, _HUGE)) - self._centre
        deviation = self._scatter * math.sqrt(1 + 1 / self._count + offset**2 / self._spread)
        # About as Student's t widens a bound that rests on few pairs.
        sigmas *= 1 + 1 / (self._count - 2)
        return self._y.back(self._mean + self._slope * offset - sigmas * deviation)


class _Scale:
    """A scale that is linear over the better half of the values and logarithmic beyond.

    A diverged run then has little sway over a fit.
    """

    def __init__(self, values: Sequence[float]) -> None:
        self._low = min(values)
        self._unit = median(value - self._low for value in values if value > self._low)

    def of(self, value: float) -> float:
        return math.asinh(min(max((value - self._low) / self._unit, -_HUGE), _HUGE))

    def back(self, position: float) -> float:
        return self._low + self._unit * math.sinh(min(max(position, -100), 100))
