"""Records from JSON: one on each line, or a whole file of them."""

import json
from typing import Any, BinaryIO

from snaketune.decoding import decode, parse_json
from snaketune.params import flatten, is_number
from snaketune.readers.growing import Reader, Record
from snaketune.readers.metrics import BadResults


class JsonReader(Reader):
    """The file's first lines say which of the two it is."""

    def __init__(self, path: str, start: int, lines: bool) -> None:
        """`lines` is what to take a file of one line for."""
        super().__init__(path, start)
        self._lines = lines

    def _next(self, file: BinaryIO, final: bool) -> list[Record]:
        if not self._head and not self._is_lines(file):
            return self._document(file, final)
        return [
            record for line in self._next_lines(file, final).split("\n") if (record := _of(line))
        ]

    def _reset(self) -> None:
        self._head = b""

    def _is_lines(self, file: BinaryIO) -> bool:
        file.seek(0)
        first, _, rest = self._text(file.read(65536)).strip().partition("\n")
        if self._lines:
            return first.strip() != "{" and not first.startswith(("[{", "[\n")) and first != "["
        return bool(rest.startswith("{") and _of(first))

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


def _of(line: str) -> Record | None:
    try:
        parsed = json.loads(line)
    except (ValueError, RecursionError):
        parsed = _salvaged(line) if "{" in line else None
    if not isinstance(parsed, dict):
        return None
    return flatten(parsed) if line.count("{") > 1 else parsed


def _salvaged(line: str) -> Any:
    """After a kill, the next line may be glued to half of one. Loggers put a time first."""
    starts = [at for at, char in enumerate(line[:4096]) if char == "{"]
    for at in starts[:8]:
        try:
            return parse_json(line[at:].rstrip(", ").encode())
        except ValueError:
            continue
    return None


def _records(document: Any) -> list[Record]:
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
    return [*history, *rows, *filter(None, [rest])]
