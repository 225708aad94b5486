"""Folds the records of a script's log into one value for each name."""

from array import array
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from snaketune.params import is_number

_UNCLEAR = (
    "blank in the last rows, which may mean NaN or not measured. "
    "Have the script write nan or NA there, or set 'take: best'"
)


class Last:
    """A value of None is a blank cell, which is how pandas writes NaN and Lightning nothing."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._blank: set[str] = set()
        self._shapes: dict[tuple[frozenset[str], frozenset[str]], int] = {}
        self._rows = array("I")

    def add(self, record: Mapping[str, Any]) -> None:
        blank = frozenset(name for name, value in record.items() if value is None)
        filled = {name: record[name] for name in record if name not in blank} if blank else record
        self._values.update(filled)
        self._blank = self._blank.difference(filled) | blank
        numbers = frozenset(name for name, value in filled.items() if is_number(value))
        self._rows.append(self._shapes.setdefault((numbers, blank), len(self._shapes)))

    def result(self) -> tuple[dict[str, Any], dict[str, str]]:
        """The values, and what is wrong with each name that has none."""
        values, unclear = dict(self._values), {}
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

    def _meaning_of_blanks(self, name: str) -> str:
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


class Best(Last):
    """The record with the best objective, joined with its neighbours of the same step."""

    def __init__(self, objective: str, sign: int) -> None:
        super().__init__()
        self._objective, self._sign = objective, sign
        self._group: dict[str, Any] = {}
        self._best: dict[str, Any] = {}
        self._beside: set[str] = set()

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
        if not self._best:
            return values, unclear
        # What is never measured with the objective, such as a test score, has its last value.
        values = {name: value for name, value in values.items() if name not in self._beside}
        return values | self._best, {k: why for k, why in unclear.items() if k not in self._beside}

    def _close_group(self) -> None:
        group, self._group = self._group, {}
        if is_number(value := group.get(self._objective, "")):
            self._beside.update(group)
            if abs(value) < float("inf") and (
                not self._best or self._sign * value < self._sign * self._best[self._objective]
            ):
                self._best = group
