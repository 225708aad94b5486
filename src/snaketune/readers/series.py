"""A learning curve in bounded memory."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from snaketune.decoding import parse_number
from snaketune.readers.growing import Record

Curve = list[tuple[float, dict[str, float]]]
"""(step, values), by rising step."""

_Points = list[tuple[float, float]]
"""(step, value) of one name, by rising step."""

_MOST_POINTS = 4096
"""A name's points are thinned each time that so many more have come."""
_MOST_NAMES = 500
_SPANS_TO_AN_E_FOLD = 64
"""Thinning keeps three points of each span, and so many spans lie between step n and e * n."""


class Series:
    """Each name's points. Names are kept apart, since one may count batches and another epochs."""

    def __init__(self, step: str | None, one_clock: bool = False, rewinds: bool = True) -> None:
        """`step` is the name of the step, if it is not `step`.

        With `one_clock`, all names count the same steps, and a record without one is the next.

        With `rewinds`, a step that goes back is a resume, and the later records hold. Without,
        it starts another pass, such as the next fold, and each step keeps its first value.
        """
        self.points: dict[str, _Points] = {}
        self.has_steps = False
        self.last: dict[str, float] = {}
        """The latest value of each name, `step` among them."""
        self.repeating: set[str] = set()
        """The names that are in a later pass over steps which they have a value for."""
        self.one_clock = one_clock
        self._key = step or "step"
        self._rewinds = rewinds
        self._step: float = 0
        self._limits: dict[str, int] = {}

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            values: dict[str, Any] = {}
            for name, value in record.items():
                number = parse_number(value) if type(value) is str else value
                if type(number) in (int, float):
                    values[name] = number
            if not values:
                continue
            step = values.pop(self._key, None)
            if step is None:
                is_next_step = self.one_clock or not self.has_steps
                step = self._step + 1 if is_next_step else self._step
            elif not abs(step) < 1e300:
                continue
            else:
                self.has_steps = True
            if self._rewinds and self.one_clock and step < self._step:
                for points in self.points.values():
                    del points[_beyond(points, step) :]
            self._step = step
            self.last.update(values, step=step)
            for name, value in values.items():
                self._put(name, step, value)

    def _put(self, name: str, step: float, value: float) -> None:
        points = self.points.get(name)
        if points is None:
            if len(self.points) < _MOST_NAMES:
                self.points[name] = [(step, value)]
            return
        if not self._rewinds:
            top = points[-1][0]
            if step < top or (step == top and name in self.repeating):
                self.repeating.add(name)
                return
            self.repeating.discard(name)
        while points and points[-1][0] >= step:
            points.pop()
        points.append((step, value))
        if len(points) > _MOST_POINTS and len(points) > self._limits.get(name, 0):
            points[:] = _thinned(points)
            self._limits[name] = len(points) + _MOST_POINTS


class Part(NamedTuple):
    """What one file adds to a curve."""

    series: Series
    run: object
    """Equal for the parts that one run of the script wrote."""
    continues: bool = False
    """It was appended to an earlier run's, so records that are counted are counted on."""


def joined(parts: Iterable[Part]) -> Curve:
    """Return the curve. A later run has resumed, and takes over at its own first step.

    A second file of the same run is another pass, and adds only steps beyond the first one's.
    """
    names: dict[str, _Points] = {}
    repeating: set[str] = set()
    for _, of_one_run in groupby(parts, lambda part: part.run):
        reached = max((points[-1][0] for points in names.values() if points), default=0)
        settled = set(repeating)  # a resume in the second fold leaves the first as it is
        for series, _, continues in of_one_run:
            shift = reached if continues and not series.has_steps else 0
            fresh = {
                name: _shifted(points, shift) for name, points in series.points.items() if points
            }
            if series.one_clock and fresh:
                first = min(points[0][0] for points in fresh.values())
                for name in names.keys() - settled:
                    names[name] = names[name][: _beyond(names[name], first)]
            for name, points in fresh.items():
                before = names.get(name, [])
                if before and name in settled:
                    points = points[_beyond(points, before[-1][0]) :]
                else:
                    before = before[: bisect_left(before, points[0][:1])]
                names[name] = before + points
                settled.add(name)
                if not points or name in series.repeating:
                    repeating.add(name)
                else:
                    repeating.discard(name)
    return _by_step(names)


def _by_step(names: dict[str, _Points]) -> Curve:
    steps: dict[float, dict[str, float]] = {}
    for name, points in names.items():
        for step, value in points:
            steps.setdefault(step, {})[name] = value
    return sorted(steps.items())


def _shifted(points: _Points, shift: float) -> _Points:
    return [(step + shift, value) for step, value in points] if shift else points


def _beyond(points: _Points, step: float) -> int:
    """Return the index of the first point at a later step."""
    return bisect_left(points, (math.nextafter(step, math.inf),))


def _thinned(points: _Points) -> _Points:
    """Return the lowest, highest and last point of spans that widen with the step.

    So the best value so far stays exact to within 2% of the step, whichever way is better.
    """
    first = points[0][0]
    gap = points[1][0] - first

    def span_of(point: tuple[float, float]) -> int:
        return int(math.log1p((point[0] - first) / gap) * _SPANS_TO_AN_E_FOLD)

    kept = []
    for _, group in groupby(points, span_of):
        span = list(group)
        not_nan = [point for point in span if point[1] == point[1]] or span
        lowest = min(not_nan, key=itemgetter(1))
        highest = max(not_nan, key=itemgetter(1))
        kept += sorted(dict([lowest, highest, span[-1]]).items())
    return kept
