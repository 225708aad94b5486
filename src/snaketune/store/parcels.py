"""Parcels: the tar files in which a job's files go to its node, and come back.

They keep each file's time to the nanosecond, since records tell an old file from a new one by it.
One that comes back was made on a stranger's machine, so unpacking follows no link.
"""

import io
import os
import shutil
import stat
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import BinaryIO, NamedTuple

from snaketune.errors import SnaketuneError
from snaketune.store import records
from snaketune.store.folder import free_name
from snaketune.store.paths import is_folder, is_link, is_there, retried

FILES = "files"
"""The folder, in a parcel that comes back, that stands for the trial's."""
SLIP = "slip.json"
"""It comes last in such a parcel, and so shows that the parcel is whole."""

_TIME = "SNAKETUNE.mtime_ns"
_BUFFER_BYTES = 1 << 20
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
"""Without O_EXCL, since a call that reports a fault may have made the file all the same."""


class Slip(NamedTuple):
    """What a parcel that comes back says beside its files. Paths are from the trial's folder."""

    removed: Sequence[str] = ()
    replaced: Mapping[str, Sequence[int]] = {}
    """The size that each of these files had when it was sent, and its time in seconds."""
    left_behind: Sequence[str] = ()
    """Some of the files that the task wrote in the project's folder, by their paths from there."""


class BadParcel(SnaketuneError):
    """It holds something that no runner would have put there."""


class Parcel:
    """A tar file that is being written."""

    def __init__(self, tar: tarfile.TarFile, file: BinaryIO) -> None:
        self._tar = tar
        self._file = file

    def add(self, name: str, source: str) -> None:
        """Add a file, or a folder without its contents. A link is followed."""
        status = retried(os.stat, source)
        member = _member(name, status.st_mode, status.st_mtime_ns)
        if stat.S_ISDIR(status.st_mode):
            member.type = tarfile.DIRTYPE
            self._append(member)
        elif stat.S_ISREG(status.st_mode):
            member.size = status.st_size
            self._append(member, lambda: open(source, "rb"))  # noqa: SIM115

    def add_link(self, name: str, text: str) -> None:
        member = _member(name, 0o777, 0)
        member.type = tarfile.SYMTYPE
        member.linkname = text
        self._append(member)

    def add_data(self, name: str, data: bytes) -> None:
        member = _member(name, 0o644, 0)
        member.size = len(data)
        self._append(member, partial(io.BytesIO, data))

    def _append(self, member: tarfile.TarInfo, opened: Callable[[], BinaryIO] = io.BytesIO) -> None:
        """Add one member. A passing fault repeats only that, or a large parcel might never end."""
        start = self._tar.offset

        def from_its_start() -> None:
            if self._file.tell() != start:
                self._file.seek(start)
            self._tar.offset = start
            with opened() as contents:
                self._tar.addfile(member, contents)

        retried(from_its_start)


def _member(name: str, mode: int, mtime_ns: int) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name.lstrip("/"))
    member.mode = mode & 0o777
    member.mtime = mtime_ns // 10**9
    member.pax_headers = {_TIME: str(mtime_ns)}
    return member


@contextmanager
def new_parcel(path: str) -> Iterator[Parcel]:
    """Give a parcel to fill, which gets its name only once it is whole."""
    scratch = f"{path}.{os.urandom(4).hex()}.tar"
    try:
        file = retried(lambda: open(scratch, "wb"))  # noqa: SIM115
        with file, tarfile.TarFile(mode="w", fileobj=file, copybufsize=_BUFFER_BYTES) as tar:
            yield Parcel(tar, file)
        retried(os.replace, scratch, path)
    finally:
        records.remove(scratch)


class Unpacker:
    """Unpacks parcels into one folder, and nowhere else."""

    def __init__(self, root: str, sync: bool = False) -> None:
        """Make the folder. With `sync`, each file is on the disk before the next is begun."""
        self.rounded_times: dict[int, int] = {}
        """For each time that this file system cannot hold, the one that it has kept."""
        self._root = root
        self._sync = sync
        self._folders = {""}
        self._folder_members: dict[str, tarfile.TarInfo] = {}
        records.make_folder(root)

    def unpack(self, path: str) -> list[str]:
        """Return the files' names. Raise `tarfile.TarError` if it is cut short, or `BadParcel`."""
        files = []
        with retried(tarfile.open, path, "r:") as tar:
            for member in tar:
                name = member.name
                if not is_inner_path(name):
                    raise BadParcel(f"it names {name!r}")
                if member.isdir():
                    self._make_folder(name)
                    self._folder_members[name] = member
                    continue
                self._make_folder(os.path.dirname(name))
                target = f"{self._root}/{name}"
                if is_there(target):
                    continue  # the first of that name stands
                if member.issym():
                    with suppress(FileExistsError):  # from a try that only seemed to fail
                        retried(os.symlink, member.linkname, target)
                elif member.isreg():
                    retried(self._write, tar, member, target)
                    files.append(name)
                else:
                    raise BadParcel(f"{name!r} is no file, folder or symbolic link")
        return files

    def finish_folders(self, also_allow: int = 0) -> None:
        """Give the folders their times and modes, which would have been in the way before."""
        for name, member in sorted(self._folder_members.items(), reverse=True):
            retried(self._set_time, f"{self._root}/{name}", member)
            retried(os.chmod, f"{self._root}/{name}", member.mode & 0o777 | also_allow)

    def _make_folder(self, name: str) -> None:
        if name not in self._folders:
            self._make_folder(os.path.dirname(name))
            try:
                retried(os.mkdir, f"{self._root}/{name}")
            except FileExistsError:
                if not is_folder(f"{self._root}/{name}"):
                    raise BadParcel(f"it has files below {name!r}, which is no folder") from None
            self._folders.add(name)

    def _write(self, tar: tarfile.TarFile, member: tarfile.TarInfo, target: str) -> None:
        contents = tar.extractfile(member)
        assert contents
        with open(os.open(target, _NEW_FILE, 0o600), "wb") as file:
            shutil.copyfileobj(contents, file, _BUFFER_BYTES)
            file.flush()
            os.fchmod(file.fileno(), member.mode & 0o777 | stat.S_IRUSR)
            if self._sync:
                os.fsync(file.fileno())
        self._set_time(target, member)

    def _set_time(self, path: str, member: tarfile.TarInfo) -> None:
        text = member.pax_headers.get(_TIME, "")
        wanted = int(text) if text.isdecimal() and len(text) < 20 else 0
        os.utime(path, ns=(wanted, wanted))
        if (kept := os.stat(path).st_mtime_ns) != wanted:
            self.rounded_times[wanted] = kept


def is_inner_path(path: str) -> bool:
    """Return whether the path is relative, and plainly stays below where it starts."""
    return "\0" not in path and not {"", ".", ".."} & set(path.split("/"))


def leads_through_a_link(root: str, path: str) -> bool:
    """Return whether any folder on the way from `root` to `path` is a link."""
    folder = os.path.dirname(path)
    return bool(folder) and (is_link(f"{root}/{folder}") or leads_through_a_link(root, folder))


def remove_paths(root: str, paths: Sequence[str]) -> None:
    """Remove what a task has removed on its node. A folder that holds more by now stays."""
    for path in sorted(paths, reverse=True):
        target = f"{root}/{path}"
        if not is_inner_path(path) or leads_through_a_link(root, path):
            continue
        _unlock(os.path.dirname(target))
        if not is_folder(target):
            if is_there(target):
                records.remove(target)
        elif not records.listing(target):
            retried(os.rmdir, target)


def move_into(source: str, target: str, aside: str) -> None:
    """Move all that the folder `source` holds into `target`. It is safe to repeat.

    A link in `target` is replaced, and never followed. A folder in a file's way goes to `aside`.
    """
    for name in records.listing(source):
        new = f"{source}/{name}"
        old = f"{target}/{name}"
        if is_folder(new) and is_folder(old):
            _unlock(old)
            move_into(new, old, f"{aside}/{name}")
            retried(os.rmdir, new)
            continue
        if is_folder(old):
            records.make_folder(aside)
            os.rename(old, free_name(f"{aside}/{name}"))
        elif is_folder(new):
            records.remove(old)
        retried(os.replace, new, old)


def _unlock(folder: str) -> None:
    """Let the owner write in a folder, as the task must have done to its copy."""
    status = records.stat(folder)
    if status and not status.st_mode & stat.S_IWUSR:
        retried(os.chmod, folder, status.st_mode | stat.S_IWUSR)


def entries_below(root: str, folder: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Yield each path below `root`, a folder before what it holds. No link is followed."""
    for name in sorted(retried(os.listdir, f"{root}/{folder}")):
        path = f"{folder}{name}"
        status = retried(os.lstat, f"{root}/{path}")
        yield path, status
        if stat.S_ISDIR(status.st_mode):
            yield from entries_below(root, f"{path}/")


def remove_tree(top: str) -> None:
    """Remove a folder, even if some of those in it are read-only."""
    if not is_folder(top):
        return
    retried(os.chmod, top, stat.S_IRWXU)
    for name in records.listing(top):
        if is_folder(f"{top}/{name}"):
            remove_tree(f"{top}/{name}")
        else:
            records.remove(f"{top}/{name}")
    retried(os.rmdir, top)
