"""Folds the records of a script's log into one value for each name."""

import math
from array import array
from collections import deque
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from snaketune.params import is_number

_UNCLEAR = (
    "blank in the last rows, which may mean NaN or not measured. "
    "Have the script write nan or NA there, or set 'take: best'"
)
_MOST_LEADERS = 1000


class Last:
    """The last value of each name.

    A value of None is a blank cell. pandas writes NaN so, and Lightning what it did not measure.
    """

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._blank: set[str] = set()
        """The names whose latest cell is blank."""
        self._shapes: dict[tuple[frozenset[str], frozenset[str]], int] = {}
        """An index for each kind of row: the names that have numbers, and the blank ones."""
        self._rows = array("I")
        """The index of each row's shape."""

    def add(self, record: Mapping[str, Any]) -> None:
        blank = frozenset(name for name, value in record.items() if value is None)
        filled = {name: record[name] for name in record if name not in blank} if blank else record
        self._values.update(filled)
        self._blank = self._blank.difference(filled) | blank
        numbers = frozenset(name for name, value in filled.items() if is_number(value))
        self._rows.append(self._shapes.setdefault((numbers, blank), len(self._shapes)))

    def result(self) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the values, and what is wrong with each name that has none."""
        values = dict(self._values)
        unclear = {}
        for name in sorted(self._blank):
            if name not in values:
                unclear[name] = "blank in every row, or null, which is how pandas writes NaN"
            elif is_number(values[name]):
                verdict = self._meaning_of_blanks(name)
                if verdict == "nan":
                    values[name] = float("nan")
                elif verdict == "unclear":
                    del values[name]
                    unclear[name] = _UNCLEAR
        return values, unclear

    def _meaning_of_blanks(self, name: str) -> Literal["measured", "nan", "unclear"]:
        """Judge a column's last blanks by how often it had a number before.

        "measured" means that they are its usual gap, so that its last number stands.
        """
        beside = frozenset().union(*(numbers for numbers, _ in self._shapes if name in numbers))
        # A row with a column that never stands beside this one is of another kind.
        alike = {
            index: name in numbers
            for (numbers, blank), index in self._shapes.items()
            if name in numbers or (name in blank and numbers <= beside)
        }
        filled = [alike[shape] for shape in self._rows if shape in alike]
        measured = [at for at, has in enumerate(filled) if has]
        tail = len(filled) - 1 - measured[-1]
        gaps = [later - at - 1 for at, later in pairwise(measured)] or measured
        if not tail:
            return "measured"
        if not any(gaps):
            return "nan" if len(measured) > 1 else "unclear"
        regular = min(gaps) > 0 and max(gaps) - min(gaps) <= 1
        return "measured" if regular and tail <= max(gaps) else "unclear"


class _Leader(NamedTuple):
    """A record that was the best when it was written."""

    values: dict[str, Any]
    before: dict[str, Any]
    """The latest value of each name that had been logged apart from the objective."""
    after: dict[str, Any]
    """The next such value."""


class _Span(NamedTuple):
    """Where a name was logged. The objective's records cut a log into gaps, numbered from 0."""

    first: int
    last: int
    gaps: int
    """In how many of them."""


class Best(Last):
    """The record with the best objective, joined with its neighbours of the same step.

    Other names may be logged in records of their own, with no step or by another clock, as
    mmengine counts iterations in training and epochs in validation. Their order then tells which
    value belongs to the best.
    """

    def __init__(self, objective: str, sign: int, step: str | None = None) -> None:
        """`step` is the name of the step, if it is not `step` or `epoch`."""
        super().__init__()
        self._objective = objective
        self._sign = sign
        self._group: dict[str, Any] = {}
        """The records of the step that is being read, joined."""
        self._leaders: deque[_Leader] = deque(maxlen=_MOST_LEADERS)
        self._beside: set[str] = set()
        """The names that have been measured together with the objective."""
        self._apart: dict[str, Any] = {}
        """The latest value of each name that has been logged without the objective."""
        self._spans: dict[str, _Span] = {}
        self._measured = 0
        """How many records have had the objective."""
        self._step_names = [step, "step", "epoch"] if step else ["step", "epoch"]
        self._step: float | None = None
        self._has_resumed = False
        self._has_passes = False
        """Whether the steps have begun again within one attempt, as they do for each fold."""

    def resume(self) -> None:
        """Begin a later attempt's records. They take the place of those whose steps they repeat."""
        self._close_group()
        self._has_resumed = True

    def next_stream(self) -> None:
        """Begin the same attempt's other stream. Its steps may repeat, and yet are no new fold."""
        self._close_group()
        if not self._has_resumed:
            self._step = None

    def leaders(self) -> list[dict[str, Any]]:
        """Return each record that was the best when it was written."""
        self._close_group()
        return [self._with_neighbours(leader) for leader in self._leaders]

    def count(self) -> int:
        """Return how many records have had the objective."""
        self._close_group()
        return self._measured

    def step_of(self, record: Mapping[str, Any]) -> float | None:
        steps = (record.get(name) for name in self._step_names)
        return next((step for step in steps if is_number(step)), None)

    def add(self, record: Mapping[str, Any]) -> None:
        super().add(record)
        filled = {name: value for name, value in record.items() if value is not None}
        key = "step" if "step" in filled else "epoch"
        same_step = key in filled and filled[key] == self._group.get(key)
        if not same_step or (self._objective in filled and self._objective in self._group):
            self._close_group()
        self._group.update(filled)

    def result(self) -> tuple[dict[str, Any], dict[str, str]]:
        self._close_group()
        values, unclear = super().result()
        if not self._leaders:
            return values, unclear
        # What is measured at one time alone, such as a test score, has its last value.
        of_a_step = self._beside | self._recurring()
        values = {name: value for name, value in values.items() if name not in of_a_step}
        unclear = {name: why for name, why in unclear.items() if name not in of_a_step}
        return values | self._with_neighbours(self._leaders[-1]), unclear

    def _recurring(self) -> set[str]:
        """Return the names that are logged again and again between the objective's records."""
        before_and_after = _Span(0, self._measured, gaps=2)
        spans = self._spans.items()
        return {name for name, span in spans if span.gaps > 1 and span != before_and_after}

    def _with_neighbours(self, leader: _Leader) -> dict[str, Any]:
        values = {}
        for name in sorted(self._recurring()):
            span = self._spans[name]
            follows = span.first > 0 and span.last == self._measured
            neighbours = leader.after if follows else leader.before
            if name in neighbours:
                values[name] = neighbours[name]
        return values | leader.values

    def _close_group(self) -> None:
        group = self._group
        self._group = {}
        value = group.get(self._objective, "")
        if not is_number(value):
            self._note_apart(group)
            return
        self._measured += 1
        self._beside.update(group)
        self._note_step(self.step_of(group))
        best = self._sign * self._leaders[-1].values[self._objective] if self._leaders else math.inf
        if abs(value) < math.inf and self._sign * value < best:
            self._leaders.append(_Leader(group, dict(self._apart), {}))

    def _note_apart(self, group: Mapping[str, Any]) -> None:
        self._apart.update(group)
        for name, value in group.items():
            span = self._spans.setdefault(name, _Span(self._measured, self._measured, gaps=1))
            if span.last < self._measured:
                self._spans[name] = _Span(span.first, self._measured, span.gaps + 1)
            if self._leaders:
                self._leaders[-1].after.setdefault(name, value)

    def _note_step(self, step: float | None) -> None:
        """Drop the leaders whose steps a resumed attempt trains again."""
        if step is not None and self._step is not None and step <= self._step:
            if not self._has_resumed:
                if step < self._step:
                    self._has_passes = True  # folds, which a step cannot tell apart
            elif not self._has_passes:
                while self._leaders and self._is_from(self._leaders[-1].values, step):
                    self._leaders.pop()
        self._step = step
        self._has_resumed = False

    def _is_from(self, record: Mapping[str, Any], first: float) -> bool:
        step = self.step_of(record)
        return step is not None and step >= first
