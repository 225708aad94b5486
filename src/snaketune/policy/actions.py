"""What a stage run does next, as a pure function of its records."""

from dataclasses import dataclass
from typing import NamedTuple

from snaketune.model.ends import Verdict
from snaketune.model.records import LOST, SUPERSEDED, JobRecord
from snaketune.policy.position import Attempt, StageRecords
from snaketune.policy.retries import MOST_LOST

BEING_REDONE = Verdict("interrupted", SUPERSEDED, "its stage is being redone")
_VANISHED = Verdict("failed", LOST, f"its job vanished {MOST_LOST} times without a record")


@dataclass(frozen=True)
class Submit:
    """Open a new attempt, and submit its job."""


@dataclass(frozen=True)
class Delegate:
    """Have another executor run the stage."""


@dataclass(frozen=True)
class Adopt:
    """Follow an attempt that another process opened."""

    attempt: Attempt


@dataclass(frozen=True)
class Wait:
    """Go on following the job."""


@dataclass(frozen=True)
class Halt:
    """Ask the job to end, and go on following it."""

    why: Verdict


@dataclass(frozen=True)
class Close:
    """Record an end that needs no job."""

    why: Verdict


@dataclass(frozen=True)
class Leave:
    """There is nothing more for this driver to do."""


Action = Submit | Delegate | Adopt | Wait | Halt | Close | Leave


class Situation(NamedTuple):
    """What the driver knows of a run, beside its records."""

    stage: str
    following: JobRecord | None = None
    is_halting: bool = False
    """That job has been asked to end."""
    halt: Verdict | None = None
    """Why the run has been asked to end."""
    may_start: bool = True
    delegates: bool = False
    times_lost: int = 0


def next_action(records: StageRecords, now: Situation) -> Action:
    """Return what the driver does next for one stage run.

    A job that it follows comes first, then one that it could adopt, and only then a new attempt.
    """
    live = [attempt for attempt in records.live if attempt.stage == now.stage]
    if now.following:
        if now.is_halting:
            return Wait()
        if now.halt:
            return Halt(now.halt)
        return Halt(BEING_REDONE) if _is_superseded(records, now.following) else Wait()
    # Another executor's job adopts what it finds, so the driver only does so to end it.
    if live and (now.halt or not now.delegates):
        return Adopt(live[0])
    position = records.position
    if (position.state, position.stage) != ("open", now.stage) or not now.may_start:
        return Leave()
    if now.halt:
        return Close(now.halt) if now.halt.outcome == "pruned" else Leave()
    if now.times_lost >= MOST_LOST:
        return Close(_VANISHED)
    return Delegate() if now.delegates else Submit()


def _is_superseded(records: StageRecords, job: JobRecord) -> bool:
    """Return whether the job's stage, or one that it builds on, has been started afresh since."""
    attempts = records.attempts.get(job.stage, ())
    if any(attempt.number == job.attempt and attempt.end for attempt in attempts):
        return False
    position = records.position
    is_latest = all(attempt.number <= job.attempt for attempt in attempts)
    is_current = all(job.upstream.get(name, 0) == n for name, n in position.upstream.items())
    return not (is_latest and is_current and position.stage == job.stage)
