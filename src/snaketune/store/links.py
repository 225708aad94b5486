"""The links by which later stages find what a shared stage left, as if it were their own.

A small folder is made anew and its files are linked, so that what is written beside them stays in
the trial. A large one is a single link, for the sake of quotas, and is read-only as a whole.
"""

import os
import shutil
import stat
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice

from snaketune.model.stage_files import PROGRESS, RESULTS_FILES
from snaketune.store import records
from snaketune.store.folder import KEPT, TrialFolder
from snaketune.store.seals import is_lock, unsealed_names

# How many links all the folders at one depth may hold. Later stages mostly write near the top.
_MOST_LINKS_AT_THE_TOP = 500
_MOST_LINKS_BELOW = 100

SIGNPOST = ".shared"
"""A link to tune/shared among the trials' folders, where those lie outside tune/."""

SEALING_BEGUN = "sealing.begun"
SEALING_DONE = "sealing.done"
"""They end the names of the empty records by which a runner says how far it has sealed its run."""

_COPIED = (*RESULTS_FILES, PROGRESS)
_WRITABLE = 0o222


def mirror(source: str, target: str, own_folders: Collection[str], only: str = "") -> None:
    """Give `target` the files of the run in `source` whose names start with `only`.

    Results and progress are copied, since a later stage writes those names again. The folders
    that `own_folders` names are made, however large.
    """
    source = _route(source, target)
    names = [name for name in records.listing(source) if name not in KEPT and name.startswith(only)]
    to_make = small_folders(f"{source}/{name}" for name in names)
    to_make.update(f"{source}/{name}" for name in own_folders)
    for name in names:
        if name.lower() in _COPIED:
            copy_file(f"{source}/{name}", f"{target}/{name}")
        else:
            _link(f"{source}/{name}", f"{target}/{name}", to_make)


def seal(folder: str, stage: str, between: Callable[[], object] = lambda: None) -> None:
    """Make a run's files read-only, so that a later stage cannot change them for everyone.

    A file that also has a name outside the run, as after `cp -al`, is the user's and is left alone.
    `between` is called before each file.
    """
    for path, mode in _files_to_seal(folder, stage):
        between()
        if mode & _WRITABLE:
            _set_mode(path, mode & ~_WRITABLE)


def unseal(folder: str, stage: str) -> None:
    """Let the owner write again to the files that `seal` makes read-only."""
    for path, mode in _files_to_seal(folder, stage):
        if not mode & stat.S_IWUSR:
            _set_mode(path, mode | stat.S_IWUSR)


def _files_to_seal(folder: str, stage: str) -> Iterator[tuple[str, int]]:
    """Yield the path and the mode of each."""
    names_seen: Counter[int] = Counter()
    for entry in _files(folder, but=unsealed_names(stage)):
        if entry.is_file(follow_symlinks=False) and not is_lock(entry.name):
            status = entry.stat()
            if status.st_nlink > 1:
                names_seen[status.st_ino] += 1
            if status.st_nlink in (1, names_seen[status.st_ino]):
                yield entry.path, status.st_mode


def make_writable(folder: TrialFolder, stage: str, has_subfolder: bool) -> None:
    """Get a folder ready for an attempt, which may move old files aside or write below STAGE/."""
    if has_subfolder:
        make_own(folder, stage)
    if folder.is_shared:
        unseal_folders(folder.path)


def make_own(folder: TrialFolder, stage: str) -> None:
    """If STAGE/ is one link to a shared run, put a folder of links in its place."""
    path = f"{folder.path}/{stage}"
    scratch = f"{folder.path}/.{stage}.new"
    if leads_to_shared(path) and os.path.isdir(path):
        source = _destination(path)
        _link(source, scratch, {source})
        os.unlink(path)
    # This also finishes the work of a driver that was killed between the two steps.
    with suppress(FileNotFoundError):
        os.rename(scratch, path)


def unseal_folders(top: str) -> None:
    """Let the files under `top` be moved again."""
    for folder, _, _ in os.walk(top):
        mode = os.stat(folder).st_mode
        if not mode & stat.S_IWUSR:
            _set_mode(folder, mode | stat.S_IWUSR)


def leads_to_shared(path: str) -> bool:
    """Return whether this is a link to the same path in a run's folder, as `mirror` makes them."""
    if not os.path.islink(path) or not os.path.exists(path):
        return False
    here = path
    there = os.path.join(os.path.dirname(path), os.readlink(path))
    while (name := os.path.basename(here)) and name == os.path.basename(there):
        here = os.path.dirname(here)
        there = os.path.dirname(there)
        if _has_records(there):
            return True
    return False


def names_a_run(link: str, stage: str) -> bool:
    """Return whether a link at the top of a folder is one that `mirror` made, by its text alone."""
    text = os.readlink(link)
    run, name = os.path.split(text)
    is_in_a_run = os.path.basename(os.path.dirname(run)) == stage
    return is_in_a_run and name == os.path.basename(link) and not os.path.isabs(text)


def unlink_shared(folder: str, shared: str) -> None:
    """Remove the folder's links into `shared`, the folder of the shared runs."""
    for path, _ in _links_into(folder, shared):
        os.unlink(path)


def lead_to_a_deleted_run(folder: str, stage: str, key: str) -> bool:
    """Return whether any of the folder's links ends in this shared run, and that run is gone."""
    run = f"/{stage}/{key}/"
    paths = (entry.path for entry in _files(folder, but=KEPT) if entry.is_symlink())
    dangling = (os.path.realpath(path) for path in paths if not os.path.exists(path))
    return any(run in path and not os.path.exists(path.split(run)[0] + run) for path in dangling)


def redirect(folder: str, shared: str, moved_to: str) -> None:
    """Point the folder's links into `shared` at the same files in `moved_to`."""
    for path, inside in _links_into(folder, shared):
        _replace_link(os.path.relpath(f"{moved_to}/{inside}", os.path.dirname(path)), path)


def mend_moved_runs(shared: str, moved_to: str) -> None:
    """Point the links that stages made in their runs at what they led to before the move."""
    before = os.path.realpath(shared)
    now = os.path.realpath(moved_to)
    for path in [entry.path for entry in _files(now) if entry.is_symlink()]:
        folder = os.path.dirname(path)
        old_folder = before + folder.removeprefix(now)
        destination = os.path.normpath(os.path.join(old_folder, os.readlink(path)))
        for root in (before, shared):
            if destination.startswith(f"{root}/"):
                destination = now + destination.removeprefix(root)
                break
        if destination != _destination(path):
            with suppress(PermissionError):  # a container wrote it as another user
                _replace_link(os.path.relpath(destination, folder), path)


def mend_signpost(trials: str, shared: str) -> None:
    """Keep the links whole in a project that has moved, while its trials stayed where they were."""
    signpost = f"{trials}/{SIGNPOST}"
    if os.path.islink(signpost) and os.readlink(signpost) != shared:
        _replace_link(shared, signpost)


def copy_whole(source: str, target: str, was_shared: bool = False, top: str = "") -> None:
    """Copy a trial's folder, with the files themselves in place of its links to shared runs.

    A link within the folder, as a case has them, stays a link.
    """
    top = top or os.path.normpath(source)
    os.mkdir(target)
    for name in os.listdir(source):
        path = f"{source}/{name}"
        copy = f"{target}/{name}"
        if not was_shared and (text := _text_within(path, top)):
            os.symlink(text, copy)
            continue
        is_shared = was_shared or leads_to_shared(path)
        while leads_to_shared(path):
            path = _real_destination(path)
        if os.path.islink(path):
            os.symlink(_text_for_a_copy(path) if is_shared else os.readlink(path), copy)
        elif os.path.isdir(path):
            copy_whole(path, copy, is_shared, top)
        elif is_shared:
            copy_file(path, copy)
        else:
            shutil.copy2(path, copy)
    if not was_shared:
        shutil.copystat(source, target)


def _text_within(path: str, top: str) -> str | None:
    """Return the relative text of a link that stays within the trial's folder, or else None."""
    if not os.path.islink(path):
        return None
    name = os.path.relpath(path, top)
    text = made_relative(name, os.readlink(path), top)
    return None if os.path.isabs(text) or leads_out(name, text) else text


def made_relative(link: str, text: str, trial: str) -> str:
    """Return a link's text, but relative if it is an absolute path into its own trial's folder.

    `link` is its path from that folder, which may have been moved or archived since.
    """
    parent, name = os.path.abspath(trial).split("/")[-2:]
    above, found, inside = f"{text}/".partition(f"/{name}/")
    if not found or not os.path.isabs(text):
        return text
    # A script may keep a folder of that name elsewhere, as on scratch space.
    named = f"{above}/{name}"
    has_moved = not os.path.exists(named) and os.path.basename(above) in ("trials", parent)
    if has_moved or os.path.realpath(named) == os.path.realpath(trial):
        return os.path.relpath(f"/{inside}", f"/{os.path.dirname(link)}")
    return text


def leads_out(link: str, text: str) -> bool:
    """Return whether a link is a relative one that leaves the trial's folder."""
    return f"{os.path.normpath(os.path.join(os.path.dirname(link), text))}/".startswith("../")


def _route(source: str, target: str) -> str:
    """Return a path to the run that also holds as a relative link from `target`."""
    direct = f"{target}/{os.path.relpath(source, target)}"
    if os.path.realpath(direct) == os.path.realpath(source):
        return source
    shared, stage, key = source.rsplit("/", 2)
    signpost = f"{os.path.dirname(target)}/{SIGNPOST}"
    with suppress(FileExistsError):
        os.symlink(shared, signpost)
    return f"{signpost}/{stage}/{key}"


def small_folders(paths: Iterable[str]) -> set[str]:
    """Return the folders to make: at each depth the smallest, as far as its links allow.

    Folders of about one size are all made or all linked, so that forty alike behave alike.
    """
    small: set[str] = set()
    level = list(filter(_is_folder, paths))
    allowed = _MOST_LINKS_AT_THE_TOP
    while level:
        by_size: dict[int, dict[str, list[str]]] = defaultdict(dict)
        for folder in level:
            entries = _first_entries(folder, allowed + 1)
            by_size[len(entries).bit_length()][folder] = entries
        level = []
        for _, alike in sorted(by_size.items()):
            entries = [path for listed in alike.values() for path in listed]
            if len(entries) <= allowed:
                allowed -= len(entries)
                small.update(alike)
                level += filter(_is_folder, entries)
        allowed = _MOST_LINKS_BELOW
    return small


def _first_entries(folder: str, most: int) -> list[str]:
    with os.scandir(folder) as entries:
        return list(islice((entry.path for entry in entries if not is_lock(entry.name)), most))


def _link(source: str, target: str, to_make: Collection[str], may_seal: bool = True) -> None:
    """Put `source` at `target`, unless a file of the trial's own is there.

    A folder in `to_make` is made anew, and each of its entries is put there in the same way.
    """
    if os.path.islink(target):
        os.unlink(target)
    if os.path.isdir(target) and all(is_lock(entry.name) for entry in _files(target)):
        shutil.rmtree(target)  # it was made for an earlier shared stage, and may have grown since
    if (source in to_make or os.path.isdir(target)) and os.path.isdir(source):
        records.make_folder(target)
        may_seal = may_seal and not os.path.islink(source)  # a link may lead to the user's data
        for name in records.listing(source):
            _link(f"{source}/{name}", f"{target}/{name}", to_make, may_seal)
    elif os.path.lexists(target):
        return
    elif is_lock(source) and os.path.isfile(source):
        copy_file(source, target)
    else:
        if may_seal and _is_folder(source):
            _seal_folders(source)
        os.symlink(os.path.relpath(source, os.path.dirname(target)), target)


def _seal_folders(top: str) -> None:
    """Make the folders under `top` read-only. `top` comes last, and so shows that all are done."""
    if os.stat(top).st_mode & _WRITABLE:
        for folder, _, _ in os.walk(top, topdown=False):
            _set_mode(folder, os.stat(folder).st_mode & ~_WRITABLE)


def _set_mode(path: str, mode: int) -> None:
    with suppress(PermissionError):  # a container wrote it as another user
        os.chmod(path, mode)


def copy_file(source: str, target: str) -> None:
    """Make a copy that its owner may change."""
    records.remove(target)
    shutil.copy2(source, target)
    os.chmod(target, os.stat(target).st_mode | stat.S_IWUSR)


def _replace_link(text: str, path: str) -> None:
    scratch = f"{path}.snaketune-new"
    records.remove(scratch)
    os.symlink(text, scratch)
    os.replace(scratch, path)


def _links_into(folder: str, shared: str) -> list[tuple[str, str]]:
    """Return each link that leads into `shared`, with its destination's path from there."""
    roots = f"{shared}/", f"{os.path.dirname(folder)}/{SIGNPOST}/"
    links = [entry.path for entry in _files(folder, but=KEPT) if entry.is_symlink()]
    found = []
    for path in links:
        destination = _destination(path)
        for root in roots:
            if destination.startswith(root):
                found.append((path, destination.removeprefix(root)))
    return found


def _text_for_a_copy(link: str) -> str:
    """Return where a user's link in a run leads: by a relative path, unless it leaves the run."""
    folder = os.path.realpath(os.path.dirname(link))
    run = folder
    while not _has_records(run) and run != os.path.dirname(run):
        run = os.path.dirname(run)
    name = os.path.relpath(f"{folder}/{os.path.basename(link)}", run)
    text = made_relative(name, os.readlink(link), run)
    return os.path.normpath(os.path.join(folder, text)) if leads_out(name, text) else text


def _has_records(folder: str) -> bool:
    return os.path.isfile(f"{folder}/records/draw.json")


def _destination(link: str) -> str:
    """Return where a link leads, going up from it by the names in its path."""
    return os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)))


def _real_destination(link: str) -> str:
    """Return where a link leads, which may be another link."""
    folder, name = os.path.split(os.path.join(os.path.dirname(link), os.readlink(link)))
    return f"{os.path.realpath(folder)}/{name}"


def _is_folder(path: str) -> bool:
    return stat.S_ISDIR(os.lstat(path).st_mode)


def _files(folder: str, but: Collection[str] = ()) -> Iterator[os.DirEntry[str]]:
    """Yield the files and links at any depth. No link is followed."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name in but:
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from _files(entry.path)
            else:
                yield entry
