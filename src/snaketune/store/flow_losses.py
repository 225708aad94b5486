"""Reads the number that a race compares out of the results of a fan-out's flows."""

import math
import os
from collections.abc import Collection
from itertools import islice
from typing import Any

from snaketune.decoding import parse_json
from snaketune.model.stages import Race
from snaketune.params import flatten, is_number
from snaketune.search.races import FAILED
from snaketune.store import packed

# The engine's tick waits for these reads, so each takes only a part of a large fan-out.
_LINES_PER_REFRESH = 20_000
_FILES_PER_REFRESH = 200

_LARGEST_LOSS = 1e300


class FlowLosses:
    """The loss of each flow, read a little at a time.

    `refresh` allows some more reading, and `behind` says whether that allowance ran out.
    """

    def __init__(self, results: str, race: Race, packed_names: Collection[str] | None) -> None:
        """`packed_names` are the packed flows to parse, or None if each flow has a file."""
        self._results = results
        self._race = race
        self._wanted = packed_names
        self._found: dict[str, float] = {}
        self._read_to: dict[str, tuple[int, int]] = {}
        """For each shard's file: its inode, and how many bytes have been read."""
        self._files_left = 0
        self.behind = False

    def refresh(self) -> None:
        self.behind = False
        self._files_left = _FILES_PER_REFRESH
        if self._wanted is None:
            return
        lines_left = _LINES_PER_REFRESH
        for path in packed.shard_files(self._results):
            lines_left -= self._read_shard(path, lines_left)
        self.behind = not lines_left

    def _read_shard(self, path: str, most_lines: int) -> int:
        """Read on in one shard's file, and return how many lines that took."""
        stat = os.stat(path)
        inode, offset = self._read_to.get(path, (0, 0))
        if inode != stat.st_ino:  # the shard runs again, and has replaced its file
            offset = 0
        count = 0
        if offset < stat.st_size:
            for index, line in islice(packed.lines_of(path, offset), most_lines):
                if index is None:  # being written, or torn until its shard runs again
                    break
                offset += len(line)
                count += 1
                if self._wanted and str(index) in self._wanted:
                    self._found[str(index)] = self._loss(line, "result.")
        self._read_to[path] = stat.st_ino, offset
        return count

    def of(self, name: str) -> float | None:
        """Return the flow's loss, or None if it has no result yet."""
        if self._wanted is not None or name in self._found:
            return self._found.get(name)
        if not self._files_left:
            self.behind = True
            return None
        self._files_left -= 1
        try:
            with open(f"{self._results}/{name}", "rb") as file:
                return self._found.setdefault(name, self._loss(file.read(), ""))
        except FileNotFoundError:
            return None

    def _loss(self, data: bytes, prefix: str) -> float:
        try:
            result: Any = parse_json(data)
        except ValueError:
            return FAILED
        if not isinstance(result, dict):
            return FAILED
        value: Any = flatten(result).get(prefix + self._race.key)
        is_finite = is_number(value) and abs(value) < math.inf
        if not is_finite and not isinstance(value, bool):
            return FAILED
        return self._race.sign * float(max(min(value or 0, _LARGEST_LOSS), -_LARGEST_LOSS))
