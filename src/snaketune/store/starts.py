"""Each start of a stage's command: where its logs began, and what `take: best` has kept of it.

A scheduler may start one attempt many times: after a requeue, an eviction or a checkpoint. Each
start may repeat steps of the one before, or write its log anew, just as a later attempt may.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, takewhile
from typing import Any, NamedTuple

from snaketune.model.records import JobRecord
from snaketune.model.written import Stamp, Stock
from snaketune.store import records
from snaketune.store.folder import AttemptFiles, TrialFolder

RESTART_SUFFIX = ".restart.jsonl"

Leaders = Sequence[Mapping[str, Any]]
"""Each record that was the best when it was written."""


class Restart(NamedTuple):
    """What a runner found when it started an attempt again."""

    logs: Mapping[str, Stamp]
    leaders: Leaders = ()
    """Those of the start before."""


class Start(NamedTuple):
    job: JobRecord
    restart: int
    """How many starts of its attempt came before it."""
    logs: Mapping[str, Stamp]

    def stamp_before(self, key: str) -> Stamp:
        """Return the stamp that a file had at this start, given its path from the folder."""
        stock = self.job.stock or Stock(())
        return self.logs.get(key) or stock.files.get(key, ())

    def size_before(self, key: str) -> int:
        return next(iter(self.stamp_before(key)), 0)


def starts_of(folder: TrialFolder, jobs: Iterable[JobRecord]) -> list[Start]:
    """Return the starts of these jobs, the earliest first."""
    starts = []
    for job in jobs:
        starts.append(Start(job, 0, job.stock.logs if job.stock else {}))
        restarts = _restarts(folder.attempt(job.stage, job.attempt))
        starts += [Start(job, number, one.logs) for number, one in enumerate(restarts, 1)]
    return starts


def note_restart(files: AttemptFiles, logs: Mapping[str, Stamp]) -> None:
    """Begin another start of the attempt, with the logs as they are now."""
    number = len(list(_restarts(files))) + 1
    records.write(_restart_path(files, number), Restart(logs, _latest_leaders(files) or ()))
    records.remove(_leaders_path(files))


def keep_leaders(files: AttemptFiles, leaders: Leaders) -> None:
    """Store the leaders of the attempt's latest start. Having none replaces no earlier copy."""
    lines = "".join(f"{json.dumps(record)}\n" for record in leaders)
    records.write_file(_leaders_path(files), lines.encode(), replace=bool(leaders))


def leaders_of(folder: TrialFolder, start: Start) -> Leaders | None:
    """Return the leaders of an unfinished start, or None if no runner has stored them here."""
    files = folder.attempt(start.job.stage, start.job.attempt)
    following = records.read_if_whole(_restart_path(files, start.restart + 1), Restart)
    return following.leaders if following else _latest_leaders(files)


def _restarts(files: AttemptFiles) -> Iterator[Restart]:
    stored = (records.read_if_whole(_restart_path(files, number), Restart) for number in count(1))
    return filter(None, takewhile(bool, stored))


def _latest_leaders(files: AttemptFiles) -> Leaders | None:
    from snaketune.readers.json_logs import JsonReader

    path = _leaders_path(files)
    return JsonReader(path, 0, lines=True).read(final=True) if records.stat(path) else None


def _restart_path(files: AttemptFiles, number: int) -> str:
    return files.kept(f"{number}{RESTART_SUFFIX}")


def _leaders_path(files: AttemptFiles) -> str:
    return files.kept("best.jsonl")
