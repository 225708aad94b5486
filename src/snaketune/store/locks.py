"""Locks that work across hosts and need no clearing.

flock may be per host or missing on NFS and Lustre, so a lock is a file that names its holder,
who touches it as a heartbeat.
"""

import fcntl
import os
import time

from snaketune.model.records import Holder
from snaketune.processes import identify, is_alive
from snaketune.store import records

BEAT_SECONDS = 5.0
STALE_SECONDS = 60.0


class Lock:
    def __init__(self, path: str) -> None:
        self.path = path
        self._key = os.urandom(6).hex()
        self._last_beat = 0.0

    def read(self) -> Holder | None:
        """Its last holder, alive or not."""
        try:
            holder = records.read_if_whole(self.path, Holder)
            return holder and holder._replace(seen=os.stat(self.path).st_mtime)
        except FileNotFoundError:
            return None

    def holder(self) -> Holder | None:
        holder = self.read()
        return holder if holder and self.is_alive(holder) else None

    def is_alive(self, holder: Holder) -> bool:
        # A copy of the folder has a copy of the file, which nobody holds.
        if holder.folder is not None and holder.folder != self._folder():
            return False
        alive = is_alive({"host": holder.host, "pid": holder.pid, "since": holder.since})
        return time.time() - holder.seen < STALE_SECONDS if alive is None else alive

    def acquire(self, spent: float = 0) -> bool:
        me = identify(os.getpid())
        mine = Holder(**me, started=time.time(), key=self._key, folder=self._folder(), spent=spent)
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
            record = records.read(self.path, Holder)
            if record is None or record.key != self._key:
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
        holder = self.read()
        return holder is not None and holder.key == self._key
