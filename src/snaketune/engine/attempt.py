"""Follows one attempt from its job record to its end record."""

from contextlib import suppress
from pathlib import Path

from snaketune.backends.backend import Job, Rejected
from snaketune.engine.context import Context
from snaketune.model.ends import TaskEnd, Verdict
from snaketune.model.records import OUT_OF_MEMORY, REJECTED, JobRecord, Wait
from snaketune.model.resources import Status
from snaketune.policy.endings import by_status
from snaketune.prepare.job_records import place_of
from snaketune.prepare.scripts import RUNNER
from snaketune.store.folder import AttemptFiles
from snaketune.store.records import CannotWrite
from snaketune.units import format_duration

_HALT_GRACE, _DOUBT_AFTER = 20.0, 5.0


class LiveAttempt:
    """Its end is noticed in the records. The scheduler is asked only for what they miss."""

    def __init__(
        self, files: AttemptFiles, job: JobRecord, context: Context, adopted: bool
    ) -> None:
        self.files, self.job, self.adopted = files, job, adopted
        self._tracker, self._clock = context.tracker, context.clock
        stages = list(context.config.stages.by_name)
        self._task = self._as_job(stages.index(job.stage) if job.stage in stages else 0)
        self._ours = not adopted or job.place == place_of(files.folder)
        handle = self._task.handle(job.ids) if job.ids and self._ours else None
        self._tracked = self._tracker.follow(self._task, handle)
        self._tracked.wants_poll = adopted
        self._submitted = bool(job.ids)
        self._concluded = self._is_over_here = self._is_busy = self.has_started = False
        self._news_at = self._next_look = self._clock.elapsed()
        self._first_seen: dict[object, float] = {}
        self._waiting_for = ""
        self._halt: Verdict | None = None

    @property
    def due(self) -> float:
        return 0 if self._tracked.has_news and not self._is_over_here else self._next_look

    @property
    def bell_age(self) -> float | None:
        """How old its job is, if that will ring when it ends."""
        return self._clock.elapsed() - self._tracked.since if self.job.bell else None

    def advance(self) -> bool:
        """True once the attempt has ended."""
        tracked, now = self._tracked, self._clock.elapsed()
        self._news_at = now if tracked.has_news else self._news_at
        self._next_look = now + 0.1
        kinds, self._is_busy = self.files.kinds(), False
        self.has_started = any(kind.startswith("start") for kind in kinds)
        if not kinds:  # put back what was deleted, which fails if the whole folder was
            self.files.write("job", self.job)
        if "end" not in kinds and not self._concluded:
            self._act(kinds)
        if "end" in kinds or self._concluded:
            self._tidy(kinds)
            self._is_over_here = True
            return True
        halts_now = self._halt and "halt" not in kinds
        self._next_look = now + (0 if halts_now else self._pause(now - self._news_at))
        return False

    def halt(self, why: Verdict) -> None:
        """The reason goes on record first, so that the cancellation is not taken for a user's."""
        self._halt, self._next_look = self._halt or why, 0
        self._tracked.wants_poll = True

    def abandon(self) -> None:
        self._tracker.cancel(self._tracked)
        self._tracker.drop(self._tracked)

    def _as_job(self, priority: int) -> Job:
        folder, job = self.files.folder, self.job
        return Job(
            argv=[*RUNNER, "task", folder.path, job.stage, str(job.attempt)],
            cwd=Path(folder.path),
            folder=Path(folder.records),
            stdout=Path(folder.log(job.stage, "out")),
            stderr=Path(folder.log(job.stage, "err")),
            name=job.name,
            token=job.token,
            tasks=job.tasks,
            resources=job.resources._replace(timeout=job.allowance.limit),
            priority=priority,
        )

    def _act(self, kinds: set[str]) -> None:
        if not self._ours:
            return self._conclude(
                [TaskEnd("interrupted", "moved", "the project was moved or copied")]
            )
        if self._halt and "halt" not in kinds:
            self.files.write("halt", self._halt, replace=False)
            kinds.add("halt")
        if "halt" in kinds:
            self._is_busy = True
            if self._is_to_be_cancelled(kinds):
                self._tracker.cancel(self._tracked)
        elif not self.job.ids:
            self._submit()
        # Such a record is the runner's word that its job is ending.
        if unsure := frozenset(kind for kind in kinds if kind.startswith("guess")):
            self._is_busy = self._age(unsure) < 20
            self._tracked.wants_poll |= self._is_busy
        statuses = self._tracked.look()
        if all(f"part-{task}" in kinds for task in range(self.job.tasks)):
            statuses = statuses or [Status("ended", "completed")] * self.job.tasks
        if statuses:
            self._observe(statuses, kinds)

    def _is_to_be_cancelled(self, kinds: set[str]) -> bool:
        """A scheduler would send a second signal, and cut the stage's `kill_grace` short."""
        if not self.job.resources.capabilities.has_scheduler or self.job.is_native:
            return True
        started = [kind[6:] for kind in kinds if kind.startswith("start-")]
        if all(f"part-{task}" in kinds for task in started):
            return True
        return self._age("halt") > _HALT_GRACE + self.job.resources.kill_grace

    def _submit(self) -> None:
        if not self._submitted:
            self._submitted = True
            self._tracker.submit(self._tracked, again=self.adopted)
        if handle := self._tracked.handle:
            self.files.write("job", job := self.job._replace(ids=handle.ids))
            self.job = job
            self._note(f"{self._tracked.backend.name} job {', '.join(handle.ids)}")
            self._show_wait("")
        elif isinstance(refusal := self._tracked.refusal, Rejected):
            self._refused(str(refusal))
        elif refusal:
            self._show_wait(f"not yet submitted: {refusal}")

    def _refused(self, words: str) -> None:
        if self.job.hardware.more_memory:
            self.halt(
                Verdict("failed", OUT_OF_MEMORY, f"out of memory, and more was refused. {words}")
            )
        else:
            self.halt(Verdict("interrupted", REJECTED, words))

    def _observe(self, statuses: list[Status], kinds: set[str]) -> None:
        if any(status.state not in ("queued", "running") for status in statuses):
            # A job writes its record and then ends, so look again after hearing of its end.
            kinds.update(self.files.kinds())
            self._is_busy = True
        if "end" in kinds:
            return
        may_be_halted = "halt" in kinds or any(own.cause == "cancelled" for own in statuses)
        halt = self.files.read_if_whole("halt", Verdict) if may_be_halted else None
        parts = [self._part(task, status, kinds, halt) for task, status in enumerate(statuses)]
        held = next((status for status in statuses if status.state == "held"), None)
        if all(parts) and held and not self._tracked.cancelled:
            # It stays in the queue, and could be released beside its retry.
            self.files.write("halt", by_status(held, self.job).verdict, replace=False)
            self._tracker.cancel(self._tracked)
        elif all(parts):
            self._conclude(list(filter(None, parts)))
        elif not halt:
            self._mind_the_queue(statuses, kinds)
        elif not any(status.state in ("running", "unknown") for status in statuses):
            self._tracker.cancel(self._tracked)

    def _part(
        self, task: int, status: Status, kinds: set[str], halt: Verdict | None
    ) -> TaskEnd | None:
        """The task's end, or None while it may still write one."""
        if f"part-{task}" in kinds and (part := self.files.read_if_whole(f"part-{task}", TaskEnd)):
            return part
        if not self._is_over(task, status):
            return None
        lock = self.files.lock(task)
        if (status.state == "unknown" or status.cause == "lost") and lock.holder(surely=True):
            return None
        # The runner has written its record, which may take a while to show here.
        recorded = status.cause == "completed" or (status.cause == "lost" and lock.read())
        if recorded and self.job.resources.capabilities.is_cluster and not halt:
            if self._age(("ended", task)) < self.job.file_timeout:
                return None
        unsure = self.files.read_if_whole(f"guess-{task}", TaskEnd)
        part = by_status(status, self.job, lock.read(), unsure)
        return part.judged(halt) if halt else part

    def _is_over(self, task: int, status: Status) -> bool:
        return status.state in ("ended", "unknown") or self._tracked.is_held_for_good(task, status)

    def _mind_the_queue(self, statuses: list[Status], kinds: set[str]) -> None:
        waiting = [s for s in statuses if s.state in ("queued", "held", "stuck")]
        stuck = next((status for status in waiting if status.state == "stuck"), None)
        limit, waited = (
            self.job.resources.queue_timeout,
            self._clock.elapsed() - self._tracked.since,
        )
        never_started = any(
            status.state == "queued" and f"start-{task}" not in kinds
            for task, status in enumerate(statuses)
        )
        reason = next((f"{s.state}: {s.reason}" for s in waiting if s.reason), "")
        if never_started and reason in ("", "queued: no match found") and waited > _DOUBT_AFTER:
            doubt = self._tracker.doubt(self.job.resources)
            reason = f"queued: {doubt}" if doubt else reason
        if stuck:
            self._refused(f"{self._tracked.backend.name} will never start it: {stuck.reason}")
        elif limit and never_started and waited > limit:
            why = f"queue timeout after {format_duration(limit)} ({reason or self._waiting_for})"
            self.halt(Verdict("failed", "queue timeout", why))
        elif not waiting or (reason and waited > 1):
            self._show_wait(reason)

    def _show_wait(self, reason: str) -> None:
        """For `snaketune status`."""
        if reason != self._waiting_for:
            self._waiting_for = reason
            with suppress(CannotWrite):
                self.files.write("wait", Wait(reason))
            if reason:
                self._note(reason)

    def _conclude(self, parts: list[TaskEnd]) -> None:
        handle = self._tracked.handle
        with suppress(OSError):
            if handle and (remarks := self._tracked.backend.remarks(handle)):
                self.files.folder.note(self.job.stage, remarks)
        self.files.conclude(self.job, parts, self._clock.now())
        self._concluded = True

    def _tidy(self, kinds: set[str]) -> None:
        self._tracker.drop(self._tracked)
        with suppress(OSError):
            self._tracked.backend.forget(self._task.handle())
            for kind in {*kinds, *(["halt"] if self._concluded else ())} - {"job", "end"}:
                if not kind.startswith("start"):
                    self.files.remove(kind)

    def _pause(self, quiet_for: float) -> float:
        """A job that will say when it ends needs few looks. Large ones are costly to look at."""
        is_child = not self.job.resources.capabilities.has_scheduler and not self.adopted
        if (self.job.bell or is_child) and not self._is_busy:
            soon = None if self.has_started else self.job.resources.queue_timeout
            return min(max(quiet_for / 2, 0.25), 60, (soon or 600) / 10)
        return max(min(quiet_for / 200, 2), min(self.job.tasks / 2000, 10), 0.05)

    def _note(self, state: str) -> None:
        self.files.folder.note(self.job.stage, f"attempt {self.job.attempt} is {state}")

    def _age(self, event: object) -> float:
        """Seconds since this was first asked about."""
        now = self._clock.elapsed()
        return now - self._first_seen.setdefault(event, now)
