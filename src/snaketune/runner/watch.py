"""Waits on a user's command while minding its time limit, its lock and requests to stop."""

import os
import select
import signal
import time
from collections.abc import Callable, Mapping

from snaketune.model.records import OUT_OF_MEMORY, End, JobRecord
from snaketune.policy.endings import by_exit_code, out_of_time
from snaketune.runner.group import Group
from snaketune.store.folder import AttemptFiles
from snaketune.store.locks import Lock

_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)
_TERMINATED = (-signal.SIGTERM, 128 + signal.SIGTERM)


class Stopped(Exception):
    """The task ends now, for a reason other than its command's exit."""

    def __init__(self, end: End) -> None:
        self.end = end


class Watch:
    def __init__(self, files: AttemptFiles, job: JobRecord, lock: Lock) -> None:
        self._files, self._job, self._lock = files, job, lock
        self._group: Group | None = None
        self._started = self._next_look = time.monotonic()
        self._deadline = self._warn_at = float("inf")
        self._terminated = False
        self._oom_kills = 0 if job.resources.backend == "local" else _oom_kills()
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
        if job.limit:
            self._deadline = self._started + job.limit - (0 if job.continues else spent)
        if job.limit and job.continues and job.resources.warn_signal:
            lead = job.resources.warn_signal[1]
            self._warn_at = self._deadline - (lead if lead < job.limit else job.limit / 2)

    def start(self, script: str, env: Mapping[str, str], pass_fds: Mapping[int, int]) -> None:
        self.close()
        self.check()
        self._group = Group(script, env, pass_fds)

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

    def judge(self, code: int) -> End:
        """What an exit code means. A scheduler that ends a job signals the command and us alike,
        and the command may be quicker: so wait a moment before believing the code."""
        local = self._job.resources.backend == "local"
        if code in _KILLED and not local and _oom_kills() > self._oom_kills:
            return End("failed", OUT_OF_MEMORY, OUT_OF_MEMORY)
        moment = 0.5 if code in _KILLED + _TERMINATED else 0 if local else 0.02
        until = time.monotonic() + moment
        while not self._terminated and (left := until - time.monotonic()) > 0:
            time.sleep(min(left, 0.01))
        if self._terminated:
            self.check()
        if code == 0:
            return End("done")
        return by_exit_code(code)._replace(unsure=code in _KILLED and not local)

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
        self._deadline = self._warn_at = float("inf")

    def check(self) -> None:
        now = time.monotonic()
        if self._terminated or now >= self._next_look:
            # Long jobs look seldom, to spare the file server.
            self._next_look = now + min(max((now - self._started) / 20, 0.1), 3)
            kinds = self._files.kinds()
            if "halt" in kinds and (request := self._files.read_if_whole("halt", End)):
                raise Stopped(request)
            if "end" in kinds or not self._lock.beat():
                raise Stopped(End("interrupted", "superseded", "superseded", unsure=True))
        if self._terminated:
            raise Stopped(End("interrupted", "terminated", "it was sent SIGTERM", unsure=True))
        if now >= self._deadline:
            raise Stopped(out_of_time(self._job))
        if now >= self._warn_at and self._group and self._job.resources.warn_signal:
            self._warn_at = float("inf")
            name = self._job.resources.warn_signal[0]
            self.warned = self._group.warn(signal.Signals[name])
            heard = "sent" if self.warned else "no process handles"
            self._files.folder.note(self._files.stage, f"the walltime is near: {heard} {name}")

    def stop_command(self) -> None:
        if self._group:
            self._group.stop()
            self._group = None

    def close(self) -> None:
        if self._group:
            self._group.close()
            self._group = None

    def _pause(self, watched: list[int]) -> None:
        seconds = min(self._next_look, self._deadline, self._warn_at) - time.monotonic()
        if self._wakeup in select.select([self._wakeup, *watched], [], [], max(seconds, 0))[0]:
            os.read(self._wakeup, 4096)

    def _on_terminate(self, *_: object) -> None:
        self._terminated = True

    def _pass_on(self, number: int, _: object) -> None:
        if self._group:
            self._group.warn(number)


def _oom_kills() -> int:
    """How often the kernel has killed for memory in this job's cgroup, where there is one."""
    total = 0
    try:
        with open("/proc/self/cgroup") as file:
            groups = [line.rstrip("\n").split(":", 2) for line in file]
        for _, controllers, path in groups:
            if path != "/" and controllers in ("", "memory"):
                name = "memory.oom_control" if controllers else "memory.events"
                if os.path.exists(counters := f"/sys/fs/cgroup/{controllers}{path}/{name}"):
                    with open(counters) as file:
                        total += sum(int(n[9:]) for n in file if n.startswith("oom_kill "))
    except (OSError, ValueError):
        pass
    return total
