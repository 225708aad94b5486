"""A stage's learning curve: from progress.jsonl, or from wherever its `progress` says."""

import json
import os
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from snaketune.errors import nearest
from snaketune.model.records import JobRecord
from snaketune.readers.metrics import BadResults
from snaketune.readers.series import Curve as Curve
from snaketune.readers.series import Series, joined
from snaketune.store import records, source_files
from snaketune.store.folder import TrialFolder
from snaketune.store.source_files import Log, Source

if TYPE_CHECKING:
    from snaketune.model.records import Draw
    from snaketune.model.stages import Stage

_OWN: Source = {"jsonl": ""}
_TAIL_BYTES = 262144
_LOOKS_BETWEEN_SEARCHES = 16


class _File:
    def __init__(self, log: Log, source: Source) -> None:
        self.log, self._source = log, source
        self.reader = source_files.reader_for(log, source)
        self.series = self._new_series()
        self.fault = ""

    def read(self, final: bool) -> bool:
        """One step. True if the series has changed."""
        try:
            found = self.reader.read(final) if final or not self.fault else []
        except BadResults as error:  # what was read so far stands
            self.fault, self.reader.behind = str(error), False
            return False
        if self.reader.restarted:
            self.series = self._new_series()
        self.series.add(found)
        return bool(found) or self.reader.restarted

    def _new_series(self) -> Series:
        return Series(self._source.get("step"), one_clock=self._source is _OWN)


class ProgressReader:
    """Follows one file as it grows, and starts again if a resumed script rewrites it."""

    def __init__(self, path: str) -> None:
        self._files = [_File(Log(path), _OWN)] if path else []
        self._watched = self._files
        self._step: str | None = None
        self.curve: Curve = []

    @property
    def behind(self) -> bool:
        """Whether the last update left some of a long file for the next."""
        return any(file.reader.behind for file in self._files)

    @property
    def last(self) -> dict[str, float]:
        """The latest value of each name, `step` among them."""
        return {name: value for file in self._files for name, value in file.series.last.items()}

    def update(self, final: bool = False, between: Callable[[], object] = tuple) -> Curve:
        """Reads a megabyte at most, and passes over a half-written last record. If `final`, it
        reads to the very end, and calls `between` after each megabyte."""
        everywhere = self._search(final)
        fed = [file for file in self._watched if file.read(final)]
        if everywhere or final or self.behind or any(f.reader.changed for f in self._watched):
            fed += [file for file in self._files if file not in self._watched and file.read(final)]
        while final and self.behind:
            between()
            fed += [file for file in self._files if file.reader.behind and file.read(final)]
        if fed:
            self._watched = fed[-1:]
            self.curve = joined(file.series for file in self._files)
        return self.curve

    def complaint(self, wanted: Iterable[str] = ()) -> str | None:
        """Why the curve so far is empty or lacks a `wanted` name, and what is there instead."""
        if fault := next((file.fault for file in self._files if file.fault), None):
            return fault
        names = list(dict.fromkeys(name for file in self._files for name in file.series.points))
        if not names:
            *others, last = self._files[-2:]
            said = f"no numbers were found in {last.log.path}: {last.reader.contents()}"
            for file in others:
                said += f"; nor in {os.path.basename(file.log.path)}: {file.reader.contents()}"
            return said
        has_steps = any(file.series.has_steps for file in self._files)
        for name in [*([self._step] if self._step and not has_steps else []), *wanted]:
            if name not in names:
                near = f" Did you mean '{guess}'?" if (guess := nearest(name, names)) else ""
                path = self._watched[-1].log.path
                return f"{path} has no '{name}'.{near} It has: {', '.join(names[:30])}"
        return None

    def _search(self, final: bool) -> bool:
        """Whether it has looked for new files."""
        return False


class _SourceReader(ProgressReader):
    """Follows the files that a `progress` names, as the stage's latest job found them."""

    def __init__(self, folder: TrialFolder, stage: str, source: Source) -> None:
        super().__init__("")
        self._folder, self._stage, self._source = folder, stage, source
        self._step = source.get("step")
        self._job: JobRecord | None = None
        self._looks = self._next_search = 0

    def complaint(self, wanted: Iterable[str] = ()) -> str | None:
        if self._files:
            return super().complaint(wanted)
        job, source = self._job, self._source
        if not job:
            return None
        return source_files.why_shared(self._folder, job) or source_files.why_none(
            self._folder, job, source
        )

    def _search(self, final: bool) -> bool:
        self._looks += 1
        if not final and self._looks < self._next_search:
            return False
        job, has_ended = latest_job(self._folder, self._stage)
        self._job, source, logs = job, self._source, []
        if job:
            kind = source_files.kind_of(source)
            own = source.get("own") or (
                job.outputs.progress.get("own") and job.outputs.progress.get(kind) == source[kind]
            )
            source = {**source, "own": own, "names": job.outputs.progress.get("names", ())}
            logs = _logs(self._folder, job, source)
            if has_ended and os.path.exists(kept := _kept(self._folder, job)):
                logs, source = [Log(kept)], _OWN
            elif has_ended:  # by now a shared file may be another trial's
                logs = [log for log in logs if not log.shared]
        known = {file.log: file for file in self._files}
        if list(known) != logs:
            self._watched = self._files = [known.get(log) or _File(log, source) for log in logs]
            self.curve = joined(file.series for file in self._files)
        wait = _LOOKS_BETWEEN_SEARCHES if logs else min(1 + self._looks // 8, 8)
        self._next_search = self._looks + wait
        return True


def latest_job(folder: TrialFolder, stage: str) -> tuple[JobRecord | None, bool]:
    """And whether it has ended."""
    names = records.listing(folder.records)
    pattern = re.compile(rf"{re.escape(stage)}\.(\d+)\.job\.json")
    number = max((int(match[1]) for match in map(pattern.fullmatch, names) if match), default=0)
    job = folder.attempt(stage, number).job_if_whole() if number else None
    return job, f"{stage}.{number}.end.json" in names


def _logs(folder: TrialFolder, job: JobRecord, source: Source) -> list[Log]:
    logs = source_files.logs_of(folder, job, source, earlier_tries=True)
    return [log for log in logs if not (log.shared and job.folders.shares_project)]


def _kept(folder: TrialFolder, job: JobRecord) -> str:
    return f"{folder.records}/{job.stage}.{job.attempt}.curve.jsonl"


def keep_if_shared(folder: TrialFolder, job: JobRecord, between: Callable[[], object]) -> None:
    """Copy a curve that the next trial will write over."""
    if any(log.shared for log in _logs(folder, job, job.outputs.progress)):
        curve = reader_of_job(folder, job).update(True, between)
        lines = (json.dumps({**values, "step": step}) + "\n" for step, values in curve)
        records.write_file(_kept(folder, job), "".join(lines).encode())


def read_curve(path: str) -> Curve:
    return ProgressReader(path).update(final=True)


def last_values(path: str) -> dict[str, float]:
    """The latest value of each name, from the end of a progress.jsonl."""
    return _last_of([Log(path)], _OWN)


def _last_of(logs: list[Log], source: Source) -> dict[str, float]:
    values: dict[str, float] = {}
    for log in logs:
        try:
            with open(log.path, "rb") as stream:
                if (start := os.fstat(stream.fileno()).st_size - _TAIL_BYTES) > log.start:
                    stream.seek(start)
                    start += len(re.split(rb"[\r\n]", stream.read(_TAIL_BYTES), maxsplit=1)[0])
        except FileNotFoundError:
            continue
        file = _File(log._replace(start=max(start, log.start)), source)
        file.read(final=source is _OWN)
        if start > log.start and not file.series.has_steps:
            file.series.last.pop("step", None)  # the records before these were not counted
        values.update(file.series.last)
    return values


def reader_of(folder: TrialFolder, stage: "Stage", draw: "Draw") -> ProgressReader:
    if not (given := getattr(stage, "progress", None)):
        return ProgressReader(folder.progress)
    return _SourceReader(folder, stage.name, {**given.for_job(draw), "own": given.is_per_trial()})


def reader_of_job(folder: TrialFolder, job: JobRecord) -> ProgressReader:
    if not job.outputs.progress:
        return ProgressReader(folder.progress)
    return _SourceReader(folder, job.stage, job.outputs.progress)


def files_of(folder: TrialFolder, job: JobRecord) -> list[str]:
    """Those that grow as the job makes progress."""
    if not job.outputs.progress:
        return [folder.progress]
    return [log.path for log in _logs(folder, job, job.outputs.progress)]


def latest(folder: TrialFolder, job: JobRecord) -> dict[str, float]:
    """The last value of each name, `step` among them. It reads only the end of a file."""
    if not job.outputs.progress:
        return last_values(folder.progress)
    return _last_of(_logs(folder, job, job.outputs.progress)[-4:], job.outputs.progress)
