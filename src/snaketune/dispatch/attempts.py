"""Opens the next attempt at a stage, by writing the job record that its runner reads."""

import hashlib
import math
import os
import time
from dataclasses import asdict, replace
from itertools import takewhile

from snaketune.dispatch.context import Context
from snaketune.dispatch.flows import NoFlows, plan_flows, record_what_runs
from snaketune.dispatch.scripts import results_pattern, stage_script
from snaketune.jobs.backend import new_token
from snaketune.model.resources import Resources
from snaketune.model.stages import Flows, Metric, Train
from snaketune.runner.verdicts import OUT_OF_MEMORY, TIMEOUT, conclude, verdict
from snaketune.store import records
from snaketune.store.folder import FLAG, STAGES, TrialFolder, results_among
from snaketune.store.records import Record
from snaketune.store.trial import Trial


def place_of(folder: TrialFolder) -> str:
    """Differs in a copy of the project, whose records name jobs that are not its own."""
    return hashlib.sha256(os.fsencode(os.path.realpath(folder.path))).hexdigest()[:12]


def inputs_have_arrived(trial: Trial, context: Context) -> bool:
    """Whether this host sees what the training left for the flows."""
    flows = context.config.stages.flows
    if trial.position.stage != "flows" or not flows or flows.range:
        return True
    if flows.submit_file:
        records.listing(trial.folder.path)
        return os.path.exists(os.path.join(trial.folder.path, flows.submit_file))
    return len(trial.folder.inputs()) >= max(trial.position.done["train"].get("inputs", 1), 1)


def open_attempt(trial: Trial, context: Context) -> None:
    stage, folder, config = trial.position.stage, trial.folder, context.config
    spec = config.stages.by_name[stage]
    files = folder.attempt(stage, trial.next_number(stage))
    ends = [attempt.end for attempt in trial.position.round if attempt.end]
    _clear_the_way(trial, ends)
    # One try is all the attempts between two failures: interruptions and continuations.
    this_try = _since(ends, "failed", "retry", "redo")
    failures = sum(end["outcome"] == "failed" for end in _since(ends, "retry", "redo"))
    try_number = 1 + sum(end["outcome"] == "failed" for end in ends)
    needs = _with_more_memory(context.resources[stage], ends)
    gpus = needs.gpus if needs.backend == "local" else math.ceil(needs.gpus)
    job: Record = {
        "stage": stage,
        "attempt": files.number,
        "upstream": trial.position.upstream,
        "name": f"{config.name}-{stage}-{trial.draw.number}",
        "token": new_token(),
        "ids": None,
        "tasks": 1,
        "place": place_of(folder),
        "submitted": time.time(),
        "resources": asdict(needs),
        "more_memory": needs.mem != context.resources[stage].mem,
        "gpus_held": 0 if context.ignores_gpus(stage) else gpus,
        "hide_gpus": not gpus and any(map(context.leases_gpus, context.resources)),
        "retries_left": spec.retries - failures,
        "file_timeout": context.file_timeout,
        "cwd": os.path.relpath(os.path.realpath(context.workdir), os.path.realpath(folder.path)),
        "script": stage_script(config, stage, trial.draw, try_number),
        **_time_limits(needs, this_try),
    }
    if isinstance(spec, Metric):
        job.update(_results_settings(trial, context, spec, this_try, try_number))
    elif isinstance(spec, Flows):
        failed: Record = next(
            (e["flows"]["failed"] for e in reversed(this_try) if "flows" in e), {}
        )
        try:
            plan = plan_flows(spec, folder, context.backends[needs.backend], failed)
        except NoFlows as error:
            job["retries_left"] = 0
            return conclude(files, job, [verdict("failed", "no flows", str(error))])
        job["flows"] = plan.summary
        if not plan.shards:
            return conclude(files, job, [verdict("done")])
        job["tasks"] = (
            plan.summary["total"] if plan.summary["form"] == "native" else len(plan.shards)
        )
        record_what_runs(spec, folder, plan)
        for task, flows in enumerate(plan.shards):
            files.write(f"todo-{task}", {"flows": flows})
    files.write("job", job, replace=False)


def _since(ends: list[Record], *outcomes: str) -> list[Record]:
    return list(takewhile(lambda end: end["outcome"] not in outcomes, reversed(ends)))[::-1]


def _clear_the_way(trial: Trial, ends: list[Record]) -> None:
    """Move aside the files that would be taken for the new attempt's."""
    stage, folder = trial.position.stage, trial.folder
    if not trial.attempts[stage]:
        return
    label = f"{stage}.{trial.attempts[stage][-1].number}"
    last = ends[-1]["outcome"] if ends else "outdated"
    if last == "redo":
        later = [name for name in STAGES[STAGES.index(stage) :] if trial.attempts[name]]
        folder.move_aside([file for name in later for file in folder.files_of(name)], label)
    elif last == "outdated" and stage == "flows":
        folder.move_aside(folder.files_of(stage), label)
    elif last in ("failed", "retry", "outdated") and stage != "flows":
        names = results_among(records.listing(folder.path))
        folder.move_aside([*names, FLAG] if stage == "train" else names, label)


def _with_more_memory(needs: Resources, ends: list[Record]) -> Resources:
    tried = [end["mem"] for end in ends if end.get("cause") == OUT_OF_MEMORY and end.get("mem")]
    if not tried or not needs.mem or needs.mem > max(tried):
        return needs
    return replace(needs, mem=max(needs.mem, min(2 * max(tried), needs.max_mem or 2**62)))


def _time_limits(needs: Resources, this_try: list[Record]) -> Record:
    left = needs.timeout
    if left:
        # An interrupted job's work may be lost, so only the jobs that went on in order count.
        counted = takewhile(lambda end: end.get("cause") != TIMEOUT, reversed(this_try))
        left = max(left - sum(e["seconds"] for e in counted if e["outcome"] == "continued"), 0.01)
    return {
        "timeout": needs.timeout or needs.walltime,
        "limit": replace(needs, timeout=left).time_limit,
        "continues": bool(left and needs.walltime and left > needs.walltime),
    }


def _results_settings(
    trial: Trial, context: Context, spec: Metric, this_try: list[Record], try_number: int
) -> Record:
    stage, folder = trial.position.stage, trial.folder
    source = spec.results.model_dump(exclude_none=True) if spec.results else {}
    if "csv" in source:
        source["csv"] = results_pattern(source["csv"], trial.draw, try_number)
    # What a failed try printed is not this one's result.
    first = this_try and folder.attempt(stage, this_try[0]["attempt"]).read_if_whole("job")
    logs = {kind: folder.log(stage, kind) for kind in ("out", "err")}
    sizes = {k: os.path.getsize(path) if os.path.exists(path) else 0 for k, path in logs.items()}
    flows = trial.position.done.get("flows", {}).get("flows", {})
    by_submit_file = context.config.stages.flows and context.config.stages.flows.submit_file
    return {
        "require_flag": isinstance(spec, Train) and spec.require_flag,
        "gives_results": stage == context.config.stages.results_stage,
        "results": source,
        "output_from": first["output_from"] if first else sizes,
        "flow_results": 0 if by_submit_file else flows.get("succeeded", 0),
    }
