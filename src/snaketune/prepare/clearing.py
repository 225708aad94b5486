"""Puts a trial's folder into the state that its next attempt is to start from.

A stage starts with what the standing earlier stages left, and on a retry with its own files too.
Nothing is deleted: what is in the way goes to previous/.

A job's stock is the record of what the folder held before it. Going back to a stock undoes that
job and all later ones.
"""

import os
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence

from snaketune.model.pipeline import Stages
from snaketune.model.records import JobRecord
from snaketune.model.stage_files import CLEANED, flag_of
from snaketune.model.written import Stock, Trace
from snaketune.policy.position import started_on
from snaketune.store import case_folders, records, written
from snaketune.store.folder import KEPT, AttemptFiles, TrialFolder, results_among
from snaketune.store.stages import StoredStages
from snaketune.store.traces import (
    copy_of,
    has_damaged_import,
    imported_traces,
    traces_of,
    with_jobs,
)

_MOST_COPIED_BYTES = 64_000_000
_MOST_NAMED = 3
"""How many lost files a warning names."""


def clear_the_way(trial: StoredStages, stages: Stages) -> str | None:
    """Move aside what the new attempt must not find. Return a warning if that is not enough."""
    position = trial.state.position
    stage = position.stage
    imported = imported_traces(trial)
    has_lost_a_stage = bool(trial.state.attempts.keys() - stages.by_name.keys())
    if not (trial.state.attempts[stage] or has_lost_a_stage or imported):
        return None
    if stage in stages.with_cases and _goes_on_with_cases(trial):
        lost = _undo_later_stages(trial, imported, stages)
        return _warning(trial, lost) if lost else None
    ran = _goes_on_from(trial, imported)
    is_redo = bool(position.ends) and position.ends[0].outcome == "redo"
    is_afresh = not ran and (is_redo or not position.round)
    is_retry = bool(position.ends) and position.ends[-1].outcome in ("failed", "retry")

    void = _void_traces(trial, imported, built_on=ran[-1].attempt if ran else None)
    lost = _undo(trial, void, stages) if is_afresh or ran or not position.has_own_job else []
    if is_afresh:
        _clear_earlier_runs(trial, imported, stages, is_redo)
        _clear_earlier_cases(trial, stages)
    elif is_retry and stage not in (*stages.fan_outs, *stages.with_cases):
        lost += _drop_results(trial, ran)
    if (is_redo or is_retry) and (warning := _why_an_import_is_unknown(trial)):
        return warning
    return _warning(trial, lost) if lost else None


def keep_results(files: AttemptFiles, stock: Stock) -> None:
    """Copy the results of earlier stages, since a later one is expected to overwrite them."""
    for name in results_among(stock.files):
        size = stock.files[name][0]
        if size <= _MOST_COPIED_BYTES:
            with open(f"{files.folder.path}/{name}", "rb") as file:
                copy = copy_of(files.folder, f"{files.stage}.{files.number}", name)
                records.write_file(copy, file.read())


def last_job(trial: StoredStages, stage: str) -> JobRecord | None:
    """Return the stage's latest job record that can be read."""
    attempts = reversed(trial.state.attempts[stage])
    jobs = (trial.folder.attempt(stage, attempt.number).job_if_whole() for attempt in attempts)
    return next(filter(None, jobs), None)


def _goes_on_from(trial: StoredStages, imported: Sequence[Trace]) -> list[Trace]:
    """Return the traces of the open stage's attempts whose work still stands."""
    position = trial.state.position
    ends = (attempt.end for attempt in trial.state.attempts[position.stage])
    was_redone = any(end and end.outcome == "redo" for end in ends)
    # An import leaves an end for the stage that is to go on. Cases have records of their own.
    goes_on = bool(position.round or trial.outline[position.stage]) and not was_redone
    before_the_import = [
        trace
        for trace in (imported if goes_on else ())
        if trace.stage == position.stage and started_on(trace.upstream, position.upstream)
    ]
    return before_the_import + traces_of(trial, position.round)


def _clear_earlier_runs(
    trial: StoredStages, imported: Sequence[Trace], stages: Stages, is_redo: bool
) -> None:
    """Move aside the files that bear the open stage's name, and on a redo the later stages' too."""
    folder = trial.folder
    stage = trial.state.position.stage
    names = list(stages.by_name)
    affected = names[names.index(stage) :] if is_redo else [stage]
    traced = {trace.stage for trace in imported if trace.stock}
    again = [name for name in affected if trial.state.attempts.get(name) or name in traced]
    label = _label_in_previous(trial)
    if _lacks_stock(trial, again, traced):
        folder.move_aside(_guess_what_they_left(trial, stages, again, is_redo), label)
    for name in again:
        is_fan_out = name in stages.fan_outs
        # A submit file's flows count on the folder that the stage before has made for them.
        results = folder.flows(name).results
        was_there = is_fan_out and os.path.isdir(results)
        folder.move_aside(folder.own_files(name, is_fan_out), label)
        if was_there:
            records.make_folder(results)


def _goes_on_with_cases(trial: StoredStages) -> bool:
    return any(end.measured.cases for end in trial.state.position.ends)


def _undo_later_stages(trial: StoredStages, imported: Sequence[Trace], stages: Stages) -> list[str]:
    """Undo what was built on the open stage's cases, since those are about to change.

    The cases of the stages that directly follow stay, since each notes what it has built on.
    Return what could not be put back.
    """
    position = trial.state.position
    built_on = [end for end in position.ends if end.measured.cases][-1].attempt
    spared = stages.paired_after(position.stage)
    return _undo(trial, _void_traces(trial, imported, built_on), stages, [*spared, CLEANED])


def _clear_earlier_cases(trial: StoredStages, stages: Stages) -> None:
    """Move aside the cases of the open stage, and on a redo those of the later stages too.

    They stay if it starts afresh only because the stage before has run other cases.
    """
    stage = trial.state.position.stage
    names = list(stages.by_name)
    last = trial.state.attempts[stage][-1].end if trial.state.attempts[stage] else None
    affected = []
    if last and last.outcome == "redo":
        affected = names[names.index(stage) :]
    elif last and stages.before(stage) not in stages.with_cases:
        affected = [stage]
    for name in filter(stages.with_cases.__contains__, affected):
        begun = case_folders.begun_cases(trial.folder, name)
        trial.folder.move_aside(begun, _label_in_previous(trial))


def _void_traces(
    trial: StoredStages, imported: Sequence[Trace], built_on: int | None
) -> list[Trace]:
    """Return those that started on what stands now and no longer count, the earliest first.

    With `built_on`, the open stage goes on from that attempt, so only later stages' are void.
    """
    position = trial.state.position
    standing = dict(position.upstream)
    if built_on:
        standing[position.stage] = built_on

    def is_void(stage: str, upstream: Mapping[str, int] | None) -> bool:
        return not standing.get(stage) and started_on(upstream, standing)

    attempts = [a for a in trial.state.every_attempt if a.end and is_void(a.stage, a.end.upstream)]
    attempts.sort(key=lambda attempt: (attempt.number, attempt.stage))
    void = [trace for trace in imported if is_void(trace.stage, trace.upstream)]
    return sorted(void + traces_of(trial, attempts), key=lambda trace: len(trace.upstream or ()))


def _undo(
    trial: StoredStages, void: Sequence[Trace], stages: Stages, spared: Collection[str] = ()
) -> list[str]:
    """Go back to the stock of the first of them. Return what could not be put back."""
    for index, first in enumerate(void):
        if stock := first.stock:
            added = list(written.not_in_stock(trial.folder.path, stock, (*KEPT, *spared)))
            trial.folder.move_aside(added, _label_in_previous(trial))
            lost = _put_back(trial, stock, first.copies, _changed_by(void[index:]))
            return lost + _changed_further_down(trial.folder, stock, first.not_before, stages)
    return []


def _changed_further_down(
    folder: TrialFolder, stock: Stock, since: int, stages: Stages
) -> list[str]:
    """Return the large folders that look untouched, but hold something newer than `since`."""
    with_subfolders = (*stages.fan_outs, *stages.with_cases)
    large = [
        path
        for path in stock.large
        if path.partition("/")[0] not in with_subfolders  # their results are moved by name
        if written.is_as_stocked(folder.path, path, stock)
    ]
    return written.changed_inside(folder.path, large, since) if since else []


def _drop_results(trial: StoredStages, ran: Sequence[Trace]) -> list[str]:
    """Move aside a failed try's results file and flag, and put back an earlier stage's.

    Return what could not be put back.
    """
    folder = trial.folder
    present = results_among(records.listing(folder.path))
    folder.move_aside(
        filter(None, [flag_of(trial.state.position.stage)]), _label_in_previous(trial)
    )
    if not ran:
        return []
    stock = ran[0].stock
    if not stock:
        folder.move_aside(_unclaimed(trial, present), _label_in_previous(trial))
        return []
    stocked = {*stock.files, *stock.links}
    folder.move_aside([name for name in present if name not in stocked], _label_in_previous(trial))
    return _put_back(trial, stock, ran[0].copies, results_among(_changed_by(ran)))


def _changed_by(traces: Iterable[Trace]) -> set[str]:
    """Return the paths that were there before these attempts, and that they changed."""
    return {path for trace in traces for path in trace.changed}


def _put_back(trial: StoredStages, stock: Stock, copies: str, changed: Iterable[str]) -> list[str]:
    """Make these entries what the stock says. Return those where that cannot be."""
    folder = trial.folder
    label = _label_in_previous(trial)
    stocked = {*stock.files, *stock.links, *stock.folders, *stock.large}
    lost = []
    for name in sorted(stocked.intersection(changed)):  # a folder before what it holds
        path = f"{folder.path}/{name}"
        stamp = stock.files.get(name)
        if written.is_as_stocked(folder.path, name, stock):
            continue
        if name in stock.large:
            lost.append(name)
            continue
        status = None if os.path.islink(path) else records.stat(path)
        if status and (start := written.began_at(path, status.st_size, stamp)):
            folder.cut_back(name, start, label)  # it was only appended to
        else:
            folder.move_aside([name], label)
            if not _make_again(folder, stock, copies, name):
                lost.append(name)
                continue
        if stamp and os.stat(path).st_uid == os.geteuid():
            modified = stamp[1]
            os.utime(path, ns=(modified, modified))
    return lost


def _make_again(folder: TrialFolder, stock: Stock, copies: str, name: str) -> bool:
    """Make a stocked link, folder, empty file or results file anew. Return False for any other."""
    path = f"{folder.path}/{name}"
    copy = copy_of(folder, copies, name)
    stamp = stock.files.get(name)
    if name in stock.links:
        os.symlink(stock.links[name], path)
    elif not stamp:
        records.make_folder(path)
    elif stamp[0] == 0:  # its size
        records.write_file(path, b"")
    elif "/" not in name and records.stat(copy):
        shutil.copyfile(copy, path)
    else:
        return False
    return True


def _warning(trial: StoredStages, lost: Sequence[str]) -> str:
    position = trial.state.position
    by_stage = written.by_standing_stage(trial.state)
    makers = {stage for path in lost for stage in written.writers_of(path, by_stage)}
    first = next(iter(position.done), position.stage)
    maker = next((stage for stage in position.done if stage in makers), first)
    names = ", ".join(lost[:_MOST_NAMED])
    if more := len(lost[_MOST_NAMED:]):
        names += f" and {more:,} more"
    return (
        f"Warning: {position.stage} cannot start again from what {maker} left in "
        f"{trial.folder.path}, because a later stage has changed or removed {names}. "
        f"Files that were overwritten are moved to previous/. If {position.stage} reads any of "
        f"these, its result will be wrong: use '--forcerun {maker}'."
    )


def _why_an_import_is_unknown(trial: StoredStages) -> str | None:
    """Return a warning if the open stage builds on imported ones whose traces cannot be read."""
    position = trial.state.position
    first, attempt = next(iter(position.upstream.items()), ("", 0))
    if attempt != 1 or not has_damaged_import(trial):
        return None
    return (
        f"Warning: {position.stage} may find its own old files in {trial.folder.path}, because "
        "records/imported.json is damaged. If it reads any of these, its result will be wrong: "
        f"use '--forcerun {first}'."
    )


def _lacks_stock(trial: StoredStages, stages: Iterable[str], traced: Collection[str]) -> bool:
    """Return whether the first of them to have run was run by an older release, or another tool.

    The `traced` stages have brought their stock through an import.
    """
    for stage in stages:
        if stage in traced:
            return False
        for attempt in reversed(trial.state.attempts[stage]):
            if with_jobs(trial, [attempt]):
                job = trial.folder.attempt(stage, attempt.number).job_if_whole()
                return not (job and job.stock)
            if attempt.end and attempt.end.outcome in ("done", "failed"):
                return not attempt.end.stands_for.shared  # else `stop_sharing` has cleared it
    return False


def _guess_what_they_left(
    trial: StoredStages, stages: Stages, again: Sequence[str], is_redo: bool
) -> list[str]:
    """Return what these stages seem to have left, by the names at the top of the folder."""
    stage = trial.state.position.stage
    names = records.listing(trial.folder.path)
    if is_redo and stage == next(iter(stages.by_name)):
        return [name for name in names if name not in KEPT]
    old = results_among(names) if set(again) - set(stages.fan_outs) else []
    if is_redo and (job := last_job(trial, stage)) and job.folders.found:
        old += [name for name in names if name not in (*job.folders.found, *KEPT)]
    return _unclaimed(trial, old)


def _unclaimed(trial: StoredStages, names: Iterable[str]) -> list[str]:
    """Return those of the names that no standing stage wrote."""
    by_stage = written.by_standing_stage(trial.state)
    return [name for name in names if not written.writers_of(name, by_stage)]


def _label_in_previous(trial: StoredStages) -> str:
    stage = trial.state.position.stage
    return f"{stage}.{trial.state.next_number(stage) - 1}"
