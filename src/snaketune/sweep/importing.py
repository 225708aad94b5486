"""Adopts trial folders that snaketune did not make, or made for another sweep."""

import os
import shutil
from collections.abc import Callable
from itertools import count
from pathlib import Path

from snaketune.config.load import Loaded
from snaketune.decoding import parse_json
from snaketune.errors import SnaketuneError
from snaketune.params import Params, identity
from snaketune.store import records
from snaketune.store.tree import Tree
from snaketune.store.trial import Draw, Trial
from snaketune.sweep.locking import take_lock
from snaketune.sweep.repair import end_from_files
from snaketune.sweep.state import Sweep


def import_trials(source: Path, loaded: Loaded, say: Callable[[str], None]) -> list[Trial]:
    """Folders elsewhere are copied, and left as they are. Those in the sweep's tree stay put."""
    places = (source / "tune" / "trials", source / "trials", source)
    folders = next(filter(None, (sorted(p.glob("[!.]*/params.json")) for p in places)), None)
    if not folders:
        raise SnaketuneError(f"{source} has no trials/*/params.json. Name a tune folder.")
    tree = Tree(Path(loaded.config.tune_dir))
    take_lock(tree)
    try:
        sweep = Sweep(loaded)
        known = {identity(draw.params): draw for draw in sweep.scan.draws.values()}
        numbers = (n for n in count() if n not in sweep.scan.draws and n not in sweep.scan.lost)
        adopted = []
        for file in sorted(folders, key=lambda file: file.stat().st_mtime):
            if (params := _read_params(file, say)) is None:
                continue
            if twin := known.get(identity(params)):
                if not file.parent.samefile(tree.folder(twin.hash).path):
                    say(f"Passed over {file.parent}: trial {twin.number} has its parameters.")
            elif any(draw.hash == file.parent.name for draw in known.values()):
                say(f"Passed over {file.parent}: another trial has its name. Rename it.")
            else:
                draw = known[identity(params)] = Draw(
                    next(numbers), file.parent.name, params, "import"
                )
                adopted.append(_adopt(file.parent, draw, sweep))
        tree.save_config(loaded.raw)
        if adopted and (misfits := Sweep(loaded).misfits()):
            say(f"{len(misfits)} setting(s) lie outside the space, and will not inform the search.")
        return adopted
    finally:
        tree.driver_lock.release()


def refuse_unimported(sweep: Sweep) -> None:
    """A search that ignored trials lying in its own tree would silently run them again."""
    if not sweep.scan.foreign:
        return
    known = {identity(draw.params) for draw in sweep.scan.draws.values()}
    folders = map(sweep.tree.folder, sweep.scan.foreign)
    files = (Path(f.path, "params.json") for f in folders if not os.path.isdir(f.records))
    found = (_read_params(file, lambda _: None) for file in files)
    if new := sum(params is not None and identity(params) not in known for params in found):
        raise SnaketuneError(
            f"{sweep.tree.trials} holds {new} trial(s) that this sweep did not draw. Adopt them "
            f"with 'snaketune import {sweep.config.tune_dir}', or move them away with "
            "'snaketune archive'."
        )


def _read_params(file: Path, say: Callable[[str], None]) -> Params | None:
    try:
        params = parse_json(file.read_bytes())
        if not isinstance(params, dict):
            raise ValueError("it holds no mapping")
    except (OSError, ValueError) as error:
        say(f"Passed over {file}: {error}.")
        return None
    return {name: value for name, value in params.items() if name != "hash"}


def _adopt(source: Path, draw: Draw, sweep: Sweep) -> Trial:
    tree = sweep.tree
    target = tree.folder(draw.hash)
    if not (os.path.exists(target.path) and source.samefile(target.path)):
        # A crash must not leave half a copy under a trial's name.
        scratch = tree.folder(f".{draw.hash}").path
        shutil.rmtree(scratch, ignore_errors=True)
        shutil.copytree(source, scratch, symlinks=True)
        if os.path.exists(target.path):
            tree.archive(draw.hash)
        os.rename(scratch, target.path)
    target.move_aside(["records"], "imported")
    records.make_folder(target.records)
    trial = tree.trial(draw, sweep.stages)
    if target.results_file() and not target.has_flag():
        Path(target.flag).touch()  # results prove the training, and no flag would mean a redo
    while trial.position.state == "open":
        stage = trial.position.stage
        if (end := end_from_files(trial, stage, sweep.config)) is None:
            break
        trial.close(stage, 1, end)
        trial = trial.reread()
    tree.add(draw, sweep.config.params_format)
    return trial
