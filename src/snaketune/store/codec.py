"""Turns records into what JSON can hold, and back."""

from functools import cache
from typing import Any, get_args

from snaketune.model.ends import End
from snaketune.model.records import FLAT

_RACE_LOST = "race:"


def encode(record: Any, *, zeros: bool = True) -> dict[str, Any]:
    """Return the record's fields, but for those that hold an empty default.

    A number is written even then, unless `zeros` is false.
    """
    defaults = record._field_defaults
    groups = _groups(record.__class__)
    stored: dict[str, Any] = {}
    for key, value in zip(record._fields, record, strict=True):
        if key in groups:
            stored.update(encode(value, zeros=zeros))
        elif hasattr(value, "_fields"):
            stored[key] = encode(value)
        elif value or (zeros and type(value) in (int, float)) or value != defaults.get(key, ...):
            stored[key] = value
    return stored


def decode(stored: dict[str, Any], kind: Any) -> Any:
    """Return the record of that kind. Keys that it does not have are passed over."""
    values = {key: value for key, value in stored.items() if key in kind._fields}
    for key, inner in _nested(kind).items():
        if values.get(key):
            values[key] = decode(values[key], inner)
    for key, group in _groups(kind).items():
        values[key] = decode(stored, group)
    record = kind(**values)
    return _with_margin(record) if kind is End else record


@cache
def _groups(kind: Any) -> dict[str, Any]:
    fields = kind.__annotations__.items()
    return {key: get_args(hint)[0] for key, hint in fields if FLAT in get_args(hint)}


@cache
def _nested(kind: Any) -> dict[str, Any]:
    return {
        key: option
        for key, hint in kind.__annotations__.items()
        for option in (hint, *get_args(hint))
        if hasattr(option, "_fields") and key not in _groups(kind)
    }


def _with_margin(end: End) -> End:
    """Fill in the margin of a lost race, which 0.2.0 stored only as part of the reason."""
    if end.outcome != "pruned" or end.margin is not None or not end.reason.startswith(_RACE_LOST):
        return end
    number = end.reason.rpartition(" a flow, over ")[0].rpartition(" by ")[2]
    try:
        return end._replace(margin=float(number))
    except ValueError:
        return end
