"""Time, as one object that tests and benchmarks can replace."""

import time


class Clock:
    def now(self) -> float:
        """For records, and never for a wait: it may jump."""
        return time.time()

    def elapsed(self) -> float:
        return time.monotonic()
