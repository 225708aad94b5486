"""Executors that run each call as a job, or as a task of a job array."""

import logging
import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from snaketune.backends.backend import LOST, Backend, Rejected, Unavailable, new_token
from snaketune.backends.channel import Backoff
from snaketune.backends.htcondor import HTCondorBackend
from snaketune.backends.slurm import SlurmBackend
from snaketune.backends.tracker import Tracker
from snaketune.clock import Clock
from snaketune.launchers._futures.base import Call, ProcessExecutor
from snaketune.launchers._futures.batch import Batch
from snaketune.launchers._futures.settings import Settings, condor_settings, slurm_settings
from snaketune.launchers._scratch import make_scratch

_MAX_TASKS_PER_JOB = 5000
_CLOSE_SECONDS = 30.0
"""How long to wait for a job to leave the queue once none of its calls is awaited."""
_SUBMIT_SECONDS = 1.0
"""How long to submit at a stretch. The first results need not wait for a thousand submissions."""
_LOOK_SECONDS = 1.0
"""How often to look for ended tasks, and to show the tasks' output."""


class _ClusterExecutor(ProcessExecutor):
    """One thread submits, and learns of results from one listing of one folder."""

    def __init__(
        self, backend: Backend, settings: Settings, max_workers: int | None, clone_session: bool
    ) -> None:
        super().__init__(max_workers, clone_session)
        self._backend = backend
        self._settings = settings
        self._max_workers = max_workers
        self._tracker = Tracker({backend.name: backend}, _warn, eager=True)
        self._backoff = Backoff(_warn, Clock())
        self._batches: list[Batch] = []
        self._unconfirmed: Batch | None = None
        """The batch whose submission failed, and which may be queued all the same."""
        self._job_size = _MAX_TASKS_PER_JOB

    def _start_missing_threads(self) -> None:
        if not self._threads:
            self._start_thread(self._manage)

    def _manage(self) -> None:
        """Be the executor's thread. An error here fails every call, and cancels every job."""
        folder = None
        try:
            folder = make_scratch("futures", new_token())
            self._work(folder)
        except Exception as error:
            with self._changed:
                calls = list(self._unfinished)
            for call in calls:
                call.fail(error)
            with suppress(Rejected, Unavailable):
                self._backend.cancel([batch.job.handle() for batch in self._batches])
            self._batches = []
            self._unconfirmed = None
        finally:
            if folder:
                _remove(folder)
            self._retire_thread()

    def _work(self, folder: Path) -> None:
        """Submit calls and collect their results, until none is left."""
        last_change = time.monotonic()
        last_look = last_change
        while True:
            with self._changed:
                if not (self._next_waiting() or self._batches):
                    return
            awaited_before = self._awaited()
            submit_until = time.monotonic() + _SUBMIT_SECONDS
            while time.monotonic() < submit_until and self._submit_next(folder):
                last_change = time.monotonic()
            is_look_due = time.monotonic() - last_look >= _LOOK_SECONDS
            if is_look_due:
                self._tracker.step()
                for batch in self._batches:
                    batch.note_ended_tasks()
                last_look = time.monotonic()
            names = set(os.listdir(folder))
            for batch in self._batches:
                batch.collect(names, show_output=is_look_due)
            self._close_finished()
            if self._awaited() != awaited_before:
                last_change = time.monotonic()
            elif time.monotonic() < submit_until:
                with self._changed:
                    self._changed.wait(_pause_after(time.monotonic() - last_change))

    def _awaited(self) -> int:
        return sum(len(batch.open) for batch in self._batches)

    def _submit_next(self, folder: Path) -> bool:
        """Submit one batch, and return whether there may be more to submit at once."""
        if not self._backoff.due() or not self._settle_unconfirmed():
            return False
        calls = self._take_calls()
        if not calls:
            return False
        batch = Batch(calls, folder, self._settings, self._tracker)
        batch.write()
        self._batches.append(batch)
        try:
            batch.tracked.handle = self._backend.submit(batch.job)
        except Rejected as error:
            for call in calls:
                call.fail(error)
        except Unavailable as error:
            self._unconfirmed = batch
            # A limit on queued jobs refuses a larger array whole, however long one waits.
            self._job_size = max(len(calls) // 2, 1)
            if len(calls) == 1:
                self._backoff.failed(f"submit to {self._backend.name}", error)
        else:
            self._backoff.succeeded()
            if len(calls) == self._job_size:
                self._job_size = min(2 * self._job_size, _MAX_TASKS_PER_JOB)
        return True

    def _take_calls(self) -> list[Call]:
        """Take the next waiting calls that have one function, as many as there is room for."""
        room = self._job_size
        if self._max_workers:
            room = min(room, self._max_workers - self._awaited())
        calls: list[Call] = []
        with self._changed:
            while len(calls) < room and (call := self._next_waiting()):
                if calls and call.function is not calls[0].function:
                    break
                calls.append(self._waiting.popleft())
        return calls

    def _settle_unconfirmed(self) -> bool:
        """Put back the calls of a failed submission, less those that got through after all.

        Return False if the scheduler cannot say yet.
        """
        batch = self._unconfirmed
        if batch is None:
            return True
        try:
            statuses = self._backend.poll([batch.job.handle()])[batch.job.token]
        except Unavailable as error:
            self._backoff.failed(f"reach {self._backend.name}", error)
            return False
        for task, call in reversed(list(batch.open.items())):
            if statuses[task] == LOST and batch.take_back(task):
                with self._changed:
                    self._waiting.appendleft(call)
        self._unconfirmed = None
        batch.tracked.handle = batch.job.handle()
        return True

    def _close_finished(self) -> None:
        """Cancel what is left of batches that no call awaits, and forget those that have left."""
        finished = [batch for batch in self._batches if not batch.open]
        for batch in finished:
            if batch.abandoned:
                self._tracker.cancel(batch.tracked)
            self._tracker.drop(batch.tracked)
        if self._tracker.is_cancelling:
            self._tracker.step()
        for batch in finished:
            batch.closing_since = batch.closing_since or time.monotonic()
            overdue = time.monotonic() - batch.closing_since > _CLOSE_SECONDS
            lingers = batch.abandoned and not batch.tracked.cancelled
            # HTCondor writes to a job's event log until the job has left.
            seen = batch.tracked.look() if batch.ids else None
            is_queued = any(status.state != "ended" for status in seen or ())
            if overdue or not (lingers or is_queued):
                if lingers:
                    _warn(
                        f"could not cancel the {self._backend.name} job {batch.ids}; do so by hand"
                    )
                self._backend.forget(batch.job.handle())
                self._batches.remove(batch)


def _pause_after(quiet_seconds: float) -> float:
    """Return how long to wait between listings: 20 ms at first, and up to 1 s as nothing ends."""
    return min(0.02 + quiet_seconds / 50, 1)


def _warn(text: str) -> None:
    logging.getLogger("snaketune.launchers").warning("snaketune: %s", text)


def _remove(folder: Path) -> None:
    # A task that is still leaving may add a file, or keep one open on NFS.
    for _ in range(25):
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            return
        time.sleep(0.2)


class SlurmExecutor(_ClusterExecutor):
    """Runs each call, or each chunk of a map, as a SLURM job.

    `max_workers` limits how many are queued or running. `slurm_cfg` holds options of sbatch or
    srun, long or one-letter: {"time": "1:00:00", "c": 2}. Without `clone_session`, the data
    among the main script's globals stays behind.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        slurm_cfg: Mapping[str, Any] | None = None,
        clone_session: bool = True,
    ) -> None:
        settings = slurm_settings(slurm_cfg or {})
        super().__init__(SlurmBackend(), settings, max_workers, clone_session)


class HTCondorExecutor(_ClusterExecutor):
    """Runs each call, or each chunk of a map, as an HTCondor job.

    `condor_cfg` holds submit commands: {"request_memory": "2GB"}. The other arguments are as for
    SlurmExecutor.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        condor_cfg: Mapping[str, Any] | None = None,
        clone_session: bool = True,
    ) -> None:
        settings = condor_settings(condor_cfg or {})
        super().__init__(HTCondorBackend(), settings, max_workers, clone_session)
