"""Adopts trial folders that snaketune did not make, or made for another sweep."""

import os
import shutil
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

from snaketune.config.load import Loaded
from snaketune.decoding import parse_json
from snaketune.engine.repair import end_from_files
from snaketune.errors import SnaketuneError
from snaketune.model.config import Config
from snaketune.model.records import Draw
from snaketune.params import Params, identity
from snaketune.policy.position import Trial
from snaketune.store import records
from snaketune.store.tree import Scan, Tree


def import_trials(source: Path, loaded: Loaded, say: Callable[[str], None]) -> list[Trial]:
    """Folders elsewhere are copied, and left as they are. Those in the sweep's tree stay put."""
    places = (source / "tune" / "trials", source / "trials", source)
    folders = next(filter(None, (sorted(p.glob("[!.]*/params.json")) for p in places)), None)
    if not folders:
        raise SnaketuneError(f"{source} has no trials/*/params.json. Name a tune folder.")
    tree = Tree(Path(loaded.config.tune_dir))
    tree.take_lock()
    try:
        scan, config = tree.scan(), loaded.config
        known = {identity(draw.params): draw for draw in scan.draws.values()}
        numbers = (n for n in count() if n not in scan.draws and n not in scan.lost)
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
                adopted.append(_adopt(file.parent, draw, tree, config))
        tree.save_config(loaded.raw)
        if misfits := [t for t in adopted if not config.fits(t.draw.params)]:
            say(f"{len(misfits)} setting(s) lie outside the space, and will not inform the search.")
        return adopted
    finally:
        tree.driver_lock.release()


def refuse_unimported(tree: Tree, scan: Scan, config: Config) -> None:
    """A search that ignored trials lying in its own tree would silently run them again."""
    if not scan.foreign:
        return
    known = {identity(draw.params) for draw in scan.draws.values()}
    folders = map(tree.folder, scan.foreign)
    files = (Path(f.path, "params.json") for f in folders if not os.path.isdir(f.records))
    found = (_read_params(file, lambda _: None) for file in files)
    if new := sum(params is not None and identity(params) not in known for params in found):
        raise SnaketuneError(
            f"{tree.trials} holds {new} trial(s) that this sweep did not draw. Adopt them "
            f"with 'snaketune import {config.tune_dir}', or move them away with "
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


def _adopt(source: Path, draw: Draw, tree: Tree, config: Config) -> Trial:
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
    stages = list(config.stages.by_name)
    trial = tree.trial(draw, stages)
    for stage in stages if target.results_file() else ():
        target.raise_flag(stage)  # results prove the training, and no flag would mean a redo
    while (position := trial.state.position).state == "open":
        if (end := end_from_files(target, position.stage, config)) is None:
            break
        trial.close(position.stage, end, time.time())
    tree.add(draw, config.params_format)
    return trial.state
