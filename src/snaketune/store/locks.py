"""Locks that work across hosts and need no clearing.

flock may be per host or missing on NFS and Lustre, so a lock is a file that names its holder,
who touches it as a heartbeat. Clocks differ, so what counts is whether the file's time changes.
"""

import fcntl
import os
import time
from typing import NamedTuple

from snaketune.errors import SnaketuneError
from snaketune.model.records import Holder
from snaketune.processes import identify, is_alive
from snaketune.store import records

BEAT_SECONDS = 5.0
STALE_SECONDS = 60.0
_REWRITE_SECONDS = 60.0
_GLANCE_SECONDS = 2 * BEAT_SECONDS
_MOST_SKEW = 7200.0


class _Sighting(NamedTuple):
    beat: tuple[str, float]
    since: float
    """On this process's monotonic clock."""
    has_changed: bool


_sightings: dict[str, _Sighting] = {}
_doubted: set[str] = set()


class Lock:
    def __init__(self, path: str) -> None:
        self.path = path
        self._key = os.urandom(6).hex()
        self._mine: Holder | None = None
        self._acquired = self._last_beat = self._last_write = self._last_seen = 0.0

    def read(self) -> Holder | None:
        """Its last holder, alive or not."""
        holder = records.read_if_whole(self.path, Holder)
        stat = records.stat(self.path) if holder else None
        return holder._replace(seen=stat.st_mtime) if holder and stat else None

    def holder(self, surely: bool = False) -> Holder | None:
        holder = self.read()
        return holder if holder and self.is_alive(holder, surely) else None

    def is_alive(self, holder: Holder, surely: bool = False) -> bool:
        """Whoever acts on the answer asks `surely`: one on another host then lives until it has
        been watched. To those who only show it, one that looks dead is, unless `second_look`."""
        # A copy of the folder has a copy of the file, which nobody holds.
        if holder.folder is not None and holder.folder != self._folder():
            return False
        alive = is_alive({"host": holder.host, "pid": holder.pid, "since": holder.since})
        if alive is not None:
            return alive
        now, beat, last = time.monotonic(), (holder.key, holder.seen), _sightings.get(self.path)
        if last is None or last.beat != beat:
            last = _sightings[self.path] = _Sighting(beat, now, last is not None)
        age, quiet = abs(time.time() - holder.seen), now - last.since
        if last.has_changed or age < STALE_SECONDS:
            return quiet < STALE_SECONDS
        if quiet < _GLANCE_SECONDS and age < _MOST_SKEW:
            _doubted.add(self.path)
        return surely and quiet < 1.5 * _GLANCE_SECONDS

    def has_beaten(self) -> bool:
        """Whether this process has seen the heartbeat change."""
        return self.path in _sightings and _sightings[self.path].has_changed

    def acquire(self, spent: float = 0, node: str = "", brief: bool = False) -> bool:
        me, key = identify(os.getpid()), self._key
        self._mine = mine = Holder(
            **me, started=time.time(), key=key, folder=self._folder(), spent=spent, ran=0
        )._replace(node=node, brief=brief)
        self._acquired = self._last_beat = self._last_write = self._last_seen = time.monotonic()
        if records.write(self.path, mine, replace=False, sync=False):
            return True
        # Taking over is check-then-write: flock orders that on one host, `beat` catches the rest.
        guard = os.open(os.path.dirname(self.path), os.O_RDONLY)
        try:
            try:
                fcntl.flock(guard, fcntl.LOCK_EX)
            except OSError:
                time.sleep(os.urandom(1)[0] / 1000)
            if self._is_mine():  # a write that was reported as failed got through
                return True
            # It exists, so one that cannot be seen yet is someone's.
            if not records.stat(self.path) or self.holder(surely=True):
                return False
            return records.write(self.path, mine) and self._is_mine()
        finally:
            os.close(guard)

    def beat(self, absent_for: float = 2 * STALE_SECONDS) -> bool:
        """Call this often. False once someone else has the lock, or it has been gone a while."""
        now = time.monotonic()
        if now - self._last_beat < BEAT_SECONDS or not self._mine:
            return True
        self._last_beat = now
        try:
            if (record := records.read(self.path, Holder)) is None:
                return now - self._last_seen < absent_for
            if record.key != self._mine.key:
                return False
            if now - self._last_write >= _REWRITE_SECONDS:
                self._last_write = now
                records.write(self.path, self._mine._replace(ran=now - self._acquired), sync=False)
            else:
                os.utime(self.path)
        except (OSError, SnaketuneError):
            pass  # a file server's hiccup is no reason to give up a day's work
        self._last_seen = now
        return True

    def release(self) -> None:
        if self._is_mine():
            records.remove(self.path)

    def _folder(self) -> int | None:
        stat = records.stat(os.path.dirname(self.path))
        return stat.st_ino if stat else None

    def _is_mine(self) -> bool:
        holder = self.read()
        return bool(holder and self._mine and holder.key == self._mine.key)


def second_look() -> bool:
    """Watch the locks that looked dead by this host's clock, which may be wrong. True if any
    beats after all: what was read is then to be read again."""
    locks = [Lock(path) for path in _doubted]
    deadline = time.monotonic() + _GLANCE_SECONDS
    while (still := [k for k in locks if not k.has_beaten()]) and time.monotonic() < deadline:
        time.sleep(1)
        for lock in still:
            lock.holder()
    _doubted.clear()
    return len(still) < len(locks)
