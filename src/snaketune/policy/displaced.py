"""Finds work that would count again after an edit of the stages, although its files are gone.

A stage's attempt is void while an earlier stage has a newer one. If that earlier stage is taken
out, the attempt seems to stand again. But its files went to previous/ when the newer one began.
"""

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from snaketune.model.cases import Outline
from snaketune.model.ends import End
from snaketune.policy.position import Attempt, Position, StageRecords, locate


class Displaced(NamedTuple):
    stage: str
    by: str
    """The stage for which its files were moved aside."""


def displaced_stage(trial: StageRecords, today: Outline, last: Outline) -> Displaced | None:
    """Return the first stage whose work counts under `today`, and was moved aside under `last`."""
    if list(today) == list(last):
        return None
    stood = dict(_standing_work(locate(last, trial.attempts)))
    for stage, end in _standing_work(trial.position):
        if stage in stood or stage not in last:
            continue
        for earlier in _before(stage, last):
            built_on = (end.upstream or {}).get(earlier, 0)
            newer = (one for one in trial.attempts.get(earlier, ()) if one.number > built_on)
            if earlier not in _before(stage, today) and any(_made_room(a, trial) for a in newer):
                return Displaced(stage, earlier)
    return None


def _standing_work(position: Position) -> Iterator[tuple[str, End]]:
    """Yield the last end of each stage that the trial has finished, or goes on with."""
    yield from ((stage, end) for stage, end in position.done.items() if end.attempt)
    if position.state != "done" and position.ends and position.ends[-1].outcome != "redo":
        yield position.stage, position.ends[-1]


def _before(stage: str, outline: Outline) -> list[str]:
    return list(takewhile(lambda name: name != stage, outline))


def _made_room(attempt: Attempt, trial: StageRecords) -> bool:
    """Return whether the later stages' files were moved aside for this attempt."""
    end = attempt.end
    if not end or end.had_job or end.times.submitted:
        return True
    # Without a job, a folder is cleared only to link a shared run's files or to unlink them.
    has_shared = any(one.end and one.end.stands_for.shared for one in trial.every_attempt)
    return has_shared and end.outcome != "redo"
