"""The files in one trial's folder. Paths are plain strings, since pathlib slows a job's start."""

import os
import time
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from stat import S_ISREG
from typing import NamedTuple

from snaketune.faults import patiently
from snaketune.model.capabilities import BACKEND_FILE_SUFFIXES
from snaketune.model.ends import TaskEnd
from snaketune.model.record_kinds import TaskRecord
from snaketune.model.records import JobRecord, Todo, Wait
from snaketune.model.stage_files import PROGRESS, RESULTS_FILES, flag_of
from snaketune.model.written import Wrote
from snaketune.policy import endings
from snaketune.processes import hostname
from snaketune.store import records
from snaketune.store.locks import Lock
from snaketune.store.records import R, listing
from snaketune.store.written import written_since

MAX_FLOWS = 5_000_000
_TELLING_BYTES = 65536
LOGS = ("log", "out", "err")

KEPT = ("params.json", "params.yaml", "params.gin", "records", "previous")


class TrialFolder:
    def __init__(self, path: str, is_shared: bool = False) -> None:
        self.path, self.is_shared = path, is_shared
        self.notify_dir = "../../../news" if is_shared else "../../news"
        self.records = f"{path}/records"
        self.progress = f"{path}/{PROGRESS}"
        self.own_logs: dict[str, str] = {}
        """By stage, the start of the names of those that this process alone writes."""

    @cached_property
    def real_path(self) -> str:
        return os.path.realpath(self.path)

    def flows(self, stage: str) -> "FlowFolders":
        return FlowFolders(f"{self.path}/{stage}")

    def log(self, stage: str, kind: str) -> str:
        """`kind` is log, out or err."""
        return f"{self.own_logs.get(stage) or f'{self.path}/{stage}'}.{kind}"

    def shard_logs(self, stage: str, kind: str) -> list[str]:
        """Those of shards on a cluster, until they are joined to the stage's own."""
        names = [n for n in listing(self.records) if n.startswith(f"{stage}.") and ".shard-" in n]
        ordered = sorted(names, key=lambda name: (len(name), name))
        return [f"{self.records}/{name}" for name in ordered if name.endswith(f".{kind}")]

    def join_logs(self, stage: str) -> None:
        from shutil import copyfileobj

        for kind in LOGS:
            for path in self.shard_logs(stage, kind):
                with open(path, "rb") as source, open(self.log(stage, kind), "ab") as target:
                    copyfileobj(source, target)
                records.remove(path)

    def log_size(self, stage: str, kind: str) -> int:
        stat = records.stat(self.log(stage, kind))
        return stat.st_size if stat else 0

    def log_end(self, stage: str, kind: str, start: int) -> str:
        """The last of what was written from `start` on."""
        try:
            with open(self.log(stage, kind), "rb") as file:
                file.seek(max(start, os.fstat(file.fileno()).st_size - _TELLING_BYTES))
                return file.read(_TELLING_BYTES).decode(errors="replace")
        except FileNotFoundError:
            return ""

    def note(self, stage: str, event: str) -> None:
        try:
            with open(self.log(stage, "log"), "a", encoding="utf-8", errors="replace") as file:
                file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {event}\n")
        except OSError:
            pass  # records matter and report their own failure; this log does not

    def tail(self, stage: str, lines: int = 15) -> str:
        """The end of the first of the stage's stderr, stdout and events that holds anything."""
        for kind in ("err", "out", "log"):
            try:
                with open(self.log(stage, kind), "rb") as file:
                    file.seek(max(0, os.fstat(file.fileno()).st_size - 400 * lines))
                    text = file.read().decode(errors="replace").strip()
            except OSError:
                continue
            if text:
                return "\n".join(text.splitlines()[-lines:])
        return ""

    def results_file(self) -> str | None:
        """The newest, if there are several."""
        found = [f"{self.path}/{name}" for name in results_among(listing(self.path))]
        stats = {path: stat for path in found if (stat := records.stat(path))}
        files = {path: stat.st_mtime for path, stat in stats.items() if S_ISREG(stat.st_mode)}
        return max(files, key=files.__getitem__, default=None)

    def has_flag(self, stage: str) -> bool:
        return bool(flag := flag_of(stage)) and flag in listing(self.path)

    def raise_flag(self, stage: str) -> None:
        if flag := flag_of(stage):
            records.write_file(f"{self.path}/{flag}", b"", replace=False, sync=False)

    def attempt(self, stage: str, number: int) -> "AttemptFiles":
        return AttemptFiles(self, stage, number)

    def own_files(self, stage: str, fan_out: bool) -> list[str]:
        """Return the names that snaketune itself gives to the files of a stage."""
        names = [*(f"{stage}.{kind}" for kind in LOGS), *filter(None, [flag_of(stage)])]
        if fan_out:
            names += [f"{stage}/{name}" for name in ("results", "partial", "finished")]
        return names

    def remove_backend_files(self, names: Iterable[str]) -> None:
        """Those of jobs that ended with no driver there. One may hold the user's environment."""
        for name in names:
            if name.endswith(BACKEND_FILE_SUFFIXES):
                records.remove(f"{self.records}/{name}")

    def stamp(self) -> int:
        """Changes with every record that is written here. 0 if the folder is gone."""
        return stat.st_mtime_ns if (stat := records.stat(self.records)) else 0

    def shed_files(self, stages: Iterable[str], names: Iterable[str]) -> None:
        """Once the trial has ended: those of ours that hold nothing, for the sake of quotas."""
        if not (spare := [n for n in names if ".start-" in n or ".shard-" in n or n[0] == "."]):
            return
        empty = []
        for stage in stages:
            if any(".shard-" in name for name in spare):
                self.join_logs(stage)
            logs = (self.log(stage, "out"), self.log(stage, "err"))
            empty += [p for p in logs if (own := records.stat(p)) and not own.st_size]
            try:  # noqa: SIM105  (contextlib is slow to import)
                os.rmdir(self.flows(stage).partial)
            except OSError:
                pass
        empty = [path for path in empty if not os.path.islink(path)]
        try:
            for path in empty[1:]:  # they keep their names, and share one inode
                os.link(empty[0], scratch := f"{self.records}/.link-{os.urandom(4).hex()}")
                os.replace(scratch, path)
                records.remove(scratch)
        except OSError:
            pass
        for name in spare:
            records.remove(f"{self.records}/{name}")

    def part_empty_logs(self, stage: str) -> None:
        """Before a stage writes to logs that `shed_files` has made one."""
        for path in (self.log(stage, "out"), self.log(stage, "err")):
            if (stat := records.stat(path)) and stat.st_nlink > 1 and not stat.st_size:
                records.remove(path)

    def move_aside(self, names: Iterable[str], label: str) -> None:
        """Into previous/LABEL. Safe to repeat after a crash, and overwrites nothing."""
        for name in names:
            source, target = f"{self.path}/{name}", f"{self.path}/previous/{label}/{name}"
            if records.stat(source) or os.path.islink(source):
                records.make_folder(os.path.dirname(target))
                try:
                    if self.is_shared and os.path.isdir(source) and not os.path.islink(source):
                        os.chmod(source, os.stat(source).st_mode | 0o200)  # or it cannot move
                    patiently(partial(os.rename, source, free_name(target)), records.patience)
                except OSError as error:
                    raise records.CannotWrite(target, error) from None

    def cut_back(self, name: str, size: int, label: str) -> None:
        """Move what the file holds beyond `size` into previous/LABEL."""
        from shutil import copyfileobj

        target = f"{self.path}/previous/{label}/{name}"
        records.make_folder(os.path.dirname(target))
        try:
            with open(f"{self.path}/{name}", "r+b") as file, open(free_name(target), "xb") as rest:
                file.seek(size)
                copyfileobj(file, rest)
                rest.flush()
                os.fsync(rest.fileno())
                file.truncate(size)
        except OSError as error:
            raise records.CannotWrite(f"{self.path}/{name}", error) from None


class FlowFolders:
    """Those of one fan-out stage."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.results = f"{path}/results"
        self.partial = f"{path}/partial"
        """Where a flow writes, so that `results` only ever holds finished work."""
        self.finished = f"{path}/finished"
        """An empty file for each finished queue item of a submit file."""

    def inputs(self) -> list[str]:
        """By name, 2.json before 10.json."""
        names = [n for n in listing(self.path) if n[-5:].lower() == ".json" and n[0] != "."]
        return sorted(names, key=lambda name: (len(name), name))


class AttemptFiles:
    """The records of one attempt at one stage: records/STAGE.NUMBER.KIND.json."""

    def __init__(self, folder: TrialFolder, stage: str, number: int) -> None:
        self.folder = folder
        self.stage = stage
        self.number = number
        self._prefix = f"{stage}.{number}."

    def path(self, kind: str) -> str:
        return f"{self.folder.records}/{self._prefix}{kind}.json"

    def kept(self, name: str) -> str:
        """Return the path of a file that outlives the attempt, unlike its lesser records."""
        return f"{self.folder.records}/{self._prefix}{name}"

    def kinds(self) -> set[str]:
        names = listing(self.folder.records)
        ours = (name for name in names if name.startswith(self._prefix) and name[-5:] == ".json")
        return {name[len(self._prefix) : -5] for name in ours}

    def keep_own_logs(self, task: int) -> None:
        """Over NFS, lines that two hosts append to one file overwrite each other."""
        self.folder.own_logs[self.stage] = f"{self.folder.records}/{self._prefix}shard-{task}"
        for number, kind in ((1, "out"), (2, "err")):
            with open(self.folder.log(self.stage, kind), "ab") as file:
                os.dup2(file.fileno(), number)

    def read(self, kind: str, record: type[R]) -> R | None:
        return records.read(self.path(kind), record)

    def read_if_whole(self, kind: str, record: type[R]) -> R | None:
        """For the records whose loss costs nothing."""
        return records.read_if_whole(self.path(kind), record)

    def job_if_whole(self) -> JobRecord | None:
        return self.read_if_whole("job", JobRecord)

    def write(self, kind: str, record: NamedTuple, *, replace: bool = True) -> bool:
        # A power cut ends local jobs anyway, and a damaged job or shard list counts as interrupted.
        is_local_job = (
            isinstance(record, JobRecord) and not record.resources.capabilities.is_cluster
        )
        sync = not is_local_job and not isinstance(record, Todo | Wait)
        return records.write(self.path(kind), record, replace=replace, sync=sync)

    def conclude(self, job: JobRecord, parts: Sequence[TaskEnd], now: float) -> None:
        """Write the attempt's end from those of its tasks, unless someone has."""
        end = endings.of_attempt(job, parts, now)
        where = end.where._replace(host=end.where.host or hostname())
        end = end._replace(where=where, wrote=self.written(job))
        if self.write("end", end, replace=False):
            if job.tasks > 1:
                self.folder.own_logs.clear()
                patiently(partial(self.folder.join_logs, self.stage), records.patience)
            event = ": ".join(filter(None, (end.outcome, end.reason)))
            self.folder.note(self.stage, f"attempt {self.number} {event}")

    def written(self, job: JobRecord) -> Wrote | None:
        """Return how the folder differs from the job's stock, or None if that cannot be told."""
        if not job.stock:
            return None
        logs = [f"{stage}.{kind}" for stage in (*job.upstream, job.stage) for kind in LOGS]
        spared = {*KEPT, *logs}
        if job.flows and job.stage in job.stock.large:
            spared.add(job.stage)  # it gains the folders for the results
        try:
            compare = partial(written_since, self.folder.path, job.stock, spared)
            return patiently(compare, records.patience)
        except OSError:
            return None  # the end matters more, and a redo looks for itself

    def notify_end(self, job: JobRecord) -> None:
        """Tell the driver to look here. It would in the end, so a failure costs only time."""
        try:
            if job.bell:
                # By name, since tune/trials may be a link to another place.
                news = os.path.normpath(f"{self.folder.path}/{job.bell}")
                os.makedirs(news, exist_ok=True)
                open(f"{news}/{job.token}", "wb").close()
        except OSError:
            pass

    def remove(self, kind: str) -> None:
        records.remove(self.path(kind))

    def lock(self, task: int) -> Lock:
        """Held by the task's runner, and left behind as the record of its start."""
        return Lock(self.path(TaskRecord.START.of(task)))


def results_among(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.lower() in RESULTS_FILES]


def free_name(path: str) -> str:
    """`path`, or the first of path-2, path-3 and so on that does not exist."""
    candidate, count = path, 1
    while os.path.lexists(candidate):
        count += 1
        candidate = f"{path}-{count}"
    return candidate
