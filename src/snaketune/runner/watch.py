"""Waits on a user's command while minding its time limit, its lock and requests to stop."""

import os
import select
import signal
import time
from collections.abc import Callable, Mapping

from snaketune.backends.registry import node_of
from snaketune.faults import is_passing
from snaketune.model.ends import TaskEnd, Verdict
from snaketune.model.records import OUT_OF_MEMORY, SHARED_RESULTS, SILENCE, JobRecord
from snaketune.policy.endings import by_exit_code, out_of_time
from snaketune.runner import machine
from snaketune.runner.group import Group
from snaketune.store import records
from snaketune.store.folder import AttemptFiles
from snaketune.store.locks import Lock
from snaketune.units import format_duration

_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)
_TERMINATED = (-signal.SIGTERM, 128 + signal.SIGTERM)
_LONGEST_SITE_GRACE = 3600.0
_LONG_RUN_SECONDS = 2.0
"""A task that has run for this long has time to spare for imports."""


class Stopped(Exception):
    """The task ends now, for a reason other than its command's exit."""

    def __init__(self, end: TaskEnd) -> None:
        self.end = end


class Watch:
    def __init__(
        self, files: AttemptFiles, job: JobRecord, lock: Lock, on_long_run: Callable[[], None]
    ) -> None:
        self._on_long_run: Callable[[], None] | None = on_long_run
        self._files = files
        self._job = job
        self._lock = lock
        self._group: Group | None = None
        self._started = self._next_look = time.monotonic()
        self._next_search = self._started + 2
        self._next_census = self._started + 0.5
        self._deadline = self._warn_at = float("inf")
        self._terminated = self._is_halted = False
        self._node = node_of(job.resources.backend)
        self._has_scheduler = job.resources.capabilities.has_scheduler
        self._has_steps = bool(self._node.step_launcher) and self._node.step_launcher in job.script
        self._silent_since = self._started
        self._sizes = list[object]()
        self._oom_kills = machine.oom_kills() if self._has_scheduler else 0
        self.warned = False
        """Whether the command was told that its job is about to end, and heard it."""
        self._wakeup, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_terminate)
        # The command's own `scancel --signal` or a site's warning may reach the runner too.
        for number in (signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, self._pass_on)

    def start_clock(self, spent: float) -> None:
        """`spent` is what this attempt ran before the scheduler requeued it."""
        job = self._job
        self._started = time.monotonic()
        if not job.allowance.limit:
            return
        left = job.allowance.limit - (0 if job.allowance.continues else spent)
        if job.allowance.continues:
            real = self._node.seconds_left()
            left = real if real and 0 < real < left else left
        self._deadline = self._started + left
        if job.allowance.continues and job.resources.warn_signal:
            lead = job.resources.warn_signal[1]
            self._warn_at = self._deadline - (lead if lead < left else left / 2)

    def start(self, script: str, env: Mapping[str, str], pass_fds: Mapping[int, int]) -> None:
        self.close()
        self.made_progress()
        self.check()
        self._group = Group(script, env, pass_fds)

    def made_progress(self) -> None:
        """A sign of life that leaves nothing in the logs."""
        self._silent_since = time.monotonic()

    def wait(self, descriptor: int | None = None) -> int | None:
        """The command's exit code, or None once `descriptor` has something to read."""
        assert self._group
        watched = [] if descriptor is None else [descriptor]
        while True:
            code = self._group.poll()
            if watched and select.select(watched, [], [], 0)[0]:
                return None
            if code is not None:
                return code
            self.check()
            self._pause(watched)

    def judge(self, code: int) -> TaskEnd:
        """What an exit code means. A scheduler that ends a job signals the command and us alike,
        and the command may be quicker: so wait a moment before believing the code."""
        if code and self._has_scheduler and machine.oom_kills() > self._oom_kills:
            return TaskEnd("failed", OUT_OF_MEMORY, OUT_OF_MEMORY)
        moment = 0.5 if code in _KILLED + _TERMINATED else 0.02 if self._has_scheduler else 0
        until = time.monotonic() + moment
        while not self._terminated and (left := until - time.monotonic()) > 0:
            time.sleep(min(left, 0.01))
        if self._terminated:
            self.check()
        if self._has_steps and (preemption := self._node.preemption()):
            raise Stopped(TaskEnd("interrupted", "preempted", preemption))
        if code == 0:
            records.waits_for_space = True
            return TaskEnd("done")
        return by_exit_code(code)._replace(unsure=code in _KILLED and self._has_scheduler)

    def wait_for(self, condition: Callable[[], object]) -> bool:
        """Look again and again, for as long as a file may take to show."""
        until = time.monotonic() + self._job.file_timeout
        while not condition():
            if time.monotonic() > until:
                return False
            self.check()
            time.sleep(0.1)
        return True

    def command_ended(self) -> None:
        """Waiting for its files does not count against the command's time."""
        self._deadline = self._warn_at = self._silent_since = float("inf")

    def check(self) -> None:
        now = time.monotonic()
        if self._terminated or now >= self._next_look:
            # Long jobs look seldom, to spare the file server.
            self._next_look = now + min(max((now - self._started) / 20, 0.1), 2.5)
            self._look(now)
        if self._terminated:
            raise Stopped(TaskEnd("interrupted", "terminated", "it was sent SIGTERM", unsure=True))
        if now >= self._deadline:
            raise Stopped(out_of_time(self._job))
        if now >= self._warn_at and self._group and self._job.resources.warn_signal:
            self._warn_at = float("inf")
            name = self._job.resources.warn_signal[0]
            self.warned = self._group.warn(signal.Signals[name])
            heard = "sent" if self.warned else "no process handles"
            self._files.folder.note(self._files.stage, f"the walltime is near: {heard} {name}")

    def stop_command(self) -> None:
        """One SIGTERM, and SIGKILL after the stage's grace, or after the scheduler's."""
        if group := self._group:
            grace = self._job.resources.kill_grace
            if self._terminated and not self._is_halted and self._has_scheduler:
                grace = max(grace, _LONGEST_SITE_GRACE)
            if not group.was_signalled(wait=self._node.signal_spread if self._terminated else 0):
                launcher = self._node.step_launcher
                steps = group.runs(launcher) if launcher else []
                if steps:
                    self._node.terminate_steps()
                group.ask_to_end(but=steps)
            group.await_end(grace, meanwhile=self._lock.beat)
        self.close()

    def close(self) -> None:
        if self._group:
            self._group.close()
            self._group = None

    def _look(self, now: float) -> None:
        patience, records.patience = records.patience, 0  # the limits and signals come first
        try:
            kinds = self._files.kinds()
            if "halt" in kinds and (request := self._files.read_if_whole("halt", Verdict)):
                self._is_halted = True
                raise Stopped(TaskEnd(*request))
            if "end" in kinds or not self._lock.beat():
                raise Stopped(TaskEnd("interrupted", "superseded", "superseded", unsure=True))
            self._mind_silence(now)
            self._mind_shared_logs(now)
        except OSError as error:
            if not is_passing(error):
                raise
        finally:
            records.patience = patience
        if self._on_long_run and self._group and now - self._started >= _LONG_RUN_SECONDS:
            self._on_long_run()
            self._on_long_run = None
        launcher = self._node.step_launcher
        if launcher and self._group and not self._has_steps and now >= self._next_census:
            self._next_census = now + min(max((now - self._started) / 5, 1), 10)
            self._has_steps = bool(self._group.runs(launcher))

    def _mind_shared_logs(self, now: float) -> None:
        """Better now than when hours of trainings have been mixed up."""
        job = self._job
        if (
            job.folders.shares_project
            and (job.outputs.results or job.outputs.progress)
            and now >= self._next_search
        ):
            from snaketune.store.source_files import why_shared

            self._next_search = now + max(now - self._started, 5)
            if reason := why_shared(self._files.folder, job):
                raise Stopped(TaskEnd("interrupted", SHARED_RESULTS, reason))

    def _mind_silence(self, now: float) -> None:
        limit = self._job.resources.silence_timeout
        if not limit or not self._group or now < self._silent_since:
            return
        from snaketune.store.curves import files_of

        stats = [
            os.fstat(1),
            os.fstat(2),
            *map(records.stat, files_of(self._files.folder, self._job)),
        ]
        sizes: list[object] = [stat and (stat.st_size, stat.st_mtime_ns) for stat in stats]
        if sizes != self._sizes:
            self._sizes = sizes
            self._silent_since = now
        elif now - self._silent_since > limit:
            why = f"no output and no progress for {format_duration(limit)}"
            raise Stopped(TaskEnd("failed", SILENCE, why))

    def _pause(self, watched: list[int]) -> None:
        seconds = min(self._next_look, self._deadline, self._warn_at) - time.monotonic()
        if self._wakeup in select.select([self._wakeup, *watched], [], [], max(seconds, 0))[0]:
            os.read(self._wakeup, 4096)

    def _on_terminate(self, *_: object) -> None:
        self._terminated = True

    def _pass_on(self, number: int, _: object) -> None:
        if self._group:
            self._group.warn(number)
