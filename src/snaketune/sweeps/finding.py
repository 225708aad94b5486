"""Finds the sweep that a command means by a folder or a config file."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from snaketune.config import load
from snaketune.errors import SnaketuneError
from snaketune.model.config import Config
from snaketune.store.tree import Tree
from snaketune.sweeps.modules import Place, sweeps_of_modules, tune_dir_of


def find_sweep(
    path: Path, config_files: Sequence[Path] = ()
) -> tuple[Config, dict[str, Any], Tree]:
    """The sweep of a project's folder, a tune folder or a config file.

    Its config is the one that the last driver ran, which has that run's `--config` in it.
    """
    if path.is_file():
        config_files = [path]
        path = path.parent.parent if path.parent.name == "config" else Path()
    if not config_files and (place := only_module(path)):
        if saved := Tree(place.tune_dir).saved_config():
            return load.validate(saved, {}), saved, Tree(place.tune_dir)
        config_files = [place.config_file] if place.config_file else []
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
        raw = {}
        places = {}
        if not Tree(path / "tune").saved_config():
            raise
    tree = Tree(tune_dir_of(path, raw))
    if saved := tree.saved_config():
        return load.validate(saved, {}), saved, tree
    return load.validate(raw, places), raw, tree


def only_module(project: Path) -> Place | None:
    """Return the sweep of a Snakefile's one module. Raise an error that lists them, of several."""
    places = sweeps_of_modules(project)
    if len(places) > 1:
        heading = f"The Snakefile holds {len(places)} sweeps. Name one with its option:"
        raise SnaketuneError("\n".join([heading, *map(_describe, places)]))
    return places[0] if places else None


def config_files_of(project: Path) -> list[Path]:
    """Return the config file for a command that was given none, unless it is the default one."""
    places = sweeps_of_modules(project)
    if places[1:] and any(place.config_file is None for place in places):
        heading = (
            "The Snakefile makes the config of its sweeps itself, and 'snakemake -n' checks it."
        )
        fix = "To use a config file here, name it with --configfile. The sweeps are:"
        raise SnaketuneError("\n".join([f"{heading} {fix}", *map(_describe, places)]))
    place = only_module(project)
    return [place.config_file] if place and place.config_file else []


def _describe(place: Place) -> str:
    tree = Tree(place.tune_dir)
    saved = tree.saved_config()
    state = "no trials yet"
    if saved:
        state = f"{saved.get('name') or 'sweep'}, {len(tree.drawn_numbers()):,} trial(s)"
    option = ["--configfile", place.config_file] if place.config_file else ["-d", place.tune_dir]
    return f"  {shlex.join(map(str, option))}  ({state})"
