"""The lines that a training appends to progress.jsonl."""

import os
from typing import TYPE_CHECKING

from snaketune.decoding import parse_json, parse_number
from snaketune.params import is_number

if TYPE_CHECKING:
    from snaketune.model.records import Draw, JobRecord
    from snaketune.model.stages import Stage
    from snaketune.store.folder import TrialFolder

Curve = list[tuple[float, dict[str, float]]]
"""(step, values), by rising step."""


class ProgressReader:
    """Follows the file as it grows, and starts again if a resumed script rewrites it."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._offset = 0
        self._last_line = b""
        self.curve: Curve = []

    def update(self, final: bool = False) -> Curve:
        """Unless `final`, a last line without its line end is taken to be half written."""
        try:
            with open(self._path, "rb") as file:
                file.seek(self._offset - len(self._last_line))
                if file.read(len(self._last_line)) != self._last_line:
                    self._offset, self._last_line, self.curve = file.seek(0), b"", []
                for line in file:
                    if not final and not line.endswith(b"\n"):
                        break
                    self._offset += len(line)
                    self._last_line = line
                    self._add(line)
        except OSError:
            self._offset, self._last_line, self.curve = 0, b"", []
        return self.curve

    def _add(self, line: bytes) -> None:
        values = _numbers(line)
        if not values:
            return
        step = values.pop("step", self.curve[-1][0] + 1 if self.curve else 1)
        if not abs(step) < float("inf"):
            return
        # A script that went back to a checkpoint repeats steps: the later lines hold.
        while self.curve and self.curve[-1][0] > step:
            self.curve.pop()
        if self.curve and self.curve[-1][0] == step:
            values = {**self.curve.pop()[1], **values}
        self.curve.append((step, values))


def read_curve(path: str) -> Curve:
    return ProgressReader(path).update(final=True)


def last_values(path: str) -> dict[str, float]:
    """The latest value of each name, from the end of the file."""
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - 65536))
            lines = file.read().splitlines()
    except OSError:
        return {}
    return {name: value for line in lines[-200:] for name, value in _numbers(line).items()}


def _numbers(line: bytes) -> dict[str, float]:
    # After a kill, the next line may be glued to half of one.
    for text in (line, line[max(line.rfind(b"{"), 0) :]):
        try:
            parsed = parse_json(text.replace(b"\0", b""))
        except (ValueError, RecursionError):
            continue
        if isinstance(parsed, dict):
            values = {k: parse_number(v) if isinstance(v, str) else v for k, v in parsed.items()}
            return {name: value for name, value in values.items() if is_number(value)}  # type: ignore[misc]
    return {}


def reader_of(folder: "TrialFolder", stage: "Stage", draw: "Draw") -> ProgressReader:
    return ProgressReader(folder.progress)


def files_of(folder: "TrialFolder", job: "JobRecord") -> list[str]:
    """Those that grow as the job makes progress."""
    return [folder.progress]


def latest(folder: "TrialFolder", job: "JobRecord") -> dict[str, float]:
    """The last value of each name, `step` among them. It reads only the end of a file."""
    return last_values(folder.progress)
