"""Which run of a shared stage a trial builds on."""

from collections.abc import Mapping, Sequence

from snaketune.model.pipeline import Stages
from snaketune.model.records import End
from snaketune.policy.position import Trial


def keys_of(trial: Trial, stages: Stages) -> dict[str, str]:
    """Of the runs that it has used or will use.

    One that began before `uses` was edited goes on alone: a shared run would build on other files
    than those that the trial has.
    """
    position, keys, is_on_track = trial.position, {}, True
    for stage, today in stages.keys_of(trial.draw.params).items():
        last = position.round[-1] if stage == position.stage and position.round else None
        end = position.done.get(stage) or (last and last.end)
        if end and end.shared:
            keys[stage] = end.shared
        elif is_on_track and stage not in position.done and not _has_own_job(trial, stage):
            keys[stage] = today
        is_on_track &= keys.get(stage) == today
    return keys


def _has_own_job(trial: Trial, stage: str) -> bool:
    attempts = trial.position.round if stage == trial.position.stage else ()
    return any(not own.end or (own.end.submitted and not own.end.shared) for own in attempts)


def as_used(last: End, earlier: Sequence[End], key: str, source: str, is_first: bool) -> End:
    """A shared run's end, for one who uses it. `earlier` attempts have not been counted yet."""
    ran = [end for end in (*earlier, last) if end.submitted is not None]
    sums: Mapping[str, float] = {
        name: sum(getattr(end, name) for end in ran)
        for name in ("seconds", "cpu_seconds", "gpu_seconds")
    }
    first = ran[0] if ran and is_first else End("done")
    end = last._replace(shared=key, source=source, retry=False, **sums)  # type: ignore[arg-type]
    return end._replace(submitted=first.submitted, started=first.started)
