"""tune/shared/STAGE/KEY/: one run of a stage, for all the trials that agree on what it uses.

Its folder is laid out as a trial's. A trial that uses the run gets links to its files, and a copy
of its end. In that copy, `stands_for.shared` is the run's key, and `stands_for.source` is the
run's `mark` at the time. If the mark has changed since, the trial's files are out of date.
"""

import os
from collections.abc import Collection, Iterator

from snaketune.model.cases import Outline
from snaketune.model.config import Config
from snaketune.model.ends import End, Verdict
from snaketune.model.records import Claim, Draw
from snaketune.model.stage_files import CLEANED
from snaketune.policy.position import Activity
from snaketune.policy.sharing import as_used, keys_of
from snaketune.store import case_folders, links, records
from snaketune.store.folder import KEPT, TrialFolder
from snaketune.store.stages import StoredStages
from snaketune.store.traces import imported_traces
from snaketune.store.tree import Tree
from snaketune.store.trial import StoredTrial


class SharedRun(StoredStages):
    """One run of a shared stage.

    Its `draw` holds its key (`hash`), the parameters that it uses, the first trial that needed it
    (`number`), and a random id that tells it from a deleted run with the same key (`origin`).
    """

    def __init__(self, draw: Draw, folder: TrialFolder, stage: str, chain: Outline) -> None:
        names = list(chain)
        earlier = names[: names.index(stage)] if stage in chain else []
        super().__init__(draw, folder, {name: chain.get(name) for name in (*earlier, stage)})
        self.stage = stage
        self.key = draw.hash

    @property
    def label(self) -> str:
        return self.key[:8]

    @property
    def mark(self) -> str:
        """A name for the run's state. It changes with each attempt, and if the run is made anew."""
        return f"{self.draw.origin}.{self.state.next_number(self.stage) - 1}"


def _unclaimed_ends(run: SharedRun, stage: str, before: int) -> list[End]:
    """Return the ends that led up to attempt `before`, and whose cost no trial has counted.

    A trial that counts an attempt's cost writes a claim, which covers the attempts before it too.
    """
    ends: list[End] = []
    for attempt in run.state.attempts[stage]:
        if attempt.number >= before:
            continue
        is_claimed = f"{stage}.{attempt.number}.claim.json" in run.names
        if attempt.end and not is_claimed:
            ends.append(attempt.end)
        else:
            ends = []
    return ends


def _has_other_cases(stored: StoredStages, stage: str) -> bool:
    """Return whether the folder has had this stage's files, with other cases than today's."""
    position = stored.state.position
    return position.stage == stage and any(end.measured.cases for end in position.ends)


def _was_shared_with(stored: StoredStages, stage: str) -> bool:
    ends = (attempt.end for attempt in stored.state.attempts.get(stage, ()))
    return any(end and end.stands_for.shared for end in ends)


def _may_hold_stray_files(trial: StoredTrial) -> bool:
    """Return whether it has run a stage that the config has lost, or has run any before an import.

    That such work has been voided since does not show that its files have been moved.
    """
    return bool(trial.state.attempts.keys() - {*trial.outline} or imported_traces(trial))


class SharedRuns:
    """Finds and makes a sweep's shared runs, and hands their files and ends to trials."""

    def __init__(self, tree: Tree, config: Config) -> None:
        self._tree = tree
        self._config = config

    def find(self, stage: str, key: str) -> SharedRun | None:
        """Return the stage's run with this key, or None if it has not been made."""
        folder = self._tree.shared_folder(stage, key)
        draw = records.read_if_whole(f"{folder.records}/draw.json", Draw)
        return SharedRun(draw, folder, stage, self._config.outline) if draw else None

    def every(self) -> Iterator[SharedRun]:
        for stage in records.listing(self._tree.shared):
            for key in records.listing(f"{self._tree.shared}/{stage}"):
                if run := self.find(stage, key):
                    yield run

    def key_awaited_by(self, trial: StoredTrial) -> str | None:
        """Return the key of the shared run that the trial needs next, if it needs one."""
        position = trial.state.position
        if position.state != "open" or position.stage not in self._config.stages.shared:
            return None
        return keys_of(trial.state, self._config.stages).get(position.stage)

    def awaited_by(self, trial: StoredTrial) -> SharedRun | None:
        """Return the shared run that the trial needs next, if it needs one and that exists."""
        key = self.key_awaited_by(trial)
        return self.find(trial.state.position.stage, key) if key else None

    def activity(self, trial: StoredTrial, now: float) -> Activity | None:
        """Return what the trial, or the run that it waits for, is doing.

        Only the first trial that needed a run counts the run's CPU and GPU time.
        """
        run = self.awaited_by(trial)
        activity = (run or trial).activity(now)
        if activity and run and run.draw.number != trial.draw.number:
            return activity._replace(span=activity.span._replace(cpu_seconds=0, gpu_seconds=0))
        return activity

    def running_on_older_files(self, trial: StoredTrial, key: str) -> SharedRun | None:
        """Return the run that `trial` waits for, if it has a live job with outdated inputs.

        They are outdated if an earlier stage has been redone since that job started.
        """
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
        """Return the run that `trial` waits for, and make its folder if there is none.

        The run gets the ends and the files of the trial's earlier stages. If it has built on other
        attempts of those stages, what it wrote is first moved aside.
        """
        position = trial.state.position
        stages = self._config.stages
        run = self.find(position.stage, key)
        if not run:
            params = stages.params_of(position.stage, trial.draw.params)
            draw = Draw(trial.draw.number, key, params, os.urandom(4).hex())
            folder = self._tree.shared_folder(position.stage, key)
            self._tree.create_trial_folder(draw, self._config.params_format, folder)
            run = SharedRun(draw, folder, position.stage, self._config.outline)
        earlier_stages = list(position.done)
        for stage, end in position.done.items():
            known = run.state.position.done.get(stage)
            if known and known.stands_for.source == end.stands_for.source:
                continue
            if known or stage == earlier_stages[0] or _has_other_cases(run, stage):
                self._clear(run, position.stage, stages.paired_after(stage))
            if stage == earlier_stages[-1]:  # its folder has the files of those before it too
                self._mirror(stage, end.stands_for.shared, run.folder)
            times = end.times._replace(submitted=None, started=None)
            run.copy_end(stage, end._replace(times=times))
        return run

    def use(self, run: SharedRun, trial: StoredTrial) -> None:
        """Link the files of a run that has ended into the trial's folder, and copy its end there.

        The files of a run that succeeded are made read-only first. The first trial to write the
        run's claim is the one that counts its cost.
        """
        stage = trial.state.position.stage
        position = run.state.position
        last = position.done.get(stage) or position.ends[-1]
        is_redo = trial.state.position.is_being_redone
        if is_redo or _has_other_cases(trial, stage) or _may_hold_stray_files(trial):
            trial.void_removed_stages(last.times.ended)
            self._clear(trial, stage, () if is_redo else self._config.stages.paired_after(stage))
            if last.outcome != "done":
                self._link_finished_stages(trial)
        files = run.folder.attempt(stage, last.attempt)
        claim = Claim(trial.draw.number, trial.state.next_number(stage))
        if last.outcome == "done" and "claim" not in files.kinds():
            if not records.stat(files.kept(links.SEALING_DONE)):  # else the runner has sealed it
                links.seal(run.folder.path, stage)
        files.write("claim", claim, replace=False)
        # If the run did not succeed, the trial gets only the files named STAGE.*, such as logs.
        prefix = "" if last.outcome == "done" else f"{stage}."
        self._mirror(stage, run.key, trial.folder, prefix)
        earlier = _unclaimed_ends(run, stage, before=last.attempt)
        is_first = files.read_if_whole("claim", Claim) == claim
        trial.copy_end(stage, as_used(last, earlier, run.key, run.mark, is_first))

    def stop_sharing(self, trial: StoredTrial, now: float) -> None:
        """Unlink the shared runs that a trial no longer builds on, before it runs alone or ends.

        Those are the runs that it once used for stages that are now to be run again. The folder is
        cleared and the done stages are linked anew, so this needs all of those to be shared.
        """
        position = trial.state.position
        undone = (a.end for a in trial.state.every_attempt if a.stage not in position.done)
        are_all_shared = all(end.stands_for.shared for end in position.done.values() if end.attempt)
        if any(end and end.stands_for.shared for end in undone) and are_all_shared:
            trial.void_removed_stages(now)
            self._clear(trial, position.stage)
            self._link_finished_stages(trial)

    def source_to_reopen(self, trial: StoredTrial, stage: str) -> str:
        """Return the mark of the trial's shared run of `stage`, or "" if no such run has started.

        The caller puts it in the trial's retry or redo record, as `source`. That asks for the
        shared run to be retried or redone as well, which `reopen_for` then does.
        """
        key = keys_of(trial.state, self._config.stages).get(stage)
        run = self.find(stage, key) if key else None
        has_run = run and run.state.attempts[stage]
        return run.mark if run and has_run else ""

    def reopen_for(self, trial: StoredTrial, now: float) -> None:
        """Retry or redo the trial's shared run, if the trial's last record asks for that.

        Many trials may ask. The first changes the run's mark, so that the others do nothing.
        """
        position = trial.state.position
        if not position.ends or not position.ends[-1].stands_for.source:
            return
        asked = position.ends[-1]
        run = self.awaited_by(trial)
        if not run or run.mark != asked.stands_for.source or asked.stands_for.shared:
            return
        state = run.state.position.state
        if state != "open" or asked.outcome == "redo":
            # A run that is done is retried only because its results lack the objective.
            outcome = "redo" if state == "done" else asked.outcome
            run.close(position.stage, Verdict(outcome, asked.cause), now)

    def redo_all(self, stages: Collection[str], now: float) -> None:
        """Open the runs of these stages again, also those that no trial builds on at present."""
        if not stages:
            return
        for run in self.every():
            attempts = run.state.attempts[run.stage]
            if run.stage not in stages or not attempts:
                continue
            last = attempts[-1].end
            if not last or last.outcome != "redo":
                run.close(run.stage, Verdict("redo"), now)

    def outdated_stage(self, trial: StoredTrial) -> str | None:
        """Return the first stage whose run has been redone or deleted since the trial used it."""
        for stage, end in trial.state.position.done.items():
            if key := end.stands_for.shared:
                run = self.find(stage, key)
                if not run or run.mark != end.stands_for.source:
                    return stage
        return None

    def _link_finished_stages(self, trial: StoredTrial) -> None:
        """Link the last shared run that the trial has finished. It holds the earlier ones too."""
        for stage, end in reversed(trial.state.position.done.items()):
            if key := end.stands_for.shared:
                return self._mirror(stage, key, trial.folder)

    def _mirror(self, stage: str, key: str, target: TrialFolder, prefix: str = "") -> None:
        """Link a run's files into `target`: all, or those whose names start with `prefix`."""
        if not prefix:  # the run holds all that still stands of the runs before it
            links.unlink_shared(target.path, self._tree.shared)
        private = [
            name for name in self._config.stages.fan_outs if name not in self._config.stages.shared
        ]
        own_folders = [] if target.is_shared else private
        links.mirror(self._tree.shared_folder(stage, key).path, target.path, own_folders, prefix)
        for name, rule in self._config.outline.items():
            if rule and not prefix:
                case_folders.unlink_other_cases(target, name, rule.names)
            if name == stage:
                break

    def _clear(self, trial: StoredStages, stage: str, spared: Collection[str] = ()) -> None:
        """Remove the folder's links, and move aside all that stages have written there.

        The cases of the `spared` stages stay, since each of them notes what it has built on.
        """
        kept = [name for name in spared if not _was_shared_with(trial, name)]
        if kept:
            kept.append(CLEANED)
        folder = trial.folder
        links.unlink_shared(folder.path, self._tree.shared)
        names = [name for name in records.listing(folder.path) if name not in (*KEPT, *kept)]
        folder.move_aside(names, f"{stage}.{trial.state.next_number(stage) - 1}")
