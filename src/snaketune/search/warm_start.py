"""Where another sweep's settings lie in this space, and which of them to try first."""

import math
from collections.abc import Sequence
from typing import Any

from snaketune.params import Params
from snaketune.search.samplers.base import Observation
from snaketune.search.space import Choice, Constant, Group, Node, Point, Space, member_label

# Few, since what was good in another sweep may be no good here.
_MOST_FIRST_POINTS = 3
# A result counts as good if it is among this many best of its sweep, and in its best quarter.
_TOP = 10


def locate(space: Space, params: Params) -> Point | None:
    """Return where `params` lie in the space, or None if a value is out of bounds.

    Unlike in `Space.encode`, constants need not agree and axes may be missing.
    """
    point = _locate(space.root, "", params)
    if point is None:
        return None
    return {label: position for label, position in point.items() if label not in space.zipped}


def _locate(node: Node, label: str, value: Any) -> Point | None:
    if isinstance(node, Constant):
        return {}
    if not isinstance(node, Group):
        return Space(Group({label: node})).encode({label: value})
    if not isinstance(value, dict):
        return {}
    point: Point = {}
    for key in node.members.keys() & value.keys():
        inner = _locate(node.members[key], member_label(label, key), value[key])
        if inner is None:
            return None
        point.update(inner)
    return point


def first_points(space: Space, sweeps: Sequence[Sequence[Observation]]) -> list[Point]:
    """Return the points to try first: each sweep's best, then good ones far from those."""
    ranked = [sorted(sweep, key=lambda seen: seen.losses) for sweep in sweeps if sweep]
    chosen = [sweep[0].point for sweep in ranked]
    good = [seen.point for sweep in ranked for seen in sweep[1 : min(_TOP, len(sweep) // 4)]]
    choices = {axis.label for axis in space.axes if isinstance(axis.distribution, Choice)}

    def distance(one: Point, other: Point) -> float:
        gaps = {label: one[label] - other[label] for label in sorted(one.keys() & other.keys())}
        return math.hypot(*(bool(gap) if label in choices else gap for label, gap in gaps.items()))

    while good and len(chosen) < _MOST_FIRST_POINTS:
        chosen.append(max(good, key=lambda point: min(distance(point, c) for c in chosen)))
        good.remove(chosen[-1])
    return chosen
