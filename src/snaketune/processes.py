"""Tells whether a process is still the one that it was, across restarts and reused ids."""

import os
from typing import TypedDict


class Process(TypedDict):
    host: str
    pid: int
    since: str
    """The boot and the start time, where the system tells them."""


def hostname() -> str:
    return os.uname().nodename


def identify(pid: int) -> Process:
    return {"host": hostname(), "pid": pid, "since": _since(pid) or ""}


def is_alive(process: Process) -> bool | None:
    """None for a process on another host."""
    if process["host"] != hostname():
        return None
    since = _since(process["pid"])
    return since is not None and since == process["since"]


def threads_of_this_user() -> int:
    """What `ulimit -u` counts."""
    count = 0
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            if os.stat(f"/proc/{pid}").st_uid == os.getuid():
                count += int(stat_fields(int(pid))[17])
        except (OSError, IndexError):
            continue
    return count


def stat_fields(pid: int) -> list[bytes]:
    """Of /proc/PID/stat, from the state onward."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()


def _since(pid: int) -> str | None:
    try:
        if not os.path.isdir("/proc/self"):
            os.kill(pid, 0)
            return ""
        fields = stat_fields(pid)
        with open("/proc/sys/kernel/random/boot_id") as file:
            return None if fields[0] == b"Z" else f"{file.read(8)}/{int(fields[19])}"
    except (OSError, IndexError):
        return None
