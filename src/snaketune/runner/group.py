"""The processes of a user's command: started as one group, and ended as one."""

import os
import signal
import time
from collections.abc import Mapping

from snaketune.processes import stat_fields

_GRACE_SECONDS = 10.0
# The guard leads the group. When the runner dies, however it dies, its pipe closes.
_GUARD = "trap '' TERM INT HUP USR1 USR2; read line; kill -s KILL 0"


class Group:
    def __init__(self, script: str, env: Mapping[str, str], pass_fds: Mapping[int, int]) -> None:
        """`pass_fds` maps a descriptor's number in bash to one of ours."""
        watched, self._lifeline = os.pipe()
        dup = os.POSIX_SPAWN_DUP2
        self._guard = os.posix_spawn(
            "/bin/sh", ["sh", "-c", _GUARD], {}, file_actions=[(dup, watched, 0)], setpgroup=0
        )
        os.close(watched)
        # The guard keeps the leases. A daemon that the command leaves behind must not.
        closed = [(os.POSIX_SPAWN_CLOSE, fd) for fd in _inherited() if fd not in pass_fds.values()]
        self.pid = os.posix_spawnp(
            "bash",
            ["bash", "-c", script, "bash"],
            env,
            file_actions=[*closed, *((dup, ours, theirs) for theirs, ours in pass_fds.items())],
            setpgroup=self._guard,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT),
        )
        self._code: int | None = None

    def poll(self) -> int | None:
        """The exit code, negative for a signal, or None while it runs."""
        if self._code is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self._code = os.waitstatus_to_exitcode(status) if pid else None
        return self._code

    def warn(self, number: int) -> bool:
        """Signal the processes that handle this signal. It would kill the others, such as tee."""
        listeners = [pid for pid in self._members() if _handles(pid, number)]
        for pid in listeners:
            _kill(pid, number)
        return bool(listeners)

    def stop(self) -> None:
        """Ask, wait a little, then insist."""
        members = self._members()
        for pid in members:
            _kill(pid, signal.SIGTERM)
        deadline = time.monotonic() + _GRACE_SECONDS
        while (members := list(filter(_is_running, members))) and time.monotonic() < deadline:
            time.sleep(0.02)
        for pid in members:
            _kill(pid, signal.SIGKILL)
        self.close()

    def close(self) -> None:
        """Kill whatever the command left in the background."""
        if self._guard:
            _kill(-self._guard, signal.SIGKILL)
            os.waitpid(self._guard, 0)
            os.close(self._lifeline)
            self._guard = 0

    def _members(self) -> list[int]:
        """The group, and its descendants that have left it, as torchrun's workers do."""
        members, children = [], dict[int, list[int]]()
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            try:
                _, parent, group, *_ = stat_fields(pid)
            except (OSError, ValueError):
                continue
            if int(group) != self._guard:
                children.setdefault(int(parent), []).append(pid)
            elif pid != self._guard:
                members.append(pid)
        for pid in members:
            members += children.get(pid, [])
        return members


def _inherited() -> list[int]:
    found = []
    for fd in map(int, os.listdir("/proc/self/fd")):
        try:
            if fd > 2 and os.get_inheritable(fd):
                found.append(fd)
        except OSError:
            continue  # the listing's own
    return found


def _is_running(pid: int) -> bool:
    try:
        return stat_fields(pid)[0] != b"Z"
    except (OSError, IndexError):
        return False


def _handles(pid: int, number: int) -> bool:
    try:
        with open(f"/proc/{pid}/status") as file:
            caught = next(line for line in file if line.startswith("SigCgt:"))
    except (OSError, StopIteration):
        return False
    return bool(int(caught.split()[1], 16) >> (number - 1) & 1)


def _kill(pid: int, number: int) -> None:
    try:  # noqa: SIM105  (contextlib is slow to import)
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        pass
