"""Finds the sweeps that a Snakefile holds as modules, without running it.

A Snakemake `module` mostly names its config file. The sweeps of one that computes its config, or
has a `prefix`, are found by what they have left in the project.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from snaketune.config import load
from snaketune.decoding import decode
from snaketune.errors import SnaketuneError
from snaketune.model.records import Owner
from snaketune.store import records
from snaketune.store.tree import Tree

_SNAKEFILES = ("Snakefile", "snakefile", "workflow/Snakefile", "workflow/snakefile")
_OURS = r":\s*(?:\w+\.)?snakefile\(\)"
"""What follows `snakefile` or `include` where it names snaketune's workflow."""
_MODULE = re.compile(r"^([ \t]*)module\b.*:[ \t]*\n((?:\1[ \t]+.*\n|[ \t]*\n)+)", re.MULTILINE)
_NAMED_CONFIG = re.compile(
    r"""config:\s*(?:\w+\.)?read_config\(\s*(["'])([^"'{]+)\1\s*\)\s*$""", re.M
)
_INCLUDED_FILE = re.compile(r"""^\s*include:\s*(["'])([^"'{]+)\1\s*$""", re.MULTILINE)
# Limits on the search of a project, which may hold a data set of a million files.
_DEEPEST = 4
_MOST_FOLDERS = 500
_MOST_ENTRIES = 2000


class SweepLocation(NamedTuple):
    tune_dir: Path
    config_file: Path | None = None


def sweeps_of_modules(project: Path) -> list[SweepLocation]:
    """Return all of a project's sweeps, or none if its Snakefile has no module of snaketune.

    It reads the config files that the Snakefile names. If those may not cover every sweep, it also
    searches the project for tune folders.
    """
    text = _snakefile_text(project)
    modules = [
        (indent, body)
        for indent, body in _MODULE.findall(text)
        if re.search(f"snakefile{_OURS}", body)
    ]
    if not modules:
        return []
    files = [load.DEFAULT_FILE] if re.search(f"include{_OURS}", text) else []
    must_search = False
    for indent, body in modules:
        named = _NAMED_CONFIG.search(body)
        # An indented module stands in a loop or a condition.
        if indent or re.search(r"\bprefix:", body) or ("config:" in body and not named):
            must_search = True
        else:
            files.append(Path(named[2]).expanduser() if named else load.DEFAULT_FILE)
    locations = []
    for file in files:
        try:
            raw_config = load.read([project / file]).data
            locations.append(SweepLocation(tune_dir_of(project, raw_config), project / file))
        except SnaketuneError:  # it is being edited
            must_search = True
    if must_search:
        locations += map(SweepLocation, _tune_dirs_in(project))
    distinct: dict[str, SweepLocation] = {}
    for location in locations:
        distinct.setdefault(os.path.realpath(location.tune_dir), location)
    return list(distinct.values())


def tune_dir_of(project: Path, raw_config: dict[str, object]) -> Path:
    return project / Path(str(raw_config.get("tune_dir") or "tune")).expanduser()


def _snakefile_text(project: Path) -> str:
    """Return the Snakefile and the files that it includes, without their comments."""
    files = [project / name for name in _SNAKEFILES if (project / name).is_file()][:1]
    texts = []
    for file in files:
        with suppress(OSError):
            texts.append(re.sub(r"(?m)(^|[ \t])#.*|\r", "", decode(file.read_bytes())) + "\n")
            included = [
                (file.parent / name).resolve() for _, name in _INCLUDED_FILE.findall(texts[-1])
            ]
            files += [path for path in included if path not in files]
    return "".join(texts)


def _tune_dirs_in(project: Path) -> Iterator[Path]:
    """Yield the tune folders in a project, and those elsewhere whose results are in it."""
    folders = [(project, 0)]
    for folder, depth in islice(folders, _MOST_FOLDERS):
        with suppress(OSError), os.scandir(folder) as listing:
            entries = {entry.name: entry for entry in islice(listing, _MOST_ENTRIES)}
            if depth and "Snakefile" in entries:
                continue  # another project
            if "sweep.json" in entries and Tree(folder).saved_config():
                yield folder
            if ".snaketune.json" in entries and (owner := _owner_of_results(folder, project)):
                yield owner
            skipped = ("trials", "shared", "old", "snapshots") if "draws" in entries else ()
            folders += [
                (folder / name, depth + 1)
                for name, entry in sorted(entries.items())
                if depth < _DEEPEST and name[0] != "." and name not in skipped and entry.is_dir()
            ]


def _owner_of_results(folder: Path, project: Path) -> Path | None:
    """Return the tune folder of the sweep that writes its results to this folder."""
    owner = records.read_if_whole(str(folder / ".snaketune.json"), Owner)
    if not owner:
        return None
    tune_dir = (folder.resolve() / owner.tune_dir).resolve()
    if not Tree(tune_dir).saved_config():
        return None
    root = project.resolve()
    return project / tune_dir.relative_to(root) if tune_dir.is_relative_to(root) else tune_dir
