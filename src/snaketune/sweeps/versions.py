"""Which versions of a stage, and of its inputs, a trial's standing work comes from."""

from collections.abc import Collection, Iterator
from itertools import takewhile

from snaketune.model.ends import End, Ran
from snaketune.policy.plan import Start
from snaketune.policy.position import Attempt, last_with_cases
from snaketune.store.shared import SharedRuns
from snaketune.store.stages import StoredStages
from snaketune.store.trial import StoredTrial


class Versions:
    """Looks up what each trial's stages ran, and reads a shared run only once."""

    def __init__(self, shared: SharedRuns, forced: Collection[str] = ()) -> None:
        self._forced = forced
        self._shared = shared
        self._of_shared_runs: dict[tuple[str, str], list[Ran]] = {}

    def of(self, trial: StoredTrial, start: Start | None) -> Iterator[tuple[str, list[Ran]]]:
        """Yield each stage that this run builds on or goes on with, and what its attempts ran."""
        position = trial.state.position
        for stage, end in position.done.items():
            if start and start.redo and start.stage == stage:
                return
            if end.stands_for.shared:
                yield stage, [end.ran, *self._of_shared_run(stage, end.stands_for.shared)]
            elif end.times.submitted or end.ran.command:
                yield stage, versions_of(trial, stage)
        if start and not start.redo:
            key = self._shared.key_awaited_by(trial)
            stage = position.stage
            yield stage, self._of_shared_run(stage, key) if key else versions_of(trial, stage)
            yield from self._of_kept_cases(trial)

    def _of_kept_cases(self, trial: StoredTrial) -> Iterator[tuple[str, list[Ran]]]:
        """Yield the stages, from the open one on, whose cases outlast its next attempt."""
        names = list(trial.outline)
        following = names[names.index(trial.state.position.stage) :]
        for stage in takewhile(trial.outline.__getitem__, following):
            if stage in self._forced:
                return
            if ends := last_with_cases(trial.state.attempts[stage]):
                yield stage, _of_cases(ends[0])

    def _of_shared_run(self, stage: str, key: str) -> list[Ran]:
        if (stage, key) not in self._of_shared_runs:
            run = self._shared.find(stage, key)
            self._of_shared_runs[stage, key] = versions_of(run, stage) if run else []
        return self._of_shared_runs[stage, key]


def versions_of(stored: StoredStages, stage: str) -> list[Ran]:
    """Return what each attempt ran whose work still stands, the latest first.

    A retry resumes from a checkpoint and keeps finished flows, so earlier attempts count too.
    """
    upstream = stored.state.position.upstream

    def stands(attempt: Attempt) -> bool:
        if not attempt.end:
            return True
        built_on = (attempt.end.upstream or {}).items()
        is_current = all(upstream.get(name, number) == number for name, number in built_on)
        return is_current and attempt.end.outcome != "redo"

    found = []
    for attempt in takewhile(stands, reversed(stored.state.attempts[stage])):
        if attempt.end:
            if _left_work(attempt.end):
                found += [attempt.end.ran, *_of_cases(attempt.end)]
        elif job := stored.folder.attempt(stage, attempt.number).job_if_whole():
            found.append(Ran(*job.version))
    return found


def _of_cases(end: End) -> list[Ran]:
    """Return what the end's cases ran, which may have been before the stage began afresh."""
    commands = dict.fromkeys(case.command for case in end.measured.cases if not case.reason)
    return [end.ran._replace(command=command) for command in commands if command]


def _left_work(end: End) -> bool:
    """Return whether the attempt left anything that a later one may build on."""
    if end.outcome in ("done", "continued"):
        return True
    if end.had_job:
        return bool(end.ran.command)  # an import names a command only if that has left work
    if end.measured.flows:
        return end.measured.flows.succeeded > 0
    return bool(end.wrote and (end.wrote.made or end.wrote.changed))
