"""Every point of a finite space, one at a time, so that a huge grid is never held in memory."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from random import Random

from snaketune.params import Params, flatten
from snaketune.search.distributions import Range
from snaketune.search.entries import Fixed, SkipRules, matched_axes
from snaketune.search.space import Axis, Space

_ANY = Random(0)


def grid_points(space: Space, skip: SkipRules | None = None) -> Iterator[Params]:
    """In the order of the config, the last axis changing fastest."""
    return (space.decode({}, _ANY, fixed) for fixed in _walk(space, skip or SkipRules()))


def count_points(space: Space, skip: SkipRules, most: int) -> int:
    """How many points grid_points gives, counted up to `most`."""
    return sum(1 for _ in islice(_walk(space, skip), most))


@dataclass
class _Level:
    position: int
    values: Iterator[float]
    blame: set[str] | None = field(default_factory=set)
    """The axes whose values had all points below skipped so far. None once one was not."""


def _walk(space: Space, skip: SkipRules) -> Iterator[Fixed]:
    """Depth first. From a dead end it jumps back to the last axis that had a part in it.

    Stepping back one axis at a time would meet the same dead end a billion times in a large grid.
    """
    axes = space.axes
    rules: dict[str, list[list[list[Fixed]]]] = {}
    for rule in skip.on_axes(space):
        if matched_axes(rule, {}) is not None:
            return
        for label in {label for ways in rule for way in ways for label in way}:
            rules.setdefault(label, []).append(rule)
    fixed: Fixed = {}
    stack: list[_Level] = []  # not recursion, since a space may have more axes than Python allows
    position, blame = 0, None
    while True:
        if blame is None:
            while position < len(axes) and not axes[position].active(fixed):
                position += 1
            if position == len(axes):
                yield fixed
            else:
                stack.append(_Level(position, _values(axes[position])))
                blame = {axes[position].label}
        while stack:
            level = stack[-1]
            label = axes[level.position].label
            if blame is None or label in blame:
                level.blame = None if blame is None or level.blame is None else level.blame | blame
                if (value := next(level.values, None)) is not None:
                    break
                blame = level.blame
            del fixed[label]
            stack.pop()
        else:
            return
        fixed[label] = value
        position = level.position + 1
        matches = (matched_axes(rule, fixed) for rule in rules.get(label, ()))
        blame = next(filter(None, matches), None) or _unmet(space, skip, fixed, position)


def _unmet(space: Space, skip: SkipRules, fixed: Fixed, position: int) -> set[str] | None:
    """The axes to blame, if the one before `position` was the last that a failed rule awaited."""
    for rule in (rule for rule in skip.require if space.axes[position - 1].label in rule.labels):
        later = space.axes[position:]
        if not any(axis.label in rule.labels and axis.active(fixed) for axis in later):
            if not rule.holds(flatten(space.decode({}, _ANY, fixed))):
                return rule.labels & fixed.keys()
    return None


def _values(axis: Axis) -> Iterator[float]:
    indices = range(axis.distribution.size or 0)
    if isinstance(axis.distribution, Range):
        return map(axis.distribution.nth, indices)
    return iter(indices)
