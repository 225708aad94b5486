"""Follows the jobs that travel, and writes the records that their runners cannot.

With a start record for each running task, and an end for each that is back, the engine follows
such a job as it does any other.
"""

import os
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from snaketune.backends.backend import Backend, Handle, Job, Rejected, Unavailable
from snaketune.backends.htcondor_commands import constraint, run
from snaketune.backends.worker import Worker
from snaketune.errors import SnaketuneError
from snaketune.faults import CannotWrite, is_passing, patiently
from snaketune.model.ends import Verdict
from snaketune.model.record_kinds import TaskRecord
from snaketune.model.records import STOPPED, Holder, JobRecord
from snaketune.model.resources import Status
from snaketune.model.travel import JobFiles
from snaketune.store import parcels, records
from snaketune.store.folder import AttemptFiles, TrialFolder
from snaketune.store.locks import BEAT_SECONDS
from snaketune.transfer import submission
from snaketune.transfer.code_parcels import CodeParcels
from snaketune.transfer.failures import end_by_status
from snaketune.transfer.landing import Landing
from snaketune.transfer.looks import Looks

_SPOOL_FOLDERS = 10_000
"""HTCondor spreads the clusters, and the processes of each, over so many folders."""
_PATIENCE = 1.0
"""Packing and landing outlast a brief fault, since one that fails slows all the backend's calls."""
_RUNNING = Status("running")
_SECONDS_TO_SEND = 30.0
"""How long an evicted task has to send its files, on top of the stage's `kill_grace`."""
_PAUSE_WHILE_EVICTING = 0.2


class Trips:
    """What all the travelling jobs of one backend share. Any thread may call it."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.code = CodeParcels()
        self.looks = Looks(self.warn)
        self.lander = Worker()
        """One parcel lands at a time, so that two shards never write at once."""
        self._trips: dict[str, Trip | None] = {}
        self._warned: set[str] = set()
        self._is_closed = threading.Event()

    def of(self, handle: Handle) -> "Trip | None":
        """Return the job's trip, or None if it is no stage's job that travels."""
        if handle.token not in self._trips:
            self._trips.setdefault(handle.token, self._find(handle))
        return self._trips[handle.token]

    def forget(self, handle: Handle) -> None:
        self._trips[handle.token] = None  # a poll may still be under way
        for task in range(handle.tasks):
            self.looks.drop(handle.token, task)
        for name in records.listing(str(handle.folder)):
            if name.startswith(f"{handle.token}."):
                parcels.remove_tree(f"{handle.folder}/{name}")

    def evict(
        self, handles: Sequence[Handle], peek: Callable[[Handle], list[Status] | None]
    ) -> None:
        """Hold these jobs, and wait until their tasks have left their nodes.

        A task that is held sends a checkpoint, and one that is removed sends nothing.
        """

        def is_running(handle: Handle) -> bool:
            return any(status.state == "running" for status in peek(handle) or ())

        running = list(filter(is_running, handles))
        if not running or not os.access(self.spool, os.X_OK):
            return
        trips = list(filter(None, map(self.of, running)))
        for trip in trips:
            trip.is_evicted = True
        if run("condor_hold", "-constraint", constraint(running)).returncode:
            return
        grace = max((trip.kill_grace for trip in trips), default=0)
        deadline = time.monotonic() + grace + _SECONDS_TO_SEND
        while running and time.monotonic() < deadline:
            if self._is_closed.wait(_PAUSE_WHILE_EVICTING):
                return
            running = list(filter(is_running, running))

    def close(self) -> None:
        self._is_closed.set()
        self.looks.close()
        self.lander.close()
        self.code.close()

    def warn(self, subject: str, text: str) -> None:
        """Tell the user, but only once for each subject."""
        if subject not in self._warned and self.backend.on_warning:
            self._warned.add(subject)
            self.backend.on_warning(f"Warning: {text}")

    @cached_property
    def spool(self) -> str:
        """The folder in which HTCondor keeps the jobs' checkpoints."""
        return run("condor_config_val", "SPOOL").stdout.strip()

    def _find(self, handle: Handle) -> "Trip | None":
        folder = TrialFolder(str(handle.folder.parent))
        for name in records.listing(str(handle.folder)):
            if name.endswith(".job.json"):
                job = records.read_if_whole(f"{handle.folder}/{name}", JobRecord)
                if job and job.token == handle.token and job.travel:
                    return Trip(self, folder.attempt(job.stage, job.attempt), job)
        return None


class Trip:
    """One job that travels."""

    def __init__(self, trips: Trips, files: AttemptFiles, job: JobRecord) -> None:
        self.kill_grace = job.resources.kill_grace
        self.is_evicted = False
        """Whether the driver itself has held it, on the way to its removal."""
        self._trips = trips
        self._files = files
        self._job = job
        self._lock = threading.Lock()
        self._beats: dict[int, float] = {}
        """For each task that runs, when its start record was last touched."""
        self._nodes: dict[int, str] = {}
        """For each task that runs, the node in its start record, once that is known."""
        self._landings: dict[int, tuple[str, Future[None]]] = {}
        """For each task that has stopped: in which state, and the landing of what it has sent."""

    def prepare(self, job: Job) -> list[str]:
        """Pack the job's files, and return its submit commands."""
        trips = self._trips
        pack = partial(submission.prepare, job, self._files, self._job, trips.code, trips.warn)
        try:
            return patiently(pack, _PATIENCE)
        except SnaketuneError as error:
            raise (Unavailable if is_passing(error) else Rejected)(str(error)) from None

    def follow(self, handle: Handle, statuses: list[Status]) -> list[Status]:
        """Act on HTCondor's word for each task. One whose files are on their way still runs."""
        seen = []
        with self._lock:
            for task, status in enumerate(statuses):
                if self.is_evicted and status.state == "held":
                    seen.append(_RUNNING)
                    continue
                if status.state == "running" and task not in self._landings:
                    self._beat(task, status)
                    self._note_node(task, status.node)
                    if handle.ids:
                        self._trips.looks.watch(self._files, self._job, task, handle.ids[0])
                elif task in self._beats:
                    self._note_stop(task, status)
                seen.append(_RUNNING if self._is_landing(task, status) else status)
        return seen

    def collect(self, statuses: list[Status]) -> bool:
        """Land what has come back, and return whether that is still under way."""
        with self._lock:
            landing = [self._is_landing(task, status) for task, status in enumerate(statuses)]
        return any(landing)

    def may_go_on(self, handle: Handle) -> bool:
        """Return whether the job is cancelled only because its sweep was stopped."""
        halt = self._files.read_if_whole("halt", Verdict)
        return bool(handle.ids and halt and halt.cause == STOPPED)

    def save_checkpoints(self, handle: Handle) -> None:
        """Copy what HTCondor has saved of the tasks, since removing the job deletes that."""
        if not handle.ids:
            return
        cluster = int(handle.ids[0])
        for task in TaskRecord.START.tasks_in(self._files.kinds()):
            folder = f"{cluster % _SPOOL_FOLDERS}/{task % _SPOOL_FOLDERS}"
            folder += f"/cluster{cluster}.proc{task}.subproc0"
            source = f"{self._trips.spool}/{folder}/{JobFiles(handle.token, str(task)).back}"
            saved = self._landing(task).saved
            with suppress(FileNotFoundError, PermissionError):
                shutil.copyfile(source, f"{saved}.tar")
                os.replace(f"{saved}.tar", saved)
                with self._lock:
                    self._landings.pop(task, None)  # a held task has had its turn

    def _landing(self, task: int) -> Landing:
        return Landing(self._files, self._job, task, self._trips.warn)

    def _is_landing(self, task: int, status: Status) -> bool:
        """Start to land a task that has stopped, and return whether that is under way."""
        state, landing = self._landings.get(task, ("", None))
        if landing and not landing.done():
            return True
        if landing and (error := landing.exception()):
            del self._landings[task]
            if isinstance(error, OSError) and not is_passing(error):
                raise CannotWrite(self._files.folder.path, error)
            raise error
        if status.state not in ("ended", "held"):
            if state == "held":  # it was released
                del self._landings[task]
            return False
        if state in ("ended", status.state):
            return False
        self._trips.looks.drop(self._job.token, task)
        landing = self._trips.lander.start(partial(self._land, task, status))
        landing.add_done_callback(lambda _: self._tell_the_tracker())
        self._landings[task] = status.state, landing
        return True

    def _land(self, task: int, status: Status) -> None:
        self._trips.looks.await_writes()
        patiently(self._landing(task).land, _PATIENCE)
        if end := end_by_status(status):
            self._files.write(TaskRecord.PART.of(task), end, replace=False)

    def _tell_the_tracker(self) -> None:
        if on_change := self._trips.backend.on_change:
            on_change(self._job.token)

    def _beat(self, task: int, status: Status) -> None:
        """Write the task's start record, or touch it as a runner would."""
        now = time.monotonic()
        lock = self._files.lock(task)
        if task not in self._beats:
            earlier = lock.read()
            if not earlier or earlier.has_left:
                node = status.node or "a node"
                spent = earlier.seconds if earlier else 0
                start = Holder(node, 0, "", time.time(), spent=spent, node=status.node)
                records.write(lock.path, start, sync=False)
        elif now - self._beats[task] < BEAT_SECONDS:
            return
        with suppress(FileNotFoundError):
            os.utime(lock.path)
        self._beats[task] = now

    def _note_node(self, task: int, node: str) -> None:
        """Put the node in the start record. condor_q calls a task running before one is named."""
        if node and self._nodes.get(task) != node:
            self._amend_start(task, host=node, node=node)
            self._nodes[task] = node

    def _note_stop(self, task: int, status: Status) -> None:
        """Let the start record say how long the task ran, and whether it waits again."""
        self._amend_start(task, has_left=status.state != "ended")
        del self._beats[task]
        self._nodes.pop(task, None)
        self._trips.looks.drop(self._job.token, task)

    def _amend_start(self, task: int, **fields: Any) -> None:
        lock = self._files.lock(task)
        if start := lock.read():
            records.write(lock.path, start._replace(seen=0, **fields), sync=False)
