"""The entries of `search.initial` and `search.skip`, which name real values."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from snaketune.errors import BadKey, KeyPath, alternatives
from snaketune.params import Params, flatten, identity
from snaketune.search.space import (
    Choice,
    Constant,
    Group,
    Node,
    Space,
    member_label,
    option_label,
)

if TYPE_CHECKING:
    from snaketune.search.requirements import Requirement

Fixed = dict[str, float]
"""Exact values by axis label; for a choice, the index."""


class SkipRules:
    """A setting is skipped if it matches every key of one entry, or fails a requirement."""

    def __init__(
        self, entries: Sequence[Mapping[str, Any]] = (), require: Sequence["Requirement"] = ()
    ) -> None:
        self.require = require
        self._entries = [
            {name: _matching(value) for name, value in flatten(entry).items()} for entry in entries
        ]

    def __bool__(self) -> bool:
        return bool(self._entries or self.require)

    def matches(self, params: Params) -> bool:
        """Also for a setting that is only partly decided, by the keys it has so far."""
        flat = flatten(params) if self else {}
        return not all(requirement.holds(flat) for requirement in self.require) or any(
            all(name in flat and identity(flat[name]) in values for name, values in entry.items())
            for entry in self._entries
        )

    def on_axes(self, space: Space) -> list[list[list[Fixed]]]:
        """For each entry and each of its keys, the ways in which the axes can match that key."""
        return [
            [_ways(space, name, values) for name, values in entry.items()]
            for entry in self._entries
        ]


def _matching(value: Any) -> dict[str, Any]:
    # A list offers alternatives, and may also be the value of a parameter that is a list.
    return {identity(item): item for item in [value, *(value if isinstance(value, list) else [])]}


def _ways(space: Space, name: str, values: Mapping[str, Any]) -> list[Fixed]:
    ways: list[Fixed] = []
    for label, node, requires in space.leaves.get(name, ()):
        if not isinstance(node, Constant):
            typed = [node.typed(value) for value in values.values()]
            ways += [{**dict(requires), label: value} for value in typed if value is not None]
        elif identity(node.value) in values:
            ways.append(dict(requires))
    return [dict(_on_leader(space, *pair) for pair in way.items()) for way in ways]


def _on_leader(space: Space, label: str, value: float) -> tuple[str, float]:
    leader = space.zipped.get(label)
    return (leader, space.paired(value, label, leader)) if leader else (label, value)


def matched_axes(rule: Sequence[Sequence[Fixed]], fixed: Fixed) -> set[str] | None:
    """The axes by which `fixed` matches one entry of SkipRules.on_axes, if it does."""
    labels: set[str] = set()
    for ways in rule:
        way = next((way for way in ways if way.items() <= fixed.items()), None)
        if way is None:
            return None
        labels.update(way)
    return labels


def check_skip(space: Space, entry: Mapping[str, Any], path: KeyPath) -> None:
    if not entry:
        raise BadKey(path, "an empty entry would skip every trial. Remove it.")
    _check_names(space, entry, path)
    for name in flatten(entry):
        if name not in space.leaves:
            raise BadKey((*path, name), f"it is a group. Name a parameter in it, as {name}.NAME.")


def idle_skips(space: Space, entry: Mapping[str, Any], path: KeyPath) -> Iterator[BadKey]:
    """The values of a `skip` entry that no draw will give. Not faults: the space may be edited."""
    for name, value in flatten(entry).items():
        nodes = [node for _, node, _ in space.leaves[name]]
        constants = {identity(node.value) for node in nodes if isinstance(node, Constant)}
        stepped = [n for n in nodes if not isinstance(n, Constant) and (n.size or n.integer)]
        listed = isinstance(value, list) and value and identity(value) not in constants
        for item in value if listed else [value]:
            if identity(item) not in constants and all(n.typed(item) is None for n in stepped):
                problem = f"no draw gives exactly {identity(item)}, so it skips nothing."
                yield BadKey((*path, name), f"{problem} List values of the space.")
                break


def pin(space: Space, entry: Mapping[str, Any], path: KeyPath) -> Fixed:
    """The values that an `initial` entry fixes, as Space.decode takes them."""
    _check_names(space, entry, path)
    fixed: Fixed = {}
    rows: dict[str, frozenset[int]] = {}
    for label, value in _pin(space.root, "", "", flatten(entry), path).items():
        leader = space.zipped.get(label, label)
        if leader not in space.zipped.values():
            fixed[label] = value
            continue
        own = space.rows(label, value)
        rows[leader] = rows.get(leader, own) & own
        if not rows[leader]:
            problem = f"search.zip pairs this value with another one of '{leader}'."
            raise BadKey((*path, label), f"{problem} Give only one of the paired parameters.")
    for leader, own in rows.items():
        fixed[leader] = space.all_axes[leader].nth(min(own))
    return fixed


def _check_names(space: Space, entry: Mapping[str, Any], path: KeyPath) -> None:
    for name in flatten(entry):
        if name not in space.names:
            hint = alternatives(name, space.names)
            raise BadKey((*path, name), f"the space has no such parameter. {hint}")


def _pin(node: Node, label: str, name: str, given: Params, path: KeyPath) -> Fixed:
    if not given:
        return {}
    if isinstance(node, Choice):
        return _pin_option(node, label, name, given, path)
    if isinstance(node, Group):
        fixed: Fixed = {}
        rest = dict(given)
        for key, member in node.members.items():
            inner = member_label(name, key)
            own = {k: rest.pop(k) for k in list(rest) if k == inner or k.startswith(f"{inner}.")}
            fixed.update(_pin(member, member_label(label, key), inner, own, path))
        for key in rest:
            members = ", ".join(node.members)
            raise BadKey((*path, key), f"'{name}' holds {members} here. Give values for those.")
        return fixed
    key, value = next(iter(given.items()))
    if isinstance(node, Constant):
        if identity(given) == identity({name: node.value}):
            return {}
        wanted = identity(node.value)
    elif list(given) == [name] and (typed := node.typed(value)) is not None:
        return {label: typed}
    else:
        wanted = node.describe()
    raise BadKey((*path, key), f"{identity(value)} is outside the space. Give {wanted}.")


def _pin_option(node: Choice, label: str, name: str, given: Params, path: KeyPath) -> Fixed:
    faults = []
    for index, option in enumerate(node.options):
        try:
            return {label: index, **_pin(option, option_label(label, index), name, given, path)}
        except BadKey as fault:
            if isinstance(option, Group) and _is_meant(option, name, given):
                faults.append(fault)
    if len(faults) == 1:
        raise faults[0]
    values = [identity(option.value) for option in node.options if isinstance(option, Constant)]
    fix = f"one of {', '.join(values[:20])}" if values else "values that one option allows"
    shown = identity(given.get(name, given))
    raise BadKey((*path, name), f"{shown} matches no option of the choice. Give {fix}.")


def _is_meant(option: Group, name: str, given: Params) -> bool:
    """Whether `given` picks this option: by its constants, or else by its parameters' names."""
    members = {member_label(name, key): member for key, member in option.members.items()}
    same = [
        identity(member.value) == identity(given[key])
        for key, member in members.items()
        if key in given and isinstance(member, Constant)
    ]
    return all(same) if same else given.keys() <= members.keys()
