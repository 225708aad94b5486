"""Executors that run each call as a job, or as a task of a job array."""

import logging
import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from snaketune.jobs.backend import LOST, Backend, Rejected, Unavailable, new_token
from snaketune.jobs.htcondor import HTCondorBackend
from snaketune.jobs.slurm import SlurmBackend
from snaketune.launchers._futures.base import Call, ProcessExecutor
from snaketune.launchers._futures.batch import Batch
from snaketune.launchers._futures.settings import Settings, condor_settings, slurm_settings
from snaketune.launchers._scratch import make_scratch
from snaketune.launchers._watching import Watcher

_LARGEST_JOB = 5000
_LONGEST_CLOSE = 30.0

_log = logging.getLogger("snaketune.launchers")


class _ClusterExecutor(ProcessExecutor):
    """One thread submits, and learns of results from one listing of one folder."""

    def __init__(
        self, backend: Backend, settings: Settings, max_workers: int | None, clone_session: bool
    ) -> None:
        super().__init__(max_workers, clone_session)
        self._backend = backend
        self._settings = settings
        self._max_workers = max_workers
        self._watcher = Watcher(backend, settings.resources)
        self._batches: list[Batch] = []
        self._in_doubt: Batch | None = None
        self._job_size = _LARGEST_JOB
        self._not_before = 0.0
        self._refusals = 0
        self._warned = False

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
                self._backend.cancel([batch.handle for batch in self._batches])
            self._batches, self._in_doubt = [], None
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
                handles = [b.handle for b in self._batches if b.open and b is not self._in_doubt]
                statuses = self._watcher.look(handles)
                for batch in self._batches:
                    if batch.job.token in statuses:
                        batch.note(statuses[batch.job.token])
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
        if time.monotonic() < self._not_before or not self._resolve_doubt():
            return False
        if not (calls := self._take_calls()):
            return False
        batch = Batch(calls, folder, self._settings)
        batch.write()
        self._batches.append(batch)
        try:
            batch.handle = self._backend.submit(batch.job)
        except Rejected as error:
            for call in calls:
                call.fail(error)
        except Unavailable as error:
            self._in_doubt = batch
            # A limit on queued jobs refuses a larger array whole, however long one waits.
            self._job_size = max(len(calls) // 2, 1)
            if len(calls) == 1:
                self._back_off(error)
        else:
            self._refusals = 0
            if len(calls) == self._job_size:
                self._job_size = min(2 * self._job_size, _LARGEST_JOB)
            self._watcher.expect_news()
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
            statuses = self._backend.poll([batch.handle])[batch.job.token]
        except Unavailable as error:
            self._back_off(error)
            return False
        for task, call in reversed(list(batch.open.items())):
            if statuses[task] == LOST and batch.take_back(task):
                with self._changed:
                    self._waiting.appendleft(call)
        self._in_doubt = None
        return True

    def _back_off(self, error: Unavailable) -> None:
        self._not_before = time.monotonic() + min(2**self._refusals, 30)
        self._refusals += 1
        if not self._warned:
            self._warned = True
            _log.warning("snaketune: %s takes no job now; waiting: %s", self._backend.name, error)

    def _close_finished(self) -> None:
        finished = [batch for batch in self._batches if not batch.open]
        unwanted = [batch for batch in finished if batch.abandoned]
        if unwanted and time.monotonic() >= max(b.cancel_at for b in unwanted):
            self._cancel_jobs(unwanted)
        for batch in finished:
            batch.closing_since = batch.closing_since or time.monotonic()
            overdue = time.monotonic() - batch.closing_since > _LONGEST_CLOSE
            # HTCondor writes to a job's event log until the job has left.
            seen = self._backend.peek(batch.handle) if batch.handle.ids else None
            if overdue or not (batch.abandoned or any(s.state != "ended" for s in seen or ())):
                if batch.abandoned:
                    name = f"{self._backend.name} job {','.join(batch.handle.ids)}"
                    _log.warning("snaketune: could not cancel the %s; do so by hand", name)
                self._backend.forget(batch.handle)
                self._batches.remove(batch)

    def _cancel_jobs(self, batches: list[Batch]) -> None:
        try:
            with suppress(Rejected):  # the scheduler is not installed, so it has no job either
                self._backend.cancel([batch.handle for batch in batches])
            for batch in batches:
                batch.abandoned = False
        except Unavailable:
            for batch in batches:
                batch.cancel_at = time.monotonic() + 5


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
