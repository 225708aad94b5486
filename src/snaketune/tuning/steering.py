"""What the commands given so far come to: a pause, settings to add and changes to the config."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from snaketune.model.records import Request

ADDED = "added-"


class Steering(NamedTuple):
    paused: bool = False
    changes: Mapping[str, Any] = {}
    """By dotted key within `search`."""
    added: Mapping[int, Mapping[str, Any]] = {}
    """By request, those that have been drawn included."""
    outdated: Mapping[int, list[str]] = {}
    """By request, the keys whose value in the config itself has changed since."""


def steering_of(requests: Mapping[int, Request], raw: Mapping[str, Any]) -> Steering:
    paused = False
    added = {}
    sets = dict[str, tuple[int, Request]]()
    for number, request in sorted(requests.items()):
        if request.kind in ("pause", "unpause"):
            paused = request.kind == "pause"
        elif request.kind == "add":
            added[number] = request.values
        elif request.kind == "set":
            sets.update(dict.fromkeys(request.values, (number, request)))
        elif request.kind == "undo":
            added.pop(request.request, None)
            undone = [key for key in request.values if key in sets]
            sets = {k: v for k, v in sets.items() if k not in undone or v[0] != request.request}
    changes = {}
    outdated = dict[int, list[str]]()
    for key, (number, request) in sets.items():
        if own_value(raw, key) in request.bases[key]:
            changes[key] = request.values[key]
        else:
            outdated.setdefault(number, []).append(key)
    return Steering(paused, changes, added, outdated)


def origin_of(request: int) -> str:
    """Return the origin of the draw that an `add` leads to."""
    return f"{ADDED}{request}"


def own_value(raw: Mapping[str, Any], key: str) -> Any:
    value: Any = raw.get("search")
    for part in key.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value


def changed(raw: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    search = dict(raw["search"])
    for key, value in changes.items():
        section, _, name = key.rpartition(".")
        search[section or name] = {**(search.get(section) or {}), name: value} if section else value
    return {**raw, "search": search}
