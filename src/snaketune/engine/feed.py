"""A feed reads what running jobs write, tells the Tuner, and passes on its verdicts."""

from typing import Protocol

from snaketune.engine.stage_runs import StageRuns

SHORTEST_PAUSE = 0.25
_LONGEST_PAUSE = 30.0


class Feed(Protocol):
    """A reader of running jobs' output, which the engine calls whenever it is due."""

    due: float
    """When it next needs `look`."""

    def look(self, runs: StageRuns) -> None: ...


def pause_after(age: float) -> float:
    """Return the seconds until the next look at a job of this age.

    Short jobs need a prompt look. Long ones spare the file server.
    """
    return min(max(age / 8, SHORTEST_PAUSE), _LONGEST_PAUSE)
