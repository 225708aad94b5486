"""Takes in trials' folders, and gives them this sweep's records."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from snaketune.config.load import validate
from snaketune.errors import SnaketuneError
from snaketune.model.cases import Outline
from snaketune.model.config import Config
from snaketune.model.phases import BASELINES, CONFIRM, with_phase
from snaketune.model.records import Draw
from snaketune.params import Params, params_hash
from snaketune.policy.position import Position, StageRecords
from snaketune.prepare.old_paths import why_misdirected
from snaketune.store import cleaning, curves, links, records
from snaketune.store.folder import KEPT, TrialFolder
from snaketune.store.tree import Tree
from snaketune.store.trial import StoredTrial
from snaketune.sweeps.imported_trials import stages_that_lose_steps
from snaketune.sweeps.imports.destination import Destination, key_of
from snaketune.sweeps.imports.ends import OldEnds
from snaketune.sweeps.imports.foreign import read_params
from snaketune.sweeps.imports.traces import OldTraces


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
            old = _under_todays_stages(old, {s: old_rules.get(s) for s in destination.stages})
            yield _import_folder(old, OldTraces(old, old_tree), destination)


def _under_todays_stages(old: StoredTrial, outline: Outline) -> StoredTrial:
    """Return an unfinished trial as it would stand had its own sweep's stages been edited."""
    if old.state.position.state == "done" or not old.state.every_attempt:
        return old
    today = StoredTrial(old.draw, old.folder, outline)
    is_gone = old.state.position.stage not in outline
    is_renamed = is_gone and today.state.position.stage not in old.outline
    return old if is_renamed else today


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
    old_ends = OldEnds(found, traces, config)
    old_curves = _curves_in(TrialFolder(str(source)), draw, config)
    outdated = ["params.json", "params.yaml", "params.gin"] if source.name != draw.hash else []
    target.move_aside(["records", *outdated], "imported")
    records.make_folder(target.records)
    # Its ends are copied as they were. Today's cases count once they are read again.
    trial = StoredTrial(draw, target, dict.fromkeys(destination.stages))
    old_ends.write(trial)
    traces.write(trial)
    position = trial.state.position
    if position.state != "done":
        _drop_dangling_logs(target, position.stage)
    may_resume = position.has_begun or _has_files_of_another_tool(found, position)
    if position.state == "open" and may_resume and position.stage in stages_that_lose_steps(config):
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


def _has_files_of_another_tool(found: StoredTrial, position: Position) -> bool:
    """Return whether the first stage has left files, though no record tells of it."""
    if found.state.every_attempt or position.done:
        return False
    return any(name not in KEPT for name in records.listing(found.folder.path))


def _lost_with_a_shared_run(source: Path, old: Position) -> cleaning.Cleaned | None:
    """Return a record of the files that cannot be copied, since their shared run was deleted."""
    for stage, end in old.done.items():
        key = end.stands_for.shared
        if key and links.lead_to_a_deleted_run(str(source), stage, key):
            return cleaning.Cleaned(stage, attempt=1, deleted=[f"the shared run of {stage}"])
    return None


def _drop_dangling_logs(folder: TrialFolder, stage: str) -> None:
    """Remove the links to a failed shared run that was deleted. No job could write through them."""
    for path in Path(folder.path).glob(f"{stage}.*"):
        is_dangling = path.is_symlink() and not path.exists()
        if is_dangling and links.names_a_run(str(path), stage):
            path.unlink()


def _curves_in(folder: TrialFolder, draw: Draw, config: Config) -> dict[str, curves.Curve]:
    """Return each stage's learning curve. Cases keep their own records, and so their curves."""
    return {
        name: curves.reader_of(folder, stage, draw).update(final=True)
        for name, stage in config.stages.by_name.items()
        if name not in config.stages.fan_outs and not stage.case_values
    }
