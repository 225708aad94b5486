"""Splits CSV text into cells, and reads their numbers. Logs and imported tables both use it."""

import csv
import re
from collections.abc import Iterable, Iterator

from snaketune.decoding import parse_number

DELIMITERS = ",;\t|"

_WITH_COMMA = re.compile(r"[-+\u2212]?\d+,\d+([eE][-+]?\d+)?")
_COMMA_MAY_GROUP = re.compile(r"\W?[1-9]\d{0,2},\d{3}")
_POINT_MAY_GROUP = re.compile(r"\W?[1-9]\d{0,2}\.\d{3}")


class AmbiguousNumber(ValueError):
    """A comma or a point may mark either decimals or thousands."""


def split_rows(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's cells, with the number of the line on which the row ends."""
    if delimiter == " ":
        lines = (line.strip() for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, cells


class NumberParser:
    """Reads the numbers of one table, which may have decimal commas. It refuses to guess."""

    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        self._decimal_comma = ""
        """The first number with a decimal comma."""
        self._has_decimal_point = False
        """Whether some point can only mark decimals, as in 0.5."""
        self._unclear_point: tuple[str, str, str] | None = None
        """The first number such as 4.800: its text, where it is, and its column."""

    def parse(self, text: str, where: str = "", column: str = "") -> int | float | None:
        """Return the number in a cell, or None if it holds none.

        Only between semicolons is 1,234 surely a decimal. Elsewhere it counts as no number,
        and `require_clear` says why. `where` and `column` are for messages.
        """
        number = parse_number(text)
        if number is not None:
            if self._delimiter != "," and "." in text:
                self._note_point(text, where, column)
            return number
        if not _WITH_COMMA.fullmatch(text) or self._comma_may_group(text):
            return None
        self._decimal_comma = self._decimal_comma or text
        return parse_number(text.replace(",", "."))

    def require_clear(self, text: str, where: str, column: str) -> None:
        """Refuse a cell such as 1,234. Call this for the columns that a sweep depends on."""
        if self._comma_may_group(text):
            raise AmbiguousNumber(
                f"{where} has '{text}' for {column}, where the comma may mark decimals or "
                f"thousands. Write {text.replace(',', '.')} or {text.replace(',', '')}"
            )

    def check_points(self) -> None:
        """Refuse a table that has 4.800 beside 0,44. Call this after the rows, in any order."""
        if self._unclear_point and self._decimal_comma and not self._has_decimal_point:
            text, where, column = self._unclear_point
            raise AmbiguousNumber(
                f"{where} has '{text}' for {column}, where the point may mark decimals or "
                f"thousands, since the table also has '{self._decimal_comma}'. "
                "Use one decimal mark, and none for thousands"
            )

    def _comma_may_group(self, text: str) -> bool:
        return self._delimiter != ";" and bool(_COMMA_MAY_GROUP.fullmatch(text))

    def _note_point(self, text: str, where: str, column: str) -> None:
        if not _POINT_MAY_GROUP.fullmatch(text):
            self._has_decimal_point = True
        elif not self._unclear_point:
            self._unclear_point = text, where, column
