"""Follows one attempt from its job record to its end record."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from snaketune.dispatch import endings
from snaketune.dispatch.attempts import place_of
from snaketune.dispatch.backoff import Backoff
from snaketune.dispatch.context import Context
from snaketune.dispatch.scripts import RUNNER
from snaketune.jobs.backend import Handle, Job, Rejected, Status, Unavailable
from snaketune.model.resources import Resources
from snaketune.runner.verdicts import OUT_OF_MEMORY, conclude, verdict
from snaketune.store.folder import STAGES, AttemptFiles
from snaketune.store.records import CannotWrite, Record
from snaketune.units import format_duration

_HALT_GRACE = 20.0


class LiveAttempt:
    """It keeps nothing that the records lack, so a new driver adopts a job by making one."""

    def __init__(self, files: AttemptFiles, job: Record, context: Context, adopted: bool) -> None:
        self.files, self.record = files, job
        self.resources = Resources(**job["resources"])
        self.backend = context.backends[self.resources.backend]
        folder = files.folder
        self._job = Job(
            argv=[*RUNNER, "task", folder.path, files.stage, str(files.number)],
            cwd=Path(folder.path),
            folder=Path(folder.records),
            stdout=Path(folder.log(files.stage, "out")),
            stderr=Path(folder.log(files.stage, "err")),
            name=job["name"],
            token=job["token"],
            tasks=job["tasks"],
            resources=replace(self.resources, timeout=job["limit"]),
            priority=STAGES.index(files.stage),
        )
        self.handle: Handle | None = self._job.handle(job["ids"]) if job["ids"] else None
        self.wants_poll = adopted and self.handle is not None
        self._again = adopted
        self._ours = not adopted or job["place"] == place_of(folder)
        self._backoff = Backoff(context.say)
        self._cancelled = self._concluded = False
        self._first_seen: dict[object, float] = {}
        self._waiting_for = ""

    def advance(self) -> bool:
        """True once the attempt has ended."""
        kinds = self.files.kinds()
        if not kinds:  # put back what was deleted, which fails if the whole folder was
            self.files.write("job", {**self.record, "ids": self.handle and self.handle.ids})
        if "end" in kinds or self._concluded:
            self._tidy(kinds)
            return True
        if not self._ours:
            self._conclude([verdict("interrupted", "moved", "the project was moved or copied")])
        elif "halt" in kinds and (self.handle is None or self._age("halt") > _HALT_GRACE):
            self.cancel()
        elif self.handle is None:
            self._try_to_submit()
        if self.handle and self._ours:
            # A guess is the runner's word that its job is ending.
            if guesses := frozenset(kind for kind in kinds if kind.startswith("guess")):
                self.wants_poll |= self._age(guesses) < 20
            statuses = self.backend.peek(self.handle)
            if statuses is None and all(f"part-{t}" in kinds for t in range(self._job.tasks)):
                statuses = [Status("ended", "completed")] * self._job.tasks
            if statuses:
                self.observe(statuses)
        return self._concluded and self.advance()

    def halt(self, outcome: str, cause: str, reason: str = "") -> None:
        """The reason goes on record first, so that the cancellation is not taken for a user's."""
        self.files.write("halt", verdict(outcome, cause, reason), replace=False)
        if self._ours:
            self.cancel()

    def cancel(self) -> None:
        if not self._cancelled and self._backoff.due():
            try:
                self.backend.cancel([self.handle or self._job.handle()])
            except Unavailable as error:
                self._backoff.failed(f"cancel {self._job.name}", error)
                return
            self.handle = self.handle or self._job.handle()
            self._cancelled = True
        self.wants_poll = True

    def observe(self, statuses: list[Status]) -> None:
        kinds = self.files.kinds()
        if "end" in kinds:
            return
        halt = self.files.read_if_whole("halt") if "halt" in kinds else None
        parts = [self._part(task, status, kinds, halt) for task, status in enumerate(statuses)]
        if all(parts):
            held = next((s for s in statuses if s.state == "held"), None)
            if held and not self._cancelled:
                # It stays in the queue, and could be released beside its retry.
                why = endings.explain(held, self.record, None, None)
                self.halt(why["outcome"], why["cause"], why["reason"])
            if not held or self._cancelled:
                self._conclude(list(filter(None, parts)))
        elif halt:
            if not any(status.state in ("running", "unknown") for status in statuses):
                self.cancel()
        else:
            self._mind_the_queue(statuses, kinds)

    def _submit(self) -> Handle:
        return self.backend.submit(self._job, self._again)

    def _try_to_submit(self) -> None:
        if not self._backoff.due():
            return
        try:
            self.handle = self._submit()
        except Unavailable as error:
            self._again = True
            self._backoff.failed(f"submit {self._job.name}", error)
            self._show_wait(f"not yet submitted: {error}")
        except Rejected as error:
            self._refused(str(error))
        else:
            self.files.write("job", {**self.record, "ids": self.handle.ids})
            where = f"{self.backend.name} job {', '.join(self.handle.ids)}"
            self.files.folder.note(self.files.stage, f"attempt {self.files.number} is {where}")
            self._show_wait("")

    def _refused(self, words: str) -> None:
        if self.record["more_memory"]:
            self.halt("failed", OUT_OF_MEMORY, f"out of memory, and more was refused. {words}")
        else:
            self.halt("interrupted", endings.REJECTED, words)

    def _part(
        self, task: int, status: Status, kinds: set[str], halt: Record | None
    ) -> Record | None:
        """The task's verdict, or None while it may still write one."""
        if f"part-{task}" in kinds and (part := self.files.read_if_whole(f"part-{task}")):
            return part
        if not self._is_over(task, status):
            return None
        lock = self.files.lock(task)
        if (status.state == "unknown" or status.cause == "lost") and lock.holder():
            return None
        # The runner has written its record, which may take a while to show here.
        recorded = status.cause == "completed" or (status.cause == "lost" and lock.read())
        if recorded and self.backend.name != "local" and not halt:
            if self._age(("ended", task)) < self.record["file_timeout"]:
                return None
        guess = self.files.read_if_whole(f"guess-{task}")
        part = endings.explain(status, self.record, lock.read(), guess)
        return {**part, **verdict(halt["outcome"], halt["cause"], halt["reason"])} if halt else part

    def _is_over(self, task: int, status: Status) -> bool:
        if status.state != "held":
            self._first_seen.pop(("held", task), None)
            return status.state in ("ended", "unknown")
        return bool(status.cause) or self._age(("held", task)) >= self.resources.hold_grace

    def _mind_the_queue(self, statuses: list[Status], kinds: set[str]) -> None:
        waiting = [s for s in statuses if s.state in ("queued", "held", "stuck")]
        stuck = next((status for status in waiting if status.state == "stuck"), None)
        limit = self.resources.queue_timeout
        never_started = any(
            status.state == "queued" and f"start-{task}" not in kinds
            for task, status in enumerate(statuses)
        )
        reason = next((f"{s.state}: {s.reason}" for s in waiting if s.reason), "")
        if stuck:
            self._refused(f"{self.backend.name} will never start it: {stuck.reason}")
        elif limit and never_started and time.time() - self.record["submitted"] > limit:
            waited = f"queue timeout after {format_duration(limit)}"
            self.halt("failed", "queue timeout", f"{waited} ({reason or self._waiting_for})")
        elif not waiting or (reason and time.time() - self.record["submitted"] > 1):
            self._show_wait(reason)

    def _show_wait(self, reason: str) -> None:
        """For `snaketune status`."""
        if reason != self._waiting_for:
            self._waiting_for = reason
            with suppress(CannotWrite):
                self.files.write("wait", {"reason": reason})
            if reason:
                self.files.folder.note(self.files.stage, f"attempt {self.files.number} is {reason}")

    def _conclude(self, parts: list[Record]) -> None:
        if self.handle and (remarks := self.backend.remarks(self.handle)):
            self.files.folder.note(self.files.stage, remarks)
        conclude(self.files, self.record, parts)
        self._concluded = True

    def _tidy(self, kinds: set[str]) -> None:
        with suppress(OSError):
            self.backend.forget(self._job.handle())
            for kind in kinds - {"job", "end"}:
                if not kind.startswith("start"):
                    self.files.remove(kind)

    def _age(self, event: object) -> float:
        """Seconds since this was first asked about."""
        return time.monotonic() - self._first_seen.setdefault(event, time.monotonic())
