"""Leases on this machine's GPUs and CPUs.

A lease is a lock on part of a file. The kernel frees it when the last process that has the
descriptor ends, so a child that inherits it keeps it, and a killed holder needs no clean-up.
"""

import fcntl
import os
import struct
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from snaketune.devices.gpus import Gpu, memory_in_use
from snaketune.errors import SnaketuneError

BUSY_SHARE = 0.5
"""A GPU with this much of its memory in use by others is passed over."""

_UNITS = 720_720
"""The bytes to lock for a whole GPU. 1 to 16 divide it, so thirds and sevenths fit exactly."""
_FLOCK = "hhqqi4x"
"""The layout of `struct flock`: type, whence, start, length and pid."""
_MAX_POOLS = 2**40
_BYTES_PER_POOL = 2**20


class Lease(NamedTuple):
    descriptors: tuple[int, ...] = ()
    """Pass these to the child."""
    gpus: tuple[str, ...] = ()

    def release(self) -> None:
        """Give up this process's hold. A child that inherited the lease keeps it."""
        for descriptor in self.descriptors:
            os.close(descriptor)


def lease_gpus(gpus: list[Gpu], amount: float) -> Lease | None:
    """Lease `amount` of `gpus`, whole ones or a share of one. Return None if that is not free."""
    share = min(amount, 1)
    count = max(int(amount), 1)
    units = max(int(share * _UNITS + 1e-6), 1)
    in_use = None
    taken: dict[str, int] = {}
    with ExitStack() as opened:
        for gpu in gpus:
            descriptor = _open(f"gpu-{gpu.id.replace('/', '_')}")
            opened.callback(os.close, descriptor)
            shared = _end_of_other_lock(descriptor, 0, _UNITS) is not None
            if shared and share == 1:
                continue
            # Look before locking: to others, even a brief lock marks the memory in use as ours.
            in_use = in_use or memory_in_use(gpus)
            # Memory on a GPU that we already share is partly ours, so ask only for some room.
            has_room = in_use[gpu.id] < (1 - share / 2 if shared else BUSY_SHARE)
            if has_room and _lock_any_range(descriptor, units, _UNITS):
                taken[gpu.id] = descriptor
                if len(taken) == count:
                    return Lease(tuple(map(os.dup, taken.values())), tuple(taken))
    return None


def lease_cpus(pool: str, cores: int, amount: int) -> Lease | None:
    """Lease `amount` of the `cores` CPUs that the jobs of `pool` share, or return None."""
    if sys.platform != "linux":
        raise SnaketuneError("Local jobs need Linux. Use a Linux machine or container.")
    # Pools share one file per user, far apart in it, so that no file is left behind per sweep.
    base = int(pool, 16) % _MAX_POOLS * _BYTES_PER_POOL
    descriptor = _open(f"cpus-{os.getuid()}")
    missing = min(amount, cores)
    for core in range(cores):
        if _lock(descriptor, base + core, 1):
            missing -= 1
        if not missing:
            return Lease((descriptor,))
    os.close(descriptor)
    return None


def _open(name: str) -> int:
    # Not TMPDIR, which differs between users and jobs.
    folder = Path(os.environ.get("SNAKETUNE_LEASE_DIR", "/tmp/snaketune-leases"))
    path = folder / name
    try:
        # Another user may be between making the file or its folder and opening it to everyone.
        for _ in range(10):
            with suppress(PermissionError):
                return _open_for_all(path)
            time.sleep(0.05)
        return _open_for_all(path)
    except OSError as error:
        raise SnaketuneError(
            f"Cannot open the lease file {path}: {error.strerror}. Make its folder writable "
            "for everyone, or point SNAKETUNE_LEASE_DIR at a local folder that is."
        ) from None


def _open_for_all(path: Path) -> int:
    """Open a lease file, first making it and its folder writable for every user if need be."""
    flags = os.O_RDWR | os.O_NOFOLLOW
    # O_CREAT is refused for another user's file in a sticky folder, so try without it first.
    with suppress(FileNotFoundError):
        descriptor = os.open(path, flags)
        with suppress(OSError):
            os.utime(descriptor)  # cleaners of /tmp remove old files, locked or not
        return descriptor
    with suppress(FileExistsError):
        path.parent.mkdir(parents=True)
        path.parent.chmod(0o1777)
    with suppress(FileExistsError):
        descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL)
        os.fchmod(descriptor, 0o666)
        return descriptor
    return os.open(path, flags)


def _lock_any_range(descriptor: int, length: int, limit: int) -> bool:
    """Lock the first `length` free bytes in a row below `limit`. Return False if there are none."""
    start = 0
    while start + length <= limit:
        if _lock(descriptor, start, length):
            return True
        start = _end_of_other_lock(descriptor, start, length) or start
    return False


def _lock(descriptor: int, start: int, length: int) -> bool:
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _request(start, length))
    except (BlockingIOError, PermissionError):
        return False
    return True


def _end_of_other_lock(descriptor: int, start: int, length: int) -> int | None:
    """Return where a lock that overlaps these bytes ends, or None if they are free."""
    answer = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _request(start, length))
    kind, _, other_start, other_length, _ = struct.unpack(_FLOCK, answer)
    return None if kind == fcntl.F_UNLCK else int(other_start + (other_length or _UNITS))


def _request(start: int, length: int) -> bytes:
    return struct.pack(_FLOCK, fcntl.F_WRLCK, os.SEEK_SET, start, length, 0)
