"""Each start of a stage's command, with what `take: best` has kept of it.

A scheduler may start one attempt many times: after a requeue, an eviction or a checkpoint. Each
start may repeat steps of the one before, or write its log anew, just as a later attempt may.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from snaketune.model.records import JobRecord
from snaketune.model.written import Stamp
from snaketune.readers.json_logs import JsonReader
from snaketune.store import records, source_files
from snaketune.store.folder import AttemptFiles

Leaders = Sequence[Mapping[str, Any]]
"""Each record that was the best when it was written."""


class Restart(NamedTuple):
    leaders: Leaders
    """Those of the start before."""
    logs: Mapping[str, Stamp]
    """The logs as that start had left them."""


class Restarts(NamedTuple):
    restarts: Sequence[Restart]


class Start(NamedTuple):
    job: JobRecord
    """The attempt's job, with the logs in its stock as this start found them."""
    leaders: Leaders


def starts_of(files: AttemptFiles, job: JobRecord) -> list[Start]:
    """Return the attempt's starts, the earliest first."""
    starts = []
    for restart in _restarts(files):
        starts.append(Start(job, restart.leaders))
        job = job._replace(stock=job.stock and job.stock._replace(logs=restart.logs))
    return [*starts, Start(job, _latest_leaders(files))]


def keep(files: AttemptFiles, leaders: Leaders) -> None:
    """Store the leaders of the attempt's latest start."""
    lines = "".join(f"{json.dumps(record)}\n" for record in leaders)
    records.write_file(files.kept("best.jsonl"), lines.encode())


def begin_another(files: AttemptFiles, job: JobRecord) -> None:
    """Note where the logs stand, if the latest start has kept any leaders."""
    if leaders := _latest_leaders(files):
        restart = Restart(leaders, source_files.stamps_with_output(files.folder, job))
        records.write(files.kept("restarts.jsonl"), Restarts([*_restarts(files), restart]))
        keep(files, [])


def _restarts(files: AttemptFiles) -> Sequence[Restart]:
    stored = records.read_if_whole(files.kept("restarts.jsonl"), Restarts)
    return stored.restarts if stored else ()


def _latest_leaders(files: AttemptFiles) -> Leaders:
    return JsonReader(files.kept("best.jsonl"), 0, lines=True).read(final=True)
