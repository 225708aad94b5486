"""Reads what it takes to undo a folder's attempts, whether they ran here or before an import."""

from collections.abc import Iterable, Mapping, Sequence

from snaketune.model.written import ImportedTraces, Trace
from snaketune.policy.position import Attempt
from snaketune.store import records
from snaketune.store.folder import TrialFolder
from snaketune.store.stages import StoredStages

_IMPORTED = "imported.json"


def with_jobs(trial: StoredStages, attempts: Iterable[Attempt]) -> list[Attempt]:
    """Return those that had a job. The others are only records, such as that of a redo."""
    names = set(trial.names)
    return [
        attempt for attempt in attempts if f"{attempt.stage}.{attempt.number}.job.json" in names
    ]


def traces_of(trial: StoredStages, attempts: Iterable[Attempt]) -> list[Trace]:
    """Return the trace of each of them that had a job."""
    return [_trace_of(trial.folder, attempt) for attempt in with_jobs(trial, attempts)]


def imported_traces(trial: StoredStages) -> Sequence[Trace]:
    if _IMPORTED not in trial.names:
        return ()
    record = records.read_if_whole(f"{trial.folder.records}/{_IMPORTED}", ImportedTraces)
    return record.traces if record else ()


def has_damaged_import(trial: StoredStages) -> bool:
    return _IMPORTED in trial.names and not imported_traces(trial)


def write_imported(folder: TrialFolder, traces: Sequence[Trace]) -> None:
    records.write(f"{folder.records}/{_IMPORTED}", ImportedTraces(traces))


def copy_of(folder: TrialFolder, copies: str, name: str) -> str:
    """Return the path of the copy of a results file, among a trace's `copies`."""
    return f"{folder.records}/{copies}.{name}.before"


def _trace_of(folder: TrialFolder, attempt: Attempt) -> Trace:
    files = folder.attempt(attempt.stage, attempt.number)
    job = files.job_if_whole()
    wrote = attempt.end.wrote if attempt.end else None
    if job and not wrote:  # its end was rebuilt, or is yet to come
        wrote = files.written(job)
    record = attempt.end or job
    upstream = record.upstream if record else None
    stock = job.stock if job and job.stock and not job.stock.earlier else None
    return Trace(
        attempt.stage,
        attempt.number,
        upstream,
        stock,
        changed=wrote.changed if wrote else [],
        copies=f"{attempt.stage}.{attempt.number}",
        not_before=_last_end(folder, upstream or {}) if stock and stock.large else 0,
    )


def _last_end(folder: TrialFolder, attempts: Mapping[str, int]) -> int:
    """Return when the last of these attempts ended, by the file system's clock, or else 0."""
    ends = (folder.attempt(stage, number).path("end") for stage, number in attempts.items())
    return max((status.st_mtime_ns for status in map(records.stat, ends) if status), default=0)
