"""The links by which later stages find what a shared stage left, as if it were their own."""

import os
import shutil
import stat
from collections.abc import Collection, Iterator
from itertools import islice

from snaketune.model.stage_files import PROGRESS, RESULTS_FILES
from snaketune.store import records
from snaketune.store.folder import KEPT, LOGS

MOST_LINKS = 10_000
"""A folder with more files is linked as a whole, for the sake of quotas, and is read-only."""
_COPIED = (*RESULTS_FILES, PROGRESS)


def mirror(source: str, target: str, own_folders: Collection[str], only: str = "") -> None:
    """Folders are made and files are linked, so what is written beside them stays in `target`.

    Results and progress are copied, since a later stage writes those names again.
    """
    for name in records.listing(source):
        here, there = f"{source}/{name}", f"{target}/{name}"
        if name.lower() in _COPIED and not only:
            records.remove(there)
            shutil.copy2(here, there)
        elif name not in KEPT and name.startswith(only):
            _link(here, there, is_own=name in own_folders, is_top=True)


def _link(source: str, target: str, is_own: bool = False, is_top: bool = False) -> None:
    if os.path.islink(target):
        os.unlink(target)
    is_folder = stat.S_ISDIR(mode := os.lstat(source).st_mode)
    entries = (os.listdir(source) if is_top else _files(source)) if is_folder else ()
    is_large = any(islice(entries, MOST_LINKS, None))
    if is_folder and (is_own or os.path.isdir(target) or not is_large):
        records.make_folder(target)
        for name in records.listing(source):
            _link(f"{source}/{name}", f"{target}/{name}")
    elif not os.path.lexists(target):
        for folder, _, _ in os.walk(source) if is_folder and mode & 0o222 else ():
            os.chmod(folder, os.stat(folder).st_mode & ~0o222)
        os.symlink(os.path.relpath(source, os.path.dirname(target)), target)


def seal(folder: str, stage: str) -> None:
    """Read-only, or a later stage that saved under the same name would change it for everyone."""
    spared = {*KEPT, *_COPIED, *(f"{stage}.{kind}" for kind in LOGS)}
    for path in _files(folder, spared):
        if stat.S_ISREG(mode := os.lstat(path).st_mode) and mode & 0o222:
            try:  # noqa: SIM105
                os.chmod(path, mode & ~0o222)
            except PermissionError:
                pass  # a container wrote it as another user


def stamps(folder: str, shared: str) -> dict[str, tuple[int, int]]:
    """The size and time of all that is sealed behind the folder's links."""
    found = ((target, records.stat(target)) for _, target in _links_into(folder, shared))
    return {
        k: (own.st_size, own.st_mtime_ns) for k, own in found if own and not own.st_mode & 0o222
    }


def unlink_shared(folder: str, shared: str) -> None:
    for path, _ in _links_into(folder, shared):
        os.unlink(path)


def redirect(folder: str, shared: str, moved_to: str) -> None:
    for path, target in _links_into(folder, shared):
        os.symlink(
            os.path.relpath(moved_to + target[len(shared) :], os.path.dirname(path)), f"{path}.new"
        )
        os.replace(f"{path}.new", path)


def _links_into(folder: str, shared: str) -> list[tuple[str, str]]:
    links = filter(os.path.islink, _files(folder, KEPT))
    targets = (
        (p, os.path.normpath(os.path.join(os.path.dirname(p), os.readlink(p)))) for p in links
    )
    return [(path, target) for path, target in targets if target.startswith(f"{shared}/")]


def _files(folder: str, but: Collection[str] = ()) -> Iterator[str]:
    """Links too, and none is followed."""
    with os.scandir(folder) as entries:
        for entry in (entry for entry in entries if entry.name not in but):
            yield from _files(entry.path) if entry.is_dir(follow_symlinks=False) else [entry.path]
