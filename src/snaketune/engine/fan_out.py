"""Which of a trial's flows are still to run, and which shard runs each."""

import re
from collections.abc import Mapping
from pathlib import Path

from snaketune.errors import SnaketuneError
from snaketune.jobs.backend import Backend
from snaketune.jobs.htcondor import HTCondorBackend
from snaketune.jobs.submit_files import item_scripts
from snaketune.model import placeholders
from snaketune.model.records import FlowCounts
from snaketune.model.stage_files import submit_record_of
from snaketune.model.stages import Flows
from snaketune.ranges import split_range
from snaketune.store import records
from snaketune.store.folder import MAX_FLOWS, TrialFolder


class NoFlows(SnaketuneError):
    """The training left nothing that can be run. That fails its trial, not the sweep."""


def plan_flows(
    spec: Flows, stage: str, folder: TrialFolder, backend: Backend, failed: Mapping[str, str]
) -> tuple[FlowCounts, list[dict[str, str]]]:
    """The counts so far, and each shard's flows. Those in `failed` have had their turn."""
    own = folder.flows(stage)
    native = bool(spec.submit_file) and isinstance(backend, HTCondorBackend)
    kept = set(records.listing(own.finished if spec.submit_file else own.results))
    if spec.submit_file:
        flows = _queue_items(Path(folder.path, spec.submit_file), folder, backend)
    elif spec.range:
        flows = dict.fromkeys(_ranges(spec.range, spec.shards, kept), "")
    else:
        flows = dict.fromkeys(own.inputs(), "")
    if not flows:
        where = spec.submit_file or f"{own.path}/*.json"
        raise NoFlows(f"missing file: the training left no flows in {where}")
    if len(flows) > MAX_FLOWS:
        raise NoFlows(f"there are more than {MAX_FLOWS:,} flows. Put several in each")
    failed = {name: why for name, why in failed.items() if name in flows and name not in kept}
    todo = [item for item in flows.items() if item[0] not in kept and item[0] not in failed]
    count = min(1 if native else spec.shards, len(todo))
    counts = FlowCounts(
        total=len(flows),
        succeeded=len(flows) - len(todo) - len(failed),
        failed=failed,
        tolerated=spec.tolerated(len(flows)),
        form="native" if native else spec.form,
        submit_file=spec.submit_file,
        takes_output=bool(spec.function) or "output" in placeholders.names_in(spec.command or ""),
    )
    return counts, [dict(todo[index::count]) for index in range(count)]


def record_what_runs(spec: Flows, stage: str, folder: TrialFolder, flows: int, shards: int) -> None:
    what = spec.function or spec.command or f"the queue items of {spec.submit_file}"
    lines = [
        "Written by snaketune as a record of what was run. This is not a submit file.",
        f"{flows} flows in {shards} shards, in {spec.form} form:",
        *f"{spec.setup}\n{what}".strip().splitlines(),
    ]
    if (name := submit_record_of(stage)) and name not in records.listing(folder.path):
        text = "".join(f"# {line}\n" for line in lines)
        records.write_file(f"{folder.path}/{name}", text.encode(), replace=False, sync=False)


def _queue_items(file: Path, folder: TrialFolder, backend: Backend) -> dict[str, str]:
    if not file.is_file():
        raise NoFlows(f"missing file: the training did not write {file}")
    try:
        if isinstance(backend, HTCondorBackend):
            scripts = [""] * backend.count_items(file, Path(folder.path))
        else:
            scripts = item_scripts(file, Path(folder.path), MAX_FLOWS + 1)
    except SnaketuneError as error:
        raise NoFlows(str(error)) from None
    return {str(process): script for process, script in enumerate(scripts)}


def _ranges(total: int, shards: int, kept: set[str]) -> list[str]:
    """Named START-END.json. Finished ranges stand, even if `shards` has changed since."""
    names = (re.fullmatch(r"(\d+)-(\d+)\.json", name) for name in kept)
    finished = {int(name[1]): int(name[2]) for name in names if name and int(name[2]) <= total}
    edges = sorted({*finished, *(end for _, end in split_range(total, shards))})
    ranges, start = [], 0
    for edge in edges:
        while start < edge:
            end = max(finished.get(start, edge), start + 1)
            ranges.append(f"{start}-{end}.json")
            start = end
    return ranges
