"""Tells passing faults of a file system from lasting ones, and waits for them to pass.

An error while looking at a file is not a fact about that file.
"""

import errno
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from snaketune.errors import SnaketuneError

T = TypeVar("T")

PATIENCE = 900.0
"""How long a file system may be away before whoever needs it gives up."""

_PASSING = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.EHOSTDOWN}
_PASSING |= {errno.ESHUTDOWN, errno.ECONNRESET, errno.EREMOTEIO, errno.EINTR, errno.EBUSY}

_QUICK_TRIES = 3
"""So many tries are made without a pause, which is all that a stale handle needs."""
_LONGEST_PAUSE = 5

_may_wait = ContextVar("may_wait", default=True)


class CannotWrite(SnaketuneError):
    def __init__(self, path: str, error: OSError) -> None:
        fix = "Free some space" if is_disk_full(error) else "Check the folder and its permissions"
        super().__init__(f"Cannot write {path}: {error.strerror}. {fix}, then run the same again.")
        self.errno = error.errno


def is_disk_full(error: BaseException) -> bool:
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)


def is_passing(error: BaseException) -> bool:
    return getattr(error, "errno", None) in _PASSING


def without_waiting(call: Callable[[], T]) -> T:
    """Make this call with `patiently` cut to its first tries, in this thread alone."""
    token = _may_wait.set(False)
    try:
        return call()
    finally:
        _may_wait.reset(token)


def patiently(call: Callable[[], T], seconds: float = PATIENCE, for_space: bool = False) -> T:
    """Return `call()`, trying again for up to `seconds` while its error may pass.

    With `for_space`, a full disk counts as such an error.
    """
    tries = 0
    deadline = time.monotonic() + seconds
    while True:
        try:
            return call()
        except (OSError, CannotWrite) as error:
            tries += 1
            may_pass = is_passing(error) or (for_space and is_disk_full(error))
            if not may_pass:
                raise
            if tries >= _QUICK_TRIES and (time.monotonic() >= deadline or not _may_wait.get()):
                raise
        pause = min(0.02 * 2 ** min(tries, 10), _LONGEST_PAUSE)
        time.sleep(0 if tries < _QUICK_TRIES else pause)
