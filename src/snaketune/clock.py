"""Time, as one object that tests and benchmarks can replace."""

import time


class Clock:
    def now(self) -> float:
        """Return the time of day, for records. It may jump, so never time a wait with it."""
        return time.time()

    def elapsed(self) -> float:
        """Return the seconds on a clock that never jumps, for timing waits."""
        return time.monotonic()
