"""Takes in trials' folders, and gives them this sweep's records."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from snaketune.config.load import validate
from snaketune.errors import SnaketuneError
from snaketune.model.cases import Outline
from snaketune.model.config import Config
from snaketune.model.ends import End, Ran, TaskEnd, Times, Where
from snaketune.model.phases import BASELINES, CONFIRM, with_phase
from snaketune.model.records import GATE, Draw
from snaketune.model.stage_files import flag_of
from snaketune.model.written import Wrote
from snaketune.params import Params, params_hash
from snaketune.policy.position import PASSED_OVER, Position, StageRecords
from snaketune.prepare.old_paths import why_misdirected
from snaketune.processes import hostname
from snaketune.store import cleaning, curves, links, records, written
from snaketune.store.folder import TrialFolder, results_among
from snaketune.store.traces import with_jobs
from snaketune.store.tree import Tree
from snaketune.store.trial import StoredTrial
from snaketune.sweeps.imports.destination import Destination, key_of
from snaketune.sweeps.imports.foreign import read_params
from snaketune.sweeps.imports.traces import OldTraces
from snaketune.sweeps.repair import end_from_files


def params_files_in(source: Path) -> list[Path]:
    """Return each trial's params.json, given a project, a tune folder or a folder of trials."""
    for trials in (source / "tune" / "trials", source / "trials", source):
        if files := sorted(trials.glob("[!.]*/params.json")):
            return files
    return []


def from_folders(files: list[Path], destination: Destination) -> Iterator[StageRecords]:
    """Take in the folder of each params.json that is new, oldest first, and yield its records."""
    old_tree = Tree(files[0].parents[2])
    saved = old_tree.saved_config() or {}
    saved_stages = [name for name, keys in saved.get("stages", {}).items() if keys]
    old_stages = saved_stages or list(destination.stages)
    if set(old_stages) <= set(destination.stages):
        old_stages.sort(key=destination.stages.index)
    old_rules: Outline = {}
    with suppress(SnaketuneError):
        old_rules = validate(saved, {}).outline
    for file, name, params in _chosen_folders(files, destination):
        origin = _origin_of(file.parent)
        if twin := destination.known.get(key_of(params, origin)):
            if not file.parent.samefile(destination.tree.folder(twin.hash).path):
                destination.say(
                    f"Passed over {file.parent}: trial {twin.number} has its parameters."
                )
        elif any(draw.hash == name for draw in destination.known.values()):
            destination.say(f"Passed over {file.parent}: another trial has its name. Rename it.")
        else:
            draw = destination.new_draw(name, params, origin)
            outline = {stage: old_rules.get(stage) for stage in old_stages}
            old = StoredTrial(draw, TrialFolder(str(file.parent)), outline)
            yield _import_folder(old, OldTraces(old, old_tree), destination)


def _chosen_folders(files: list[Path], destination: Destination) -> list[tuple[Path, str, Params]]:
    """Return each params.json to import, oldest first, with its trial's new name and parameters."""
    found = []
    for file in sorted(files, key=lambda file: file.stat().st_mtime):
        written = read_params(file, destination.say)
        if written is None:
            continue
        params = destination.placing.completed(written)
        name = file.parent.name
        if params != written:  # other sweeps may have had the same setting, and so this name
            name = params_hash(with_phase(params, _origin_of(file.parent)))
        if destination.placing.is_chosen(params):
            found.append((file, name, params))
    return found


def _origin_of(folder: Path) -> str:
    """Return the origin of an imported folder. One that came on top of its search still does."""
    old = records.read_if_whole(f"{TrialFolder(str(folder)).records}/draw.json", Draw)
    return old.origin if old and old.origin in (*BASELINES, CONFIRM) else "import"


def _import_folder(found: StoredTrial, traces: OldTraces, destination: Destination) -> StageRecords:
    """Take a trial's folder in, and give it new records in place of its old ones."""
    source = Path(found.folder.path)
    old = found.state
    draw = old.draw
    config = destination.config
    target = destination.tree.folder(draw.hash)
    lost = _lost_with_a_shared_run(source, old.position)
    if not (os.path.exists(target.path) and source.samefile(target.path)):
        with destination.building(draw) as scratch:
            links.copy_whole(str(source), scratch.path)
    old_curves = _curves_in(TrialFolder(str(source)), draw, config)
    outdated = ["params.json", "params.yaml", "params.gin"] if source.name != draw.hash else []
    target.move_aside(["records", *outdated], "imported")
    records.make_folder(target.records)
    # Its ends are copied as they were. Today's cases count once they are read again.
    trial = StoredTrial(draw, target, dict.fromkeys(destination.stages))
    position = _close_finished_stages(trial, old, _writes_by_stage(old, traces), config)
    traces.write(trial)
    if traces.has_stock(position.stage) and _is_to_be_redone(position, found, config):
        trial.reopen(position.stage, "redo", time.time())
    elif position.state == "open" and _has_begun_with_take_best(found, position.stage, config):
        destination.say(
            f"Warning: trial {draw.number} goes on with {position.stage}, but 'take: best' will "
            "not consider the steps from before the import."
        )
    new_curves = _curves_in(target, draw, config)
    for stage, curve in old_curves.items():
        if curve and curve != new_curves[stage]:  # the old records said where to find it
            curves.keep_imported(target, stage, curve)
    destination.other_stages.update(
        {attempt.stage for attempt in old.every_attempt} - {*destination.stages}
    )
    if cleaned := lost or cleaning.cleaned_record(target, old.position):
        cleaning.write_record(target, cleaned._replace(attempt=1))
    destination.tree.add(draw, config.params_format)
    for stage, flows in config.stages.fan_outs.items():
        file = Path(target.path, flows.submit_file or "")
        if stage in position.done or not file.is_file():
            continue
        if why := why_misdirected(file, target):
            destination.say(f"Warning: {why}. Until then, trial {draw.number} cannot run it.")
    return destination.tree.trial(draw, config.outline).state


def _lost_with_a_shared_run(source: Path, old: Position) -> cleaning.Cleaned | None:
    """Return a record of the files that cannot be copied, since their shared run was deleted."""
    for stage, end in old.done.items():
        key = end.stands_for.shared
        if key and links.lead_to_a_deleted_run(str(source), stage, key):
            return cleaning.Cleaned(stage, attempt=1, deleted=[f"the shared run of {stage}"])
    return None


def _curves_in(folder: TrialFolder, draw: Draw, config: Config) -> dict[str, curves.Curve]:
    """Return each stage's learning curve. Cases keep their own records, and so their curves."""
    return {
        name: curves.reader_of(folder, stage, draw).update(final=True)
        for name, stage in config.stages.by_name.items()
        if name not in config.stages.fan_outs and not stage.case_values
    }


def _writes_by_stage(old: StageRecords, traces: OldTraces) -> dict[str, Wrote]:
    """Return which files are each finished stage's, for the stages that a redo can undo."""
    by_stage = {}
    for stage, attempts in written.by_standing_stage(old).items():
        made = {path for wrote in attempts for path in wrote.made}
        replaced = {path for wrote in attempts for path in wrote.replaced}
        if attempts and traces.has_stock(stage):
            by_stage[stage] = Wrote(sorted(made), replaced=sorted(replaced - made))
    return by_stage


def _is_to_be_redone(position: Position, found: StoredTrial, config: Config) -> bool:
    """Return whether the imported trial's open stage must not go on from its old files."""
    stage = position.stage
    old = found.state.position
    if position.state != "open":
        return False
    if stage in old.done:  # its results are gone. Flows and cases make up for theirs one by one
        return stage not in (*config.stages.fan_outs, *config.stages.with_cases)
    was_forced = stage == old.stage and any(end.outcome == "redo" for end in old.ends)
    return was_forced and not with_jobs(found, old.round)


def _has_begun_with_take_best(found: StoredTrial, stage: str, config: Config) -> bool:
    results = getattr(config.stages.by_name[stage], "results", None)
    old = found.state.position
    has_begun = old.stage == stage and bool(with_jobs(found, old.round))
    return has_begun and results is not None and results.take == "best"


def _close_finished_stages(
    trial: StoredTrial, old: StageRecords, writes: Mapping[str, Wrote], config: Config
) -> Position:
    """Record the stages that the files or the `old` records show to have ended."""
    folder = trial.folder
    stages = _stages_to_look_at(old, list(config.stages.by_name))
    # A results file proves nothing where the old sweep's records say that it did not finish.
    unfinished = old.position if old.every_attempt and old.position.state != "done" else None
    single_tasks = [stage for stage in stages if stage not in config.stages.fan_outs]
    proven = []  # the stages that a results file shows to have finished
    if single_tasks and folder.results_file() and not unfinished:
        proven = stages[: stages.index(single_tasks[-1]) + 1]
    for stage in stages:
        old_end = old.position.done.get(stage) if old.every_attempt else None
        if old_end and old_end.cause == GATE:
            trial.copy_end(stage, old_end)  # it was held back from this stage, and still is
            continue
        if with_cases := _end_with_cases(old, stage):
            trial.copy_end(
                stage, _imported(with_cases, old_end or old.position.ends[-1], writes.get(stage))
            )
            if with_cases.outcome != "done":
                break
            continue
        end = None
        if stage in proven:
            folder.raise_flag(stage)  # its absence would mean a redo
        if not unfinished or (old_end and config.stages.after(stage)):
            end = end_from_files(folder, stage, config, stage in proven or bool(old_end))
        if end and end.cause == "missing file" and old_end and old_end.measured.metrics:
            end = None  # deleting the results file asks for a redo
        # The results file is that of the last stage to write one, so others go by their records.
        if end and old_end and (stage != config.stages.results_stage or _gave_later(old, stage)):
            flows = old_end.measured.flows or end.measured.flows
            measured = old_end.measured
            end = end.measuring(metrics=measured.metrics, unusable=measured.unusable, flows=flows)
        if not end and unfinished and unfinished.state != "open":
            end = TaskEnd(*unfinished.ends[-1].verdict)
        if not end:
            break
        trial.copy_end(stage, _imported(end, old_end, writes.get(stage)))
        if end.outcome != "done":
            break
    position = trial.state.position
    if unfinished and position.state == "open":
        _move_stale_files_aside(folder, position.stage, unfinished)
    return position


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
    """Return today's stages, less those that the trial's records show it never ran."""
    ran = {attempt.stage for attempt in old.every_attempt}
    if ran.isdisjoint(stages):
        return stages
    if old.position.state != "done":
        return [stage for stage in stages if old.position.done.get(stage) is not PASSED_OVER]
    is_last_renamed = stages[-1] not in ran and old.position.stage not in stages
    return stages if is_last_renamed else [stage for stage in stages if stage in ran]


def _gave_later(old: StageRecords, stage: str) -> bool:
    """Return whether a stage after this one gave results in the old sweep."""
    stages = list(old.position.done)
    later = stages[stages.index(stage) + 1 :]
    return any(old.position.done[name].measured.metrics is not None for name in later)


def _imported(end: TaskEnd, old_end: End | None, wrote: Wrote | None) -> End:
    """Return an end with no job, which still says what ran, and what a redo has to move aside."""
    return End(
        *end.verdict,
        times=Times(ended=time.time()),
        where=Where(hostname()),
        measured=end.measured,
        upstream=old_end.upstream if old_end else None,
        ran=old_end.ran if old_end else Ran(),
        wrote=wrote,
    )
