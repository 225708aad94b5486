"""Notices a change to a shared run's files, which being read-only does not always prevent.

Root, as in many containers, can write to any file, and a hard link to the user's data stays
writable. So the first job that builds on a run records its files, and each job compares.
"""

import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from stat import S_ISDIR
from typing import NamedTuple

from snaketune.model.ends import End
from snaketune.model.records import Draw
from snaketune.model.stage_files import PROGRESS, RESULTS_FILES, flag_of
from snaketune.store import records
from snaketune.store.folder import KEPT, LOGS, AttemptFiles, TrialFolder

# The files nearest the top are watched, so that a million files cost a job no more than these do.
_MOST_WATCHED = 50_000
_MOST_IN_A_FOLDER = 10_000
_MOST_WATCHED_IF_READ_ONLY = 200


class Seal(NamedTuple):
    """What an attempt of a shared run left."""

    stamps: Mapping[str, Sequence[int]]
    """By path: a file's size, or how many entries a folder has, and its time."""
    dated: int
    """The time of the run's draw record. If that differs, a copy has changed every time."""
    has_writable: bool = False


def is_lock(name: str) -> bool:
    """Return whether readers too open this file for writing, as `filelock` does."""
    return name.endswith(".lock")


def unsealed_names(stage: str) -> set[str]:
    """Return the names in a run's folder that snaketune writes to, or copies."""
    return {*KEPT, *RESULTS_FILES, PROGRESS, *(f"{stage}.{kind}" for kind in LOGS)}


def why_changed(folder: TrialFolder, upstream: Mapping[str, int], shared: str) -> str | None:
    """Return which file of the shared runs under this folder has changed, with the fix.

    `shared` is the folder of shared runs, from this one.
    """
    for stage, number in upstream.items():
        end = folder.attempt(stage, number).read_if_whole("end", End)
        if not end or not end.stands_for.shared:
            continue
        key = end.stands_for.shared
        origin, _, attempt = end.stands_for.source.rpartition(".")
        run = TrialFolder(os.path.normpath(f"{folder.path}/{shared}/{stage}/{key}"))
        draw = records.read_if_whole(f"{run.records}/draw.json", Draw)
        if not draw or draw.origin != origin:
            continue  # it was deleted, and may be in the making again
        if changed := _first_changed(run.attempt(stage, int(attempt))):
            path = f"{run.path}/{changed}"
            fix = "Have later stages save under another name"
            if os.path.isdir(path):
                fix = "It is too large to be added to. Have later stages write to another folder"
            return f"the shared {path} was changed. {fix}, then use '--forcerun {stage}'."
    return None


def _first_changed(files: AttemptFiles) -> str | None:
    """Return the first path that differs from the attempt's seal. If it has none, write one."""
    run = files.folder
    dated = os.stat(f"{run.records}/draw.json").st_mtime_ns
    seal = files.read_if_whole("seal", Seal)
    if seal:
        is_read_only = os.geteuid() != 0 and not seal.has_writable
        most = _MOST_WATCHED_IF_READ_ONLY if is_read_only else None
        has_times = seal.dated == dated
        for path, stamp in islice(seal.stamps.items(), most):
            if _differs(f"{run.path}/{path}", stamp, has_times):
                return path
        if has_times:
            return None
    new = _survey(run.path, files.stage, dated)
    # Of jobs that start together, only the first is sure to have looked before any command ran.
    is_first = files.write("seal", new, replace=False)
    if not is_first and (seal or not files.read_if_whole("seal", Seal)):
        files.write("seal", new)  # in place of one from before a copy, or a damaged one
    return None


def _differs(path: str, stamp: Sequence[int], has_times: bool) -> bool:
    """Return whether a path differs from its stamp. Times count only if `has_times`."""
    size, time = stamp
    status = records.stat(path)
    if not status:
        return True
    if not S_ISDIR(status.st_mode):
        return status.st_size != size or (has_times and status.st_mtime_ns != time)
    if status.st_mtime_ns == time:
        return False
    # Its time also changes with a lock that comes and goes, so count, unless they are too many.
    return has_times if size == _MOST_IN_A_FOLDER else len(_entries(path)) != size


def _survey(run: str, stage: str, dated: int) -> Seal:
    """Return a seal of the run's files as they are now."""
    stamps = {}
    has_writable = False
    for path, size, status in islice(_nearest_first(run, stage), _MOST_WATCHED):
        stamps[path.removeprefix(f"{run}/")] = size, status.st_mtime_ns
        if not S_ISDIR(status.st_mode) and status.st_mode & 0o222:
            has_writable = True
    return Seal(stamps, dated, has_writable)


def _nearest_first(run: str, stage: str) -> Iterator[tuple[str, int, os.stat_result]]:
    """Yield each file and folder with its size. A link's own run answers for what it leads to."""
    spared = {*unsealed_names(stage), flag_of(stage)}
    waiting = deque(entry for entry in _entries(run) if entry.name not in spared)
    while waiting:
        entry = waiting.popleft()
        status = entry.stat(follow_symlinks=False)
        if entry.is_dir(follow_symlinks=False):
            inside = _entries(entry.path)
            if len(waiting) < _MOST_WATCHED:
                waiting += inside
            yield entry.path, len(inside), status
        elif not entry.is_symlink():
            yield entry.path, status.st_size, status


def _entries(folder: str) -> list[os.DirEntry[str]]:
    """Return the first entries, without those that a reader or a tidy-up makes or removes."""
    with os.scandir(folder) as entries:
        lasting = (
            entry
            for entry in entries
            if not is_lock(entry.name) and entry.name not in ("__pycache__", "partial")
        )
        return list(islice(lasting, _MOST_IN_A_FOLDER))
