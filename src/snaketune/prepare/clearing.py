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
from snaketune.model.written import Stock, Wrote
from snaketune.policy.position import Attempt
from snaketune.store import case_folders, records, written
from snaketune.store.folder import KEPT, AttemptFiles, results_among
from snaketune.store.stages import StoredStages

_MOST_COPIED_BYTES = 64_000_000
_MOST_NAMED = 3
"""How many lost files a warning names."""


def clear_the_way(trial: StoredStages, stages: Stages) -> str | None:
    """Move aside what the new attempt must not find. Return a warning if that is not enough."""
    position = trial.state.position
    stage = position.stage
    ran = with_jobs(trial, position.round)
    has_lost_a_stage = bool(trial.state.attempts.keys() - stages.by_name.keys())
    if not trial.state.attempts[stage] and not has_lost_a_stage:
        return None
    if stage in stages.with_cases and _goes_on_with_cases(trial):
        lost = _undo_later_stages(trial, stages)
        return _warning(trial, lost) if lost else None
    is_redo = bool(position.ends) and position.ends[0].outcome == "redo"
    is_afresh = not ran and (is_redo or not position.round)
    is_retry = bool(position.ends) and position.ends[-1].outcome in ("failed", "retry")

    void = _void_attempts(trial, built_on=ran[-1].number if ran else None)
    lost = _undo(trial, void, stages) if is_afresh or ran else []
    if is_afresh:
        lost += _clear_earlier_runs(trial, stages, is_redo)
        _clear_earlier_cases(trial, stages)
    elif is_retry and stage not in (*stages.fan_outs, *stages.with_cases):
        lost += _drop_results(trial, ran)
    return _warning(trial, lost) if lost else None


def keep_results(files: AttemptFiles, stock: Stock) -> None:
    """Copy the results of earlier stages, since a later one is expected to overwrite them."""
    for name in results_among(stock.files):
        size = stock.files[name][0]
        if size <= _MOST_COPIED_BYTES:
            with open(f"{files.folder.path}/{name}", "rb") as file:
                records.write_file(copy_of(files, name), file.read())


def with_jobs(trial: StoredStages, attempts: Iterable[Attempt]) -> list[Attempt]:
    """Return those that had a job. The others are only records, such as that of a redo."""
    names = set(trial.names)
    return [
        attempt for attempt in attempts if f"{attempt.stage}.{attempt.number}.job.json" in names
    ]


def last_job(trial: StoredStages, stage: str) -> JobRecord | None:
    """Return the stage's latest job record that can be read."""
    jobs = (_job_of(trial, attempt) for attempt in reversed(trial.state.attempts[stage]))
    return next(filter(None, jobs), None)


def _clear_earlier_runs(trial: StoredStages, stages: Stages, is_redo: bool) -> list[str]:
    """Move aside the files that bear the open stage's name, and on a redo the later stages' too.

    Return the earlier stages' files that cannot be restored, because an import lost the stock.
    """
    folder = trial.folder
    stage = trial.state.position.stage
    names = list(stages.by_name)
    affected = names[names.index(stage) :] if is_redo else [stage]
    again = [name for name in affected if trial.state.attempts.get(name)]
    label = _label_in_previous(trial)
    lost = []
    if _lacks_stock(trial, again):
        imported = _imported_and_void(trial)
        made = _made_before_an_import(trial, imported.values())
        folder.move_aside([*_guess_what_they_left(trial, stages, again, is_redo), *made], label)
        if trial.state.position.done:
            lost = _restore_after_an_import(trial, imported, made)
    for name in again:
        is_fan_out = name in stages.fan_outs
        # A submit file's flows count on the folder that the stage before has made for them.
        results = folder.flows(name).results
        was_there = is_fan_out and os.path.isdir(results)
        folder.move_aside(folder.own_files(name, is_fan_out), label)
        if was_there:
            records.make_folder(results)
    return lost


def _goes_on_with_cases(trial: StoredStages) -> bool:
    return any(end.measured.cases for end in trial.state.position.ends)


def _undo_later_stages(trial: StoredStages, stages: Stages) -> list[str]:
    """Undo what was built on the open stage's cases, since those are about to change.

    The cases of the stages that directly follow stay, since each notes what it has built on.
    Return what could not be put back.
    """
    position = trial.state.position
    built_on = [end for end in position.ends if end.measured.cases][-1].attempt
    spared = stages.paired_after(position.stage)
    lost = _undo(trial, _void_attempts(trial, built_on), stages, [*spared, CLEANED])
    imported = _imported_and_void(trial, {position.stage: built_on})
    if later := {stage: wrote for stage, wrote in imported.items() if stage not in spared}:
        made = _made_before_an_import(trial, later.values())
        trial.folder.move_aside(made, _label_in_previous(trial))
        lost += _restore_after_an_import(trial, later, made)
    return lost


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


def _void_attempts(trial: StoredStages, built_on: int | None) -> list[Attempt]:
    """Return those that started on what stands now and no longer count, the earliest first.

    With `built_on`, the open stage goes on from that attempt, so only later stages' are void.
    """
    position = trial.state.position
    standing = dict(position.upstream)
    if built_on:
        standing[position.stage] = built_on
    void = []
    for attempt in with_jobs(trial, trial.state.every_attempt):
        upstream = attempt.end.upstream if attempt.end else None
        if attempt.stage in standing or upstream is None:
            continue
        if all(upstream.get(stage, 0) == number for stage, number in standing.items()):
            void.append((len(upstream), attempt.number, attempt.stage, attempt))
    return [attempt for *_, attempt in sorted(void)]


def _undo(
    trial: StoredStages, attempts: Sequence[Attempt], stages: Stages, spared: Collection[str] = ()
) -> list[str]:
    """Go back to the stock of the first of them. Return what could not be put back."""
    for index, attempt in enumerate(attempts):
        job = _job_of(trial, attempt)
        if job and job.stock and not job.stock.earlier:
            changed = _changed_by(trial, attempts[index:])
            added = list(written.not_in_stock(trial.folder.path, job.stock, (*KEPT, *spared)))
            trial.folder.move_aside(added, _label_in_previous(trial))
            lost = _put_back(trial, attempt, job.stock, changed)
            return lost + _changed_further_down(
                trial, job.stock, [*stages.fan_outs, *stages.with_cases]
            )
    return []


def _changed_further_down(
    trial: StoredStages, stock: Stock, with_subfolders: Collection[str]
) -> list[str]:
    """Return the large folders that look untouched, but have changed since the last stage ended."""
    folder = trial.folder
    done = trial.state.position.done
    large = [
        path
        for path in stock.large
        if path.partition("/")[0] not in with_subfolders  # their results are moved by name
        if written.is_as_stocked(folder.path, path, stock)
    ]
    ends = [folder.attempt(stage, end.attempt).path("end") for stage, end in done.items()]
    times = [status.st_mtime_ns for status in map(records.stat, ends) if status]
    return written.changed_inside(folder.path, large, max(times)) if times else []


def _drop_results(trial: StoredStages, ran: Sequence[Attempt]) -> list[str]:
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
    job = _job_of(trial, ran[0])
    if not (job and job.stock):
        folder.move_aside(_unclaimed(trial, present), _label_in_previous(trial))
        return []
    stocked = {*job.stock.files, *job.stock.links}
    folder.move_aside([name for name in present if name not in stocked], _label_in_previous(trial))
    return _put_back(trial, ran[0], job.stock, results_among(_changed_by(trial, ran)))


def _changed_by(trial: StoredStages, attempts: Iterable[Attempt]) -> set[str]:
    """Return the paths that were there before these attempts, and that they changed."""
    changed: set[str] = set()
    for attempt in attempts:
        wrote = attempt.end.wrote if attempt.end else None
        if not wrote and (job := _job_of(trial, attempt)):  # its end was rebuilt
            wrote = trial.folder.attempt(attempt.stage, attempt.number).written(job)
        changed.update(wrote.changed if wrote else ())
    return changed


def _put_back(
    trial: StoredStages, first: Attempt, stock: Stock, changed: Iterable[str]
) -> list[str]:
    """Make these entries what they were before `first`. Return those where that cannot be."""
    folder = trial.folder
    label = _label_in_previous(trial)
    files = folder.attempt(first.stage, first.number)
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
            if not _make_again(files, stock, name):
                lost.append(name)
                continue
        if stamp and os.stat(path).st_uid == os.geteuid():
            modified = stamp[1]
            os.utime(path, ns=(modified, modified))
    return lost


def _make_again(files: AttemptFiles, stock: Stock, name: str) -> bool:
    """Make a stocked link, folder, empty file or results file anew. Return False for any other."""
    path = f"{files.folder.path}/{name}"
    stamp = stock.files.get(name)
    if name in stock.links:
        os.symlink(stock.links[name], path)
    elif not stamp:
        records.make_folder(path)
    elif stamp[0] == 0:  # its size
        records.write_file(path, b"")
    elif "/" not in name and records.stat(copy_of(files, name)):
        shutil.copyfile(copy_of(files, name), path)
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


def _lacks_stock(trial: StoredStages, stages: Iterable[str]) -> bool:
    """Return whether the first of them to have run was imported, or run by an older release."""
    for stage in stages:
        for attempt in reversed(trial.state.attempts[stage]):
            if with_jobs(trial, [attempt]):
                job = _job_of(trial, attempt)
                return not (job and job.stock)
            if attempt.end and attempt.end.outcome in ("done", "failed"):
                return True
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


def _imported_and_void(trial: StoredStages, goes_on: Mapping[str, int] = {}) -> dict[str, Wrote]:
    """Return what each imported stage wrote that is now undone, removed ones included, in order.

    `goes_on` has the open stage with its attempt, if only what was built on that is undone.
    """
    upstream = {**trial.state.position.upstream, **goes_on}
    standing = {*upstream, *trial.removed_stages}
    found = []
    for stage, attempts in trial.state.attempts.items():
        end = attempts[0].end if attempts and stage not in standing else None
        if not end or not end.wrote or end.stands_for.shared or with_jobs(trial, attempts):
            continue
        built_on = end.upstream or {}
        if all(built_on.get(name, 0) == number for name, number in upstream.items()):
            found.append((len(built_on), stage, end.wrote))
    return {stage: wrote for _, stage, wrote in sorted(found)}


def _restore_after_an_import(
    trial: StoredStages, imported: Mapping[str, Wrote], made: Collection[str]
) -> list[str]:
    """Put back the standing stages' files that these changed. Return those where that cannot be.

    What they `made` has been moved aside, with all that it holds.
    """
    folder = trial.folder
    label = _label_in_previous(trial)
    moved = set(made)
    first_to_change: dict[str, str] = {}
    overwritten: set[str] = set()
    for stage, wrote in imported.items():
        overwritten.update(wrote.replaced, wrote.removed)
        for name in wrote.changed:
            if not written.is_among(name, moved):
                first_to_change.setdefault(name, stage)
    lost = []
    for name, stage in sorted(first_to_change.items()):
        path = f"{folder.path}/{name}"
        copy = copy_of(folder.attempt(stage, 1), name)
        if "/" not in name and records.stat(copy):
            folder.move_aside([name], label)
            shutil.copyfile(copy, path)
        elif name in overwritten or os.path.islink(path):
            lost.append(name)
        else:
            start = imported[stage].appended[name]
            status = records.stat(path)
            if status and status.st_size > start:
                folder.cut_back(name, start, label)
    return lost


def _made_before_an_import(trial: StoredStages, imported: Iterable[Wrote]) -> list[str]:
    """Return what these say that they made, less what the standing stages made too."""
    standing = written.by_standing_stage(trial.state).values()
    kept = {path for attempts in standing for wrote in attempts for path in wrote.made}
    return [path for wrote in imported for path in wrote.made if path not in kept]


def _unclaimed(trial: StoredStages, names: Iterable[str]) -> list[str]:
    """Return those of the names that no standing stage wrote."""
    by_stage = written.by_standing_stage(trial.state)
    return [name for name in names if not written.writers_of(name, by_stage)]


def copy_of(files: AttemptFiles, name: str) -> str:
    return files.kept(f"{name}.before")


def _job_of(trial: StoredStages, attempt: Attempt) -> JobRecord | None:
    return trial.folder.attempt(attempt.stage, attempt.number).job_if_whole()


def _label_in_previous(trial: StoredStages) -> str:
    stage = trial.state.position.stage
    return f"{stage}.{trial.state.next_number(stage) - 1}"
