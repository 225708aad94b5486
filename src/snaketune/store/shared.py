"""tune/shared/STAGE/KEY/: one run of a stage, for all the trials that agree on what it uses.

Its folder is laid out as a trial's. A trial's record of it is a copy of its end.
"""

import os
from collections.abc import Collection, Iterator, Sequence

from snaketune.model.config import Config
from snaketune.model.ends import End, Verdict
from snaketune.model.records import Claim, Draw
from snaketune.policy.position import Activity
from snaketune.policy.sharing import as_used, keys_of
from snaketune.store import links, records
from snaketune.store.folder import KEPT, TrialFolder
from snaketune.store.stages import StoredStages
from snaketune.store.tree import Tree
from snaketune.store.trial import StoredTrial


class SharedRun(StoredStages):
    """Its `draw` holds its key, the parameters that it uses, and the first trial that needed it."""

    def __init__(self, draw: Draw, folder: TrialFolder, stage: str, earlier: Sequence[str]) -> None:
        super().__init__(draw, folder, [*earlier, stage])
        self.stage = stage
        self.key = draw.hash

    @property
    def label(self) -> str:
        return self.key[:8]

    @property
    def mark(self) -> str:
        """It differs after each attempt, and in a run that was deleted and made anew."""
        return f"{self.draw.origin}.{self.state.next_number(self.stage) - 1}"


class SharedRuns:
    def __init__(self, tree: Tree, config: Config) -> None:
        self._tree, self._config, self._stages = tree, config, list(config.stages.by_name)

    def find(self, stage: str, key: str) -> SharedRun | None:
        folder = self._tree.shared_folder(stage, key)
        draw = records.read_if_whole(f"{folder.records}/draw.json", Draw)
        chain = self._stages[: self._stages.index(stage)] if stage in self._stages else []
        return SharedRun(draw, folder, stage, chain) if draw else None

    def every(self) -> Iterator[SharedRun]:
        for stage in records.listing(self._tree.shared):
            for key in records.listing(f"{self._tree.shared}/{stage}"):
                if run := self.find(stage, key):
                    yield run

    def key_awaited_by(self, trial: StoredTrial) -> str | None:
        position = trial.state.position
        if position.state != "open" or position.stage not in self._config.stages.shared:
            return None
        return keys_of(trial.state, self._config.stages).get(position.stage)

    def awaited_by(self, trial: StoredTrial) -> SharedRun | None:
        key = self.key_awaited_by(trial)
        return self.find(trial.state.position.stage, key) if key else None

    def activity(self, trial: StoredTrial, now: float) -> Activity | None:
        """Its own, or that of the run it waits for, whose time only one trial counts."""
        run = self.awaited_by(trial)
        activity = (run or trial).activity(now)
        if activity and run and run.draw.number != trial.draw.number:
            return activity._replace(span=activity.span._replace(cpu_seconds=0, gpu_seconds=0))
        return activity

    def running_on_older_files(self, trial: StoredTrial, key: str) -> SharedRun | None:
        """Return the run that `trial` waits for, if its job builds on what has been redone."""
        position = trial.state.position
        run = self.find(position.stage, key) if position.done else None
        if not run or not any(attempt.stage == run.stage for attempt in run.state.live):
            return None
        sources = {stage: end.stands_for.source for stage, end in run.state.position.done.items()}
        is_current = all(
            sources.get(s) == end.stands_for.source for s, end in position.done.items()
        )
        return None if is_current else run

    def prepare(self, trial: StoredTrial, key: str) -> SharedRun:
        """The run that `trial` waits for, made if need be, on the files that the trial has."""
        position, stages = trial.state.position, self._config.stages
        if not (run := self.find(position.stage, key)):
            params = stages.params_of(position.stage, trial.draw.params)
            draw = Draw(trial.draw.number, key, params, os.urandom(4).hex())
            folder = self._tree.shared_folder(position.stage, key)
            self._tree.create_trial_folder(draw, self._config.params_format, folder)
            run = SharedRun(draw, folder, position.stage, list(position.done))
        for stage, end in position.done.items():
            known = run.state.position.done.get(stage)
            if not known or known.stands_for.source != end.stands_for.source:
                if known or stage == next(iter(position.done)):
                    self._clear(run, position.stage)
                if stage == next(reversed(position.done)):
                    self._mirror(stage, end.stands_for.shared, run.folder)
                times = end.times._replace(submitted=None, started=None)
                run.copy_end(stage, end._replace(times=times))
        return run

    def use(self, run: SharedRun, trial: StoredTrial) -> None:
        """Give the trial the run's files, and then its end."""
        stage, position = trial.state.position.stage, run.state.position
        last = position.done.get(stage) or position.ends[-1]
        if any(end.outcome == "redo" for end in trial.state.position.ends):
            self._clear(trial, stage)
        files = run.folder.attempt(stage, last.attempt)
        claim = Claim(trial.draw.number, trial.state.next_number(stage))
        if last.outcome == "done" and "claim" not in files.kinds():
            links.seal(run.folder.path, stage)
        files.write("claim", claim, replace=False)
        only = "" if last.outcome == "done" else f"{stage}."
        self._mirror(stage, run.key, trial.folder, only)
        earlier: list[End] = []
        for attempt in (own for own in run.state.attempts[stage] if own.number < last.attempt):
            is_counted = f"{stage}.{attempt.number}.claim.json" in run.names
            earlier = [] if is_counted or not attempt.end else [*earlier, attempt.end]
        is_first = files.read_if_whole("claim", Claim) == claim
        trial.copy_end(stage, as_used(last, earlier, run.key, run.mark, is_first))

    def stop_sharing(self, trial: StoredTrial) -> None:
        """Leave only the earlier runs' files in a trial that is to redo a stage by itself."""
        position = trial.state.position
        ends = (attempt.end for attempt in trial.state.attempts[position.stage])
        was_shared = any(end and end.stands_for.shared for end in ends)
        earlier = [(stage, end.stands_for.shared) for stage, end in position.done.items()]
        if was_shared and not position.has_begun and all(key for _, key in earlier):
            self._clear(trial, position.stage)
            if earlier:
                self._mirror(*earlier[-1], trial.folder)

    def asking(self, trial: StoredTrial, stage: str) -> str:
        """Return the `source` by which a trial's retry or redo is also one of its shared run."""
        key = keys_of(trial.state, self._config.stages).get(stage)
        run = self.find(stage, key) if key else None
        has_run = run and run.state.attempts[stage]
        return run.mark if run and has_run else ""

    def reopen_for(self, trial: StoredTrial, now: float) -> None:
        """Retry or redo the run as the trial's last record asks, unless another's has done so."""
        stage, asked = trial.state.position.stage, trial.state.position.ends[-1:]
        if asked and asked[0].stands_for.source and (run := self.awaited_by(trial)):
            state = run.state.position.state
            if run.mark == asked[0].stands_for.source and (
                state != "open" or asked[0].outcome == "redo"
            ):
                # One that is done is retried because its results lack the objective.
                outcome = "redo" if state == "done" else asked[0].outcome
                run.close(stage, Verdict(outcome, asked[0].cause), now)

    def redo_all(self, stages: Collection[str], now: float) -> None:
        """Open the runs of these stages again, also those that no trial builds on at present."""
        if not stages:
            return
        for run in self.every():
            attempts = run.state.attempts[run.stage]
            last = attempts[-1].end if attempts else None
            if run.stage in stages and attempts and not (last and last.outcome == "redo"):
                run.close(run.stage, Verdict("redo"), now)

    def outdated_stage(self, trial: StoredTrial) -> str | None:
        """The first whose run has been redone or deleted since the trial used it."""
        for stage, end in trial.state.position.done.items():
            run = self.find(stage, end.stands_for.shared) if end.stands_for.shared else None
            if end.stands_for.shared and not (run and run.mark == end.stands_for.source):
                return stage
        return None

    def _mirror(self, stage: str, key: str, target: TrialFolder, only: str = "") -> None:
        if not only:  # the run holds all that still stands of the runs before it
            links.unlink_shared(target.path, self._tree.shared)
        private = [
            name for name in self._config.stages.fan_outs if name not in self._config.stages.shared
        ]
        own_folders = [] if target.is_shared else private
        links.mirror(self._tree.shared_folder(stage, key).path, target.path, own_folders, only)

    def _clear(self, trial: StoredStages, stage: str) -> None:
        folder = trial.folder
        links.unlink_shared(folder.path, self._tree.shared)
        names = [name for name in records.listing(folder.path) if name not in KEPT]
        folder.move_aside(names, f"{stage}.{trial.state.next_number(stage) - 1}")
