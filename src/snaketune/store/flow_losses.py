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

_LINES_A_READ, _FILES_A_READ = 20_000, 200


class FlowLosses:
    """It reads a little at a time: `refresh` allows more, and `behind` says if that ran out."""

    def __init__(self, results: str, race: Race, packed_names: Collection[str] | None) -> None:
        """Of packed flows, only `packed_names` are parsed."""
        self._results, self._race, self._wanted = results, race, packed_names
        self._found: dict[str, float] = {}
        self._read_to: dict[str, tuple[int, int]] = {}
        self._files_left = 0
        self.behind = False

    def refresh(self) -> None:
        self.behind, self._files_left, lines = False, _FILES_A_READ, _LINES_A_READ
        for path in packed.shard_files(self._results) if self._wanted is not None else ():
            stat = os.stat(path)
            inode, at = self._read_to.get(path, (0, 0))
            at = at if inode == stat.st_ino else 0
            for index, line in islice(packed.lines_of(path, at), lines * (at < stat.st_size)):
                if index is None:  # being written, or torn until its shard runs again
                    break
                at, lines = at + len(line), lines - 1
                if self._wanted and str(index) in self._wanted:
                    self._found[str(index)] = self._loss(line, "result.")
            self._read_to[path] = stat.st_ino, at
        self.behind = not lines

    def of(self, name: str) -> float | None:
        """None if it has no result yet."""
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
        value = flatten(result).get(prefix + self._race.key) if isinstance(result, dict) else None
        if not isinstance(value, bool) and not (is_number(value) and abs(value or 0) < math.inf):
            return FAILED
        return self._race.sign * float(max(min(value or 0, 1e300), -1e300))
