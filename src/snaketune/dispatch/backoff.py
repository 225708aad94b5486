"""Spaces out the tries at a scheduler that is busy or out of reach."""

import time
from collections.abc import Callable

_FIRST, _LONGEST = 1.0, 60.0


class Backoff:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._delay = 0.0
        self._next = 0.0

    def due(self) -> bool:
        return time.monotonic() >= self._next

    def failed(self, action: str, error: Exception) -> None:
        if not self._delay:
            self._say(f"Cannot {action} yet, and will keep trying: {error}")
        self._delay = min(max(2 * self._delay, _FIRST), _LONGEST)
        self._next = time.monotonic() + self._delay

    def succeeded(self) -> None:
        self._delay = self._next = 0.0
