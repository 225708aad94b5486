"""Every point of a finite space, one at a time, so that a huge grid is never held in memory."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from random import Random

from snaketune.errors import SnaketuneError
from snaketune.params import Params, flatten
from snaketune.search.entries import Fixed, SkipRules, matched_axes
from snaketune.search.space import Axis, Space

RAREST = 1000
"""A requirement that fewer than one in this many settings meet is refused."""

_ANY = Random(0)
_LARGE = 1_000_000
"""A grid of more points than this takes too long to go through whole."""
_FREE_MISSES = 100_000
"""How many points of a large grid may fail `require` before any has met it: a few seconds."""
_MISSES_WHILE_COUNTING = 5
"""And how many more for each that has. A count visits many points at once, and a draw one."""


class TooSparse(SnaketuneError):
    """A large grid has so long a stretch of points that fail `require` that its walk gave up."""

    def __init__(self, misses: int) -> None:
        self.problem = (
            f"the grid goes in order, and had to pass over {misses:,} settings that fail it. "
            "Use 'algorithm: random', or narrow the space."
        )
        super().__init__(f"search.require: {self.problem}")


def grid_points(space: Space, skip: SkipRules | None = None) -> Iterator[Params]:
    """Yield the points in the order of the config, the last axis changing fastest."""
    return (space.decode({}, _ANY, fixed) for fixed in _walk(space, skip or SkipRules(), RAREST))


def count_points(space: Space, skip: SkipRules, most: int) -> int:
    """Return how many points grid_points gives, counted up to `most`."""
    if has_plenty(space, skip, most):
        return most
    return sum(1 for _ in islice(_walk(space, skip, _MISSES_WHILE_COUNTING), most))


def is_slow_to_walk(space: Space, skip: SkipRules) -> bool:
    """Return whether the grid is large, and `require` has to be asked about its points."""
    return bool(skip.require) and _estimate(space, SkipRules()) > _LARGE


def has_plenty(space: Space, skip: SkipRules, wanted: int) -> bool:
    """Return whether a sample shows many times more points than `wanted`, which spares a walk."""
    return bool(skip.require) and _estimate(space, skip) > max(10 * wanted, RAREST)


def _estimate(space: Space, skip: SkipRules) -> int:
    """Return about how many points there are. Each sample stands for all that its axes offer."""
    rng = Random(0)
    points = hits = samples = 0
    while hits < 30 and samples < 10 * RAREST:
        fixed: Fixed = {}
        weight = 1
        for axis in space.axes:
            if axis.active(fixed):
                size = axis.distribution.size or 1
                fixed[axis.label] = axis.nth(rng.randrange(size))
                weight *= size
        samples += 1
        if not skip or not skip.matches(space.decode({}, _ANY, fixed)):
            hits += 1
            points += weight
    return points // samples


@dataclass
class _Level:
    position: int
    values: Iterator[float]
    blame: set[str] | None = field(default_factory=set)
    """The axes whose values had all points below skipped so far. None once one was not."""


def _walk(space: Space, skip: SkipRules, misses_per_point: int) -> Iterator[Fixed]:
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
    misses = 0
    most_misses = _FREE_MISSES
    may_give_up = is_slow_to_walk(space, skip)
    while True:
        if blame is None:
            while position < len(axes) and not axes[position].active(fixed):
                position += 1
            if position == len(axes):
                most_misses += misses_per_point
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
        if blame:
            misses += 1
            if may_give_up and misses >= most_misses:
                raise TooSparse(misses)


def _unmet(space: Space, skip: SkipRules, fixed: Fixed, position: int) -> set[str] | None:
    """The axes to blame, if the one before `position` was the last that a failed rule awaited."""
    for rule in (rule for rule in skip.require if space.axes[position - 1].label in rule.labels):
        later = space.axes[position:]
        if not any(axis.label in rule.labels and axis.active(fixed) for axis in later):
            if not rule.holds(flatten(space.decode({}, _ANY, fixed))):
                return rule.labels & fixed.keys()
    return None


def _values(axis: Axis) -> Iterator[float]:
    return map(axis.nth, range(axis.distribution.size or 0))
