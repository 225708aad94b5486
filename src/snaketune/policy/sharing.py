"""Which run of a shared stage a trial builds on."""

from collections.abc import Sequence
from typing import NamedTuple

from snaketune.model.ends import End, StandsFor, Times
from snaketune.model.pipeline import Stages
from snaketune.model.records import GATE
from snaketune.model.usage import combined
from snaketune.policy.plan import Start
from snaketune.policy.position import Position, StageRecords


class RunAlone(NamedTuple):
    """A shared stage that runs in a trial's own folder, where it sees more than its `uses`."""

    stage: str
    parted_at: str
    """The first stage whose files in that folder are not those of today's shared run."""

    def warning(self, count: int) -> str:
        return (
            f"Warning: {count} trial(s) run {self.stage} by themselves, with all their parameters, "
            "since they were imported or began before an edit of the shared stages. "
            f"To share it, use '--forcerun {self.parted_at}'."
        )


def keys_of(trial: StageRecords, stages: Stages) -> dict[str, str]:
    """Return, by stage, the key of each shared run that the trial has used or will use.

    A trial that began before `uses` was edited stops sharing: a shared run would build on other
    files than those that the trial has.
    """
    position = trial.position
    keys = {}
    matches_today = True
    for stage, todays_key in stages.keys_of(trial.draw.params).items():
        end = _latest_end(position, stage)
        if end and end.stands_for.shared:
            keys[stage] = end.stands_for.shared
        elif matches_today and not _has_run_alone(position, stage):
            keys[stage] = todays_key
        if keys.get(stage) != todays_key:
            matches_today = False
    return keys


def running_alone(trial: StageRecords, start: Start | None, stages: Stages) -> RunAlone | None:
    """Return the first shared stage that the trial runs, or has run, by itself."""
    position = trial.position
    keys = keys_of(trial, stages)
    redone = start.stage if start and start.redo else ""
    parted_at = ""
    for stage, todays_key in stages.keys_of(trial.draw.params).items():
        if stage == redone:
            return RunAlone(stage, parted_at) if parted_at else None
        if keys.get(stage) == todays_key:
            continue
        end = position.done.get(stage)
        if end:
            is_alone = end.is_own
        else:
            has_own_job = stage == position.stage and position.has_own_job
            is_alone = has_own_job or bool(start and stage not in keys)
        parted_at = parted_at or stage
        if is_alone:
            return RunAlone(stage, parted_at)
        if end and end.cause == GATE:
            break
    return None


def as_used(last: End, earlier: Sequence[End], key: str, source: str, is_first: bool) -> End:
    """Return a shared run's end as a trial records it, with the time of `earlier` attempts too.

    Only the first trial to use it gets `submitted`, and so counts that time.
    """
    jobs = [end.times for end in (*earlier, last) if end.times.submitted is not None]
    first = jobs[0] if jobs and is_first else Times()
    times = Times(
        submitted=first.submitted,
        started=first.started,
        ended=last.times.ended,
        seconds=sum(job.seconds for job in jobs),
        cpu_seconds=sum(job.cpu_seconds for job in jobs),
        gpu_seconds=sum(job.gpu_seconds for job in jobs),
    )
    usage = combined([(end.usage, end.times.seconds) for end in (*earlier, last)])
    return last._replace(retry=False, times=times, stands_for=StandsFor(key, source), usage=usage)


def _latest_end(position: Position, stage: str) -> End | None:
    if stage in position.done:
        return position.done[stage]
    return position.round[-1].end if stage == position.stage and position.round else None


def _has_run_alone(position: Position, stage: str) -> bool:
    """Return whether the trial has passed the stage, or has had a job of its own in it.

    The cases that an import has brought count as such a job, or a new case would rerun them.
    """
    if stage != position.stage or stage in position.done:
        return stage in position.done
    has_own_cases = any(end.measured.cases and not end.stands_for.shared for end in position.ends)
    return position.has_own_job or has_own_cases
