"""The handle that a launcher returns for each run."""

import math
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from snaketune.backends.backend import Backend, Handle, Job
from snaketune.backends.tracker import Tracker
from snaketune.errors import SnaketuneError
from snaketune.model.resources import Status


class Queued(NamedTuple):
    backend: Backend
    job: Job
    handle: Handle


@dataclass
class Run:
    """One queued command. It goes on when the script that launched it ends."""

    name: str
    folder: Path
    """Its working folder, on the server if there is one."""
    command: str
    _queued: Queued | None = field(default=None, repr=False)

    @property
    def id(self) -> str | None:
        """The job's id as the queue shows it, or None after a dry run."""
        return self._queued.handle.ids[0] if self._queued else None

    def status(self) -> Status:
        """Return the run's `state` and, once that is "ended", `cause`, `reason` and `exit_code`."""
        backend, _, handle = self._job()
        return backend.poll([handle])[handle.token][0]

    def wait(self, timeout: float | None = None) -> Status:
        """Wait for the run to end, and return its last status.

        After `timeout` seconds, raise TimeoutError and let the run go on.
        """
        backend, job, handle = self._job()
        status = self.status()

        def has_ended() -> bool:
            nonlocal status
            if status.state != "ended":
                (status,) = tracked.look_for_ends() or [status]
            return status.state == "ended"

        with closing(Tracker({job.resources.backend: backend}, eager=True)) as tracker:
            tracked = tracker.follow(job, handle)
            if not tracker.wait(has_ended, math.inf if timeout is None else timeout):
                raise TimeoutError(f"{self.name} is still {status.state} after {timeout:g} s")
        if status.exit_code is None:  # a job that is held or can never start is still queued
            self.cancel()
        return status

    def cancel(self) -> None:
        backend, _, handle = self._job()
        backend.cancel([handle])

    def _job(self) -> Queued:
        if self._queued is None:
            raise SnaketuneError(f"{self.name} comes from a dry run. Launch it without dry=True.")
        return self._queued
