"""Packs what a job's tasks need of the trial's folder: one parcel for all, and one for each."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import accumulate
from typing import NamedTuple

from snaketune.model.cases import CaseTask, folder_name
from snaketune.model.record_kinds import TaskRecord
from snaketune.model.records import JobRecord, Todo
from snaketune.model.travel import SHARD_LINES, JobFiles
from snaketune.store import packed, records
from snaketune.store.folder import AttemptFiles
from snaketune.store.parcels import Parcel, new_parcel
from snaketune.store.paths import is_file, is_link, is_there, retried
from snaketune.store.starts import RESTART_SUFFIX
from snaketune.transfer.code import Entry, may_be_missed, place_on_the_node
from snaketune.transfer.links import real_path


class PackedTrial(NamedTuple):
    size: int
    """The most bytes that a task gets."""
    loose_links: Sequence[str]
    """The links to folders of the user's that stay behind."""


def pack_trial(files: AttemptFiles, job: JobRecord, entries: Sequence[Entry]) -> PackedTrial:
    """Write the parcels among the attempt's records. `entries` are those of the code and input."""
    assert job.travel
    trial = files.folder.real_path
    names = JobFiles(job.token, "")
    place_of = cache(partial(place_on_the_node, job.travel.code, entries))
    common = f"{files.folder.records}/{names.common}"
    with new_parcel(common) as parcel:
        packer = _Packer(parcel, trial, place_of)
        packer.add_tree(trial, _left_out_of_common(files, job))
        for name in _records_needed(files, job):
            packer.add_tree(f"{trial}/records/{name}")
        if best := job.travel.best_dir:
            packer.add_other_trial(best)

    largest = 0
    loose_links = packer.loose_links
    for task in range(job.tasks):
        path = f"{files.folder.records}/{names._replace(task=str(task)).own}"
        with new_parcel(path) as parcel:
            own_packer = _Packer(parcel, trial, place_of, packer.added)
            if job.cases:
                _add_case(own_packer, files, job, task)
            elif job.flows:
                _add_shard(own_packer, files, job, task)
        largest = max(largest, retried(os.path.getsize, path))
        loose_links += own_packer.loose_links
    return PackedTrial(retried(os.path.getsize, common) + largest, loose_links)


class _Packer:
    """Adds paths as they are, and with each link to a shared run what it leads to."""

    def __init__(
        self,
        parcel: Parcel,
        trial: str,
        place_of: Callable[[str], str | None],
        added: Iterable[str] = (),
    ) -> None:
        """`place_of` tells where the node has a path of the user's."""
        self.parcel = parcel
        self.trial = trial
        self.added = set(added)
        self.loose_links: list[str] = []
        self._place_of = place_of

    def add_tree(self, path: str, is_left_out: Callable[[str], bool] = lambda _: False) -> None:
        """Add what is at this path, whose folder is a real one, and all below it."""
        if path in self.added or is_left_out(os.path.relpath(path, self.trial)):
            return
        self.added.add(path)
        if is_link(path):
            self._add_link(path)
            return
        self.parcel.add(path, path)
        for name in sorted(records.listing(path)):
            self.add_tree(f"{path}/{name}", is_left_out)

    def add_if_there(self, name: str) -> None:
        """Add a path from the trial's folder, which may lead through a link to a shared run."""
        path = f"{self.trial}/{name}"
        if not is_there(path):
            return
        folder = real_path(os.path.dirname(path))
        if folder != os.path.dirname(path):  # the other tasks' files stay behind, so link this one
            self.parcel.add_link(path, os.path.relpath(real_path(path), os.path.dirname(path)))
            path = real_path(path)
        self.add_tree(path)

    def add_other_trial(self, path: str) -> None:
        real = real_path(path)
        if real != path:
            self.parcel.add_link(path, os.path.relpath(real, os.path.dirname(path)))
        for name in records.listing(real):
            if name != "previous":
                self.add_tree(f"{real}/{name}")

    def _add_link(self, link: str) -> None:
        """Add a link. What it leads to goes along if that is some run's, and not the user's."""
        destination = real_path(link)
        run = _run_above(destination)
        if not run or not is_there(destination, follow=True):
            self._add_users_link(link)
            return
        self.parcel.add_link(link, os.path.relpath(destination, os.path.dirname(link)))
        if run != self.trial:
            self.add_tree(f"{run}/records/draw.json")  # by this a link to a shared run is known
            self.add_tree(destination)

    def _add_users_link(self, link: str) -> None:
        """Add a link, so that it leads to the node's copy if what it leads to goes along."""
        folder = os.path.dirname(link)
        text = retried(os.readlink, link)
        destination = real_path(link)
        if not f"{destination}/".startswith(f"{self.trial}/"):
            destination = self._place_of(os.path.normpath(os.path.join(folder, text))) or ""
        if not destination and may_be_missed(link):
            self.loose_links.append(link)
        self.parcel.add_link(link, os.path.relpath(destination, folder) if destination else text)


def _run_above(path: str) -> str | None:
    """Return the folder of the trial or the shared run that the path lies in."""
    folder = os.path.dirname(path)
    if is_file(f"{folder}/records/draw.json"):
        return folder
    return _run_above(folder) if folder != path else None


def _left_out_of_common(files: AttemptFiles, job: JobRecord) -> Callable[[str], bool]:
    """Return a test for the paths that no task needs, or only one of them."""
    stage = job.stage
    paths = {"records", "previous", f"{stage}.log"}
    if job.tasks > 1:
        paths.update(f"{stage}.{stream}" for stream in ("out", "err"))
    if job.flows:
        paths.update(f"{stage}/{name}" for name in ("results", "finished"))
        if job.flows.packed:
            paths.add(os.path.normpath(job.flows.packed))
        elif job.flows.form != "range":
            paths.update(f"{stage}/{name}" for name in files.folder.flows(stage).inputs())
    if job.cases:
        paths.update(_paired(files, job))
        paths.update(f"{stage}/{name}" for name in _cases_in(files, stage))
    return paths.__contains__


def _paired(files: AttemptFiles, job: JobRecord) -> set[str]:
    """Return the earlier stages of which every task needs only its own case."""
    todos = (files.read(TaskRecord.TODO.of(task), CaseTask) for task in range(job.tasks))
    return set.intersection(*(set(todo.paired if todo else ()) for todo in todos))


def _cases_in(files: AttemptFiles, stage: str) -> list[str]:
    folder = f"{files.folder.path}/{stage}"
    return [name for name in records.listing(folder) if records.stat(f"{folder}/{name}/records")]


def _records_needed(files: AttemptFiles, job: JobRecord) -> list[str]:
    """Return the job's record, and what says which attempt has written which part of a log."""
    kinds = (".job.json", ".end.json", ".curve.jsonl", ".best.jsonl", RESTART_SUFFIX)
    return [
        name
        for name in records.listing(files.folder.records)
        if name == "draw.json" or (name.startswith(f"{job.stage}.") and name.endswith(kinds))
    ]


def _add_case(packer: _Packer, files: AttemptFiles, job: JobRecord, task: int) -> None:
    assert job.cases
    name = folder_name(job.cases.tasks[task])
    packer.add_if_there(f"records/{os.path.basename(files.path(TaskRecord.TODO.of(task)))}")
    for stage in (job.stage, *_paired(files, job)):
        packer.add_if_there(f"{stage}/{name}")


def _add_shard(packer: _Packer, files: AttemptFiles, job: JobRecord, task: int) -> None:
    assert job.flows
    kind = TaskRecord.TODO.of(task)
    todo = files.read_if_whole(kind, Todo)
    if not todo:
        return  # its runner says so
    if job.flows.packed:
        source = os.path.normpath(f"{packer.trial}/{job.flows.packed}")
        todo, lines = retried(_with_own_lines, todo, source)
        packer.parcel.add_data(f"{packer.trial}/{SHARD_LINES}", lines)
        packer.add_if_there(f"{job.stage}/results/{todo.lines['file']}")
    elif job.flows.form != "range":
        for name in todo.flows:
            packer.add_if_there(f"{job.stage}/{name}")
    record = f"{packer.trial}/records/{os.path.basename(files.path(kind))}"
    packer.parcel.add_data(record, records.as_bytes(todo))


def _with_own_lines(todo: Todo, source: str) -> tuple[Todo, bytes]:
    """Return a file of inputs with this shard's lines alone, and a list that fits it."""
    lines = []
    with open(source, "rb") as file:
        for start in packed.from_text(todo.lines["starts"]):
            file.seek(start)
            lines.append(file.readline().removesuffix(b"\n") + b"\n")
    *starts, size = accumulate(map(len, lines), initial=0)
    assigned = {**todo.lines, "starts": packed.as_text(starts), "size": size}
    return todo._replace(lines=assigned), b"".join(lines)
