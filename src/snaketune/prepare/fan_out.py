"""Which of a trial's flows are still to run, and which shard runs each."""

import os
import re
from array import array
from collections.abc import Callable, Mapping
from pathlib import Path

from snaketune.errors import SnaketuneError
from snaketune.model import placeholders
from snaketune.model.records import FlowCounts, Todo
from snaketune.model.stage_files import submit_record_of
from snaketune.model.stages import Flows
from snaketune.prepare.old_paths import why_misdirected
from snaketune.ranges import split_range
from snaketune.search.races import shuffled
from snaketune.store import packed, records
from snaketune.store.folder import MAX_FLOWS, TrialFolder
from snaketune.submit_files.scripts import item_scripts

_MOST_SCRIPTS_CHECKED = 100


class NoFlows(SnaketuneError):
    """The training left nothing that can be run. That fails its trial, not the sweep."""


class NotCountedYet(Exception):
    """The scheduler has yet to say how many jobs a submit file queues."""


ItemCounter = Callable[[Path, Path], int | None]
"""Takes a submit file and its folder. Only a backend that runs such files has one."""


def plan_shards(
    spec: Flows,
    stage: str,
    folder: TrialFolder,
    count_items: ItemCounter | None,
    failed: Mapping[str, str],
) -> tuple[FlowCounts, list[Todo]]:
    """Return the counts so far, and each shard's flows. Those in `failed` have had their turn."""
    if spec.inputs:
        return _plan_packed(spec, stage, folder, failed)
    files = folder.flows(stage)
    finished = set(records.listing(files.finished if spec.submit_file else files.results))
    flows = _all_flows(spec, stage, folder, count_items, finished)
    _check_count(len(flows), spec.submit_file or f"{files.path}/*.json")

    failed = {name: why for name, why in failed.items() if name in flows and name not in finished}
    todo = [
        (name, script)
        for name, script in flows.items()
        if name not in finished and name not in failed
    ]
    counts = _counts(spec, len(flows), len(flows) - len(todo) - len(failed), failed)
    most_shards = spec.shards
    if spec.submit_file and count_items:  # the scheduler runs the whole file itself
        counts = counts._replace(form="native")
        most_shards = 1
    shards = min(most_shards, len(todo))
    return counts, [Todo(dict(todo[index::shards])) for index in range(shards)]


def _all_flows(
    spec: Flows,
    stage: str,
    folder: TrialFolder,
    count_items: ItemCounter | None,
    finished: set[str],
) -> dict[str, str]:
    """Return the flows' names in the order to run them, each with its script if it has its own."""
    if spec.submit_file:
        return _queue_items(Path(folder.path, spec.submit_file), folder, count_items)
    if spec.range:
        # A command that is not told where to end does one number, or most would be left out.
        pieces = spec.shards if "end" in placeholders.names_in(spec.command or "") else spec.range
        _check_count(min(pieces, spec.range), "")
        return dict.fromkeys(_ranges(spec.range, pieces, finished), "")
    inputs = folder.flows(stage).inputs()
    return dict.fromkeys(sorted(inputs, key=shuffled) if spec.race else inputs, "")


def flows_have_arrived(spec: Flows, stage: str, folder: TrialFolder, expected: int | None) -> bool:
    """Return whether this host sees what the stage before left, which counted `expected` inputs."""
    if name := spec.submit_file or spec.inputs:
        parent, name = os.path.split(os.path.join(folder.path, name))
        return name in records.listing(parent)
    return bool(spec.range) or len(folder.flows(stage).inputs()) >= (expected or 1)


def _plan_packed(
    spec: Flows, stage: str, folder: TrialFolder, failed: Mapping[str, str]
) -> tuple[FlowCounts, list[Todo]]:
    """Plan the flows that are the lines of one file.

    A shard with anything left is given all its flows, and passes over the finished ones.
    """
    path = os.path.join(folder.path, spec.inputs or "")
    results = folder.flows(stage).results
    try:
        starts = packed.line_starts(path, MAX_FLOWS + 1)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        raise NoFlows(f"missing file: the training did not write {path}") from None
    except ValueError as error:
        raise NoFlows(f"{path}: {error}") from None
    total = len(starts)
    _check_count(total, path)
    layout = packed.layout_in(results) or packed.Layout(min(spec.shards, total), bool(spec.race))
    order = array("Q", sorted(range(total), key=shuffled) if layout.shuffled else range(total))
    failed = {name: why for name, why in failed.items() if name.isdigit() and int(name) < total}
    given_up = set(map(int, failed))
    size = os.path.getsize(path)
    shards = []
    succeeded = 0
    finished = bytearray(total)
    for shard in range(layout.shards):
        indexes = array("Q", (i for i in order[shard :: layout.shards] if i not in given_up))
        lines = 0
        for index, _ in packed.lines_of(f"{results}/{layout.file_of(shard)}"):
            lines += 1
            if index is not None and index < total:
                finished[index] = 1
        if lines == len(indexes) and all(finished[index] for index in indexes):
            succeeded += len(indexes)
            continue
        assigned = {
            "indexes": packed.as_text(indexes),
            "starts": packed.as_text(starts[index] for index in indexes),
            "file": layout.file_of(shard),
            "size": size,
        }
        shards.append(Todo({}, assigned))
    return _counts(spec, total, succeeded, failed), shards


def _check_count(count: int, where: str) -> None:
    if not count:
        raise NoFlows(f"missing file: the training left no flows in {where}")
    if count > MAX_FLOWS:
        raise NoFlows(f"there are more than {MAX_FLOWS:,} flows. Put several in each")


def _counts(spec: Flows, total: int, succeeded: int, failed: Mapping[str, str]) -> FlowCounts:
    return FlowCounts(
        total,
        succeeded,
        failed,
        tolerated=spec.tolerated(total),
        form=spec.form,
        submit_file=spec.submit_file,
        takes_output=bool(spec.function) or "output" in placeholders.names_in(spec.command or ""),
        packed=spec.inputs,
    )


def record_what_runs(spec: Flows, stage: str, folder: TrialFolder, flows: int, shards: int) -> None:
    """Describe the flows in the file where a user of condor_tune would look for them."""
    what = spec.function or spec.command or f"the queue items of {spec.submit_file}"
    lines = [
        "Written by snaketune as a record of what was run. This is not a submit file.",
        f"{flows} flows in {shards} shards, in {spec.form} form:",
        *f"{spec.setup}\n{what}".strip().splitlines(),
    ]
    name = submit_record_of(stage)
    if name and name not in records.listing(folder.path):
        text = "".join(f"# {line}\n" for line in lines)
        records.write_file(f"{folder.path}/{name}", text.encode(), replace=False, sync=False)


def _queue_items(
    file: Path, folder: TrialFolder, count_items: ItemCounter | None
) -> dict[str, str]:
    """Return the script of each queue item by its number. It is empty if HTCondor runs them."""
    if not records.stat(str(file)) or file.is_dir():
        raise NoFlows(f"missing file: the training did not write {file}")
    try:
        if not count_items:
            scripts = item_scripts(file, Path(folder.path), MAX_FLOWS + 1)
        elif (count := count_items(file, Path(folder.path))) is None:
            raise NotCountedYet
        else:
            scripts = [""] * count
    except SnaketuneError as error:
        raise NoFlows(str(error)) from None
    if why := why_misdirected(file, folder, scripts[:_MOST_SCRIPTS_CHECKED]):
        raise NoFlows(f"{why}, then run 'snaketune retry'")
    return {str(process): script for process, script in enumerate(scripts)}


def _ranges(total: int, shards: int, kept: set[str]) -> list[str]:
    """Return the ranges as START-END.json. Those `kept` stand, even if `shards` has changed."""
    names = (re.fullmatch(r"(\d+)-(\d+)\.json", name) for name in kept)
    finished = {int(name[1]): int(name[2]) for name in names if name and int(name[2]) <= total}
    edges = sorted({*finished, *(end for _, end in split_range(total, shards))})
    ranges = []
    start = 0
    for edge in edges:
        while start < edge:
            end = max(finished.get(start, edge), start + 1)
            ranges.append(f"{start}-{end}.json")
            start = end
    return ranges
