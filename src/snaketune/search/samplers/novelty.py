"""Keeps draws off the settings that are known or forbidden.

On stepped axes a model soon asks for its best setting again. A neighbour of that setting is
worth more than the random draw that would replace it.
"""

from collections.abc import Sequence
from random import Random
from typing import Self

from snaketune.search.samplers.base import Observation, Problem
from snaketune.search.space import Axis, Choice, Point

_TRIES = 200


class Novelty:
    def __init__(self, problem: Problem) -> None:
        self._axes = problem.space.axes
        self._allows = problem.allows
        self._points: list[Point] = []
        self._known: set[tuple[int, ...]] = set()

    def knowing(self, history: Sequence[Observation]) -> Self:
        """Make these the known trials. If the history only grew, just its new ones cost time."""
        points = [seen.point for seen in history]
        if points[: len(self._points)] != self._points:
            self._points = []
            self._known = set()
        self._known.update(map(self._key, points[len(self._points) :]))
        self._points = points
        return self

    def snapped(self, point: Point, rng: Random) -> Point:
        """Return the point's active axes, each on its grid. Those that it lacks are drawn."""
        result: Point = {}
        for axis in self._axes:
            if axis.active(result):
                value = point[axis.label] if axis.label in point else axis.random(rng)
                result[axis.label] = snap(axis, value)
        return result

    def is_new(self, snapped: Point) -> bool:
        if self._key(snapped) in self._known:
            return False
        return self._allows is None or self._allows(snapped)

    def near(self, point: Point, rng: Random) -> Point:
        """Return `point` if it is new, and otherwise look for a new one by ever longer moves."""
        start = self.snapped(point, rng)
        moved = start
        active = [axis for axis in self._axes if axis.label in start]
        for attempt in range(_TRIES):
            if self.is_new(moved):
                break
            moved = dict(start)
            for axis in rng.sample(active, min(len(active), 1 + attempt // 20)):
                if isinstance(axis.distribution, Choice):
                    moved[axis.label] = axis.random(rng)
                else:
                    step = 1 / (axis.distribution.size or _TRIES)
                    moved[axis.label] += rng.gauss(0, step + attempt / _TRIES / 2)
            moved = self.snapped(moved, rng)
        return moved

    def _key(self, point: Point) -> tuple[int, ...]:
        # Rounded, because a point has been through its real values and back.
        return tuple(round(point.get(axis.label, -1) * 1e9) for axis in self._axes)


def snap(axis: Axis, value: float) -> float:
    """Return the position of the value that the position `value` decodes to."""
    kind = axis.distribution
    if isinstance(kind, Choice):
        return int(value)
    value = min(max(value, 0.0), 1.0)
    if kind.size is None and not kind.integer:
        return value
    position = kind.to_unit(kind.from_unit(value))
    return value if position is None else position
