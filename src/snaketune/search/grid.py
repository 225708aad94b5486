"""Every point of a finite space, one at a time, so that a huge grid is never held in memory."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from random import Random

from snaketune.errors import SnaketuneError
from snaketune.params import Params, flatten
from snaketune.search.entries import AxisRule, Fixed, SkipRules, matched_axes
from snaketune.search.space import Axis, Space

RAREST = 1000
"""A requirement that fewer than one in this many settings meet is refused."""

_UNUSED_RNG = Random(0)
"""`Space.decode` takes one for the axes that are left open."""
_HITS_TO_ESTIMATE = 30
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
    return (
        space.decode({}, _UNUSED_RNG, fixed) for fixed in _walk(space, skip or SkipRules(), RAREST)
    )


def count_points(space: Space, skip: SkipRules, most: int) -> int:
    """Return how many points grid_points gives, counted up to `most`."""
    if has_plenty(space, skip, most):
        return most
    return sum(1 for _ in islice(_walk(space, skip, _MISSES_WHILE_COUNTING), most))


def is_slow_to_walk(space: Space, skip: SkipRules) -> bool:
    """Return whether the grid is large, and `require` has to be asked about its points."""
    return bool(skip.require) and _estimated_size(space, SkipRules()) > _LARGE


def has_plenty(space: Space, skip: SkipRules, wanted: int) -> bool:
    """Return whether a sample shows many times more points than `wanted`, which spares a walk."""
    return bool(skip.require) and _estimated_size(space, skip) > max(10 * wanted, RAREST)


def _estimated_size(space: Space, skip: SkipRules) -> int:
    """Return about how many points there are. Each sample stands for all that its axes offer."""
    rng = Random(0)
    points = 0
    hits = 0
    samples = 0
    while hits < _HITS_TO_ESTIMATE and samples < 10 * RAREST:
        fixed: Fixed = {}
        weight = 1
        for axis in space.axes:
            if axis.active(fixed):
                size = axis.distribution.size or 1
                fixed[axis.label] = axis.nth(rng.randrange(size))
                weight *= size
        samples += 1
        if not skip or not skip.matches(space.decode({}, _UNUSED_RNG, fixed)):
            hits += 1
            points += weight
    return points // samples


@dataclass
class _Level:
    """One axis on the stack of the walk, with the values that it has yet to take."""

    position: int
    values: Iterator[float]
    blame: set[str] | None = field(default_factory=set)
    """The axes to blame for every point below being skipped so far. None once a point was kept."""

    def add_blame(self, blame: set[str] | None) -> None:
        if blame is None or self.blame is None:
            self.blame = None
        else:
            self.blame = self.blame | blame


def _walk(space: Space, skip: SkipRules, misses_per_point: int) -> Iterator[Fixed]:
    """Yield the values of each point that is not skipped, depth first.

    From a dead end it jumps back to the last axis that had a part in it (conflict-directed
    backjumping). Stepping back one axis at a time would meet the same dead end a billion times in a
    large grid.
    """
    axes = space.axes
    rules: dict[str, list[AxisRule]] = {}
    for rule in skip.on_axes(space):
        if matched_axes(rule, {}) is not None:
            return
        for label in {label for ways in rule for way in ways for label in way}:
            rules.setdefault(label, []).append(rule)
    fixed: Fixed = {}
    stack: list[_Level] = []  # not recursion, since a space may have more axes than Python allows
    position = 0
    blame = None  # the axes whose values rule out `fixed`, or None if nothing does
    misses = 0
    most_misses = _FREE_MISSES
    may_give_up = is_slow_to_walk(space, skip)
    while True:
        # Go down to the next active axis, or yield the point if there is none.
        if blame is None:
            while position < len(axes) and not axes[position].active(fixed):
                position += 1
            if position == len(axes):
                most_misses += misses_per_point
                yield fixed
            else:
                stack.append(_Level(position, _values(axes[position])))
                blame = {axes[position].label}
        # Go up to the nearest axis that has another value, and whose value can matter.
        while stack:
            level = stack[-1]
            label = axes[level.position].label
            if blame is None or label in blame:
                level.add_blame(blame)
                if (value := next(level.values, None)) is not None:
                    break
                blame = level.blame
            del fixed[label]
            stack.pop()
        else:
            return
        # Take that value, and see whether it leads to a dead end.
        fixed[label] = value
        position = level.position + 1
        matches = (matched_axes(rule, fixed) for rule in rules.get(label, ()))
        blame = next(filter(None, matches), None) or _unmet(space, skip, fixed, position)
        if blame:
            misses += 1
            if may_give_up and misses >= most_misses:
                raise TooSparse(misses)


def _unmet(space: Space, skip: SkipRules, fixed: Fixed, position: int) -> set[str] | None:
    """Return the axes of a requirement that fails, now that those before `position` are fixed.

    A requirement is checked only when the last axis that it depends on gets its value.
    """
    for rule in skip.require:
        if space.axes[position - 1].label not in rule.labels:
            continue
        later = space.axes[position:]
        if any(axis.label in rule.labels and axis.active(fixed) for axis in later):
            continue
        if not rule.holds(flatten(space.decode({}, _UNUSED_RNG, fixed))):
            return rule.labels & fixed.keys()
    return None


def _values(axis: Axis) -> Iterator[float]:
    return map(axis.nth, range(axis.distribution.size or 0))
