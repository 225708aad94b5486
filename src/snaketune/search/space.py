"""A search space: a tree of constants, groups, choices and numeric distributions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from random import Random
from typing import Any

from snaketune.params import Params, identity
from snaketune.search.distributions import Normal, Range

Point = dict[str, float]
"""What samplers see. By axis label: a position in [0, 1], or the index of a choice."""


@dataclass(frozen=True)
class Constant:
    value: Any


@dataclass(frozen=True)
class Group:
    members: Mapping[str, "Node"]


@dataclass(frozen=True)
class Choice:
    options: Sequence["Node"]
    twins: Sequence[frozenset[int]] = ()
    """The indices of each value that is listed more than once, as `zip` allows."""

    @property
    def size(self) -> int:
        return len(self.options)

    def equal_to(self, index: int) -> frozenset[int]:
        """Return the indices of the options that have the same value as this one."""
        return next((twins for twins in self.twins if index in twins), frozenset([index]))


Distribution = Range | Normal | Choice
Node = Constant | Group | Distribution


@dataclass(frozen=True)
class Axis:
    """One thing to decide. Its label is its dotted name plus the options that lead to it."""

    label: str
    name: str
    distribution: Distribution
    requires: tuple[tuple[str, int], ...]
    """The (label, index) of each choice that this axis lies under."""

    def active(self, point: Mapping[str, float]) -> bool:
        return all(point.get(label) == index for label, index in self.requires)

    def nth(self, index: int) -> float:
        """Return the value at this index of a finite axis. For a choice, that is the index."""
        return self.distribution.nth(index) if isinstance(self.distribution, Range) else index

    def random(self, rng: Random) -> float:
        if isinstance(self.distribution, Choice):
            return rng.randrange(self.distribution.size)
        return rng.random()


@dataclass(frozen=True)
class Space:
    """A tree of parameters, which turns a sampler's point into a trial's parameters and back."""

    root: Group
    zipped: Mapping[str, str] = field(default_factory=dict)
    """For each axis that is paired with another, the label of the one that leads."""

    @cached_property
    def all_axes(self) -> dict[str, Axis]:
        return {
            label: Axis(label, name, node, requires)
            for label, name, node, requires in _walk(self.root, "", "", ())
            if not isinstance(node, Constant | Group)
        }

    @cached_property
    def axes(self) -> list[Axis]:
        """The axes that a sampler decides. A choice comes before the axes under it."""
        return [axis for axis in self.all_axes.values() if axis.label not in self.zipped]

    @cached_property
    def names(self) -> list[str]:
        """The dotted name of every parameter and group that some trial can have."""
        return list(dict.fromkeys(name for _, name, _, _ in _walk(self.root, "", "", ()) if name))

    @cached_property
    def leaves(self) -> dict[str, list[tuple[str, Constant | Range | Normal, "_Requires"]]]:
        """The (label, node, required options) that can give each dotted name its value."""
        leaves: dict[str, list[tuple[str, Constant | Range | Normal, _Requires]]] = {}
        for label, name, node, requires in _walk(self.root, "", "", ()):
            if not isinstance(node, Group | Choice):
                leaves.setdefault(name, []).append((label, node, requires))
        return leaves

    @cached_property
    def finite(self) -> bool:
        return all(axis.distribution.size is not None for axis in self.axes)

    def decode(self, point: Point, rng: Random, fixed: Mapping[str, float] | None = None) -> Params:
        """Return the parameters at `point`. What it leaves open is drawn from `rng`.

        `fixed` overrides it with exact values (for a choice, the index).
        """
        values = dict(fixed or {})
        for label, leader in self.zipped.items():
            if label in values and leader not in values:
                values[leader] = self.paired(values[label], label, leader)

        def pick(label: str) -> float:
            if label not in values:
                axis = self.all_axes[label]
                if leader := self.zipped.get(label):
                    values[label] = self.paired(pick(leader), leader, label)
                else:
                    unit = point[label] if label in point else axis.random(rng)
                    distribution = axis.distribution
                    values[label] = (
                        unit if isinstance(distribution, Choice) else distribution.from_unit(unit)
                    )
            return values[label]

        params: Params = _build(self.root, "", pick)
        return params

    def encode(self, params: Params) -> Point | None:
        """Return where `params` lie in this space, or None if they do not fit it.

        Matching is by value, so an edited space never misreads an older trial.
        """
        point = _locate(self.root, "", params, strict=False)
        if point is None:
            return None
        # Zipped values must share a row, and only their leader stays in the point.
        rows: dict[str, frozenset[int]] = {}
        for label, leader in self.zipped.items():
            possible = self.rows(label, self._value(label, point.pop(label)))
            so_far = rows.get(leader) or self.rows(leader, self._value(leader, point[leader]))
            rows[leader] = possible & so_far
            if not rows[leader]:
                return None
        for leader, (row, *_) in rows.items():
            # The point has the first row of the leader's value, which may be listed again.
            if self.repeats_a_value(leader):
                point[leader] = row
        return point

    def rows(self, label: str, value: float) -> frozenset[int]:
        """Return the indices at which a finite axis has this value: its rows in a `zip`.

        For a choice, `value` is an index.
        """
        distribution = self.all_axes[label].distribution
        if isinstance(distribution, Choice):
            return distribution.equal_to(int(value))
        assert isinstance(distribution, Range)
        return frozenset([distribution.index(value)])

    def is_told_apart_by(self, labels: set[str]) -> bool:
        """Return whether the values on these axes alone identify a setting."""
        for axis in self.axes:
            followers = {label for label, leader in self.zipped.items() if leader == axis.label}
            group = {axis.label, *followers}
            if not group <= labels and all(map(self.repeats_a_value, group & labels)):
                return False
        return True

    def repeats_a_value(self, label: str) -> bool:
        distribution = self.all_axes[label].distribution
        return isinstance(distribution, Choice) and bool(distribution.twins)

    def paired(self, value: float, source: str, target: str) -> float:
        """Return the value of axis `target` when `source`, which is zipped with it, has `value`."""
        given = self.all_axes[source].distribution
        index = given.index(value) if isinstance(given, Range) else int(value)
        return self.all_axes[target].nth(index)

    def _value(self, label: str, position: float) -> float:
        """Return the value at a point's coordinate. For a choice, both are the index."""
        distribution = self.all_axes[label].distribution
        return distribution.from_unit(position) if isinstance(distribution, Range) else position


def member_label(label: str, key: str) -> str:
    return f"{label}.{key}" if label else key


def option_label(label: str, index: int) -> str:
    return f"{label}[{index}]"


_Requires = tuple[tuple[str, int], ...]


def _walk(
    node: Node, label: str, name: str, requires: _Requires
) -> Iterator[tuple[str, str, Node, _Requires]]:
    """Yield the label, the dotted name, the node and the required options of every node."""
    yield label, name, node, requires
    if isinstance(node, Group):
        for key, member in node.members.items():
            yield from _walk(member, member_label(label, key), member_label(name, key), requires)
    elif isinstance(node, Choice):
        for index, option in enumerate(node.options):
            yield from _walk(option, option_label(label, index), name, (*requires, (label, index)))


def _build(node: Node, label: str, pick: Callable[[str], float]) -> Any:
    """Return the value of `node`, with each axis under it decided by `pick`."""
    if isinstance(node, Constant):
        return node.value
    if isinstance(node, Group):
        return {
            k: _build(member, member_label(label, k), pick) for k, member in node.members.items()
        }
    if isinstance(node, Choice):
        index = int(pick(label))
        return _build(node.options[index], option_label(label, index), pick)
    return pick(label)


def _locate(node: Node, label: str, value: Any, strict: bool) -> Point | None:
    """Return where `value` lies on the axes under `node`, or None if it does not fit.

    Unless `strict`, a value may lack constants of the space and have keys of its own.
    """
    if isinstance(node, Constant):
        return {} if value == node.value and identity(value) == identity(node.value) else None
    if isinstance(node, Choice):
        return _locate_option(node, label, value, strict)
    if not isinstance(node, Group):
        unit = node.to_unit(value)
        return None if unit is None else {label: unit}
    if not isinstance(value, dict) or (strict and value.keys() != node.members.keys()):
        return None
    point: Point = {}
    for key, member in node.members.items():
        if key not in value and isinstance(member, Constant):
            continue
        inner = _locate(member, member_label(label, key), value.get(key, ...), strict)
        if inner is None:
            return None
        point.update(inner)
    return point


def _locate_option(node: Choice, label: str, value: Any, strict: bool) -> Point | None:
    """Return the option that `value` comes from, and where it lies on that option's axes."""
    for index, option in enumerate(node.options):
        inner = _locate(option, option_label(label, index), value, strict=True)
        if inner is not None:
            return {label: index, **inner}
    if strict or not isinstance(value, dict):
        return None
    # An edited option is known again by a constant such as `name: sgd`, never by guesswork.
    found = []
    for index, option in enumerate(node.options):
        if not isinstance(option, Group):
            continue
        if any(isinstance(option.members.get(key), Constant) for key in value):
            inner = _locate(option, option_label(label, index), value, strict=False)
            if inner is not None:
                found.append({label: index, **inner})
    return found[0] if len(found) == 1 else None
