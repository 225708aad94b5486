"""Which of a stage's cases are still to run, and what each of their tasks is given."""

import os
from collections.abc import Mapping, Sequence
from itertools import takewhile

from snaketune.errors import SnaketuneError
from snaketune.model.cases import CaseEnd, CasePlan, CaseRule, folder_name
from snaketune.model.config import Config
from snaketune.model.ends import End
from snaketune.model.records import SHARED_RESULTS
from snaketune.params import params_hash
from snaketune.policy.cases import failures
from snaketune.policy.position import Position
from snaketune.policy.retries import Try
from snaketune.search.races import shuffled
from snaketune.store import case_folders, records
from snaketune.store.folder import TrialFolder
from snaketune.store.stages import StoredStages


def plan_cases(trial: StoredStages, config: Config, this_try: Try) -> CasePlan:
    """Return the plan of the next job, and move aside the cases that no longer count."""
    position = trial.state.position
    stage = position.stage
    rule = config.outline[stage]
    assert rule
    _refuse_changed_files(position)
    _refuse_a_taken_name(trial.folder, stage, rule)
    kept = _ended_in_this_round(position.ends, rule)
    if config.stages.after(stage):  # which must not find them
        _move_aside(trial, case_folders.other_cases(trial.folder, stage, rule.names))
        kept = {name: case for name, case in kept.items() if name in rule.names}
    kept |= _done_in_their_folders(trial, rule, [name for name in rule.names if name not in kept])
    kept |= _without_their_input(position, config, [n for n in rule.names if n not in kept])
    tasks = [name for name in rule.names if name not in kept]
    if stage in config.stages.races:
        tasks.sort(key=shuffled)
    jobs = (trial.folder.attempt(stage, end.attempt).job_if_whole() for end in this_try.so_far)
    hidden = [stage, *config.stages.paired_after(stage)]
    paired = [paired_stages(position, name) for name in rule.names]
    apart = [*hidden, *min(paired, key=len)]
    same_try = [job.token for job in jobs if job]
    return CasePlan(rule, tasks, list(kept.values()), same_try, hidden, apart)


def paired_stages(position: Position, name: str) -> list[str]:
    """Return the stages right before the open one that have this case too, the latest first."""

    def has_it(stage: str) -> bool:
        return any(case.name == name for case in position.done[stage].measured.cases)

    return list(takewhile(has_it, _stages_before(position)))


def basis_of(position: Position, name: str) -> str:
    """Return a name for the runs that a case builds on, if the stage before has cases too."""
    before = _cases_before(position)
    runs = [case for case in before if case.name == name] or before
    return params_hash({case.name: case.ended for case in runs})[:16] if runs else ""


def _stages_before(position: Position) -> list[str]:
    """Return the latest first. One that was added after the trial had passed it does not count."""
    return [stage for stage, end in reversed(position.done.items()) if end.attempt]


def _cases_before(position: Position) -> Sequence[CaseEnd]:
    before = _stages_before(position)
    return position.done[before[0]].measured.cases if before else ()


def _refuse_changed_files(position: Position) -> None:
    """Refuse to go on after a case has written to a file that all of them read."""
    for end in position.ends:
        if end.cause == SHARED_RESULTS and end.wrote and end.wrote.changed:
            raise SnaketuneError(f"{position.stage} cannot go on, since {end.reason}")


def _refuse_a_taken_name(folder: TrialFolder, stage: str, rule: CaseRule) -> None:
    """Refuse if an earlier stage has left STAGE, unless as a folder with a folder for some case."""
    path = f"{folder.path}/{stage}"
    names = set(records.listing(path))
    if not (names or os.path.isfile(path)) or case_folders.begun_cases(folder, stage):
        return
    for_cases = [f"{path}/{name}" for name in names.intersection(map(folder_name, rule.names))]
    if not for_cases or any(os.path.islink(one) or os.path.isfile(one) for one in for_cases):
        raise SnaketuneError(
            f"An earlier stage has left {path}, where the cases of {stage} have their folders, so "
            f"they would not find it. Rename the stage, or that {'folder' if names else 'file'}."
        )


def _ended_in_this_round(ends: Sequence[End], rule: CaseRule) -> dict[str, CaseEnd]:
    """Return the cases that have had their turn.

    `retries` gives another to those whose command failed, and `snaketune retry` to all that have.
    """
    kept: dict[str, CaseEnd] = {}
    for end in ends:
        if end.measured.cases and not end.stands_for.shared:
            kept = {case.name: case for case in end.measured.cases}
        if end.retry:
            kept = {name: case for name, case in kept.items() if not case.reason}
        elif end.outcome == "retry":
            for case in failures(list(kept.values()), rule):
                del kept[case.name]
    return kept


def _done_in_their_folders(
    trial: StoredStages, rule: CaseRule, names: Sequence[str]
) -> Mapping[str, CaseEnd]:
    """Return those that have a result which no end of this round tells of.

    That is so after an import or a move, and after the stage before has run an added case.
    """
    position = trial.state.position
    stage = position.stage
    present = set(records.listing(f"{trial.folder.path}/{stage}"))
    done = {}
    for name in (name for name in names if folder_name(name) in present):
        jobs = case_folders.jobs_in(trial.folder.case(stage, name), stage)
        if jobs and jobs[-1].neighbours.basis != basis_of(position, name):
            _move_aside(trial, [f"{stage}/{folder_name(name)}"])
        elif end := case_folders.recorded_end(trial.folder, stage, name):
            done[name] = end
    for case in failures(list(done.values()), rule):
        del done[case.name]
    return done


def _without_their_input(
    position: Position, config: Config, names: Sequence[str]
) -> Mapping[str, CaseEnd]:
    """Fail the cases whose namesake has failed in the stage before, and left half its files."""
    before = next(iter(_stages_before(position)), "")
    rule = config.outline.get(before)
    failed = failures(_cases_before(position), rule) if rule else []
    reason = f"it failed in {before}"
    return {
        case.name: CaseEnd(case.name, cause=case.cause, reason=reason, ended=case.ended)
        for case in failed
        if case.name in names
    }


def _move_aside(trial: StoredStages, paths: Sequence[str]) -> None:
    stage = trial.state.position.stage
    trial.folder.move_aside(paths, f"{stage}.{trial.state.next_number(stage) - 1}")
