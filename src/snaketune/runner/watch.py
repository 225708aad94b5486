"""Waits on a user's command while minding its time limit, its lock and requests to stop."""

import os
import select
import signal
import time
from collections.abc import Callable, Mapping

from snaketune.backends.registry import node_of
from snaketune.faults import is_passing
from snaketune.model.ends import TaskEnd, Verdict
from snaketune.model.records import OUT_OF_MEMORY, SHARED_RESULTS, SILENCE, SUPERSEDED, JobRecord
from snaketune.policy.endings import at_the_allocations_end, by_exit_code, out_of_time
from snaketune.runner import machine
from snaketune.runner.group import Group
from snaketune.runner.meter import Meter
from snaketune.store import records
from snaketune.store.folder import AttemptFiles, TrialFolder
from snaketune.store.locks import Lock
from snaketune.units import format_duration

_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)
_TERMINATED = (-signal.SIGTERM, 128 + signal.SIGTERM)
_NEVER = float("inf")
_LONGEST_SITE_GRACE = 3600.0
"""A scheduler that has sent SIGTERM sends SIGKILL in its own time, which is below this."""
_LONG_RUN_SECONDS = 2.0
"""A task that has run for this long has time to spare for imports."""


class Stopped(Exception):
    """The task ends now, for a reason other than its command's exit."""

    def __init__(self, end: TaskEnd) -> None:
        self.end = end


class Watch:
    """Runs a task's commands, one at a time, and raises Stopped when the task must end.

    It takes over this process's signals. Its handlers only set a flag, or pass a signal on and
    log that. `check` acts on the flag, so no signal cuts a write short.
    """

    def __init__(
        self, files: AttemptFiles, job: JobRecord, lock: Lock, on_long_run: Callable[[], None]
    ) -> None:
        """`on_long_run` is called once, when the task has run for a couple of seconds."""
        self._files = files
        self._job = job
        self._folder = files.folder
        """Where the command writes."""
        self._lock = lock
        self._on_long_run: Callable[[], None] | None = on_long_run
        self._group: Group | None = None
        self.meter = Meter(job)

        self._started = time.monotonic()
        self._next_look = self._started
        self._next_shared_logs_check = self._started + 2
        self._next_steps_check = self._started + 0.5
        self._deadline = _NEVER
        self._warn_at = _NEVER
        self._silent_since = self._started
        self._output_stamps: list[object] = []

        self._terminated = False
        """Whether this process has been sent SIGTERM or SIGINT."""
        self._is_halted = False
        """Whether the driver has asked for the end, by a halt record."""
        self.warned = False
        """Whether the command was told that its job is about to end, and heard it."""
        self.end_at_deadline = out_of_time(job)

        self._node = node_of(job.resources.backend)
        self._has_scheduler = job.resources.capabilities.has_scheduler
        self._has_steps = bool(self._node.step_launcher) and self._node.step_launcher in job.script
        self._oom_kills = machine.oom_kills() if self._has_scheduler else 0

        # Each signal writes to this pipe, and so ends `_pause`. That is all that SIGCHLD does.
        self._wakeup, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_terminate)
        # The command's own `scancel --signal` or a site's warning may reach the runner too.
        for number in (signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, self._pass_on)

    def move_to(self, folder: TrialFolder, job: JobRecord) -> None:
        """Watch the files of this job, which is one case of the attempt."""
        self._folder = folder
        self._job = job
        launcher = self._node.step_launcher
        self._has_steps = bool(launcher) and launcher in job.script

    def start_clock(self, spent: float) -> None:
        """Set the deadline. `spent` is what this attempt ran before the scheduler requeued it."""
        self._started = time.monotonic()
        self._set_own_limit(spent)
        hand_over = self._node.hand_over()
        if hand_over and self._started + hand_over.stop_in < self._deadline:
            self._deadline = self._started + hand_over.stop_in
            self.end_at_deadline = at_the_allocations_end(self._job)
            if self._job.resources.warn_signal:
                self._warn_at = self._started + hand_over.warn_in

    def _set_own_limit(self, spent: float) -> None:
        allowance = self._job.allowance
        if not allowance.limit:
            return
        if not allowance.continues:
            self._deadline = self._started + allowance.limit - spent
            return

        # The limit is this job's walltime, after which the stage goes on in another job.
        left = allowance.limit
        by_scheduler = self._node.seconds_left()
        if by_scheduler and 0 < by_scheduler < left:
            left = by_scheduler
        self._deadline = self._started + left
        if warn_signal := self._job.resources.warn_signal:
            lead = warn_signal[1]
            self._warn_at = self._deadline - (lead if lead < left else left / 2)

    def start(self, script: str, env: Mapping[str, str], pass_fds: Mapping[int, int]) -> None:
        """Start a command, in place of any earlier one."""
        self.close()
        self.made_progress()
        self.check()
        self._group = Group(script, env, pass_fds)

    def made_progress(self) -> None:
        """Note a sign of life that leaves nothing in the logs."""
        self._silent_since = time.monotonic()

    def wait(self, descriptor: int | None = None) -> int | None:
        """Return the command's exit code, or None once `descriptor` has something to read."""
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
        """Return what an exit code means, or raise Stopped if the job itself is being ended."""
        if code and self._has_scheduler and machine.oom_kills() > self._oom_kills:
            return TaskEnd("failed", OUT_OF_MEMORY, OUT_OF_MEMORY)
        self._await_own_signal(code)
        if self._terminated:
            self.check()
        if self._has_steps and (preemption := self._node.preemption()):
            raise Stopped(TaskEnd("interrupted", "preempted", preemption))
        if code == 0:
            records.waits_for_space = True
            return TaskEnd("done")
        return by_exit_code(code)._replace(unsure=code in _KILLED and self._has_scheduler)

    def _await_own_signal(self, code: int) -> None:
        """Wait a moment for a SIGTERM, before the exit code is believed.

        A scheduler that ends a job signals the command and us alike, and the command may be
        quicker.
        """
        if code in _KILLED + _TERMINATED:
            self._await_sigterm(0.5)
        elif self._has_scheduler:
            self._await_sigterm(0.02)

    def rule_out_a_signal(self) -> None:
        """Raise Stopped if the scheduler has sent the command a SIGTERM that is yet to reach us."""
        self._await_sigterm(self._node.signal_spread)
        if self._terminated:
            self.check()

    @property
    def was_signalled_too(self) -> bool:
        """Whether the scheduler may have sent the command the SIGTERM that it has sent us."""
        return self._terminated and self._node.signal_spread > 0

    def _await_sigterm(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while not self._terminated and (left := until - time.monotonic()) > 0:
            time.sleep(min(left, 0.01))

    def wait_for(self, condition: Callable[[], object]) -> bool:
        """Return whether the condition holds within the time that a file may take to show."""
        until = time.monotonic() + self._job.file_timeout
        while not condition():
            if time.monotonic() > until:
                return False
            self.check()
            time.sleep(0.1)
        return True

    def command_ended(self) -> None:
        """Lift the time limits, since the wait for a command's files does not count."""
        self._deadline = _NEVER
        self._warn_at = _NEVER
        self._silent_since = _NEVER

    def check(self) -> None:
        """Raise Stopped if the task must end now, and send the warning when that is due."""
        now = time.monotonic()
        if self._terminated or now >= self._next_look:
            # Long jobs look seldom, to spare the file server.
            self._next_look = now + min(max((now - self._started) / 20, 0.1), 2.5)
            self._look(now)
        if self._terminated:
            raise Stopped(TaskEnd("interrupted", "terminated", "it was sent SIGTERM", unsure=True))
        if now >= self._deadline:
            raise Stopped(self.end_at_deadline)
        if now >= self._warn_at and self._group and self._job.resources.warn_signal:
            self._warn_at = _NEVER
            name = self._job.resources.warn_signal[0]
            was_heard = self._group.warn(signal.Signals[name])
            self.warned |= was_heard
            heard = "sent" if was_heard else "no process handles"
            self._files.folder.note(self._files.stage, f"the walltime is near: {heard} {name}")

    def stop_command(self) -> None:
        """Send the command one SIGTERM, and SIGKILL after the stage's grace or the scheduler's."""
        if group := self._group:
            grace = self._job.resources.kill_grace
            if self._terminated and not self._is_halted and self._has_scheduler:
                grace = max(grace, _LONGEST_SITE_GRACE)
            if not group.was_signalled(wait=self._node.signal_spread if self._terminated else 0):
                launcher = self._node.step_launcher
                steps = group.pids_of(launcher) if launcher else []
                if steps:
                    self._node.terminate_steps()
                group.ask_to_end(but=steps)
            group.await_end(grace, meanwhile=self._lock.beat)
        self.close()

    def close(self) -> None:
        """Kill whatever is left of the command."""
        if self._group:
            self._group.close()
            self._group = None

    def _look(self, now: float) -> None:
        """Read the attempt's records, renew the lock, and make the other periodic checks."""
        patience = records.patience
        records.patience = 0  # the limits and signals come first
        try:
            kinds = self._files.kinds()
            if "halt" in kinds and (request := self._files.read_if_whole("halt", Verdict)):
                self._is_halted = True
                raise Stopped(TaskEnd(*request))
            if "end" in kinds or not self._lock.beat():
                raise Stopped(TaskEnd("interrupted", SUPERSEDED, SUPERSEDED, unsure=True))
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
        if self._group:
            self.meter.mind(now)
        self._notice_steps(now)

    def _notice_steps(self, now: float) -> None:
        """Find out whether the command starts steps, which a script that it calls may do."""
        launcher = self._node.step_launcher
        if launcher and self._group and not self._has_steps and now >= self._next_steps_check:
            self._next_steps_check = now + min(max((now - self._started) / 5, 1), 10)
            self._has_steps = bool(self._group.pids_of(launcher))

    def _mind_shared_logs(self, now: float) -> None:
        """Stop if other trials write to this one's logs, before hours of them are mixed up."""
        job = self._job
        reads_logs = job.outputs.results or job.outputs.progress
        if not (job.folders.shares_project and reads_logs) or now < self._next_shared_logs_check:
            return
        from snaketune.store.source_files import why_shared

        self._next_shared_logs_check = now + max(now - self._started, 5)
        if reason := why_shared(self._folder, job):
            raise Stopped(TaskEnd("interrupted", SHARED_RESULTS, reason))

    def _mind_silence(self, now: float) -> None:
        """Stop if neither the output nor the progress has changed for `silence_timeout`."""
        limit = self._job.resources.silence_timeout
        if not limit or not self._group or now < self._silent_since:
            return
        from snaketune.store.curves import signs_of_progress

        stamps = signs_of_progress(self._folder, self._job)
        stamps += [(stat.st_size, stat.st_mtime_ns) for stat in map(os.fstat, (1, 2))]
        if stamps != self._output_stamps:
            self._output_stamps = stamps
            self._silent_since = now
        elif now - self._silent_since > limit:
            why = f"no output and no progress for {format_duration(limit)}"
            raise Stopped(TaskEnd("failed", SILENCE, why))

    def _pause(self, watched: list[int]) -> None:
        """Sleep until the next check is due, a signal comes, or a descriptor can be read."""
        seconds = min(self._next_look, self._deadline, self._warn_at) - time.monotonic()
        readable, _, _ = select.select([self._wakeup, *watched], [], [], max(seconds, 0))
        if self._wakeup in readable:
            os.read(self._wakeup, 4096)

    def _on_terminate(self, *_: object) -> None:
        self._terminated = True

    def _pass_on(self, number: int, _: object) -> None:
        was_heard = self._group and self._group.warn(number)
        warn_signal = self._job.resources.warn_signal
        can_go_on = self.end_at_deadline.outcome == "continued"  # or else it gets no warning
        if was_heard and warn_signal and can_go_on and number == signal.Signals[warn_signal[0]]:
            self.warned = True
            self._files.folder.note(self._files.stage, f"the job was sent {warn_signal[0]}")
