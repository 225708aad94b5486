"""Finds the sweep that a command means by a folder or a config file.

A module here is a Snakemake `module`, by which a user's Snakefile holds a sweep.
"""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from snaketune.config import load
from snaketune.errors import SnaketuneError
from snaketune.model.config import Config
from snaketune.store.tree import Tree
from snaketune.sweeps.modules import SweepLocation, sweeps_of_modules, tune_dir_of


def find_sweep(
    path: Path, config_files: Sequence[Path] = ()
) -> tuple[Config, dict[str, Any], Tree]:
    """Return the config, the raw config and the tree of the sweep at `path`.

    `path` is a project's folder, a tune folder or a config file. The config is the one that the
    last driver ran, which has that run's `--config` in it.
    """
    if path.is_file():
        config_files = [path]
        path = path.parent.parent if path.parent.name == "config" else Path()
    if not config_files and (location := only_module(path)):
        if saved := Tree(location.tune_dir).saved_config():
            return load.validate(saved, {}), saved, Tree(location.tune_dir)
        config_files = [location.config_file] if location.config_file else []
    if not config_files and (path / load.DEFAULT_FILE).exists():
        config_files = [path / load.DEFAULT_FILE]
    if not config_files:
        for tree in (Tree(path), Tree(path / "tune")):
            if saved := tree.saved_config():
                return load.validate(saved, {}), saved, tree
        raise SnaketuneError(
            f"{path.absolute()} is not a snaketune project: it has no {load.DEFAULT_FILE}. "
            "Go to one, or make one with 'snaketune init DIR'."
        )
    try:
        raw, key_locations = load.read(config_files)
    except SnaketuneError:
        # A config that is being edited must not keep anyone from seeing or stopping the sweep.
        raw = {}
        key_locations = {}
        if not Tree(path / "tune").saved_config():
            raise
    tree = Tree(tune_dir_of(path, raw))
    if saved := tree.saved_config():
        return load.validate(saved, {}), saved, tree
    return load.validate(raw, key_locations), raw, tree


def project_of(path: Path, config: Config, tree: Tree) -> str:
    """Return the folder of the project at `path`, which may be its tune folder."""
    if os.path.abspath(path) != tree.path:
        return str(path)
    return tree.path.removesuffix(os.path.normpath(config.tune_dir)) or str(path)


def only_module(project: Path) -> SweepLocation | None:
    """Return the sweep of a Snakefile's one module. If it has several, raise an error."""
    locations = sweeps_of_modules(project)
    if len(locations) > 1:
        heading = f"The Snakefile holds {len(locations)} sweeps. Name one with its option:"
        raise SnaketuneError("\n".join([heading, *map(_describe, locations)]))
    return locations[0] if locations else None


def config_files_of(project: Path) -> list[Path]:
    """Return the config file for a command that was given none, unless it is the default one."""
    locations = sweeps_of_modules(project)
    if len(locations) > 1 and any(location.config_file is None for location in locations):
        heading = (
            "The Snakefile makes the config of its sweeps itself, and 'snakemake -n' checks it."
        )
        fix = "To use a config file here, name it with --configfile. The sweeps are:"
        raise SnaketuneError("\n".join([f"{heading} {fix}", *map(_describe, locations)]))
    location = only_module(project)
    return [location.config_file] if location and location.config_file else []


def _describe(location: SweepLocation) -> str:
    """Return a line with the option that selects this sweep, and its name and size."""
    tree = Tree(location.tune_dir)
    saved = tree.saved_config()
    state = "no trials yet"
    if saved:
        state = f"{saved.get('name') or 'sweep'}, {len(tree.drawn_numbers()):,} trial(s)"
    if location.config_file:
        option = ["--configfile", str(location.config_file)]
    else:
        option = ["-d", str(location.tune_dir)]
    return f"  {shlex.join(option)}  ({state})"
