"""Takes stock of a folder before an attempt, and tells afterwards what the attempt wrote.

The stock is in the job record, so the answer does not depend on the runner's staying alive.
The work is bounded, since links are not followed and a large folder is one entry.
"""

import os
import zlib
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from stat import S_ISDIR, S_ISLNK

from snaketune.model.written import Stamp, Stock, Wrote
from snaketune.policy.position import StageRecords

_LISTING_LIMITS = ((1000, 5000), (32, 10_000))
"""Pairs of the most entries that a listed folder has, and until how many in all that holds.

So small folders are still listed after several big ones.
"""
_MOST_MADE = 100
"""With more new entries than this, a folder is recorded in place of them."""
_MOST_SEARCHED = 20_000
_MOST_CHECKSUMS = 64
_END_BYTES = 4096
"""A checksum covers this much of each end of a file."""
_TOP = "."


def take_stock(root: str, spared: Collection[str]) -> Stock:
    """Return what lies below `root`, but for the `spared` names at its top."""
    files: dict[str, Stamp] = {}
    links: dict[str, str] = {}
    large: dict[str, int] = {}
    entry_counts = {_TOP: 0}
    top_names = [name for name in os.listdir(root) if name not in spared]
    waiting = deque([(_TOP, top_names)])
    seen = 0
    while waiting:
        folder, names = waiting.popleft()
        for name in sorted(names):
            path = _join(folder, name)
            status = _status(f"{root}/{path}")
            if not status:
                continue
            if S_ISLNK(status.st_mode):
                links[path] = os.readlink(f"{root}/{path}")
            elif not S_ISDIR(status.st_mode):
                files[path] = [status.st_size, status.st_mtime_ns]
            else:
                most = _most_entries_to_list(seen)
                inside = _names_in(f"{root}/{path}", most + 1) if most else None
                seen += len(inside or ())
                if inside is None or len(inside) > most:
                    large[path] = status.st_mtime_ns
                else:
                    entry_counts[path] = len(inside)
                    waiting.append((path, inside))
    # A file that is appended to is a log, and logs seldom lie among many other files.
    not_empty = [path for path, stamp in files.items() if stamp[0]]
    not_empty.sort(key=lambda path: entry_counts[_parent(path)])
    for path in not_empty[:_MOST_CHECKSUMS]:
        files[path] = stamp_of(f"{root}/{path}") or files[path]
    folders = [folder for folder in entry_counts if folder != _TOP]
    return Stock((), files, links, folders, large)


def _most_entries_to_list(seen: int) -> int:
    for most, until in _LISTING_LIMITS:
        if seen < until:
            return most
    return 0


def written_since(root: str, stock: Stock, spared: Collection[str]) -> Wrote:
    """Return how `root` differs from its stock, but for the `spared` names at its top."""
    made: list[str] = []
    for folder, known in _contents(stock).items():
        if folder == _TOP:
            known.update(spared)
        names = _names_in(f"{root}/{folder}", len(known) + _MOST_MADE + 1) or []
        new = [_join(folder, name) for name in sorted(names) if name not in known]
        made += [folder] if len(new) > _MOST_MADE else new
    appended = {}
    replaced = []
    removed = []
    for path in (*stock.files, *stock.links, *stock.folders, *stock.large):
        if path in spared:
            continue
        status = _status(f"{root}/{path}")
        if not status:
            removed.append(path)
        elif _is_as_stocked(root, path, status, stock):
            continue
        elif start := began_at(f"{root}/{path}", status.st_size, stock.files.get(path)):
            appended[path] = start
        else:
            replaced.append(path)
    return Wrote(made, appended, replaced, removed)


def not_in_stock(root: str, stock: Stock, spared: Collection[str]) -> Iterator[str]:
    """Yield all that has been added since. A new folder stands for what it holds."""
    left_alone: set[str] = set()
    for folder, known in _contents(stock).items():
        if folder == _TOP:
            known.update(spared)
        elif os.path.islink(f"{root}/{folder}") or _parent(folder) in left_alone:
            left_alone.add(folder)  # a link has taken its place, and may lead anywhere
            continue
        names = _names_in(f"{root}/{folder}") or []
        yield from (_join(folder, name) for name in names if name not in known)


def is_as_stocked(root: str, path: str, stock: Stock) -> bool:
    """Return whether the entry is untouched, or is a small file that holds the same again."""
    status = _status(f"{root}/{path}")
    if not status:
        return False
    stamp = stock.files.get(path, ())
    if _has_checksum(stamp):
        size, _, checksum = stamp[:3]
        if size == status.st_size and size <= 2 * _END_BYTES:
            return _checksum(f"{root}/{path}", size) == checksum
    return _is_as_stocked(root, path, status, stock)


def changed_inside(root: str, folders: Iterable[str], since: int) -> list[str]:
    """Return those large folders that hold something newer than `since`, in nanoseconds.

    A stock has only such a folder's own time, which misses a change further down. This looks at
    a bounded number of entries, and a time is weak evidence, so it is good only for a warning.
    """
    changed = []
    waiting = deque((top, top) for top in folders)
    left = _MOST_SEARCHED
    while waiting and left > 0:
        top, folder = waiting.popleft()
        if top in changed:
            continue
        names = _names_in(f"{root}/{folder}", left) or []
        left -= len(names)
        for path in (f"{folder}/{name}" for name in names):
            status = _status(f"{root}/{path}")
            if status and status.st_mtime_ns > since:
                changed.append(top)
                break
            if status and S_ISDIR(status.st_mode):
                waiting.append((top, path))
    return changed


def stamp_of(path: str) -> list[int]:
    """Return the file's stamp with a checksum, or nothing if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())  # opening it has made NFS look again
            return [status.st_size, status.st_mtime_ns, _crc(file.fileno(), status.st_size)]
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
        return []


def began_at(path: str, size: int, before: Stamp | None) -> int:
    """Return where the file was appended to since `before`, or 0 if it was written anew."""
    if not before or not _has_checksum(before):
        return 0
    old_size, _, old_checksum = before[:3]
    if size > old_size and _checksum(path, old_size) == old_checksum:
        return old_size
    return 0


def _has_checksum(stamp: Stamp) -> bool:
    """Return whether a checksum follows the size and the time."""
    return len(stamp) > 2


def by_standing_stage(trial: StageRecords) -> dict[str, list[Wrote]]:
    """Return what each finished stage wrote, in the attempts that led to its present result."""
    by_stage: dict[str, list[Wrote]] = {}
    for stage, last in trial.position.done.items():
        by_stage[stage] = []
        for end in filter(None, (attempt.end for attempt in trial.attempts.get(stage, ()))):
            if end.outcome == "redo" or end.upstream != last.upstream:
                by_stage[stage].clear()
            elif end.wrote:
                by_stage[stage].append(end.wrote)
    return by_stage


def writers_of(path: str, by_stage: Mapping[str, Iterable[Wrote]]) -> list[str]:
    """Return the stages that made `path` or wrote it anew, or else the nearest folder above it."""
    while True:
        writers = [
            stage
            for stage, records in by_stage.items()
            if any(path in wrote.made or path in wrote.replaced for wrote in records)
        ]
        if writers or path == _TOP:
            return writers
        path = _parent(path)


def _is_as_stocked(root: str, path: str, status: os.stat_result, stock: Stock) -> bool:
    if S_ISLNK(status.st_mode):
        return os.readlink(f"{root}/{path}") == stock.links.get(path)
    if S_ISDIR(status.st_mode):
        if path in stock.large:
            return stock.large[path] == status.st_mtime_ns
        return path not in stock.files and path not in stock.links
    return list(stock.files.get(path, ()))[:2] == [status.st_size, status.st_mtime_ns]


def _contents(stock: Stock) -> dict[str, set[str]]:
    """Return the names in each listed folder. A folder comes before those that it holds."""
    contents: dict[str, set[str]] = {folder: set() for folder in (_TOP, *stock.folders)}
    for path in (*stock.files, *stock.links, *stock.folders, *stock.large):
        contents[_parent(path)].add(os.path.basename(path))
    return contents


def _names_in(folder: str, most: int | None = None) -> list[str] | None:
    try:
        with os.scandir(folder) as entries:
            return [entry.name for entry in islice(entries, most)]
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def _checksum(path: str, size: int) -> int | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return _crc(file.fileno(), size)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
        return None


def _crc(descriptor: int, size: int) -> int:
    length = min(size, _END_BYTES)
    return zlib.crc32(os.pread(descriptor, length, 0) + os.pread(descriptor, length, size - length))


def _join(folder: str, name: str) -> str:
    return name if folder == _TOP else f"{folder}/{name}"


def _parent(path: str) -> str:
    return os.path.dirname(path) or _TOP
