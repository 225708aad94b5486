"""Follows the files of a learning curve as they grow, whichever stage they belong to."""

import os
import re
from collections.abc import Callable, Iterable

from snaketune.errors import nearest
from snaketune.readers.metrics import BadResults
from snaketune.readers.series import Curve, Part, Series, joined
from snaketune.store import source_files
from snaketune.store.source_files import Log, Source

PROGRESS_JSONL: Source = {"jsonl": ""}
"""The source of a stage that names none, and of a curve that is kept in records/."""
_TAIL_BYTES = 262144
"""How much of a file's end is read for its latest values."""
_MOST_NAMES_SHOWN = 30


class CurveFile:
    """One log, with its reader and the points that it has given so far."""

    def __init__(self, log: Log, source: Source) -> None:
        self.log = log
        self._source = source
        self.reader = source_files.reader_for(log, source)
        self.series = self._new_series()
        self.fault = ""

    def read(self, final: bool) -> bool:
        """Read one step further, and return whether the series has changed."""
        try:
            found = self.reader.read(final) if final or not self.fault else []
        except BadResults as error:  # what was read so far stands
            self.fault = str(error)
            self.reader.behind = False
            return False
        if self.reader.restarted:
            self.series = self._new_series()
        self.series.add(found)
        return bool(found) or self.reader.restarted

    def _new_series(self) -> Series:
        one_clock = self._source is PROGRESS_JSONL
        knows_attempts = bool(self.log.attempt)
        return Series(self._source.get("step"), one_clock, rewinds=not knows_attempts)

    @property
    def part(self) -> Part:
        is_one_of_several = self.log.attempt and "regex" not in self._source
        run = self.log.run if is_one_of_several else self.log
        return Part(self.series, run, self.log.continues)


class ProgressReader:
    """Follows one file as it grows, and starts again if a resumed script rewrites it."""

    def __init__(self, path: str) -> None:
        self._files = [CurveFile(Log(path), PROGRESS_JSONL)] if path else []
        self._watched = self._files
        """The files that each update looks at: the last one that grew, or at first all."""
        self._step: str | None = None
        self.curve: Curve = []

    @property
    def behind(self) -> bool:
        """Whether the last update left some of a long file for the next."""
        return any(file.reader.behind for file in self._files)

    @property
    def last(self) -> dict[str, float]:
        """The latest value of each name, `step` among them."""
        last: dict[str, float] = {}
        for file in self._files:
            last.update(file.series.last)
        counts_on = any(file.log.continues and not file.series.has_steps for file in self._watched)
        if self.curve and counts_on:
            last["step"] = self.curve[-1][0]  # counted on from an earlier attempt
        return last

    def update(self, final: bool = False, between: Callable[[], object] = tuple) -> Curve:
        """Read up to a megabyte more, and return the curve. A half-written record is left.

        If `final`, read to the very end, and call `between` after each megabyte.
        """
        has_searched = self._search(final)
        grown = [file for file in self._watched if file.read(final)]
        has_changed = any(file.reader.changed for file in self._watched)
        if has_searched or final or self.behind or has_changed:
            others = [file for file in self._files if file not in self._watched]
            grown += [file for file in others if file.read(final)]
        while final and self.behind:
            between()
            grown += [file for file in self._files if file.reader.behind and file.read(final)]
        if any(file.reader.restarted for file in grown) and self._forget():
            return self.update(final, between)
        if grown:
            self._watched = grown[-1:]
            self.curve = joined(file.part for file in self._files)
        return self.curve

    def complaint(self, wanted: Iterable[str] = ()) -> str | None:
        """Return why the curve is empty or lacks a `wanted` name, and what is there instead."""
        for file in self._files:
            if file.fault:
                return file.fault
        names = list(dict.fromkeys(name for file in self._files for name in file.series.points))
        if not names:
            return self._why_empty()
        if self._step and not any(file.series.has_steps for file in self._files):
            wanted = [self._step, *wanted]
        for name in wanted:
            if name not in names:
                guess = nearest(name, names)
                hint = f" Did you mean '{guess}'?" if guess else ""
                path = self._watched[-1].log.path
                shown = ", ".join(names[:_MOST_NAMES_SHOWN])
                return f"{path} has no '{name}'.{hint} It has: {shown}"
        return None

    def _why_empty(self) -> str:
        *others, last = self._files[-2:]
        message = f"no numbers were found in {last.log.path}: {last.reader.contents()}"
        for file in others:
            message += f"; nor in {os.path.basename(file.log.path)}: {file.reader.contents()}"
        return message

    def _search(self, final: bool) -> bool:
        """Look for new files if that is due, and return whether it was."""
        return False

    def _forget(self) -> bool:
        """Have the next update look for the files anew. Return whether it will."""
        return False


def read_curve(path: str) -> Curve:
    return ProgressReader(path).update(final=True)


def last_values(path: str) -> dict[str, float]:
    """Return the latest value of each name, from the end of a progress.jsonl."""
    return last_of([Log(path)], PROGRESS_JSONL)


def last_of(logs: list[Log], source: Source) -> dict[str, float]:
    values: dict[str, float] = {}
    for log in logs:
        try:
            start = _start_of_tail(log)
        except FileNotFoundError:
            continue
        file = CurveFile(log._replace(start=start), source)
        file.read(final=source is PROGRESS_JSONL)
        was_resumed = log.continues and log is not logs[0]
        if (start > log.start or was_resumed) and file.series.last and not file.series.has_steps:
            del file.series.last["step"]  # the records before these were not counted
            values.pop("step", None)
        values.update(file.series.last)
    return values


def _start_of_tail(log: Log) -> int:
    """Return where the log's last whole lines begin."""
    with open(log.path, "rb") as stream:
        end = os.fstat(stream.fileno()).st_size if log.end is None else log.end
        start = end - _TAIL_BYTES
        if start <= log.start:
            return log.start
        stream.seek(start)
        cut_line = re.split(rb"[\r\n]", stream.read(_TAIL_BYTES), maxsplit=1)[0]
        return start + len(cut_line)
