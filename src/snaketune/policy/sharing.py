"""Which run of a shared stage a trial builds on."""

from collections.abc import Sequence

from snaketune.model.ends import End, StandsFor, Times
from snaketune.model.pipeline import Stages
from snaketune.policy.position import Trial


def keys_of(trial: Trial, stages: Stages) -> dict[str, str]:
    """Of the runs that it has used or will use.

    One that began before `uses` was edited goes on alone: a shared run would build on other files
    than those that the trial has.
    """
    position = trial.position
    keys = {}
    is_on_track = True
    for stage, today in stages.keys_of(trial.draw.params).items():
        last = position.round[-1] if stage == position.stage and position.round else None
        end = position.done.get(stage) or (last and last.end)
        if end and end.stands_for.shared:
            keys[stage] = end.stands_for.shared
        elif is_on_track and stage not in position.done and not _has_own_job(trial, stage):
            keys[stage] = today
        is_on_track &= keys.get(stage) == today
    return keys


def _has_own_job(trial: Trial, stage: str) -> bool:
    attempts = trial.position.round if stage == trial.position.stage else ()
    return any(
        not own.end or (own.end.times.submitted and not own.end.stands_for.shared)
        for own in attempts
    )


def as_used(last: End, earlier: Sequence[End], key: str, source: str, is_first: bool) -> End:
    """A shared run's end, for one who uses it. `earlier` attempts have not been counted yet."""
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
    return last._replace(retry=False, times=times, stands_for=StandsFor(key, source))
