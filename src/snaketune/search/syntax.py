"""Parses the `space:` and `zip:` of a config into a Space."""

import math
import re
from collections.abc import Container, Mapping, Sequence
from typing import Any

from snaketune.decoding import parse_number
from snaketune.errors import BadKey, KeyPath, alternatives, nearest
from snaketune.params import identity, is_number
from snaketune.search.distributions import Normal, Range, exact
from snaketune.search.space import Choice, Constant, Group, Node, Space

ARGUMENTS = {
    "choice": "[a, b, ...]",
    "uniform": "[low, high]",
    "loguniform": "[low, high]",
    "quniform": "[low, high, step]",
    "qloguniform": "[low, high, step]",
    "randint": "[low, high]",
    "normal": "[mean, sigma]",
    "lognormal": "[mean, sigma]",
}
_SPELLINGS = {
    **{kind: kind for kind in ARGUMENTS},
    **dict.fromkeys(["gridsearch", "categorical"], "choice"),
    **dict.fromkeys(["intuniform", "uniformint"], "randint"),
    "loguniformvalues": "loguniform",
    "randn": "normal",
}


def parse_space(raw: Mapping[str, Any], zips: Sequence[Sequence[str]] = ()) -> Space:
    if "hash" in raw:
        raise BadKey(("space", "hash"), "params.json keeps the trial's hash there. Rename it.")
    for kind in ARGUMENTS:
        if isinstance(raw.get(kind), list):
            raise BadKey(("space", kind), "it has no parameter. Indent it under a name.")
    zipped = {name for names in zips for name in names}
    space = Space(_group(raw, ("space",), zipped))
    return Space(space.root, _zip_leaders(space, zips))


def _node(raw: Any, path: KeyPath, zipped: Container[str] = ()) -> Node:
    """Parse one value of the space: a constant, a group of parameters, or a distribution."""
    if not isinstance(raw, dict) or not raw:
        _check_constant(raw, path)
        return Constant(raw)
    kinds = [key for key in raw if key in ARGUMENTS]
    # Beside other keys, a word such as `normal: true` is a parameter like any other.
    if not kinds or (set(raw) - {*kinds, "type"} and not isinstance(raw[kinds[0]], list)):
        _refuse_misspelling(raw, path)
        return _group(raw, path, zipped)
    kind = kinds[0]
    for key in raw:
        if key not in (kind, "type"):
            raise BadKey((*path, key), f"only 'type' may stand beside '{kind}'. Remove it.")
    if kind != "choice":
        return _numeric(kind, raw[kind], raw.get("type"), path)
    if "type" in raw:
        raise BadKey((*path, "type"), "a choice keeps the types of its values. Remove it.")
    return _choice(raw[kind], (*path, kind), is_zipped=".".join(map(str, path[1:])) in zipped)


def _group(raw: Mapping[str, Any], path: KeyPath, zipped: Container[str]) -> Group:
    for key in raw:
        if not key or not key.isprintable():
            raise BadKey((*path, key), "a name cannot be empty or hold control codes. Rename it.")
        for head in (key[:at] for at, char in enumerate(key) if char in ".["):
            if head in raw:
                raise BadKey((*path, key), f"its name clashes with '{head}'. Nest or rename it.")
        if raw[key] is None and ":" in key:
            raise BadKey((*path, key), "it has no value. Put a space after the colon.")
    return Group({key: _node(value, (*path, key), zipped) for key, value in raw.items()})


def _refuse_misspelling(raw: Mapping[str, Any], path: KeyPath) -> None:
    """Refuse a key that would pass for a parameter, but looks like a distribution's name."""
    keys = [key for key in raw if key != "type"]
    for key in keys:
        if not isinstance(raw[key], list):
            continue
        guess = _SPELLINGS.get(re.sub(r"[-_ ]", "", key.lower()))
        if len(keys) == 1:
            # Above 0.8, which `norm` and `normalize` reach against `normal`.
            guess = guess or nearest(key, ARGUMENTS, cutoff=0.82)
        elif key == "categorical":  # a common name for a list of columns
            continue
        if guess:
            raise BadKey((*path, key), f"there is no such distribution. Write '{guess}'.")


def _check_constant(value: Any, path: KeyPath) -> None:
    if isinstance(value, list):
        for index, item in enumerate(value):
            _check_constant(item, (*path, index))
    elif isinstance(value, dict):
        for key, item in value.items():
            if key in ARGUMENTS and isinstance(item, list):
                raise BadKey((*path, key), "a list is a constant. Use a mapping to hold this.")
            _check_constant(item, (*path, key))
    elif isinstance(value, float) and not math.isfinite(value):
        raise BadKey(path, f"{value} cannot be stored in JSON. Give a finite number, or text.")
    elif isinstance(value, str) and any(c == "\0" or "\ud800" <= c <= "\udfff" for c in value):
        raise BadKey(path, "it holds a character that no command can receive. Remove that.")


def _choice(options: Any, path: KeyPath, is_zipped: bool) -> Choice:
    if not isinstance(options, list) or not options:
        raise BadKey(path, f"it needs a list of values. Write choice: {ARGUMENTS['choice']}.")
    nodes = [_node(option, (*path, index)) for index, option in enumerate(options)]
    indices_of: dict[str, list[int]] = {}
    for index, option in enumerate(options):
        earlier = indices_of.setdefault(identity(option), [])
        if earlier and not (is_zipped and _is_plain(nodes[index])):
            raise BadKey((*path, index), f"{identity(option)} is listed twice. Remove one.")
        earlier.append(index)
    twins = [frozenset(indices) for indices in indices_of.values() if len(indices) > 1]
    return Choice(nodes, twins)


def _is_plain(node: Node) -> bool:
    """Return whether there is nothing to draw in it."""
    if isinstance(node, Group):
        return all(map(_is_plain, node.members.values()))
    return isinstance(node, Constant)


def _numeric(kind: str, numbers: Any, type_name: Any, parent: KeyPath) -> Range | Normal:
    path = (*parent, kind)
    if isinstance(type_name, str):
        type_name = type_name.lower().replace("integer", "int")
    if type_name not in (None, "int", "float"):
        raise BadKey((*parent, "type"), f"{type_name!r} is not a type. Write int or float.")
    numbers = _checked_numbers(kind, numbers, path)
    if kind.endswith("normal"):
        return _normal(kind, numbers, type_name, path)
    return _range(kind, numbers, type_name, path)


def _checked_numbers(kind: str, numbers: Any, path: KeyPath) -> list[float]:
    if isinstance(numbers, list):  # people quote 1e-4 for readers that would take it for text
        numbers = [_unquoted(number) for number in numbers]
    if (
        not isinstance(numbers, list)
        or len(numbers) != ARGUMENTS[kind].count(",") + 1
        or not all(is_number(number) for number in numbers)
    ):
        raise BadKey(path, f"got {numbers!r:.80}. Write {kind}: {ARGUMENTS[kind]}, all numbers.")
    for number in numbers:
        if not abs(number) < 1e300:
            raise BadKey(path, f"{number!r:.24} is out of range. Keep within ±1e300.")
    return numbers


def _normal(kind: str, numbers: list[float], type_name: str | None, path: KeyPath) -> Normal:
    log = "log" in kind
    mean, sigma = numbers
    if sigma <= 0:
        raise BadKey(path, f"sigma is {sigma}. Give one above 0.")
    if log and abs(mean) + 8 * sigma > 700:  # exp(710) is beyond a float
        raise BadKey(path, "its values overflow. Give the mean and sigma of the logarithm.")
    return Normal(mean, sigma, log, type_name == "int")


def _range(kind: str, numbers: list[float], type_name: str | None, path: KeyPath) -> Range:
    log = "log" in kind
    low, high = numbers[:2]
    if low > high:
        raise BadKey(path, f"{low} is above {high}. Put the lower bound first.")
    if log and low <= 0:
        raise BadKey(path, f"bounds are values, not logarithms. Replace {low} with one above 0.")
    whole = all(number == int(number) for number in numbers)
    if not whole and (kind == "randint" or (type_name == "int" and len(numbers) == 3)):
        raise BadKey(path, f"{numbers} cannot give whole numbers. Make each of them whole.")
    if len(numbers) == 3:
        integer = whole and type_name != "float"
        return _stepped(low, high, numbers[2], log, integer, path)
    if kind == "randint" or type_name == "int":
        if math.ceil(low) > math.floor(high):
            raise BadKey(path, f"no whole number lies between {low} and {high}. Widen the range.")
        return _stepped(math.ceil(low), math.floor(high), 1, log, type_name != "float", path)
    return Range(low, high, log, step=1 if low == high else None)


def _unquoted(value: Any) -> Any:
    number = parse_number(value) if isinstance(value, str) else None
    return value if number is None else number


def _stepped(low: float, high: float, step: float, log: bool, integer: bool, at: KeyPath) -> Range:
    if step <= 0:
        raise BadKey(at, f"the step is {step}. Give one above 0.")
    if max(abs(low), abs(high)) / step > (1e20 if integer else 1e14):
        raise BadKey(at, "the step is too small for these bounds. Use a continuous distribution.")
    first = exact(low)
    last = exact(high)
    stride = exact(step)
    if (last - first) % stride:
        # The steps do not lead from one bound to the other: take the multiples, as HyperOpt does.
        first = math.ceil(first / stride) * stride
        last = math.floor(last / stride) * stride
    if first > last:
        raise BadKey(at, f"no multiple of {step} lies in the range. Give a smaller step.")
    cast = int if integer else float
    return Range(cast(first), cast(last), log, cast(step), integer)


def _zip_leaders(space: Space, zips: Sequence[Sequence[str]]) -> dict[str, str]:
    """Check `search.zip`, and return the leader of each axis that follows another."""
    path = ("search", "zip")
    sizes = {
        axis.label: axis.distribution.size
        for axis in space.axes
        if not axis.requires and axis.distribution.size
    }
    leaders: dict[str, str] = {}
    used: set[str] = set()
    for names in zips:
        if len(names) < 2:
            raise BadKey(path, "one parameter makes no pair. Name at least two.")
        for name in names:
            if name not in sizes:
                problem = f"'{name}' is not a finite, unconditional parameter of the space."
                misspelt = name not in space.names
                raise BadKey(path, f"{problem} {alternatives(name if misspelt else '', sizes)}")
            if name in used:
                raise BadKey(path, f"'{name}' is named twice. Join its groups into one.")
            used.add(name)
        if len({sizes[name] for name in names}) > 1:
            counts = ", ".join(f"{name} has {sizes[name]}" for name in names)
            raise BadKey(path, f"{counts} values. Give paired parameters equally many.")
        _refuse_equal_rows(space, names, sizes[names[0]])
        leader, *others = sorted(names, key=list(sizes).index)
        leaders.update(dict.fromkeys(others, leader))
    for axis in space.axes:
        if axis.requires and axis.requires[0][0] in leaders:
            raise BadKey(path, f"'{axis.requires[0][0]}' holds distributions. Pair plain values.")
    return leaders


def _refuse_equal_rows(space: Space, names: Sequence[str], size: int) -> None:
    """Refuse a `zip` that lists one combination twice. Row i holds each name's i-th value."""
    if not all(map(space.repeats_a_value, names)):
        return
    for row in range(size):
        first, *equal = sorted(frozenset.intersection(*(space.rows(name, row) for name in names)))
        if equal:
            problem = f"{', '.join(names)} have the same values in places {first + 1} and"
            raise BadKey(("search", "zip"), f"{problem} {equal[0] + 1}. Remove one of the two.")
