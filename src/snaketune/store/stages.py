"""Reads the records in one folder, and writes those that no job stands behind."""

import os
import re
import sys
from collections.abc import Sequence

from snaketune.model.ends import End, Measured, StandsFor, Times, Verdict, Where
from snaketune.model.record_kinds import TaskRecord
from snaketune.model.records import DAMAGED, Draw, Wait
from snaketune.policy.position import INTERRUPTED, Activity, Attempt, Span, StageRecords, locate
from snaketune.processes import hostname
from snaketune.store import records
from snaketune.store.copies import Whereabouts, whereabouts_of_job
from snaketune.store.folder import TrialFolder
from snaketune.store.locks import BEAT_SECONDS

_RECORD = re.compile(r"([^.]+)\.(\d+)\.(.+)\.json")
_NOTHING_MEASURED = Measured()


class StoredStages:
    """The stages that have run in a trial's folder, or in that of a shared run."""

    def __init__(self, draw: Draw, folder: TrialFolder, stages: Sequence[str]) -> None:
        self.draw, self.folder, self._stages = draw, folder, stages
        self._ends: dict[tuple[int, str], End] = {}
        self.state = self.reread()

    @property
    def label(self) -> str:
        """What its jobs are called by."""
        return str(self.draw.number)

    def reread(self) -> StageRecords:
        found: dict[tuple[int, str], set[str]] = {}
        self.names = records.listing(self.folder.records)
        for match in filter(None, map(_RECORD.fullmatch, self.names)):
            found.setdefault((int(match[2]), sys.intern(match[1])), set()).add(match[3])
        attempts: dict[str, list[Attempt]] = {stage: [] for stage in self._stages}
        for (number, stage), kinds in sorted(found.items()):
            if end := self._end(stage, number) if "end" in kinds else None:
                attempts.setdefault(stage, []).append(Attempt(stage, number, end))
            elif "job" in kinds:
                attempts.setdefault(stage, []).append(
                    Attempt(stage, number, None, frozenset(kinds))
                )
        self.state = StageRecords(self.draw, attempts, locate(self._stages, attempts))
        return self.state

    def close(
        self,
        stage: str,
        verdict: Verdict,
        now: float,
        number: int | None = None,
        *,
        measured: Measured = _NOTHING_MEASURED,
        source: str = "",
    ) -> None:
        """Record an end that had no job: in place of attempt `number`, or else as a new attempt.

        `source` names the attempt of a shared run that is to be retried or redone as well.
        """
        end = End(
            *verdict,
            times=Times(ended=now),
            where=Where(hostname()),
            measured=measured,
            stands_for=StandsFor(source=source),
        )
        self.copy_end(stage, end, number)

    def copy_end(self, stage: str, end: End, number: int | None = None) -> None:
        done = self.state.position.upstream
        names = list(done)
        end = end._replace(
            attempt=number or self.state.next_number(stage),
            upstream={name: done[name] for name in names[: [*names, stage].index(stage)]},
        )
        self.folder.attempt(stage, end.attempt).write("end", end, replace=bool(number))
        self._ends.pop((end.attempt, stage), None)
        self.reread()

    def is_deleted(self) -> bool:
        """Return whether its folder is gone. Only a listing that succeeds can say so."""
        parent, name = os.path.split(self.folder.path)
        if name not in records.listing(parent):
            return True
        return "records" not in records.listing(self.folder.path)

    def activity(self, now: float) -> Activity | None:
        """A start record outlives a reboot, so only a runner that is alive counts as running."""
        live = next(reversed(self.state.live), None)
        files = live and self.folder.attempt(live.stage, live.number)
        if not (live and files and (job := files.job_if_whole())):
            return None
        if whereabouts_of_job(job, self.folder) is Whereabouts.COPIED:
            return None
        wait = files.read_if_whole("wait", Wait) if "wait" in live.kinds else None
        running = unfinished = False
        host = ""
        runs = []
        for task in live.started_tasks:
            lock = files.lock(task)
            if start := lock.read():
                is_over = TaskRecord.PART.of(task) in live.kinds
                # HTCondor runs a submit file's flows with no runner.
                alive = not is_over and (job.is_native or lock.is_alive(start))
                running, unfinished = running or alive, unfinished or not is_over
                host = (start.node or start.host) if alive else host
                # By its holder's clock and its heartbeat, since this host's may differ.
                ran = (
                    start.seconds
                    - start.spent
                    + alive * min(max(now - start.seen, 0), BEAT_SECONDS)
                )
                runs.append((start.started, now if job.is_native else start.started + ran))
        dead = unfinished and not running and not (wait and wait.reason)
        ended = max((last for _, last in runs), default=now)
        started = min((first for first, _ in runs), default=ended)
        seconds = sum(max(last - first, 0) for first, last in runs)
        used = (
            max(ended - started, 0),
            seconds * job.resources.cpus,
            seconds * job.hardware.gpus_held,
        )
        return Activity(
            running,
            INTERRUPTED if dead else wait.reason if wait else "",
            Span.in_order(live.stage, job.submitted, started, ended, *used, host),
            in_cluster_queue=bool(job.ids) and job.resources.capabilities.is_cluster,
        )

    def _end(self, stage: str, number: int) -> End | None:
        """Each is read once, since it never changes."""
        if (number, stage) not in self._ends:
            try:
                end = self.folder.attempt(stage, number).read("end", End)
                if end and not end.attempt:
                    raise records.Damaged(self.folder.attempt(stage, number).path("end"))
            except records.Damaged as error:
                reason = f"{error}. Running the sweep again repairs it"
                return End("failed", DAMAGED, reason, attempt=number)
            if end is None:
                return None
            self._ends[number, stage] = end
        return self._ends[number, stage]
