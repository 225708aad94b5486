"""A stage's learning curve: what it wrote of progress.jsonl, or of the files of its `progress`.

When the stage is done, its runner keeps the curve in records/, since a later stage or another
trial may write to the same files.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from snaketune.model.ends import End
from snaketune.model.records import Draw, JobRecord
from snaketune.model.source_kinds import KINDS
from snaketune.readers.series import Curve as Curve
from snaketune.readers.series import joined
from snaketune.store import records, source_files
from snaketune.store.curve_files import (
    PROGRESS_JSONL,
    CurveFile,
    ProgressReader,
    last_of,
    last_values,
)
from snaketune.store.folder import TrialFolder
from snaketune.store.source_files import Log, Source

if TYPE_CHECKING:
    from snaketune.model.stages import Stage

_LOOKS_BETWEEN_SEARCHES = 16
"""A look costs one `stat`, and a search for new files lists folders, so searches are rarer."""
_MOST_LOGS_FOR_LATEST = 4


class _StageReader(ProgressReader):
    """Follows what a stage has written since its last redo, through all its attempts."""

    def __init__(
        self, folder: TrialFolder, stage: str, source: Source, uses_kept: bool = True
    ) -> None:
        super().__init__("")
        self._folder = folder
        self._stage = stage
        self._source = source
        self._uses_kept = uses_kept
        self._step = source.get("step")
        self._jobs: list[JobRecord] = []
        self._names: list[str] | None = None
        """The stage's records, as they were at the last search."""
        self._is_kept = False
        """Whether the whole curve comes from the copy in records/."""
        self._looks = 0
        self._next_search = 0

    def complaint(self, wanted: Iterable[str] = ()) -> str | None:
        if self._is_kept:  # a message should name the script's own files
            reader = _StageReader(self._folder, self._stage, self._source, uses_kept=False)
            if reader.update(final=True):
                return reader.complaint(wanted)
        if self._files:
            return super().complaint(wanted)
        if not self._jobs or self._source is PROGRESS_JSONL:
            return None
        folder = self._folder
        job = self._jobs[-1]
        why_shared = source_files.why_shared(folder, job)
        return why_shared or source_files.why_none(folder, job, self._source)

    def _forget(self) -> bool:
        self._names = None
        self._next_search = 0
        self._files = [file for file in self._files if not file.reader.restarted]
        self._watched = self._files
        return True

    def _search(self, final: bool) -> bool:
        self._looks += 1
        if not final and self._looks < self._next_search:
            return False
        every_name = records.listing(self._folder.records)
        names = sorted(name for name in every_name if name.startswith(f"{self._stage}."))
        if names != self._names:
            job = _standing_job(self._folder, self._stage, names)
            self._jobs = source_files.jobs_so_far(self._folder, job) if job else []
        if names != self._names or final or self._source is not PROGRESS_JSONL:
            self._follow(self._logs(names, every_name))
        self._names = names
        if self._files and self._jobs:
            wait = _LOOKS_BETWEEN_SEARCHES
        else:  # the first file is likely to come soon, and less so as time passes
            wait = min(1 + self._looks // 8, 8)
        self._next_search = self._looks + wait
        return True

    def _follow(self, logs: list[tuple[Log, Source]]) -> None:
        """Read these logs from now on, and keep what has been read of those that are known."""
        known = {file.log: file for file in self._files}
        if list(known) != [log for log, _ in logs] or not known:
            self._files = [known.get(log) or CurveFile(log, source) for log, source in logs]
            self._watched = self._files
            self.curve = joined(file.part for file in self._files)

    def _logs(self, names: list[str], every_name: list[str]) -> list[tuple[Log, Source]]:
        """Return the parts of the curve, each with the source that says how to read it."""
        folder = self._folder
        jobs = self._jobs
        self._is_kept = False
        if not jobs:
            copy = _imported_copy(folder, self._stage)
            if os.path.basename(copy) in names and _last_number(names, self._stage, "end") == 1:
                return [(Log(copy), PROGRESS_JSONL)]
            is_imported = self._source is PROGRESS_JSONL and _came_without_job(
                folder, self._stage, every_name
            )
            return [(Log(folder.progress), PROGRESS_JSONL)] if is_imported else []
        if live := _live_curve(folder, jobs[-1], has_ended=_has_end(jobs[-1], names)):
            return [(live, PROGRESS_JSONL)]
        source = _as_the_job_knew(self._source, jobs[-1])
        ended = [job for job in jobs if _has_end(job, names)]
        kept = [job for job in ended if os.path.basename(_kept(folder, job)) in names]
        start: list[tuple[Log, Source]] = []
        # A job without a stock is of an earlier release, and its files cannot be told apart now.
        if kept and self._uses_kept and (_reads_as(kept[-1], source) or not kept[-1].stock):
            start = [(Log(_kept(folder, kept[-1])), PROGRESS_JSONL)]
            if kept[-1] is jobs[-1]:
                self._is_kept = True
                return start
        if jobs[-1] in ended and not kept and source is PROGRESS_JSONL:
            if _finished_without_curve(folder, jobs[-1]):
                return []  # all that the file has gained since is a later stage's
        logs = _logs(folder, jobs, source)
        if jobs[-1] in ended:  # by now a shared file may be another trial's
            logs = [log for log in logs if not log.shared]
        if start:
            logs = [log for log in logs if log.attempt > kept[-1].attempt]
        return [*start, *((log, source) for log in logs)]


def latest_job(folder: TrialFolder, stage: str) -> tuple[JobRecord | None, bool]:
    """Return the stage's last job, and whether it has ended."""
    names = records.listing(folder.records)
    number = _last_number(names, stage, "job")
    job = folder.attempt(stage, number).job_if_whole() if number else None
    return job, f"{stage}.{number}.end.json" in names


def _has_end(job: JobRecord, names: list[str]) -> bool:
    return f"{job.stage}.{job.attempt}.end.json" in names


def _live_curve(folder: TrialFolder, job: JobRecord, has_ended: bool = False) -> Log | None:
    """Return what was seen of the curve of a job whose files have not come back."""
    path = folder.attempt(job.stage, job.attempt).live_curve
    status = records.stat(path) if job.travel else None
    return Log(path) if status and (status.st_size or not has_ended) else None


def _last_number(names: Iterable[str], stage: str, kind: str) -> int:
    """Return the number of the stage's last attempt that has a record of this kind, or 0."""
    pattern = re.compile(rf"{re.escape(stage)}\.(\d+)\.{kind}\.json")
    return max((int(match[1]) for match in map(pattern.fullmatch, names) if match), default=0)


def _standing_job(folder: TrialFolder, stage: str, names: list[str]) -> JobRecord | None:
    """Return the stage's last job, unless a later record has made it void."""
    number = _last_number(names, stage, "job")
    job = folder.attempt(stage, number).job_if_whole() if number else None
    if not job:
        return None
    for later in range(number + 1, _last_number(names, stage, "end") + 1):
        end = folder.attempt(stage, later).read_if_whole("end", End)
        if end and (end.outcome == "redo" or end.upstream != job.upstream):
            return None
    return job


def _came_without_job(folder: TrialFolder, stage: str, names: list[str]) -> bool:
    """Return whether the stage may have run although no job record says where it began."""
    if folder.trial is not folder:
        return False  # a case that has yet to start, with a copy of an earlier stage's file
    if not any(name.endswith(".job.json") for name in names):
        return True
    number = _last_number(names, stage, "end")
    end = folder.attempt(stage, number).read_if_whole("end", End) if number else None
    return end is not None and end.outcome == "done"


def _finished_without_curve(folder: TrialFolder, job: JobRecord) -> bool:
    """Return whether the job's runner looked in progress.jsonl at the end, and found no curve."""
    if not job.stock or job.outputs.progress:
        return False
    end = folder.attempt(job.stage, job.attempt).read_if_whole("end", End)
    return end is not None and end.outcome == "done" and end.measured.progress is None


def _as_the_job_knew(source: Source, job: JobRecord) -> Source:
    """Return today's source, with what the job knew of its files."""
    if source is PROGRESS_JSONL:
        return source
    kind = source_files.kind_of(source)
    then = job.outputs.progress
    is_per_trial = source.get("own") or (then.get("own") and then.get(kind) == source[kind])
    return {**source, "own": is_per_trial, "names": then.get("names", ())}


def _reads_as(job: JobRecord, source: Source) -> bool:
    """Return whether the config's `progress` is still what this job had."""
    then = job.outputs.progress or PROGRESS_JSONL
    return all(then.get(key) == source.get(key) for key in (*KINDS, "step"))


def _logs(folder: TrialFolder, jobs: Sequence[JobRecord], source: Source) -> list[Log]:
    if source is PROGRESS_JSONL:
        return source_files.parts_of_progress(folder, jobs)
    logs = source_files.parts_of(folder, jobs, source)
    return [log for log in logs if not (log.shared and jobs[-1].folders.shares_project)]


def _logs_of_job(folder: TrialFolder, job: JobRecord) -> list[Log]:
    return _logs(
        folder, source_files.jobs_so_far(folder, job), job.outputs.progress or PROGRESS_JSONL
    )


def _kept(folder: TrialFolder, job: JobRecord) -> str:
    """Return the path of the copy of the job's curve in records/."""
    return folder.attempt(job.stage, job.attempt).kept("curve.jsonl")


def keep(folder: TrialFolder, job: JobRecord, between: Callable[[], object]) -> dict[str, float]:
    """Copy the curve so far into the records. Return the last value of each name."""
    reader = reader_of_job(folder, job)
    if curve := reader.update(True, between):
        records.write_file(_kept(folder, job), "".join(lines_of(curve)).encode())
    return reader.last


def keep_imported(folder: TrialFolder, stage: str, curve: Curve) -> None:
    """Store the curve of a stage that has ended in another sweep, and has no job record here."""
    records.write_file(_imported_copy(folder, stage), "".join(lines_of(curve)).encode())


def _imported_copy(folder: TrialFolder, stage: str) -> str:
    return folder.attempt(stage, 0).kept("curve.jsonl")


def lines_of(curve: Curve) -> list[str]:
    """Return the curve as the lines of a progress.jsonl."""
    return [json.dumps({**values, "step": step}) + "\n" for step, values in curve]


def is_shared(folder: TrialFolder, job: JobRecord) -> bool:
    """Return whether the next trial will write over the job's curve."""
    return any(log.shared for log in _logs_of_job(folder, job))


def reader_of(
    folder: TrialFolder, stage: "Stage", draw: Draw, case: str | None = None
) -> ProgressReader:
    """Return a reader of the stage's curve in this trial's folder, or of that of one case."""
    given = getattr(stage, "progress", None)
    if case is not None:
        folder = folder.case(stage.name, case)
    if not given:
        return _StageReader(folder, stage.name, PROGRESS_JSONL)
    is_own = given.is_per_trial() and (case is None or given.is_per_case)
    return _StageReader(folder, stage.name, {**given.for_job(draw, case=case), "own": is_own})


def reader_of_job(folder: TrialFolder, job: JobRecord) -> ProgressReader:
    return _StageReader(folder, job.stage, job.outputs.progress or PROGRESS_JSONL)


def files_of(folder: TrialFolder, job: JobRecord) -> list[str]:
    """Return the files that grow as the job makes progress."""
    if live := _live_curve(folder, job):
        return [live.path]
    if not job.outputs.progress:
        return [folder.progress]
    return list(dict.fromkeys(log.path for log in _logs(folder, [job], job.outputs.progress)))


def signs_of_progress(folder: TrialFolder, job: JobRecord) -> list[object]:
    """Return values that change when the job makes progress, and only then."""
    source = job.outputs.progress
    if "wandb" in source:  # its log grows by itself, with readings of the machine
        last = last_of(_logs(folder, [job], source)[-1:], {**source, "step": "_step"})
        return [last.get("step")]
    stats = map(records.stat, files_of(folder, job))
    return [stat and (stat.st_size, stat.st_mtime_ns) for stat in stats]


def latest(folder: TrialFolder, job: JobRecord) -> dict[str, float]:
    """Return the last value of each name, `step` among them. It reads only the end of a file."""
    if live := _live_curve(folder, job):
        return last_values(live.path)
    logs = _logs_of_job(folder, job)[-_MOST_LOGS_FOR_LATEST:]
    return last_of(logs, job.outputs.progress or PROGRESS_JSONL)
