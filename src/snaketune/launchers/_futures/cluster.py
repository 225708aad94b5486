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

_LARGEST_JOB = 5000
_LONGEST_CLOSE = 30.0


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
        self._in_doubt: Batch | None = None
        self._job_size = _LARGEST_JOB

    def _staff(self) -> None:
        if not self._threads:
            self._start_thread(self._manage)

    def _manage(self) -> None:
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
            self._in_doubt = None
        finally:
            if folder:
                _remove(folder)
            self._retire_thread()

    def _work(self, folder: Path) -> None:
        news = looked = time.monotonic()
        while True:
            with self._changed:
                if not (self._next_waiting() or self._batches):
                    return
            before = self._awaited()
            # Submitting a thousand jobs takes a while, and the first results need not wait for it.
            turn = time.monotonic() + 1
            while time.monotonic() < turn and self._submit_next(folder):
                news = time.monotonic()
            if due := time.monotonic() - looked >= 1:
                self._tracker.step()
                for batch in self._batches:
                    batch.look()
                looked = time.monotonic()
            names = set(os.listdir(folder))
            for batch in self._batches:
                batch.collect(names, show_output=due)
            self._close_finished()
            if self._awaited() != before:
                news = time.monotonic()
            elif time.monotonic() < turn:
                with self._changed:
                    self._changed.wait(min(0.02 + (time.monotonic() - news) / 50, 1))

    def _awaited(self) -> int:
        return sum(len(batch.open) for batch in self._batches)

    def _submit_next(self, folder: Path) -> bool:
        """Whether there may be more to submit at once."""
        if not self._backoff.due() or not self._resolve_doubt():
            return False
        if not (calls := self._take_calls()):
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
            self._in_doubt = batch
            # A limit on queued jobs refuses a larger array whole, however long one waits.
            self._job_size = max(len(calls) // 2, 1)
            if len(calls) == 1:
                self._backoff.failed(f"submit to {self._backend.name}", error)
        else:
            self._backoff.succeeded()
            if len(calls) == self._job_size:
                self._job_size = min(2 * self._job_size, _LARGEST_JOB)
        return True

    def _take_calls(self) -> list[Call]:
        room = min(self._job_size, (self._max_workers or 2**62) - self._awaited())
        calls: list[Call] = []
        with self._changed:
            while len(calls) < room and (call := self._next_waiting()):
                if calls and call.function is not calls[0].function:
                    break
                calls.append(self._waiting.popleft())
        return calls

    def _resolve_doubt(self) -> bool:
        """Put back the calls of a failed submission, less those that got through after all."""
        if (batch := self._in_doubt) is None:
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
        self._in_doubt = None
        batch.tracked.handle = batch.job.handle()
        return True

    def _close_finished(self) -> None:
        finished = [batch for batch in self._batches if not batch.open]
        for batch in finished:
            if batch.abandoned:
                self._tracker.cancel(batch.tracked)
            self._tracker.drop(batch.tracked)
        if self._tracker.is_cancelling:
            self._tracker.step()
        for batch in finished:
            batch.closing_since = batch.closing_since or time.monotonic()
            overdue = time.monotonic() - batch.closing_since > _LONGEST_CLOSE
            lingers = batch.abandoned and not batch.tracked.cancelled
            # HTCondor writes to a job's event log until the job has left.
            seen = batch.tracked.look() if batch.ids else None
            if overdue or not (lingers or any(status.state != "ended" for status in seen or ())):
                if lingers:
                    _warn(
                        f"could not cancel the {self._backend.name} job {batch.ids}; do so by hand"
                    )
                self._backend.forget(batch.job.handle())
                self._batches.remove(batch)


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
    """As SlurmExecutor. `condor_cfg` holds submit commands: {"request_memory": "2GB"}."""

    def __init__(
        self,
        max_workers: int | None = None,
        condor_cfg: Mapping[str, Any] | None = None,
        clone_session: bool = True,
    ) -> None:
        settings = condor_settings(condor_cfg or {})
        super().__init__(HTCondorBackend(), settings, max_workers, clone_session)
