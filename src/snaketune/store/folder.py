"""The files in one trial's folder. Paths are plain strings, since pathlib slows a job's start."""

import os
import time
from collections.abc import Iterable

from snaketune.store import records
from snaketune.store.locks import Lock
from snaketune.store.records import Record, listing

STAGES = ("train", "flows", "metric")
FLAG = "training_done"
RESULTS_FILES = ("results.pkl", "results.json")
SUBMIT_RECORD = "run_flow.cmd"
PROGRESS = "progress.jsonl"
MAX_FLOWS = 5_000_000

_KEPT = ("params.json", "params.yaml", "params.gin", "records", "previous")


class TrialFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        self.records = f"{path}/records"
        self.flag = f"{path}/{FLAG}"
        self.progress = f"{path}/{PROGRESS}"
        self.flow_inputs = f"{path}/flows"
        self.flow_results = f"{path}/flows/results"
        self.flow_partial = f"{path}/flows/partial"
        """Where a flow writes, so that `flow_results` only ever holds finished work."""
        self.flow_finished = f"{path}/flows/finished"
        """An empty file for each finished queue item of a submit file."""

    def log(self, stage: str, kind: str) -> str:
        """`kind` is log, out or err."""
        return f"{self.path}/{stage}.{kind}"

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
        return max(filter(os.path.isfile, found), key=os.path.getmtime, default=None)

    def has_flag(self) -> bool:
        return FLAG in listing(self.path)

    def inputs(self) -> list[str]:
        """The flows' input files, by name, 2.json before 10.json."""
        names = listing(self.flow_inputs)
        names = [name for name in names if name[-5:].lower() == ".json" and name[0] != "."]
        return sorted(names, key=lambda name: (len(name), name))

    def attempt(self, stage: str, number: int) -> "AttemptFiles":
        return AttemptFiles(self, stage, number)

    def files_of(self, stage: str) -> list[str]:
        """What a stage left here. Whatever no other stage claims is the training's."""
        names = listing(self.path)
        if stage == "train":
            return [name for name in names if name not in _KEPT]
        logs = [f"{stage}.{kind}" for kind in ("log", "out", "err")]
        if stage == "flows":
            return [*logs, "flows/results", "flows/partial", "flows/finished"]
        return [*logs, *results_among(names)]

    def remove_backend_files(self) -> None:
        """Those of jobs that ended with no driver there. One may hold the user's environment."""
        for name in listing(self.records):
            if name.endswith((".sh", ".events", ".pids", ".slurm", ".condor")):
                os.unlink(f"{self.records}/{name}")

    def move_aside(self, names: Iterable[str], label: str) -> None:
        """Into previous/LABEL. Safe to repeat after a crash, and overwrites nothing."""
        for name in names:
            source, target = f"{self.path}/{name}", f"{self.path}/previous/{label}/{name}"
            if os.path.lexists(source):
                records.make_folder(os.path.dirname(target))
                try:
                    os.rename(source, free_name(target))
                except OSError as error:
                    raise records.CannotWrite(target, error) from None


class AttemptFiles:
    """The records of one attempt at one stage: records/STAGE.NUMBER.KIND.json."""

    def __init__(self, folder: TrialFolder, stage: str, number: int) -> None:
        self.folder = folder
        self.stage = stage
        self.number = number
        self._prefix = f"{stage}.{number}."

    def path(self, kind: str) -> str:
        return f"{self.folder.records}/{self._prefix}{kind}.json"

    def kinds(self) -> set[str]:
        names = listing(self.folder.records)
        return {name[len(self._prefix) : -5] for name in names if name.startswith(self._prefix)}

    def read(self, kind: str, *required: str) -> Record | None:
        return records.read(self.path(kind), *required)

    def read_if_whole(self, kind: str) -> Record | None:
        """For the records whose loss costs nothing."""
        try:
            return self.read(kind)
        except records.Damaged:
            return None

    def write(self, kind: str, record: Record, *, replace: bool = True) -> bool:
        # A power cut ends local jobs anyway, and a damaged job record counts as interrupted.
        sync = kind != "job" or record["resources"]["backend"] != "local"
        return records.write(self.path(kind), record, replace=replace, sync=sync)

    def remove(self, kind: str) -> None:
        try:  # noqa: SIM105  (contextlib is slow to import)
            os.unlink(self.path(kind))
        except FileNotFoundError:
            pass

    def lock(self, task: int) -> Lock:
        """Held by the task's runner, and left behind as the record of its start."""
        return Lock(self.path(f"start-{task}"))


def results_among(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.lower() in RESULTS_FILES]


def free_name(path: str) -> str:
    """`path`, or the first of path-2, path-3 and so on that does not exist."""
    candidate, count = path, 1
    while os.path.lexists(candidate):
        count += 1
        candidate = f"{path}-{count}"
    return candidate
