"""Reads earlier results from a CSV file: our table, Optuna's, or one with plain names."""

import ast
import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any, Literal, NamedTuple

from snaketune.decoding import decode, parse_number
from snaketune.errors import BadKey, SnaketuneError
from snaketune.model.config import Config
from snaketune.model.search import MAX_TRIALS
from snaketune.params import Params, flatten, identity, is_number
from snaketune.search.entries import pin
from snaketune.search.space import Constant, Space

State = Literal["done", "failed", "pruned", "open"]

_STATES: dict[str, State] = {
    **dict.fromkeys(["done", "complete", "completed", "finished"], "done"),
    **dict.fromkeys(["failed", "fail"], "failed"),
    **dict.fromkeys(["running", "pending", "waiting"], "open"),
    "pruned": "pruned",
}
_PARAMETER = re.compile(r"(?i)(?:config\.|params_)(.+)")
_METRIC = re.compile(r"(?i)(?:metric\.|user_attrs_|values?_)(.+)")
_ABOUT_THE_RUN = re.compile(
    r"(?i)|unnamed: \d+|number|hash|status|state|failed_stage|reason|pareto|in_space|feasible"
    r"|git_(commit|dirty)|datetime_(start|complete)|duration|system_attrs_.*"
    r"|user_attrs_(number|hash|reason|excluded)"
)
_NO_VALUE = ("", "na", "n/a", "#n/a", "<na>", "null", "none", "nan", "-")
_MOST_BYTES = 500_000_000
_MOST_TITLE_ROWS = 50


class Row(NamedTuple):
    line: int
    params: Params
    """Nested and typed as a draw would be, if they fit the space."""
    state: State
    metrics: dict[str, Any]
    """If it is done, every objective is a finite number. Otherwise there are none."""
    stage: str
    reason: str


class Table(NamedTuple):
    rows: list[Row]
    notes: list[str]
    """What was assumed, for the user to read."""


class _Columns(NamedTuple):
    """Each maps a name to its place in a row."""

    params: dict[str, int]
    metrics: dict[str, int]
    about: dict[str, int]


def read_table(path: Path, config: Config) -> Table:
    if path.stat().st_size > _MOST_BYTES:
        raise SnaketuneError(f"{path} is over {_MOST_BYTES // 10**6} MB. Give a table of trials.")
    try:
        header, lines, delimiter = _split(decode(path.read_bytes()), config)
        columns, notes = _columns(header, config)
        rows: list[Row] = []
        for line, cells in lines:
            if any(cells[len(header) :]) or len(cells) <= max(columns.params.values()):
                raise ValueError(f"line {line} has {len(cells)} cells for {len(header)} columns")
            if len(rows) == MAX_TRIALS:
                raise ValueError(f"it has more than {MAX_TRIALS:,} rows. Give fewer")
            cells += [""] * (len(header) - len(cells))
            rows.append(_row(line, cells, columns, config, delimiter != ","))
    except (ValueError, csv.Error) as error:
        raise SnaketuneError(f"{path}: {error}.") from None
    if not rows:
        raise SnaketuneError(f"{path} has no rows under its header.")
    absent = [name for name in config.search_space.leaves if name not in columns.params]
    filled = {name for row in rows for name in flatten(row.params)}.intersection(absent)
    if filled:
        notes.append(f"No column has {', '.join(sorted(filled))}: the config's value is assumed.")
    axes = config.search_space.axes
    if lacking := [a.name for a in axes if a.name in absent and not a.requires]:
        notes.append(f"No column has {', '.join(lacking)}, so no row fits the space.")
    return Table(rows, notes)


def _split(text: str, config: Config) -> tuple[list[str], Iterator[tuple[int, list[str]]], str]:
    """The header is the row that names the most parameters, under whichever separator."""

    def rows(delimiter: str) -> Iterator[tuple[int, list[str]]]:
        source = io.StringIO(text.rstrip("\x1a"), newline=None)
        reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]) and not cells[0].startswith("# "):
                yield reader.line_num, cells

    names = config.search_space.leaves
    found = [
        (sum(_known(_bare(cell), names) in names for cell in cells), -line, delimiter, cells)
        for delimiter in ",;\t|"
        for line, cells in islice(rows(delimiter), _MOST_TITLE_ROWS)
    ]
    count, line, delimiter, header = max(
        found, key=lambda one: (*one[:2], len(one[3])), default=(0, 0, ",", [])
    )
    if not count:
        first = next(iter(names))
        raise ValueError(
            f"no column matches a parameter ({', '.join(list(names)[:10])}). "
            f"Name them like config.{first}, params_{first} or {first}"
        )
    body = (row for row in rows(delimiter) if row[0] > -line and row[1] != header)
    return header, body, delimiter


def _bare(title: str) -> str:
    return match[1] if (match := _PARAMETER.fullmatch(title)) else title


def _known(name: str, names: Mapping[str, object]) -> str:
    """As the config spells it, where only the letter case differs."""
    same = [known for known in names if known.lower() == name.lower()]
    return same[0] if len(same) == 1 else name


def _columns(header: list[str], config: Config) -> tuple[_Columns, list[str]]:
    objectives = [objective.metric for objective in config.objective]
    wanted = dict.fromkeys([*objectives, *(own.metric for own in config.constraints)])
    names = {**config.search_space.leaves, **dict.fromkeys(["seed"] * (config.search.repeats > 1))}
    prefixed = any(map(_PARAMETER.fullmatch, header))
    lower = [title.lower() for title in header]
    stages = {title.removesuffix("_run_seconds") for title in lower if "_run_seconds" in title}
    derived = {f"{s}_{end}" for s in stages for end in ("queue_seconds", "run_seconds", "host")}
    derived |= {f"{title}.{end}" for title in lower for end in ("mean", "std")}
    columns = _Columns({}, {}, {})
    notes = []
    for place, title in enumerate(header):
        group = columns.metrics
        name = match[1] if (match := _METRIC.fullmatch(title)) else title
        if _PARAMETER.fullmatch(title) if prefixed else _known(title, names) in names:
            group = columns.params
            name = _known(_bare(title), names)
        elif _ABOUT_THE_RUN.fullmatch(title) or title.lower() in derived:
            columns.about.setdefault(name.lower(), place)
            continue
        elif title.lower().startswith("value") and _known(name, wanted) not in wanted:
            name = title
        if (name := _known(name, wanted) if group is columns.metrics else name) in group:
            if not title.lower().startswith("user_attrs_") or name not in objectives:
                raise ValueError(f"two columns give '{name}'. Remove one")
            if config.search.repeats > 1:
                group[name] = place  # the seed's own result, where the value is its setting's mean
        group.setdefault(name, place)
    values = [name for name in columns.metrics if re.fullmatch(r"(?i)value|values_\d+", name)]
    for title, name in zip(values, objectives, strict=False):
        if name not in columns.metrics and len(values) == len(objectives):
            columns.metrics[name] = columns.metrics.pop(title)
            notes.append(f"The column '{title}' is read as '{name}'.")
    for name in wanted:
        if name not in columns.metrics and name.lower() in columns.about:
            columns.metrics[name] = columns.about.pop(name.lower())
        if name not in columns.metrics:
            have = ", ".join(list(columns.metrics)[:10]) or "no metric"
            raise ValueError(f"no column has '{name}'; it has {have}. Give its column that name")
    return columns, notes


def _row(line: int, cells: list[str], columns: _Columns, config: Config, commas: bool) -> Row:
    """With `commas`, a number may have a decimal comma."""
    cells = [re.sub(r"^'(?=\s*[-=+@])", "", cell) for cell in cells]
    about = {name: cells[place] for name, place in columns.about.items()}
    word = about.get("status", about.get("state", "done"))
    if not (state := _STATES.get(word.lower().removeprefix("trialstate."))):
        raise ValueError(f"line {line} has the status '{word}'. Write done, failed or pruned")
    space = config.search_space
    given = {}
    for name, place in columns.params.items():
        nodes = [node for _, node, _ in space.leaves.get(name, ())]
        constants = [node.value for node in nodes if isinstance(node, Constant)]
        if cells[place] in constants or cells[place].lower() not in _NO_VALUE:
            given[name] = _parameter(cells[place], constants, commas)
            if nodes and not constants and not is_number(given[name]):
                raise ValueError(f"line {line} has '{cells[place]}' for {name}. Write a number")
    metrics = {
        name: _value(cells[place], commas)
        for name, place in columns.metrics.items()
        if cells[place].lower() not in _NO_VALUE and state == "done"
    }
    reason = about.get("reason", "")
    for name in (objective.metric for objective in config.objective if state == "done"):
        if name in metrics and not is_number(metrics[name]):
            raise ValueError(f"line {line} has '{metrics[name]}' for {name}. Write a number")
        if not abs(metrics.get(name, float("nan"))) < 1e308:
            state = "failed"
            metrics = {}
            reason = f"no finite '{name}'"
            break
    params = _completed(given, columns.params, space) or _nested(given, space, {})
    return Row(line, params, state, metrics, about.get("failed_stage", ""), reason)


def _value(text: str, commas: bool) -> Any:
    if (number := parse_number(text.replace(",", ".") if commas else text)) is not None:
        return number
    return {"true": True, "false": False}.get(text.lower(), text)


def _parameter(text: str, constants: list[Any], commas: bool) -> Any:
    """A cell does not say whether 1 is a number or a text. The space does."""
    if text in constants:
        return text
    value = _value(text, commas)
    for parse in (json.loads, ast.literal_eval) if text[0] in "[({" else ():
        try:
            value = json.loads(json.dumps(parse(text)))
            break
        except (ValueError, SyntaxError, TypeError, RecursionError):
            continue
    same = [own for own in constants if identity(own) == identity(value)] or [
        own for own in constants if isinstance(own, str) and own.lower() == text.lower()
    ]
    return same[0] if len(same) == 1 else value


def _completed(given: Params, columns: Mapping[str, int], space: Space) -> Params | None:
    """With the space's constants, and null for an empty cell where that is an option."""
    known = {name: value for name, value in given.items() if name in space.leaves}
    try:
        while True:
            fixed = pin(space, known, ())
            params = space.decode({}, Random(0), fixed)
            undecided = [label for label in space.encode(params) or () if label not in fixed]
            if not undecided:
                break
            if (name := space.all_axes[undecided[0]].name) not in columns or name in known:
                return None
            known[name] = None
    except BadKey:
        return None
    for name in flatten(params).keys() - columns.keys():
        if len({repr(node) for _, node, _ in space.leaves.get(name, ())}) > 1:
            return None  # it tells the options of a choice apart, and would be a guess
    return _nested({k: v for k, v in given.items() if k not in known}, space, params)


def _nested(flat: Params, space: Space, into: Params) -> Params:
    """A dot parts a name only where the space has a group."""
    for name, value in flat.items():
        group = into
        start = 0
        for dot in re.finditer(r"\.", name):
            if name[: dot.start()] in space.names:
                inner = group.setdefault(name[start : dot.start()], {})
                if isinstance(inner, dict):
                    group[name[start : dot.start()]] = inner = dict(inner)
                    group = inner
                    start = dot.end()
        group[name[start:]] = value
    return into
