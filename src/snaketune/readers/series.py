"""A learning curve in bounded memory."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from snaketune.decoding import parse_number
from snaketune.readers.growing import Record

Curve = list[tuple[float, dict[str, float]]]
"""(step, values), by rising step."""

_MOST_POINTS, _MOST_NAMES = 4096, 500
_SPANS_TO_AN_E_FOLD = 64


class Series:
    """Each name's points. Names are kept apart, since one may count batches and another epochs."""

    def __init__(self, step: str | None, one_clock: bool = False) -> None:
        """With `one_clock`, a step that goes back does so for all names, and a record without a
        step is the next one."""
        self.points: dict[str, list[tuple[float, float]]] = {}
        self.has_steps = False
        self.last: dict[str, float] = {}
        """The latest value of each name, `step` among them."""
        self._key, self._one_clock = step or "step", one_clock
        self._step: float = 0
        self._limits: dict[str, int] = {}

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            values: dict[str, Any] = {
                name: number
                for name, value in record.items()
                if type(number := parse_number(value) if type(value) is str else value)
                in (int, float)
            }
            if not values:
                continue
            step = values.pop(self._key, None)
            if step is None:
                step = self._step + (self._one_clock or not self.has_steps)
            elif not abs(step) < 1e300:
                continue
            else:
                self.has_steps = True
            if self._one_clock and step < self._step:
                for points in self.points.values():
                    del points[bisect_left(points, (math.nextafter(step, math.inf),)) :]
            self._step = step
            self.last.update(values, step=step)
            for name, value in values.items():
                self._put(name, step, value)

    def _put(self, name: str, step: float, value: float) -> None:
        if (points := self.points.get(name)) is None:
            if len(self.points) < _MOST_NAMES:
                self.points[name] = [(step, value)]
            return
        # A script that went back to a checkpoint repeats steps: the later records hold.
        while points and points[-1][0] >= step:
            points.pop()
        points.append((step, value))
        if len(points) > _MOST_POINTS and len(points) > self._limits.get(name, 0):
            points[:] = _thinned(points)
            self._limits[name] = len(points) + _MOST_POINTS


def joined(parts: Iterable[Series]) -> Curve:
    """Each takes over from those before it at its own first step."""
    names: dict[str, list[tuple[float, float]]] = {}
    for part in parts:
        for name, points in part.points.items():
            if points:
                before = names.get(name, [])
                names[name] = before[: bisect_left(before, points[0][:1])] + points
    steps: dict[float, dict[str, float]] = {}
    for name, points in names.items():
        for step, value in points:
            steps.setdefault(step, {})[name] = value
    return sorted(steps.items())


def _thinned(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """The lowest, highest and last point of spans that widen with the step. So the best value so
    far stays exact to within 2% of the step, whichever way is better."""
    first, gap = points[0][0], points[1][0] - points[0][0]
    kept = []
    for _, group in groupby(
        points, lambda point: int(math.log1p((point[0] - first) / gap) * _SPANS_TO_AN_E_FOLD)
    ):
        span = list(group)
        numbers = [point for point in span if point[1] == point[1]] or span
        ends = min(numbers, key=lambda own: own[1]), max(numbers, key=lambda own: own[1]), span[-1]
        kept += sorted(dict(ends).items())
    return kept
