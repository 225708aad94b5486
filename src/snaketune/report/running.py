"""What a running trial is doing: where, how far it has got, and how long it has been silent."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from snaketune.policy.outcomes import Outcome
from snaketune.store import curves, records
from snaketune.store.locks import BEAT_SECONDS
from snaketune.sweeps.view import View


class Glance(NamedTuple):
    values: Mapping[str, float] = {}
    """The latest of its progress."""
    silence: float | None = None
    host: str = ""


def glance_at(view: View, outcome: Outcome) -> Glance:
    trial = view.worker(outcome)
    live, folder = next(reversed(trial.state.live), None), trial.folder
    files = live and folder.attempt(live.stage, live.number)
    if not (live and files and live.started_tasks and (job := files.job_if_whole())):
        return Glance()
    start = files.lock(max(live.started_tasks)).read()
    if not start or job.is_native:
        return Glance()
    paths = [folder.log(job.stage, "out"), folder.log(job.stage, "err")]
    if job.flows:
        paths += [folder.flows(job.stage).results, folder.flows(job.stage).finished]
        paths += [p for kind in ("out", "err") for p in folder.shard_logs(job.stage, kind)[:20]]
    else:
        paths += curves.files_of(folder, job)
    # The heartbeat has its time from the same clock as these files, which this host's may not be.
    now = start.seen + min(max(time.time() - start.seen, 0), 2 * BEAT_SECONDS)
    ages = [now - stat.st_mtime for stat in map(records.stat, paths) if stat]
    silence = max(min([*ages, start.seconds - start.spent + now - start.seen]), 0)
    host = start.node or start.host
    return Glance({} if job.flows else curves.latest(folder, job), silence, host)
