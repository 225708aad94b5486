"""Gives each stage of an imported folder one end, in place of all its old attempts."""

import math
import time

from snaketune.model.config import Config
from snaketune.model.ends import End, Ran, TaskEnd, Times, Where
from snaketune.model.records import GATE
from snaketune.model.stage_files import flag_of
from snaketune.model.written import Wrote
from snaketune.policy.position import NO_ATTEMPT, PASSED_OVER, Position, StageRecords, locate
from snaketune.processes import hostname
from snaketune.store import records, written
from snaketune.store.folder import TrialFolder, results_among
from snaketune.store.trial import StoredTrial
from snaketune.sweeps.imports.traces import OldTraces
from snaketune.sweeps.repair import end_from_files
from snaketune.sweeps.versions import versions_of

_UNFINISHED = TaskEnd("interrupted", "imported", "it was unfinished when it was imported")


class OldEnds:
    """How far an old folder had got. It is read at once, since an import moves its records."""

    def __init__(self, found: StoredTrial, traces: OldTraces, config: Config) -> None:
        old = found.state
        self._old = old
        self._traces = traces
        self._config = config
        self._writes = _writes_by_stage(old, traces)
        # Its jobs are over, so no file is merely late, whatever their hosts' clocks said.
        self._emptied = found.emptied_stages(config.stages.results_stage, file_timeout=-math.inf)
        is_unfinished = old.every_attempt and old.position.state != "done"
        self._unfinished = old.position if is_unfinished else None
        self._versions = versions_of(found, old.position.stage) if is_unfinished else []
        """What has left work in the stage where the trial stands, the latest first."""

    def write(self, trial: StoredTrial) -> None:
        """Record the stages that have ended, and how the next one is to begin."""
        self._close_ended_stages(trial)
        position = trial.state.position
        if position.state != "open":
            return
        if self._unfinished:
            _move_stale_files_aside(trial.folder, position.stage, self._unfinished)
        if self._is_to_be_redone(position.stage):
            trial.reopen(position.stage, "redo", time.time())

    def _close_ended_stages(self, trial: StoredTrial) -> None:
        old = self._old
        stages = _stages_to_look_at(old, list(self._config.stages.by_name))
        proven = self._proven_by_results(trial.folder, stages)
        for stage in stages:
            if stage in self._emptied:
                break
            end = self._end_of(trial.folder, stage, stage in proven)
            if not end:
                break
            trial.copy_end(stage, end)
            if end.outcome != "done":
                break

    def _proven_by_results(self, folder: TrialFolder, stages: list[str]) -> list[str]:
        """Return the stages that a results file shows to have finished."""
        single_tasks = [stage for stage in stages if stage not in self._config.stages.fan_outs]
        # The file proves nothing where the old sweep's records say that it did not finish.
        if not single_tasks or self._unfinished or not folder.results_file():
            return []
        return stages[: stages.index(single_tasks[-1]) + 1]

    def _end_of(self, folder: TrialFolder, stage: str, is_proven: bool) -> End | None:
        """Return the end that the files or the old records give the stage."""
        old = self._old
        old_end = old.position.done.get(stage)
        wrote = self._writes.get(stage)
        if old_end and old_end.cause == GATE:
            return old_end  # it was held back from this stage, and still is
        if with_cases := _end_with_cases(old, stage):
            return _imported(with_cases, old_end or old.position.ends[-1], wrote)
        if self._unfinished and not old_end:
            return self._where_it_stopped(self._unfinished)
        if is_proven:
            folder.raise_flag(stage)  # its absence would mean a redo
        end = end_from_files(folder, stage, self._config, is_proven or bool(old_end))
        if old_end and not (end and self._has_left_the_results_file(stage, old_end)):
            end = _as_recorded(old_end, end)
        if not end:
            return None
        was_cut = bool(old_end) and old.was_imported_during(stage)
        return _imported(end, old_end, wrote)._replace(had_job=was_cut)

    def _has_left_the_results_file(self, stage: str, end: End) -> bool:
        """Return whether that file is surely this stage's. It is the last writer's."""
        is_last = stage == self._config.stages.results_stage
        # An end with no job may be an earlier import's, which has kept no later attempts.
        return is_last and bool(end.times.submitted) and not _ran_later(self._old, stage)

    def _where_it_stopped(self, old: Position) -> End | None:
        """Return the end of the stage that had not succeeded, unless that is yet to begin."""
        if old.state != "open":
            end = TaskEnd(*old.ends[-1].verdict)
        elif old.has_own_job and old.stage in self._config.stages.by_name:
            end = _UNFINISHED
        else:
            return None
        last = _imported(end, old.ends[-1] if old.ends else None, wrote=None)
        # The oldest work is the likeliest to be from another command than today's.
        ran = self._versions[-1] if self._versions else Ran()
        return last._replace(ran=ran, had_job=old.has_own_job)

    def _is_to_be_redone(self, stage: str) -> bool:
        """Return whether the imported trial's open stage must not go on from its old files."""
        old = self._old.position
        if stage in self._emptied:
            return True
        was_forced = stage == old.stage and old.is_being_redone
        return was_forced and not old.has_own_job and self._traces.has_stock(stage)


def _as_recorded(old_end: End, from_files: TaskEnd | None) -> TaskEnd:
    """Return a finished stage's end, with the numbers that its record has."""
    old = old_end.measured
    found = from_files.measured if from_files else old
    flows = old.flows or found.flows
    end = TaskEnd("done", measured=found)
    return end.measuring(metrics=old.metrics, unusable=old.unusable, flows=flows)


def _ran_later(old: StageRecords, stage: str) -> bool:
    """Return whether a stage after this one may have written the results file in the old sweep."""
    done = old.position.done
    later = list(done)[list(done).index(stage) + 1 :] if stage in done else []
    if any(done[name].measured.metrics is not None for name in later):
        return True
    others = (attempt.end for attempt in old.every_attempt if attempt.stage not in done)
    return any(not end or stage in (end.upstream or ()) for end in others)


def _writes_by_stage(old: StageRecords, traces: OldTraces) -> dict[str, Wrote]:
    """Return which files are each finished stage's, for the stages that a redo can undo."""
    by_stage = {}
    for stage, attempts in written.by_standing_stage(old).items():
        made = {path for wrote in attempts for path in wrote.made}
        replaced = {path for wrote in attempts for path in wrote.replaced}
        if attempts and traces.has_stock(stage):
            by_stage[stage] = Wrote(sorted(made), replaced=sorted(replaced - made))
    return by_stage


def _end_with_cases(old: StageRecords, stage: str) -> TaskEnd | None:
    """Return the stage's end with all cases that its folder has, if it had cases and has ended."""
    position = old.position
    has_ended_here = position.stage == stage and position.state != "open"
    end = position.done.get(stage) or (position.ends[-1] if has_ended_here else None)
    if not end or not end.measured.cases:
        return None
    stored = next(a.end for a in old.attempts[stage] if a.end and a.number == end.attempt)
    return TaskEnd(*end.verdict, measured=end.measured._replace(cases=stored.measured.cases))


def _move_stale_files_aside(folder: TrialFolder, open_stage: str, old: Position) -> None:
    """Move aside the files that would make an unfinished trial look finished."""
    has_earlier_results = any(end.measured.metrics is not None for end in old.done.values())
    stale = [] if has_earlier_results else results_among(records.listing(folder.path))
    if flag := flag_of(open_stage):
        stale.append(flag)
    folder.move_aside(stale, "imported")


def _stages_to_look_at(old: StageRecords, stages: list[str]) -> list[str]:
    """Return today's stages, less those that the trial's records show it never ran, or has lost."""
    ran = {attempt.stage for attempt in old.every_attempt}
    if ran.isdisjoint(stages):
        return stages
    if old.position.state != "done":
        return [stage for stage in stages if old.position.done.get(stage) is not PASSED_OVER]
    is_last_renamed = stages[-1] not in ran and old.position.stage not in stages
    if is_last_renamed:
        return stages
    # A stage that is back in the config may have been voided while it was out.
    standing = locate(dict.fromkeys(stages), old.attempts).upstream | old.position.upstream
    return [stage for stage in stages if standing.get(stage)]


def _imported(end: TaskEnd, old_end: End | None, wrote: Wrote | None) -> End:
    """Return an end with no job, which still says what ran, and what a redo has to move aside."""
    upstream = (old_end.upstream if old_end else None) or {}
    return End(
        *end.verdict,
        times=Times(ended=time.time()),
        where=Where(hostname()),
        measured=end.measured,
        # The stages that this sweep has get their new numbers as the end is written.
        upstream={stage: NO_ATTEMPT for stage, number in upstream.items() if number},
        ran=old_end.ran if old_end else Ran(),
        wrote=wrote,
        was_own=bool(old_end and old_end.is_own),
    )
