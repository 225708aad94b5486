"""Locks that work across hosts and need no clearing.

flock may be per host or missing on NFS and Lustre, so a lock is a file that names its holder,
who touches it as a heartbeat.
"""

import fcntl
import os
import time
from typing import cast

from snaketune.processes import Process, identify, is_alive
from snaketune.store import records
from snaketune.store.records import Record

BEAT_SECONDS = 5.0
STALE_SECONDS = 60.0


class Lock:
    def __init__(self, path: str) -> None:
        self.path = path
        self._key = os.urandom(6).hex()
        self._last_beat = 0.0

    def read(self) -> Record | None:
        """What its last holder wrote, with the time of the last heartbeat as `seen`."""
        try:
            record = records.read(self.path, "host", "pid", "since", "started")
            return record and {**record, "seen": os.stat(self.path).st_mtime}
        except (records.Damaged, FileNotFoundError):
            return None

    def holder(self) -> Record | None:
        """Its holder, if that is alive."""
        record = self.read()
        # A copy of the folder has a copy of the file, which nobody holds.
        if record is None or record.get("folder", self._folder()) != self._folder():
            return None
        alive = is_alive(cast(Process, record))
        if alive is None:
            alive = time.time() - record["seen"] < STALE_SECONDS
        return record if alive else None

    def acquire(self, **details: object) -> bool:
        mine = {**identify(os.getpid()), "started": time.time(), "key": self._key, **details}
        mine["folder"] = self._folder()
        self._last_beat = time.monotonic()
        if records.write(self.path, mine, replace=False, sync=False):
            return True
        # Taking over is check-then-write: flock orders that on one host, `beat` catches the rest.
        guard = os.open(os.path.dirname(self.path), os.O_RDONLY)
        try:
            try:
                fcntl.flock(guard, fcntl.LOCK_EX)
            except OSError:
                time.sleep(os.urandom(1)[0] / 1000)
            return self.holder() is None and records.write(self.path, mine) and self._is_mine()
        finally:
            os.close(guard)

    def beat(self) -> bool:
        """Call this often. False once the lock is gone or someone else has it."""
        if time.monotonic() - self._last_beat < BEAT_SECONDS:
            return True
        self._last_beat = time.monotonic()
        try:
            record = records.read(self.path)
            if record is None or record.get("key") != self._key:
                return False
            os.utime(self.path)
        except (OSError, records.Damaged):
            pass  # a file server's hiccup is no reason to give up a day's work
        return True

    def release(self) -> None:
        if self._is_mine():
            os.unlink(self.path)

    def _folder(self) -> int:
        return os.stat(os.path.dirname(self.path)).st_ino

    def _is_mine(self) -> bool:
        return (self.read() or {}).get("key") == self._key
