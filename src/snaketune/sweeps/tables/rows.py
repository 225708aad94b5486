"""Turns the cells of a table's row into a trial."""

import ast
import json
import math
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from random import Random
from typing import Any, NamedTuple

from snaketune.decoding import parse_json
from snaketune.errors import BadKey
from snaketune.model.config import Config
from snaketune.model.for_each import Values
from snaketune.model.phases import CONFIRM
from snaketune.params import Params, flatten, identity, is_number
from snaketune.readers.csv_cells import NumberParser
from snaketune.search.entries import pin
from snaketune.search.space import Constant, Space
from snaketune.sweeps.tables.columns import Columns, needed_metrics
from snaketune.sweeps.tables.formats import State

_NO_VALUE = ("", "na", "n/a", "#n/a", "<na>", "null", "none", "nan", "-")
_FORMULA_GUARD = re.compile(r"^'(?=\s*[-=+@])")
"""The quote that keeps a spreadsheet from taking a cell for a formula."""


class Row(NamedTuple):
    line: int
    params: Params
    """Nested and typed as a draw would be, if they fit the space."""
    state: State
    metrics: dict[str, Any]
    """If it is done, every objective is a finite number. Otherwise there are none."""
    stage: str
    reason: str
    is_rerun: bool = False
    """It is a run of `confirm`, and so no part of its sweep's search."""
    is_baseline: bool = False
    length: float | None = None
    """How far it was trained, in a table that has no other sign of a trial that was stopped."""


class RowReader:
    """Turns the cells of one table's rows into trials."""

    def __init__(self, columns: Columns, config: Config, delimiter: str, assumed: Values) -> None:
        """`assumed` are values of `for_each`, for the names that have no column."""
        self._config = config
        self._assumed = {n: value for n, value in assumed.items() if n not in columns.params}
        self.numbers = NumberParser(delimiter)
        self._delimiter = delimiter
        self._columns = columns
        self._space = config.search_space
        seed = config.search.seed_param
        around_the_seed = (seed[: dot.start()] for dot in re.finditer(r"\.", seed))
        self._groups = {*self._space.names, *around_the_seed}
        self._objectives = [objective.metric for objective in config.objective]
        self._needed = {*needed_metrics(config), *self._space.leaves}

    def row(self, line: int, cells: list[str]) -> Row:
        where = f"line {line}"
        cells = [_FORMULA_GUARD.sub("", cell) for cell in cells]
        about = {name: cells[index] for name, index in self._columns.about.items()}
        status = about.get("status", "done")
        state = self._columns.format.state_of(status)
        if not state:
            raise ValueError(f"{where} has the status '{status}'. Write done, failed or pruned")
        given = self._given_params(cells, where) | self._assumed
        metrics = {}
        reason = about.get("reason", "")
        if state != "done" and status.lower() != state:
            reason = reason or f"{status} in the imported table"
        if state == "done":
            metrics = self._metrics(cells, where)
            if lacking := self._objective_not_finite(metrics, where):
                state = "failed"
                metrics = {}
                reason = f"no finite '{lacking}'"
        # An empty cell is null where that is a value of `for_each`.
        search = self._config.search_of(dict.fromkeys(self._columns.params) | given)
        columns = self._columns.params
        completed = search and _completed(given, columns, search.search_space, self._groups)
        params = completed or _nested(given, self._groups, {})
        row = Row(line, params, state, metrics, about.get("failed_stage", ""), reason)
        return row._replace(
            is_rerun=about.get("phase", "").lower() == CONFIRM,
            is_baseline=about.get("baseline", "").lower() == "true",
            length=self.numbers.parse(about.get("length", "")),
        )

    def _given_params(self, cells: list[str], where: str) -> Params:
        given = {}
        for name, index in self._columns.params.items():
            text = cells[index]
            nodes = [node for _, node, _ in self._space.leaves.get(name, ())]
            constants = [node.value for node in nodes if isinstance(node, Constant)]
            if text in constants or text.lower() not in _NO_VALUE:
                given[name] = self._parameter(text, constants, where, name)
                if nodes and not constants and not is_number(given[name]):
                    raise ValueError(f"{where} has '{text}' for {name}. Write a number")
        return given

    def _metrics(self, cells: list[str], where: str) -> dict[str, Any]:
        metrics = {
            name: self._value(cells[index], where, name)
            for name, index in self._columns.metrics.items()
            if cells[index].lower() not in _NO_VALUE
        }
        for name in self._columns.negated:
            score: Any = metrics.get(name)
            if is_number(score):
                if score > 0:
                    raise ValueError(
                        f"{where} has the score {score}, which is no negated loss. Add a column "
                        f"called '{name}', or have the objective raised with 'mode: max'"
                    )
                metrics[name] = abs(score)
        return metrics

    def _objective_not_finite(self, metrics: dict[str, Any], where: str) -> str | None:
        """Return the first objective that is missing or not finite. One that is text is refused."""
        for name in self._objectives:
            value = metrics.get(name, math.nan)
            if not is_number(value):
                raise ValueError(f"{where} has '{value}' for {name}. Write a number")
            if not abs(value) < 1e308:
                return name
        return None

    def _parameter(self, text: str, constants: list[Any], where: str, name: str) -> Any:
        """Return a parameter's value. A cell does not say if 1 is a text, but the space does."""
        if text in constants:
            return text
        value = structure_in(text)
        if value is None:
            value = self._value(text, where, name)
        same = [option for option in constants if identity(option) == identity(value)]
        if not same:
            texts = [option for option in constants if isinstance(option, str)]
            same = [option for option in texts if option.lower() == text.lower()]
        return same[0] if len(same) == 1 else value

    def _value(self, text: str, where: str, name: str) -> Any:
        if self._delimiter == "," and "," in text:
            return text  # a quoted cell such as "64,32" is more often a list than a number
        number = self.numbers.parse(text, where, name)
        if number is not None:
            return number
        if name in self._needed:
            self.numbers.require_clear(text, where, name)
        return {"true": True, "false": False}.get(text.lower(), text)


def structure_in(text: str) -> Any:
    """Return the list or the mapping that a cell spells in JSON or in Python, or None."""
    if text.startswith(("[", "(", "{")):
        for parse in (json.loads, ast.literal_eval, lambda text: parse_json(text.encode())):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError):
                value = json.loads(json.dumps(parse(text)))
                return value if isinstance(value, list | dict) else None  # (5) may mean -5
    return None


def _completed(
    given: Params, columns: Mapping[str, int], space: Space, groups: Collection[str]
) -> Params | None:
    """Return the row's parameters as a draw would have them, or None if they fit no draw.

    The space's constants are added, and an empty cell is null where that is an option.
    """
    known = {name: value for name, value in given.items() if name in space.leaves}
    try:
        while True:
            fixed = pin(space, known, ())
            params = space.decode({}, Random(0), fixed)
            undecided = [label for label in space.encode(params) or () if label not in fixed]
            if not undecided:
                break
            name = space.all_axes[undecided[0]].name
            if name not in columns or name in known:
                return None
            known[name] = None
    except BadKey:
        return None
    for name in flatten(params).keys() - columns.keys():
        if len({repr(node) for _, node, _ in space.leaves.get(name, ())}) > 1:
            return None  # it tells the options of a choice apart, and would be a guess
    others = {name: value for name, value in given.items() if name not in known}
    return _nested(others, groups, params)


def _nested(flat: Params, groups: Collection[str], into: Params) -> Params:
    """Put the values into `into`, and return it. A dot parts a name only at one of `groups`."""
    for name, value in flat.items():
        group = into
        start = 0
        for dot in re.finditer(r"\.", name):
            if name[: dot.start()] in groups:
                key = name[start : dot.start()]
                inner = group.setdefault(key, {})
                if isinstance(inner, dict):
                    group[key] = dict(inner)  # a copy, since it may be the space's own
                    group = group[key]
                    start = dot.end()
        group[name[start:]] = value
    return into
