"""Copies of a project's code, so that later edits do not reach the jobs that wait."""

import fnmatch
import hashlib
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Literal

from snaketune.errors import SnaketuneError

MAX_BYTES = 2_000_000_000
_NEVER_COPIED = (".git", ".snakemake", ".venv*", "node_modules")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")

_Kind = Literal["file", "left out", "other"]


def freeze(
    project: Path,
    paths: Sequence[str],
    ignore: Sequence[str],
    store: Path,
    outputs: Collection[Path] = (),
) -> Path:
    """A folder in `store` that looks like `project`: `paths` are copies, the rest are links.

    It is named for its contents, so unchanged code is stored once. `outputs` are never copied.
    """
    wanted = [Path(os.path.normpath(path)) for path in paths]
    for path in wanted:
        if path.is_absolute() or ".." in path.parts or not (project / path).exists():
            raise SnaketuneError(f"snapshot: '{path}' is not in {project}. Name a path inside it.")
    listed = [(path, kind == "file") for path, kind in _entries(project, wanted, ignore, outputs)]
    if sum((project / path).stat().st_size for path, copied in listed if copied) > MAX_BYTES:
        fix = "List fewer paths, or put the data under 'ignore'."
        raise SnaketuneError(f"snapshot: it would copy over {MAX_BYTES / 1e9:g} GB. {fix}")
    store.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256()
    with tempfile.TemporaryDirectory(dir=store, prefix=".new-") as scratch:
        copy = Path(scratch, "copy")
        copy.mkdir()
        for path, copied in listed:
            target = copy / path
            target.parent.mkdir(parents=True, exist_ok=True)
            digest.update(os.fsencode(path) + b"\0")
            if copied:
                shutil.copy2(project / path, target)
                with target.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
                digest.update(str(target.stat().st_mode).encode())
            else:
                target.symlink_to(project / path)
                digest.update(os.fsencode(project))
        final = store / digest.hexdigest()[:12]
        if not final.exists():
            copy.rename(final)
    return final


def copy_code(
    source: Path, target: Path, ignore: Sequence[str], outputs: Collection[Path] = ()
) -> None:
    """Copy what `freeze` would of the folder `source`, and make no links to what is ignored.

    Such a copy may go to another machine. A link to a folder stays a link.
    """
    target.mkdir(parents=True, exist_ok=True)
    listed = dict(_entries(source, [Path()], ignore, outputs))
    for path, kind in listed.items():
        original, copy = source / path, target / path
        if kind == "left out":
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        if kind == "file":
            shutil.copy2(original, copy)
        elif original.is_symlink():
            destination = os.path.realpath(original)
            inner = Path(os.path.relpath(destination, source.resolve()))
            skipped = any(listed.get(part) == "left out" for part in (inner, *inner.parents))
            if ".." not in inner.parts and not skipped:
                destination = os.path.relpath(destination, original.parent.resolve())
            copy.unlink(missing_ok=True)
            copy.symlink_to(destination)
        elif original.is_dir():
            copy.mkdir(exist_ok=True)


def _entries(
    project: Path, wanted: Sequence[Path], ignore: Sequence[str], outputs: Collection[Path]
) -> Iterator[tuple[Path, _Kind]]:
    """Each path below which nothing more is looked at, and what it is."""
    patterns = [*_NEVER_COPIED, *(pattern.rstrip("/") for pattern in ignore)]

    def ignored(path: Path) -> bool:
        return any(
            fnmatch.fnmatch(spelling, pattern)
            for pattern in patterns
            for spelling in ([f"/{path}"] if pattern.startswith("/") else [path.name, str(path)])
        )

    def walk(folder: Path) -> Iterator[tuple[Path, _Kind]]:
        for name in sorted(set(os.listdir(project / folder)) - {"__pycache__"}):
            path, source = folder / name, project / folder / name
            inside = any(path.is_relative_to(root) for root in wanted)
            above = any(root.is_relative_to(path) for root in wanted)
            environment = any(os.path.exists(source / mark) for mark in _ENVIRONMENT_MARKS)
            if ignored(path) or environment or source in outputs or not (inside or above):
                yield path, "left out"
            elif source.is_dir() and (above or not source.is_symlink()) and any(source.iterdir()):
                yield from walk(path)
            else:
                yield path, "file" if source.is_file() else "other"

    return walk(Path())
