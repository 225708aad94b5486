"""One job of a cluster executor, and the files through which its tasks get calls and answer.

The executor writes TOKEN.function, and a TOKEN.TASK.call for each task. A task renames its file to
.taken when it starts, prints to .out and .err, and leaves an .outcome when it ends.
"""

import sys
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from snaketune.backends.backend import Job, new_token
from snaketune.backends.tracker import FILE_DELAY, Tracker
from snaketune.errors import SnaketuneError
from snaketune.launchers._futures.base import Call
from snaketune.launchers._futures.settings import Settings
from snaketune.launchers._logs import Follower, last_lines
from snaketune.launchers._scratch import VARIABLE
from snaketune.model.resources import Status


class Batch:
    """Calls of one function, one for each task of a job array."""

    def __init__(
        self, calls: Sequence[Call], folder: Path, settings: Settings, tracker: Tracker
    ) -> None:
        token = new_token()
        self._stem = f"{folder}/{token}"
        task = [sys.executable, "-P", "-m", f"{__package__}.task", self._stem, *settings.captured]
        log = Path(f"{self._stem}.log")
        self.job = Job(
            [*settings.prefix, *task],
            settings.cwd or calls[0].cwd,
            folder,
            log,
            log,
            settings.name,
            token,
            len(calls),
            settings.resources,
        )
        self.tracked = tracker.follow(self.job)
        self.open = dict(enumerate(calls))
        """The calls that are still awaited, by task."""
        self.abandoned = False
        """Whether a task that nobody waits for may still be queued or running."""
        self.closing_since: float | None = None
        self._ended: dict[int, tuple[Status, float]] = {}
        """By task: the status with which the scheduler says it ended, and when that was seen."""
        self._followers: dict[int, tuple[Follower, Follower]] = {}

    @property
    def ids(self) -> str:
        return ",".join(self.tracked.handle.ids if self.tracked.handle else ())

    def write(self) -> None:
        Path(f"{self._stem}.function").write_bytes(self.open[0].function)
        for task, call in self.open.items():
            self._file(task, "call").write_bytes(call.arguments)
            call.has_started = self._file(task, "taken").exists

    def take_back(self, task: int) -> bool:
        """Stop awaiting a task that has not started. Return False if it is too late for that."""
        try:
            self._file(task, "call").unlink()
        except FileNotFoundError:
            return False
        del self.open[task]
        self.abandoned = True
        return True

    def note_ended_tasks(self) -> None:
        """Note which tasks the scheduler says have ended.

        Call it before the folder is listed, so that the listing has all that those tasks wrote.
        """
        statuses = self.tracked.look_for_ends() if self.open else None
        if not statuses:
            return
        for task in self.open:
            if statuses[task].state == "ended":
                self._ended.setdefault(task, (statuses[task], time.monotonic()))
            else:
                self._ended.pop(task, None)

    def collect(self, names: Collection[str], show_output: bool) -> None:
        """Finish or fail the calls whose tasks are over, given the `names` in the folder."""
        for task, call in list(self.open.items()):
            name = f"{self.job.token}.{task}"
            if call.done():
                self.take_back(task)
                self.abandoned = True
            elif f"{name}.outcome" in names:
                self._show(task)
                call.finish(self._file(task, "outcome").read_bytes())
                for kind in ("taken", "outcome", "out", "err"):
                    self._file(task, kind).unlink(missing_ok=True)
            elif status := self._without_outcome(task):
                self._show(task)
                call.fail(self._failure(task, status, started=f"{name}.taken" in names))
                self.abandoned = True
            else:
                if show_output and f"{name}.taken" in names:
                    self._show(task)
                continue
            self.open.pop(task, None)
            self._followers.pop(task, None)

    def _without_outcome(self, task: int) -> Status | None:
        """Return the status of a task that has ended and whose outcome will not come, or None."""
        if task not in self._ended:
            return None
        status, since = self._ended[task]
        may_come = status.cause in ("completed", "lost") and time.monotonic() - since < FILE_DELAY
        return None if may_come else status

    def _failure(self, task: int, status: Status, started: bool) -> SnaketuneError:
        job = f"The {self.job.resources.backend} job {self.ids}".rstrip()
        where = f" (task {task})" if self.job.tasks > 1 else ""
        message = f"{job}{where} ended without a result: {status.reason}."
        if not started and status.exit_code is not None:
            message += (
                f" The call never began. Check that the nodes see {sys.executable}, "
                f"{self.job.cwd} and {self.job.folder}; {VARIABLE} moves the last."
            )
        backend_logs = self.tracked.backend.logs(self.job.handle()) if not where else []
        logs = [self.job.stderr, self._file(task, "err"), *backend_logs]
        return SnaketuneError(message + last_lines(*logs))

    def _show(self, task: int) -> None:
        fresh = Follower(self._file(task, "out")), Follower(self._file(task, "err"))
        out, err = self._followers.setdefault(task, fresh)
        out.show(sys.stdout)
        err.show(sys.stderr)

    def _file(self, task: int, kind: str) -> Path:
        return Path(f"{self._stem}.{task}.{kind}")
