"""The copy of a trial's folder and of the code, in the scratch space of a job that travels."""

import os
import re
import stat
from collections.abc import Iterator

from snaketune.errors import SnaketuneError
from snaketune.model.cases import CaseTask
from snaketune.model.record_kinds import TaskRecord
from snaketune.model.records import JobRecord
from snaketune.model.travel import ROOT_MARK, RUNNER_ZIP, SHARD_LINES, JobFiles, name_of_url
from snaketune.store import parcels, records, source_files
from snaketune.store.folder import KEPT, TrialFolder
from snaketune.store.parcels import FILES, SLIP, Slip, Unpacker
from snaketune.store.seals import is_lock
from snaketune.store.written import take_stock

_FILE_TIMEOUT = 0.5
"""No other host writes here, so no file is late."""
_MOST_NAMED = 3
_WHOLE_SECOND = 10**9


class NodeCopy:
    def __init__(self, scratch: str, names: JobFiles, trial: str, stage: str, attempt: int) -> None:
        self.root = f"{scratch}/{names.root}"
        self.files = TrialFolder(self.root + trial).attempt(stage, attempt)
        self.journal = f"{scratch}/{names.journal}"
        self.temporary = f"{scratch}/.tmp"
        """The command's TMPDIR. The name is short, since that of a socket in it must be."""
        self._scratch = scratch
        self._names = names
        self._trial = f"{trial.lstrip('/')}/"
        self._workdir = ""
        self._sent: dict[str, os.stat_result] = {}
        """What came with the job, by its path from the root."""
        self._of_other_runs: list[str] = []
        if not re.fullmatch(r"[\w@%+=:,./-]+", scratch, re.ASCII):
            raise SnaketuneError(f"the path of the scratch folder, {scratch}, would need quotes")

    def unpack(self) -> JobRecord:
        """Make the copy, and return the job as it is to run here."""
        # After a checkpoint HTCondor may start the job again in place. It is as on any other node.
        for folder in (self.root, self.temporary):
            parcels.remove_tree(folder)
        os.mkdir(self.temporary)
        unpacker = Unpacker(self.root)
        for name in self._names.parcels:
            files = unpacker.unpack(f"{self._scratch}/{name}")
            if name in (self._names.own, self._names.common):
                self._of_other_runs += [path for path in files if not path.startswith(self._trial)]
        os.symlink(f"{self._scratch}/{self._names.runner}", self.root + RUNNER_ZIP)
        job = self.files.read("job", JobRecord)
        assert job and job.travel
        self._workdir = f"{job.travel.code.workdir.lstrip('/')}/"
        records.make_folder(f"{self.root}/{self._workdir}")
        for url in job.travel.urls:
            self._link_download(url)
        for name, text in job.travel.files.items():
            self._fill_in(name, text)
        if job.cases:
            self._fill_in_case()
        unpacker.finish_folders()
        job = self._as_it_runs_here(job, unpacker.rounded_times)
        self._sent = dict(parcels.entries_below(self.root))
        return job

    def restore_checkpoint(self) -> None:
        """Bring back what the task had written, if HTCondor has saved that."""
        back = f"{self._scratch}/{self._names.back}"
        if not os.path.getsize(back):
            return
        opened = f"{self._scratch}/snaketune-checkpoint"
        parcels.remove_tree(opened)
        unpacker = Unpacker(opened)
        unpacker.unpack(back)
        unpacker.finish_folders(also_allow=stat.S_IRWXU)
        slip = records.read(f"{opened}/{SLIP}", Slip)
        if not slip:
            raise SnaketuneError("the checkpoint that HTCondor has saved is cut short")
        folder = self.files.folder.path
        parcels.remove_paths(folder, slip.removed)
        parcels.move_into(f"{opened}/{FILES}", folder, aside=f"{opened}/aside")

    def changed_shared_file(self) -> str | None:
        """Return a file that came from a shared run or from the best trial, and was changed."""
        for path in self._of_other_runs:
            now = records.stat(f"{self.root}/{path}")
            if not is_lock(path) and not (now and _stamp(now) == _stamp(self._sent[path])):
                return f"/{path}"
        return None

    def pack(self, is_last: bool) -> None:
        """Put what the task has written into the parcel that goes back."""
        if is_last:  # their room may be needed
            for name in self._names.parcels:
                records.remove(f"{self._scratch}/{name}")
        now = dict(_made_readable(self.root))
        changed = [path for path, status in now.items() if self._differs(path, status)]
        gone = [path for path in self._sent if path not in now]
        in_trial = [path for path in changed if path.startswith(self._trial)]
        slip = Slip(
            removed=[self._from_trial(path) for path in gone if path.startswith(self._trial)],
            replaced={
                self._from_trial(path): [before.st_size, before.st_mtime_ns // _WHOLE_SECOND]
                for path in in_trial
                if (before := self._sent.get(path))
            },
            left_behind=self._left_behind(changed, now),
        )
        with parcels.new_parcel(f"{self._scratch}/{self._names.back}") as parcel:
            for path in in_trial:
                name = f"{FILES}/{self._from_trial(path)}"
                if stat.S_ISLNK(now[path].st_mode):
                    parcel.add_link(name, self._link_text(f"{self.root}/{path}"))
                else:
                    parcel.add(name, f"{self.root}/{path}")
            parcel.add_data(SLIP, records.as_bytes(slip))

    def _as_it_runs_here(self, job: JobRecord, rounded_times: dict[int, int]) -> JobRecord:
        assert job.travel
        folder = self.files.folder
        stale = {
            name: [stamp[0], rounded_times.get(stamp[1], stamp[1]), *stamp[2:]] if stamp else stamp
            for name, stamp in job.outputs.stale.items()
        }
        job = job._replace(
            script=job.travel.script.replace(ROOT_MARK, self.root),
            file_timeout=_FILE_TIMEOUT,
            outputs=job.outputs._replace(stale=stale),
            # Nobody else is here, and the driver seals a shared run.
            folders=job.folders._replace(shared="", shares_project=False, is_shared_run=False),
        )
        if job.stock:
            spared = (*KEPT, job.stage) if job.cases else KEPT
            stock = take_stock(folder.path, spared)._replace(earlier=job.stock.earlier)
            job = job._replace(stock=stock)
        if job.flows and job.flows.packed:
            job = job._replace(flows=job.flows._replace(packed=SHARD_LINES))
        if job.flows or job.cases:
            return job
        # The project's files came as they were when the job was submitted, after its record.
        return source_files.with_beginnings(folder, job, first=job)

    def _link_download(self, url: str) -> None:
        """Let the command find what the pool has fetched in the project's folder."""
        name = name_of_url(url)
        with_query = url.rpartition("/")[2]
        arrived = with_query if os.path.exists(f"{self._scratch}/{with_query}") else name
        target = f"{self.root}/{self._workdir}{name}"
        parcels.remove_tree(target)
        records.remove(target)
        os.symlink(f"{self._scratch}/{arrived or name}", target)

    def _fill_in(self, name: str, text: str) -> None:
        data = text.replace(ROOT_MARK, self.root).encode(errors="surrogateescape")
        records.write_file(f"{self.files.folder.path}/{name}", data, sync=False)

    def _fill_in_case(self) -> None:
        kind = TaskRecord.TODO.of(int(self._names.task))
        todo = self.files.read(kind, CaseTask)
        assert todo
        files = {name: text.replace(ROOT_MARK, self.root) for name, text in todo.files.items()}
        script = todo.script.replace(ROOT_MARK, self.root)
        self.files.write(kind, todo._replace(script=script, files=files))

    def _differs(self, path: str, now: os.stat_result) -> bool:
        before = self._sent.get(path)
        if not before or before.st_mode != now.st_mode:
            return True
        # A copy can have the size and the time of the file that it replaces, but not these.
        is_same = (before.st_ino, before.st_ctime_ns) == (now.st_ino, now.st_ctime_ns)
        return not stat.S_ISDIR(now.st_mode) and not (is_same and _stamp(before) == _stamp(now))

    def _left_behind(self, changed: list[str], now: dict[str, os.stat_result]) -> list[str]:
        paths = [
            os.path.relpath(path, self._workdir)
            for path in changed
            if not path.startswith(self._trial) and stat.S_ISREG(now[path].st_mode)
            if "__pycache__" not in path and not self._has_only_gained_a_link(path, now[path])
        ]
        return paths[:_MOST_NAMED]

    def _has_only_gained_a_link(self, path: str, now: os.stat_result) -> bool:
        before = self._sent.get(path)
        return bool(before and now.st_nlink > before.st_nlink and _stamp(before) == _stamp(now))

    def _link_text(self, link: str) -> str:
        """Return where a link leads, in words that hold wherever the trial's folder lies."""
        text = os.readlink(link)
        if text.startswith(f"{self.root}/"):
            return os.path.relpath(text, os.path.dirname(link))
        return text

    def _from_trial(self, path: str) -> str:
        return path[len(self._trial) :]


def _made_readable(root: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield each path below `root` with its status, once its owner may read it."""
    for path, status in parcels.entries_below(root):
        needed = stat.S_IRUSR | (stat.S_IXUSR if stat.S_ISDIR(status.st_mode) else 0)
        if status.st_mode & needed != needed:
            os.chmod(f"{root}/{path}", status.st_mode | needed)
        yield path, status


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
