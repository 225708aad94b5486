"""Finds the sweep that a command means by a folder or a config file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from snaketune.config import load
from snaketune.errors import SnaketuneError
from snaketune.model.config import Config
from snaketune.store.tree import Tree


def find_sweep(
    path: Path, config_files: Sequence[Path] = ()
) -> tuple[Config, dict[str, Any], Tree]:
    """The sweep of a project's folder, a tune folder or a config file.

    Its config is the one that the last driver ran, which has that run's `--config` in it.
    """
    if path.is_file():
        config_files = [path]
        path = path.parent.parent if path.parent.name == "config" else Path()
    if not config_files and (path / load.DEFAULT_FILE).exists():
        config_files = [path / load.DEFAULT_FILE]
    for tree in [] if config_files else [Tree(path), Tree(path / "tune")]:
        if saved := tree.saved_config():
            return load.validate(saved, {}), saved, tree
    if not config_files:
        raise SnaketuneError(
            f"{path.absolute()} is not a snaketune project: it has no {load.DEFAULT_FILE}. "
            "Go to one, or make one with 'snaketune init DIR'."
        )
    try:
        raw, places = load.read(config_files)
    except SnaketuneError:
        # A config that is being edited must not keep anyone from seeing or stopping the sweep.
        raw, places = {}, {}
        if not Tree(path / "tune").saved_config():
            raise
    tree = Tree(path / Path(str(raw.get("tune_dir") or "tune")).expanduser())
    if saved := tree.saved_config():
        return load.validate(saved, {}), saved, tree
    return load.validate(raw, places), raw, tree
