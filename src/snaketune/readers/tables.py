"""Records from a CSV file, as loggers, pandas and spreadsheets save it."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

from snaketune.decoding import parse_number
from snaketune.readers.csv_cells import DELIMITERS, AmbiguousNumber, NumberParser, split_rows
from snaketune.readers.growing import Reader, Record
from snaketune.readers.metrics import BadResults

_DELIMITERS = DELIMITERS + " "
"""A script may also print its columns with spaces between them."""
_HEADER_BYTES = 262144
_HEADER_LINES = 100
_MOST_NAMES_SHOWN = 30
_NOT_MEASURED = ("na", "n/a", "#n/a")
_BLANK = ("", "none", "null", "<na>")
_SUMMARY = r"(?i)(grand )?totals?|sum|mean|average|avg|std|median|min|max"


class _Header(NamedTuple):
    """One way to read a line as the header."""

    line_index: int
    """Which line it is, counting from 0."""
    delimiter: str
    cells: list[str]
    has_wanted_name: bool
    is_above_numbers: bool
    covers_next_row: bool

    def likelihood(self) -> tuple[Any, ...]:
        """Return a key by which the likeliest header is the greatest."""
        fits_numbers = self.is_above_numbers and self.covers_next_row
        evidence = self.has_wanted_name, self.is_above_numbers, fits_numbers
        return *evidence, -self.line_index, len(self.cells), self.delimiter


class TableReader(Reader):
    """Reads a record from each row. A blank cell is None, and one that says NA is left out."""

    def __init__(self, path: str, start: int, wanted: Sequence[str]) -> None:
        """The header is the row that has one of the `wanted` names."""
        super().__init__(path, start)
        self._wanted = {_loosely(name): name for name in wanted}
        self._reset()

    def contents(self) -> str:
        if names := ", ".join(filter(None, self._names[:_MOST_NAMES_SHOWN])):
            return f"its columns are {names}"
        return super().contents()

    def _reset(self) -> None:
        self._names: list[str] = []
        self._delimiter = ","
        self._numbers = NumberParser(self._delimiter)
        self._lines_to_skip = 0
        """How many lines have yet to be passed over: the header, and those above it."""
        self._lines_read = 0
        self._rows_are_numbered = False
        """Whether the last row began with a whole number, such as its epoch."""

    def _next(self, file: BinaryIO, final: bool) -> list[Record]:
        try:
            if not self._names and not self._find_header(file, final):
                return []
            lines = self._next_lines(file, final).split("\n")
            skipped = min(self._lines_to_skip, len(lines) - 1)
            self._lines_to_skip -= skipped
            records = []
            for line, row in split_rows(lines[skipped:], self._delimiter):
                if record := self._record(row, self._lines_read + skipped + line):
                    records.append(record)
            self._numbers.check_points()
        except csv.Error as error:
            raise BadResults(f"{self.path} cannot be read: {error}") from None
        except AmbiguousNumber as error:
            raise BadResults(str(error)) from None
        self._lines_read += len(lines) - 1
        return records

    def _find_header(self, file: BinaryIO, final: bool) -> bool:
        """Take the names and the delimiter from the top of the file, if they are clear yet."""
        offset = self._offset
        self._offset = 0
        lines = self._next_lines(file, final)[:_HEADER_BYTES].split("\n")[:_HEADER_LINES]
        self._offset = offset
        self.behind = False
        header = max(self._candidates(lines), key=_Header.likelihood, default=None)
        if not header:
            return False
        if not header.is_above_numbers and not final:
            return False  # it may yet turn out to be a title
        has_one_column = not any(delimiter in lines[header.line_index] for delimiter in _DELIMITERS)
        self._delimiter = "," if has_one_column else header.delimiter
        self._numbers = NumberParser(self._delimiter)
        self._lines_to_skip = 0 if offset else header.line_index + 1
        self._take_names(header.cells)
        return True

    def _candidates(self, lines: list[str]) -> Iterator[_Header]:
        declared = re.fullmatch(r'(?i)"?sep=(.)"?\W*', lines[0])  # Excel's own first line
        delimiters = declared[1] if declared else _DELIMITERS
        for index in range(1 if declared else 0, len(lines)):
            below = _first_with_content(lines[index + 1 :])
            for delimiter in delimiters:
                if header := self._as_header(index, lines[index], below, delimiter):
                    yield header

    def _as_header(self, index: int, line: str, below: str, delimiter: str) -> _Header | None:
        """Return the line as a header with this delimiter, unless it is unlikely to be one."""
        cells = _cells(line.lstrip("# "), delimiter)
        next_row = _cells(below, delimiter)
        numbers = NumberParser(delimiter)
        is_above_numbers = any(numbers.parse(cell) is not None for cell in next_row)
        has_wanted_name = self._has_wanted_name(cells)
        if delimiter == " ":  # any sentence splits at its spaces
            is_likely = has_wanted_name and is_above_numbers and len(next_row) == len(cells)
        else:
            is_text = any(cells) and _has_no_number(cells)
            is_likely = has_wanted_name or (is_text and line[0] != "#")
        if not is_likely:
            return None
        covers_next_row = not any(next_row[len(cells) :])
        return _Header(index, delimiter, cells, has_wanted_name, is_above_numbers, covers_next_row)

    def _has_wanted_name(self, cells: list[str]) -> bool:
        return any(_loosely(cell) in self._wanted for cell in cells)

    def _take_names(self, cells: list[str]) -> None:
        """Name the columns. "Val Loss" becomes a wanted val_loss, unless a column has that name."""
        self._names = []
        for cell in cells:
            wanted = self._wanted.get(_loosely(cell), cell)
            self._names.append(cell if wanted in cells else wanted)
        for name in self._wanted.values():
            if self._names.count(name) > 1:
                raise BadResults(f"{self.path} has two columns called '{name}'. Rename one")

    def _record(self, row: list[str], line: int) -> Record | None:
        """Return a row's record, or None for a comment, padding, a header or a footer."""
        cells = [cell.strip() for cell in row]
        # In a file that is read from the middle, the line's number is not known.
        where = f"{self.path}: a row" if self._start else f"{self.path}: line {line}"
        if not row or cells[0].startswith("#") or (len(row) == 1 and row[0].isspace()):
            return None
        if not any(cells):
            # pandas would have written the row's epoch, so then this is a spreadsheet's padding.
            return None if self._rows_are_numbered else dict.fromkeys(filter(None, self._names))
        if (cells == self._names or self._has_wanted_name(cells)) and _has_no_number(cells):
            self._take_names(cells)  # a resumed script wrote its header again
            return None
        if any(cells[len(self._names) :]):
            raise BadResults(f"{where} has more cells than the header has names")
        first = self._value(cells[0], where, self._names[0])
        if self._rows_are_numbered and isinstance(first, str):
            if re.fullmatch(_SUMMARY, cells[0].rstrip(":")) or not any(cells[1:]):
                return None  # a footer
        self._rows_are_numbered = isinstance(first, int)
        record = {}
        for index, name in enumerate(self._names):
            text = cells[index] if index < len(cells) else ""
            if name and text.lower() not in _NOT_MEASURED:
                record[name] = self._value(text, where, name) if index else first
        return record

    def _value(self, text: str, where: str, name: str) -> Any:
        number = self._numbers.parse(text, where, name)
        if number is not None:
            return number
        if text.lower() in _BLANK:
            return None
        if name in self._wanted.values():
            self._numbers.require_clear(text, where, name)
        return text


def _loosely(name: str) -> str:
    return name.lower().replace(" ", "_")


def _cells(line: str, delimiter: str) -> list[str]:
    _, cells = next(split_rows([line], delimiter), (0, []))
    return [cell.strip() for cell in cells]


def _has_no_number(cells: list[str]) -> bool:
    return all(parse_number(cell) is None for cell in cells)


def _first_with_content(lines: list[str]) -> str:
    """Return the first line that is neither empty nor a rule such as -----."""
    return next((line for line in lines if line.strip(f"{_DELIMITERS}-=_")), "")
