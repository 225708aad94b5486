"""Where another sweep's settings lie in this space, and which of them to try first."""

import math
from collections.abc import Sequence
from typing import Any

from snaketune.params import Params
from snaketune.search.samplers.base import Observation
from snaketune.search.space import Choice, Constant, Group, Node, Point, Space, member_label

_OPENERS, _TOP = 3, 10


def locate(space: Space, params: Params) -> Point | None:
    """Constants need not agree, and axes may be missing. None if a value is out of bounds."""
    point = _locate(space.root, "", params)
    return point and {label: at for label, at in point.items() if label not in space.zipped}


def _locate(node: Node, label: str, value: Any) -> Point | None:
    if isinstance(node, Constant):
        return {}
    if not isinstance(node, Group):
        return Space(Group({label: node})).encode({label: value})
    point: Point = {}
    for key in node.members.keys() & value.keys() if isinstance(value, dict) else ():
        if (inner := _locate(node.members[key], member_label(label, key), value[key])) is None:
            return None
        point.update(inner)
    return point


def openers(space: Space, sweeps: Sequence[Sequence[Observation]]) -> list[Point]:
    """Each sweep's best, then good ones far from those. Few, since they may be no good here."""
    ranked = [sorted(sweep, key=lambda seen: seen.losses) for sweep in sweeps if sweep]
    chosen = [sweep[0].point for sweep in ranked]
    good = [seen.point for sweep in ranked for seen in sweep[1 : min(_TOP, len(sweep) // 4)]]
    choices = {axis.label for axis in space.axes if isinstance(axis.distribution, Choice)}

    def distance(one: Point, other: Point) -> float:
        gaps = {label: one[label] - other[label] for label in sorted(one.keys() & other.keys())}
        return math.hypot(*(bool(gap) if label in choices else gap for label, gap in gaps.items()))

    while good and len(chosen) < _OPENERS:
        chosen.append(max(good, key=lambda point: min(distance(point, c) for c in chosen)))
        good.remove(chosen[-1])
    return chosen
