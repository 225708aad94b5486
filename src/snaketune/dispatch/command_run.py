"""Runs the job of a rule that a user added. It has no records, so it is never adopted."""

import shlex
from collections.abc import Callable
from dataclasses import replace

from snaketune.dispatch.backoff import Backoff
from snaketune.jobs.backend import Backend, Handle, Job, Rejected, Status, Unavailable, exited
from snaketune.store.records import listing


class CommandRun:
    def __init__(self, job: Job, backend: Backend, say: Callable[[str], None]) -> None:
        # The exit code in a file saves waiting for the next status query.
        self._exit_file = job.folder / f"{job.token}.exit"
        quoted = shlex.quote(str(self._exit_file))
        script = f'"$@"; code=$?; echo $code >{quoted}.new && mv {quoted}.new {quoted}; exit $code'
        self._job = replace(job, argv=["bash", "-c", script, "bash", *job.argv])
        self._backoff = Backoff(say)
        self._tried = False
        self.backend = backend
        self.resources = job.resources
        self.handle: Handle | None = None
        self.wants_poll = False
        self.status: Status | None = None
        """How it ended."""

    @property
    def live(self) -> "CommandRun":
        return self

    def advance(self) -> bool:
        if self.handle is None and self._backoff.due():
            try:
                self.handle = self.backend.submit(self._job, again=self._tried)
            except Unavailable as error:
                self._tried = True
                self._backoff.failed(f"submit {self._job.name}", error)
            except Rejected as error:
                self.status = Status("ended", "failed", str(error))
        if self.handle and (statuses := self.backend.peek(self.handle)):
            self.observe(statuses)
        if self._exit_file.name in listing(str(self._job.folder)):
            self.status = exited(int(self._exit_file.read_text()))
        if self.status:
            self.backend.forget(self._job.handle())
        return self.status is not None

    def observe(self, statuses: list[Status]) -> None:
        (status,) = statuses
        if status.state in ("held", "stuck"):
            self.cancel()
        if status.state in ("held", "stuck", "ended"):
            self.status = status

    def cancel(self) -> None:
        self.backend.cancel([self.handle or self._job.handle()])
