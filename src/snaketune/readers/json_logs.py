"""Records from JSON: one on each line, or a whole file of them."""

import json
from typing import Any, BinaryIO

from snaketune.decoding import decode, parse_json
from snaketune.params import flatten, is_number
from snaketune.readers.growing import Reader, Record
from snaketune.readers.metrics import BadResults

_LONGEST_PREFIX = 4096
_MOST_STARTS_TRIED = 8


class JsonReader(Reader):
    """Reads JSON lines or one JSON document. The file's first lines say which it is."""

    def __init__(self, path: str, start: int, lines: bool) -> None:
        """Start at the byte `start`. A file that may be either is JSON lines if `lines`."""
        super().__init__(path, start)
        self._lines = lines

    def _next(self, file: BinaryIO, final: bool) -> list[Record]:
        if not self._head and not self._is_lines(file):
            return self._document(file, final)
        lines = self._next_lines(file, final).split("\n")
        return list(filter(None, map(_record_in, lines)))

    def _reset(self) -> None:
        self._head = b""

    def _is_lines(self, file: BinaryIO) -> bool:
        file.seek(0)
        first, _, rest = self._text(file.read(65536)).strip().partition("\n")
        if self._lines:
            return first.strip() != "{" and not first.startswith(("[{", "[\n")) and first != "["
        return bool(rest.startswith("{") and _record_in(first))

    def _document(self, file: BinaryIO, final: bool) -> list[Record]:
        self._reads_whole = True
        self._offset = 0
        file.seek(0)
        data = file.read()
        try:
            return _records(parse_json(data))
        except ValueError as error:
            if final and decode(data).strip():
                raise BadResults(f"{self.path} cannot be read: {error}") from None
            self.restarted = False  # it is being written, and the last whole one stands
            return []


def _record_in(line: str) -> Record | None:
    try:
        parsed = json.loads(line)
    except (ValueError, RecursionError):
        parsed = _salvaged(line) if "{" in line else None
    if not isinstance(parsed, dict):
        return None
    return flatten(parsed) if line.count("{") > 1 else parsed


def _salvaged(line: str) -> Any:
    """Return the JSON object at the end of a line that starts with something else, or None.

    After a kill, the next line may be glued to half of one. Loggers put a time first.
    """
    starts = [index for index, char in enumerate(line[:_LONGEST_PREFIX]) if char == "{"]
    for start in starts[:_MOST_STARTS_TRIED]:
        try:
            return parse_json(line[start:].rstrip(", ").encode())
        except ValueError:
            continue
    return None


def _records(document: Any) -> list[Record]:
    """Return the records of a list of dicts, or of a dict that holds lists."""
    if isinstance(document, list):
        return [flatten(item) for item in document if isinstance(item, dict)]
    if not isinstance(document, dict):
        return []
    rest: Record = {}
    rows: list[Record] = []
    history: list[Record] = []
    for name, value in flatten(document).items():
        if not isinstance(value, list):
            rest[name] = value
        elif all(isinstance(item, dict) for item in value):  # the Trainer's log_history
            history += _records(value)
        elif all(item is None or is_number(item) for item in value):  # Keras's history
            rows += [{} for _ in value[len(rows) :]]
            for row, item in zip(rows, value, strict=False):
                row[name] = item
    logged = {name for record in history for name in record}
    rest = {name: value for name, value in rest.items() if name not in logged}
    return [*history, *rows, rest] if rest else [*history, *rows]
