"""Records from a CSV file, as loggers, pandas and spreadsheets save it."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

from snaketune.decoding import parse_number
from snaketune.params import is_number
from snaketune.readers.growing import Reader, Record
from snaketune.readers.metrics import BadResults

_DELIMITERS = ",;\t| "
_HEADER_BYTES = 262144
_HEADER_LINES = 100
_NOT_MEASURED = ("na", "n/a", "#n/a")
_BLANK = ("", "none", "null", "<na>")
_SUMMARY = r"(?i)(grand )?totals?|sum|mean|average|avg|std|median|min|max"


class TableReader(Reader):
    """A blank cell is None, and one that says NA is left out."""

    def __init__(self, path: str, start: int, wanted: Sequence[str]) -> None:
        """The header is the row that has one of the `wanted` names."""
        super().__init__(path, start)
        self._wanted = {_loosely(name): name for name in wanted}
        self._reset()

    def contents(self) -> str:
        if names := ", ".join(filter(None, self._names[:30])):
            return f"its columns are {names}"
        return super().contents()

    def _reset(self) -> None:
        self._names: list[str] = []
        self._delimiter = ","
        self._above = 0
        """How many lines have yet to be passed over: the header, and those above it."""
        self._line = 0
        self._counts = False
        """Whether the last row began with a whole number, such as its epoch."""

    def _next(self, file: BinaryIO, final: bool) -> list[Record]:
        try:
            if not self._names and not self._find_header(file, final):
                return []
            lines = self._next_lines(file, final).split("\n")
            skipped = min(self._above, len(lines) - 1)
            self._above -= skipped
            rows = _rows(lines[skipped:], self._delimiter)
            records = []
            for row in rows:
                if record := self._record(row, self._line + skipped + rows.line_num):
                    records.append(record)
        except csv.Error as error:
            raise BadResults(f"{self.path} cannot be read: {error}") from None
        self._line += len(lines) - 1
        return records

    def _find_header(self, file: BinaryIO, final: bool) -> bool:
        offset = self._offset
        self._offset = 0
        lines = self._next_lines(file, final)[:_HEADER_BYTES].split("\n")[:_HEADER_LINES]
        self._offset = offset
        self.behind = False
        if not (found := max(self._candidates(lines), default=None)):
            return False
        _, heads_numbers, minus_at, _, delimiter, cells = found
        if not any(own in lines[-minus_at] for own in _DELIMITERS):
            delimiter = ","  # one column
        if not heads_numbers and not final:
            return False  # it may yet turn out to be a title
        self._delimiter = delimiter
        self._above = 0 if offset else 1 - minus_at
        self._take_names(cells)
        return True

    def _candidates(self, lines: list[str]) -> Iterator[tuple[bool, int, int, int, str, list[str]]]:
        """Ways to read a line as the header. The likeliest is the greatest."""
        declared = re.fullmatch(r'(?i)"?sep=(.)"?\W*', lines[0])
        for at, line in list(enumerate(lines))[bool(declared) :]:
            below = next((own for own in lines[at + 1 :] if own.strip(f"{_DELIMITERS}-=_")), "")
            for delimiter in declared[1] if declared else _DELIMITERS:
                cells, row = (_cells(own, delimiter) for own in (line.lstrip("# "), below))
                has_number = any(is_number(_cell(cell, delimiter)) for cell in row)
                heads_numbers = has_number * (1 + (not any(row[len(cells) :])))
                named = any(_loosely(cell) in self._wanted for cell in cells)
                if delimiter == " ":  # any sentence splits at its spaces
                    is_likely = named and has_number and len(row) == len(cells)
                else:
                    is_text = any(cells) and all(parse_number(cell) is None for cell in cells)
                    is_likely = named or (is_text and line[0] != "#")
                if is_likely:
                    yield named, heads_numbers, -at, len(cells), delimiter, cells

    def _take_names(self, cells: list[str]) -> None:
        self._names = [
            cell
            if self._wanted.get(_loosely(cell), cell) in cells
            else self._wanted[_loosely(cell)]
            for cell in cells
        ]
        for name in self._wanted.values():
            if self._names.count(name) > 1:
                raise BadResults(f"{self.path} has two columns called '{name}'. Rename one")

    def _record(self, row: list[str], line: int) -> Record | None:
        cells = [cell.strip() for cell in row]
        where = f"{self.path}: {'a row' if self._start else f'line {line}'}"
        if not row or cells[0].startswith("#") or (len(row) == 1 and row[0].isspace()):
            return None
        if not any(cells):
            # pandas would have written the row's epoch, so then this is a spreadsheet's padding.
            return None if self._counts else dict.fromkeys(filter(None, self._names))
        if cells == self._names or any(_loosely(cell) in self._wanted for cell in cells):
            if all(parse_number(cell) is None for cell in cells):
                self._take_names(cells)  # a resumed script wrote its header again
                return None
        if any(cells[len(self._names) :]):
            raise BadResults(f"{where} has more cells than the header has names")
        values = [_cell(cell, self._delimiter) for cell in cells]
        if self._counts and isinstance(values[0], str):
            if re.fullmatch(_SUMMARY, cells[0].rstrip(":")) or not any(cells[1:]):
                return None  # a footer
        self._counts = isinstance(values[0], int)
        values += [None] * (len(self._names) - len(values))
        return {
            name: value
            for name, value in zip(self._names, values, strict=False)
            if name and not (isinstance(value, str) and value.lower() in _NOT_MEASURED)
        }


def _loosely(name: str) -> str:
    return name.lower().replace(" ", "_")


def _rows(lines: Iterable[str], delimiter: str) -> Any:
    if delimiter == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(_rows([line], delimiter), [])]


def _cell(text: str, delimiter: str) -> Any:
    if (number := parse_number(text)) is not None:
        return number
    if re.fullmatch(r"[-+\u2212]?\d+,\d+([eE][-+]?\d+)?", text):
        # Where commas do not mark decimals, 1,234 may be a thousand. It stays text.
        if delimiter == ";" or not re.fullmatch(r"\W?[1-9]\d{0,2},\d{3}", text):
            return parse_number(text.replace(",", "."))
    return None if text.strip().lower() in _BLANK else text
