"""Which files hold a job's `results` or `progress`: those that it wrote, and no other trial."""

import glob
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from snaketune.errors import nearest
from snaketune.model.records import JobRecord
from snaketune.model.source_kinds import KINDS, PROJECT_MARK, TRIAL_MARK, UNSHARE
from snaketune.readers.growing import Reader
from snaketune.store import records
from snaketune.store.folder import TrialFolder

Source = Mapping[str, Any]
"""A job record's `results` or `progress`."""

_CHECKSUMS = 20
_ENDINGS = {"csv": (".csv", ".tsv"), "json": (".json",), "jsonl": (".jsonl", ".json")}


class Log(NamedTuple):
    path: str
    start: int = 0
    """Where this try's part begins."""
    shared: bool = False
    """Whether any trial would write to this same path."""
    below: bool = False
    """Whether it was found by looking through a folder."""


def kind_of(source: Source) -> str:
    return next(kind for kind in KINDS if kind in source)


def reader_for(log: Log, source: Source) -> Reader:
    if (kind := kind_of(source)) == "regex":
        from snaketune.readers.output import OutputReader

        return OutputReader(log.path, log.start, source["regex"])
    if kind == "csv":
        from snaketune.readers.tables import TableReader

        return TableReader(log.path, log.start, source.get("names", ()))
    if kind == "tensorboard":
        from snaketune.readers.events import EventReader

        return EventReader(log.path, log.start, log.below)
    from snaketune.readers.json_logs import JsonReader

    return JsonReader(log.path, log.start, lines=kind == "jsonl")


def logs_of(
    folder: TrialFolder, job: JobRecord, source: Source, earlier_tries: bool = False
) -> list[Log]:
    """Oldest first. With `earlier_tries`, also what those left in the trial's own folder."""
    if "regex" in source:  # loggers write to stderr; stdout wins where both match
        streams = ("err", "out")
        return [
            Log(folder.log(job.stage, own), job.outputs.output_from.get(own, 0)) for own in streams
        ]
    for matches in _matches(folder, job, source):
        fresh = []
        for log, status in matches:
            key = _key(folder, log.path)
            stamp = None if earlier_tries and not is_outside(key) else job.outputs.stale.get(key)
            if not stamp or list(stamp[:2]) != [status.st_size, status.st_mtime_ns]:
                fresh.append(log._replace(start=_appended_at(log.path, status.st_size, stamp)))
        if fresh:
            return fresh
    return []


def stamps(folder: TrialFolder, job: JobRecord, source: Source) -> dict[str, list[int]]:
    """For `job.outputs.stale`: the files that match before the job has run."""
    found = {}
    for matches in _matches(folder, job, source) if "regex" not in source else ():
        for age, (log, status) in enumerate(reversed(matches)):
            checksum = [_checksum(log.path, status.st_size)] if age < _CHECKSUMS else []
            found[_key(folder, log.path)] = [status.st_size, status.st_mtime_ns, *checksum]
    return found


def is_outside(key: str) -> bool:
    return key.startswith("../")


def why_shared(folder: TrialFolder, job: JobRecord) -> str | None:
    """If the job's numbers cannot be told from those of the trials beside it."""
    for key, source in (("results", job.outputs.results), ("progress", job.outputs.progress)):
        for log in logs_of(folder, job, source) if source and job.folders.shares_project else ():
            if log.shared:
                problem = f"{key}.{kind_of(source)} matches {log.path}"
                return f"{problem}, where the other trials in flight write too. {UNSHARE}"
    return None


def why_none(folder: TrialFolder, job: JobRecord, source: Source) -> str:
    """For a path that matches no file of this try."""
    kind, (trial, project) = kind_of(source), _roots(folder, job)
    if old := [log.path for matches in _matches(folder, job, source) for log, _ in matches]:
        return f"{old[-1]} was there before this attempt, which did not write it"
    pattern = source[kind].replace(TRIAL_MARK, trial).replace(PROJECT_MARK, project)
    missing = f"no {pattern}" + ("" if os.path.isabs(pattern) else f" in {trial} or {project}")
    others = [
        name
        for name in _files_in(trial)
        if name.lower().endswith(_ENDINGS.get(kind, ()))
        or (kind == "tensorboard" and "tfevents" in name)
    ]
    if guess := nearest(pattern.removeprefix(f"{trial}/"), others, cutoff=0):
        return f"{missing}; the trial's folder has {guess}"
    return missing


def _files_in(trial: str) -> Iterator[str]:
    for count, (parent, folders, names) in enumerate(os.walk(trial)):
        if count > 200:
            return
        if parent == trial:
            folders[:] = set(folders) - {"records", "previous"}
            names = [name for name in names if not name.startswith("params.")]
        yield from (os.path.relpath(f"{parent}/{name}", trial) for name in names[:200])


def _roots(folder: TrialFolder, job: JobRecord) -> tuple[str, str]:
    return folder.path, os.path.normpath(
        os.path.join(folder.real_path, job.folders.home or job.cwd)
    )


def _key(folder: TrialFolder, path: str) -> str:
    return os.path.relpath(os.path.realpath(path), folder.real_path)


def _matches(
    folder: TrialFolder, job: JobRecord, source: Source
) -> Iterator[list[tuple[Log, os.stat_result]]]:
    """Those in the trial's folder, and then those in the project's."""
    kind, (trial, project) = kind_of(source), _roots(folder, job)
    pattern = source[kind].replace(TRIAL_MARK, glob.escape(trial))
    pattern = pattern.replace(PROJECT_MARK, glob.escape(project))
    siblings = f"{os.path.dirname(folder.real_path)}/"
    for root in (trial,) if os.path.isabs(pattern) else (trial, project):
        records.listing(root)
        logs = []
        for name in glob.glob(pattern, root_dir=root, recursive=True):
            path = os.path.join(root, name)
            if kind == "tensorboard" and os.path.isdir(path):
                inside = glob.glob("**/*tfevents*", root_dir=path, recursive=True)
                logs += [Log(os.path.join(path, own), below="/" in own) for own in inside]
            elif kind != "tensorboard" or "tfevents" in os.path.basename(path):
                logs.append(Log(path, below=glob.has_magic(os.path.dirname(source[kind]))))
        found: dict[str, tuple[Log, os.stat_result]] = {}
        for log in logs:
            key = _key(folder, log.path)
            # `**` also reaches what was moved aside, and from the project, the other trials.
            if key.startswith(("previous/", "records/")) or (
                is_outside(key) and os.path.realpath(log.path).startswith(siblings)
            ):
                continue
            try:
                if not os.path.isdir(log.path):
                    shared = is_outside(key) and not source.get("own")
                    found.setdefault(key, (log._replace(shared=shared), os.stat(log.path)))
            except FileNotFoundError:
                continue
        yield sorted(found.values(), key=lambda own: (own[1].st_mtime_ns, own[0].path))


def _appended_at(path: str, size: int, stamp: Sequence[int] | None) -> int:
    if stamp and stamp[2:] and size > stamp[0] and _checksum(path, stamp[0]) == stamp[2]:
        return stamp[0]
    return 0


def _checksum(path: str, size: int) -> int:
    try:
        with open(path, "rb") as file:
            head = file.read(min(size, 4096))
            file.seek(max(size - 4096, 0))
            return zlib.crc32(head + file.read(min(size, 4096)))
    except FileNotFoundError:
        return 0
