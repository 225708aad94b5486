"""Puts what a task has sent back into the trial's folder, whole or not at all.

The parcel is unpacked and checked among the records. Renaming that folder is the decision: from
then on any driver finishes the moves. The task's end moves last, so nothing builds on a part.
"""

import filecmp
import os
import re
import shutil
import stat
import tarfile
from collections.abc import Callable, Iterator

from snaketune.model.ends import TaskEnd
from snaketune.model.record_kinds import TaskRecord
from snaketune.model.records import REJECTED, SHARED_RESULTS, JobRecord
from snaketune.model.travel import JobFiles
from snaketune.store import parcels, records
from snaketune.store.folder import LOGS, AttemptFiles, free_name
from snaketune.store.parcels import FILES, SLIP, BadParcel, Slip, Unpacker
from snaketune.store.paths import is_file, is_folder, is_link, is_there, retried
from snaketune.store.starts import RESTART_SUFFIX
from snaketune.transfer.failures import explained

_MAY_DIFFER_BY_TASK = (".lock", ".pyc")
"""No result is read from such files, so the last task's will do."""
_LOG_SUFFIXES = (".log", ".out", ".err")
"""What shards or cases write to one such file is joined, as if they had appended to it in turn."""
_APART_BY_FLOW = "Give each flow a file of its own, such as {output}"
_APART_BY_CASE = "Have each case write below its own {trial_dir}"


class Landing:
    """The return of one task."""

    def __init__(
        self, files: AttemptFiles, job: JobRecord, task: int, warn: Callable[[str, str], None]
    ) -> None:
        """`warn` takes a subject, on which it speaks only once, and a sentence."""
        self._files = files
        self._job = job
        self._task = task
        self._warn = warn
        self._trial = files.folder.path
        self._part = TaskRecord.PART.of(task)
        stem = f"{files.folder.records}/{job.token}.{task}"
        self._back = f"{files.folder.records}/{JobFiles(job.token, str(task)).back}"
        self.saved = f"{stem}.saved"
        """The last checkpoint of a task that was cancelled."""
        self._opening = f"{stem}.opening"
        self._accepted = f"{stem}.accepted"
        self._tasks = "cases" if job.cases else "shards"
        self._how_to_keep_apart = _APART_BY_CASE if job.cases else _APART_BY_FLOW

    def land(self) -> None:
        """Take the task's result if that has come, or else its checkpoint. It is safe to repeat."""
        if not records.stat(self._accepted) and not records.stat(self._files.path(self._part)):
            self._finish_other_tasks()
            try:
                any(map(self._accept, (self._back, self.saved)))
            finally:
                parcels.remove_tree(self._opening)
        if records.stat(self._accepted):
            self._move_in()

    def _finish_other_tasks(self) -> None:
        """Finish a landing that a killed driver has left, since this one must see its files."""
        pattern = rf"{self._job.token}\.(\d+)\.accepted"
        for name in records.listing(self._files.folder.records) if self._job.tasks > 1 else ():
            if match := re.fullmatch(pattern, name):
                Landing(self._files, self._job, int(match[1]), self._warn).land()

    def _accept(self, parcel: str) -> bool:
        """Unpack and check a parcel. Return False if there is none, or it is cut short."""
        status = records.stat(parcel)
        if not status or not status.st_size:
            return False
        parcels.remove_tree(self._opening)
        unpacker = Unpacker(self._opening, sync=True)
        try:
            unpacker.unpack(parcel)
            unpacker.finish_folders(also_allow=stat.S_IRWXU)
            slip = self._checked_slip()
        except BadParcel as error:
            return self._refuse(
                parcel, REJECTED, f"what came back from its node is unsafe: {error}"
            )
        except (tarfile.TarError, records.Damaged):
            return False
        if not slip:
            return False
        if name := self._users_file_among_the_records():
            problem = f"it wrote records/{name}, but that folder is snaketune's own"
            return self._refuse(parcel, REJECTED, f"{problem}. Have it write to another")
        self._drop_foreign_records()
        if clash := self._join_with_other_tasks(slip):
            problem = f"two {self._tasks} wrote {clash}, and with 'transfer' each has its own copy"
            reason = f"{problem}. {self._how_to_keep_apart}"
            return self._refuse(parcel, SHARED_RESULTS, reason)
        retried(os.rename, self._opening, self._accepted)
        return True

    def _checked_slip(self) -> Slip | None:
        for name in (FILES, f"{FILES}/records", f"{FILES}/previous", SLIP):
            path = f"{self._opening}/{name}"
            is_right = is_file(path) if name == SLIP else is_folder(path)
            if is_link(path) or (is_there(path) and not is_right):
                raise BadParcel(f"{name!r} is not what it should be")
        return records.read(f"{self._opening}/{SLIP}", Slip)

    def _refuse(self, parcel: str, cause: str, reason: str) -> bool:
        """End the task without its files. They are kept, since they took time to make."""
        label = f"{self._job.stage}.{self._job.attempt}"
        kept = free_name(f"{self._trial}/previous/{label}/task-{self._task}.tar")
        records.make_folder(os.path.dirname(kept))
        shutil.copyfile(parcel, kept)
        end = TaskEnd("interrupted", cause, f"{reason}. Its files are in {kept}")
        self._files.write(self._part, end)
        return True

    def _users_file_among_the_records(self) -> str | None:
        """Return a name that the command has added there. No later job would get that file."""
        known = records.listing(self._files.folder.records)
        for name in records.listing(f"{self._opening}/{FILES}/records"):
            is_a_runners = re.match(rf"\.|{re.escape(self._job.stage)}\.\d+\.", name)
            if name not in known and not is_a_runners:
                return name
        return None

    def _drop_foreign_records(self) -> None:
        """Leave only the records that are this task's to write."""
        folder = f"{self._opening}/{FILES}/records"
        allowed = {
            *map(self._files.path, (self._part, TaskRecord.GUESS.of(self._task))),
            *(self._files.kept(f"shard-{self._task}.{kind}") for kind in LOGS),
            *map(self._files.kept, ("curve.jsonl", "best.jsonl")),
        }
        for name in records.listing(folder):
            path = f"{folder}/{name}"
            there = f"{self._files.folder.records}/{name}"
            is_restart = there.startswith(self._files.kept("")) and name.endswith(RESTART_SUFFIX)
            if is_folder(path):
                parcels.remove_tree(path)
            elif is_link(path) or not (there in allowed or is_restart):
                records.remove(path)
        # The driver writes to the stage's own log of events meanwhile.
        events = f"{self._opening}/{FILES}/{self._job.stage}.log"
        if is_file(events):
            records.make_folder(folder)
            shard_log = os.path.basename(self._files.kept(f"shard-{self._task}.log"))
            _append(events, f"{folder}/{shard_log}")
            records.remove(events)

    def _join_with_other_tasks(self, slip: Slip) -> str | None:
        """Join the logs that another task has written too. Return a file that cannot be joined."""
        for path in list(self._written_by_another_task(slip)):
            new = f"{self._opening}/{FILES}/{path}"
            old = f"{self._trial}/{path}"
            size_sent = next(iter(slip.replaced.get(path, ())), 0)
            if filecmp.cmp(new, old, shallow=False):
                if retried(os.path.getsize, new) > size_sent:
                    self._tell_of_twins(path)
            elif path.endswith(_LOG_SUFFIXES) and _is_plain_file(self._trial, path):
                _join(old, new, size_sent, scratch=f"{self._opening}/{os.urandom(8).hex()}")
            else:
                return old
        return None

    def _written_by_another_task(self, slip: Slip) -> Iterator[str]:
        """Yield the parcel's files that have changed in the trial's folder since it was sent."""
        opened = f"{self._opening}/{FILES}"
        if self._job.tasks == 1 or not is_folder(opened):
            return
        its_own = ["records/", "previous/"]
        if self._job.cases:
            case = self._files.folder_of(self._job, self._task)
            its_own.append(f"{os.path.relpath(case.path, self._trial)}/")
        for path, status in parcels.entries_below(opened):
            if not stat.S_ISREG(status.st_mode) or path.endswith(_MAY_DIFFER_BY_TASK):
                continue
            if path.startswith(tuple(its_own)):
                continue
            there = records.stat(f"{self._trial}/{path}")
            if there and [there.st_size, int(there.st_mtime)] != slip.replaced.get(path):
                yield path

    def _tell_of_twins(self, path: str) -> None:
        stage = self._job.stage
        text = (
            f"two {self._tasks} of {stage} wrote the same to {path}. With 'transfer' each has its "
            f"own copy, so if they append to it, a part is lost. {self._how_to_keep_apart}."
        )
        self._tell("twins", text)

    def _tell(self, subject: str, text: str) -> None:
        """Put it in the stage's log, and warn of it once for each stage."""
        self._files.folder.note(self._job.stage, text)
        self._warn(f"{subject} in {self._job.stage}", text)

    def _move_in(self) -> None:
        opened = f"{self._accepted}/{FILES}"
        held_back = f"{self._accepted}/part.json"
        part = f"{opened}/records/{os.path.basename(self._files.path(self._part))}"
        if records.stat(part):
            retried(os.replace, part, held_back)
        end = records.read_if_whole(held_back, TaskEnd)
        if slip := records.read(f"{self._accepted}/{SLIP}", Slip):
            removed = [path for path in slip.removed if path.partition("/")[0] != "records"]
            parcels.remove_paths(self._trial, removed)
            self._tell_of(slip)
            records.remove(f"{self._accepted}/{SLIP}")

        self._set_previous_apart(opened)
        self._complete_logs(opened)
        aside = f"{self._trial}/previous/{self._job.stage}.{self._job.attempt}"
        parcels.move_into(opened, self._trial, aside)
        if end:
            self._remove_live_curves()
            self._files.write(self._part, explained(end, self._files, self._job, self._task))
        for path in (self._back, self.saved):
            records.remove(path)
        parcels.remove_tree(self._accepted)

    def _set_previous_apart(self, opened: str) -> None:
        """Rename what the task has moved aside, where it would replace what was moved before."""
        top = f"{opened}/previous"
        for path, status in list(parcels.entries_below(top)) if is_folder(top) else ():
            there = f"{self._trial}/previous/{path}"
            if not stat.S_ISDIR(status.st_mode) and is_there(there):
                name = os.path.basename(free_name(there))
                retried(os.rename, f"{top}/{path}", f"{os.path.dirname(f'{top}/{path}')}/{name}")

    def _complete_logs(self, opened: str) -> None:
        """Write each log into the file that shows its beginning, which `logs -f` may be reading."""
        for log in self._files.output_logs(self._job, self._task):
            path = os.path.relpath(log, self._trial)
            new = f"{opened}/{path}"
            is_plain = _is_plain_file(opened, path) and _is_plain_file(self._trial, path)
            if is_plain and retried(os.stat, log).st_nlink == 1:
                with open(new, "rb") as source, open(log, "r+b") as target:
                    shutil.copyfileobj(source, target)
                    target.truncate()
                records.remove(new)

    def _remove_live_curves(self) -> None:
        """Let readers turn to the task's own files. A case has an attempt for each start."""
        curves = [self._files.live_curve]
        if self._job.cases:
            folder = self._files.folder_of(self._job, self._task).records
            curves = [f"{folder}/{name}" for name in records.listing(folder) if ".live." in name]
        parcels.remove_paths(self._trial, [os.path.relpath(path, self._trial) for path in curves])

    def _tell_of(self, slip: Slip) -> None:
        if slip.left_behind:
            stage = self._job.stage
            text = (
                f"{stage} wrote outside the trial's folder, such as {', '.join(slip.left_behind)}. "
                "With 'transfer' that stays on the node. What you need must go below {trial_dir}."
            )
            self._tell("left behind", text)


def _is_plain_file(root: str, path: str) -> bool:
    """Return whether it is a file, with no link on the way to it from `root`."""
    return is_file(f"{root}/{path}") and not parcels.leads_through_a_link(root, path)


def _join(old: str, new: str, size_sent: int, scratch: str) -> None:
    """Put the log `old` before what `new` has gained. Both may begin with what was sent."""
    with open(old, "rb") as first, open(new, "rb") as second:
        is_appended = first.read(size_sent) == second.read(size_sent)
    with open(old, "rb") as source, open(scratch, "wb") as target:
        shutil.copyfileobj(source, target)
    _append(new, scratch, start=size_sent if is_appended else 0)
    os.replace(scratch, new)


def _append(path: str, to: str, start: int = 0) -> None:
    with open(path, "rb") as source, open(to, "ab") as target:
        source.seek(start)
        shutil.copyfileobj(source, target)
        target.flush()
        os.fsync(target.fileno())
