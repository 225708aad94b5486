"""Opens the next attempt at a stage, by writing the job record that its runner reads."""

import math
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from snaketune.backends.backend import new_token
from snaketune.backends.tracker import Tracker
from snaketune.devices.gpus import nvml_folder
from snaketune.faults import patiently
from snaketune.model.cases import CaseTask
from snaketune.model.config import Config
from snaketune.model.ends import TaskEnd
from snaketune.model.job_parts import Allowance, Folders, Hardware, Neighbours, Outputs, Version
from snaketune.model.record_kinds import TaskRecord
from snaketune.model.records import JobRecord
from snaketune.model.resources import Resources
from snaketune.model.searching import pruned_by
from snaketune.model.sources import Results
from snaketune.model.stages import Flows, Metric
from snaketune.model.travel import ROOT_MARK, Travel, is_url
from snaketune.model.written import Stock
from snaketune.policy.retries import Try, next_try
from snaketune.prepare.cases import basis_of, paired_stages, plan_cases
from snaketune.prepare.clearing import clear_the_way, keep_results, last_job
from snaketune.prepare.environments import Environment
from snaketune.prepare.fan_out import (
    NoFlows,
    NotCountedYet,
    flows_have_arrived,
    plan_shards,
    record_what_runs,
)
from snaketune.prepare.one_at_a_time import must_run_alone
from snaketune.prepare.scripts import (
    ScriptFolders,
    overridden_params,
    own_params_file,
    params_text,
    stage_script,
)
from snaketune.prepare.travel import best_dir_of, code_of, on_the_node
from snaketune.stderr import say
from snaketune.store import case_folders, links, records, source_files
from snaketune.store.copies import path_digest_of
from snaketune.store.folder import KEPT, TrialFolder, results_among
from snaketune.store.stages import StoredStages
from snaketune.store.traces import with_jobs
from snaketune.store.tree import params_text_of
from snaketune.store.written import take_stock


class JobContext(NamedTuple):
    """What the driver, and not the config, decides about one stage's jobs."""

    resources: Resources
    tracker: Tracker
    workdir: str
    """Where commands run: the project, or its snapshot."""
    environment: Environment | None
    inputs: Mapping[str, str]
    """A fingerprint for each path in the stage's `input`."""
    code: str | None
    """The project's commit, or None while git has yet to tell it."""
    most_in_flight: int
    """Snakemake's --jobs."""
    file_timeout: float
    ignores_gpus: bool
    """The stage asks for GPUs on a machine that has none."""
    leases_gpus: bool
    """Some stage leases this machine's GPUs, so one that asks for none must see none."""
    say: Callable[[str], None] = say


def inputs_have_arrived(trial: StoredStages, config: Config) -> bool:
    """Return whether this host sees what the stage before left for a fan-out."""
    position = trial.state.position
    folder = trial.folder
    spec = config.stages.fan_outs.get(position.stage)
    if not spec or not position.done:
        return True
    expected = list(position.done.values())[-1].measured.inputs
    return flows_have_arrived(spec, position.stage, folder, expected)


def open_attempt(
    trial: StoredStages, config: Config, setting: JobContext, now: float
) -> JobRecord | None:
    """Get the folder ready and write the job record. Return it, or None if there is no job yet."""
    if setting.code is None:
        return None
    position = trial.state.position
    folder = trial.folder
    spec = config.stages.by_name[position.stage]
    _ready_the_folder(trial, config, setting.say)
    this_try = next_try(position.ends, spec.retries, setting.resources)
    plan = plan_cases(trial, config, this_try) if spec.case_values else None
    stock = _stock(trial)
    job = _new_job(trial, config, setting, this_try, now)._replace(stock=stock, cases=plan)
    if isinstance(spec, Metric) and plan:
        job = _as_cases(job, spec, trial, config, setting, this_try)
    elif isinstance(spec, Metric):
        job = _as_one_task(job, spec, trial, config, this_try)
    elif isinstance(spec, Flows):
        job = _as_shards(job, spec, folder, setting.tracker, this_try)
        if not job.tasks:
            return None

    files = folder.attempt(job.stage, job.attempt)
    if stock and not stock.earlier:
        keep_results(files, stock)
    if not job.tasks:  # no case is left to run, and its end comes first so that none adopts it
        files.conclude(job, [TaskEnd("done")], now)
    return job if files.write("job", job, replace=False) and job.tasks else None


def _ready_the_folder(trial: StoredStages, config: Config, say: Callable[[str], None]) -> None:
    position = trial.state.position
    folder = trial.folder
    stage = position.stage
    if config.stages.shared or any(end.stands_for.shared for end in position.done.values()):
        has_subfolder = stage in config.stages.fan_outs or stage in config.stages.with_cases
        links.make_writable(folder, stage, has_subfolder)
    if warning := clear_the_way(trial, config.stages):
        say(warning)
        folder.note(stage, warning)
    if trial.state.attempts[stage]:
        folder.unshare_empty_logs(stage)


def _new_job(
    trial: StoredStages, config: Config, setting: JobContext, this_try: Try, now: float
) -> JobRecord:
    """Return what the job records of all kinds of stage have, and write its `{params_file}`."""
    position = trial.state.position
    folder = trial.folder
    stage = position.stage
    spec = config.stages.by_name[stage]
    needs = this_try.needs
    environment = setting.environment
    gpus = needs.gpus if needs.capabilities.splits_gpus else math.ceil(needs.gpus)
    script_folders = ScriptFolders(folder.path, os.path.abspath(setting.workdir))
    project = os.path.relpath(setting.workdir, folder.real_path)
    if not spec.case_values:
        _write_params_files(trial, _params_files(trial, config, this_try.number, script_folders))
    has_company = min(config.slots, setting.most_in_flight) > 1
    shares_project = has_company or len(spec.case_values) > 1
    is_alone = not shares_project and must_run_alone(config, spec, trial.draw, setting.workdir)
    travel = None
    if not needs.capabilities.shares_files:
        travel = _travel(trial, config, setting, this_try.number)
    return JobRecord(
        stage=stage,
        attempt=trial.state.next_number(stage),
        upstream=trial.removed_stages | position.upstream,
        name=f"{config.name}-{stage}-{trial.label}",
        token=new_token(),
        place=path_digest_of(folder),
        submitted=now,
        resources=needs,
        script=stage_script(
            config, stage, trial.draw, this_try.number, script_folders, environment
        ),
        cwd="." if spec.cwd == "trial" else project,
        file_timeout=setting.file_timeout,
        bell=folder.notify_dir if needs.capabilities.is_cluster and not travel else None,
        travel=travel,
        must_run_alone=is_alone,
        allowance=Allowance(
            retries_left=this_try.retries_left,
            timeout=needs.timeout or needs.walltime,
            limit=this_try.limit,
            continues=this_try.continues,
            is_last_allocation=this_try.is_last_allocation,
        ),
        hardware=Hardware(
            more_memory=needs.mem != setting.resources.mem,
            gpus_held=0 if setting.ignores_gpus else gpus,
            hide_gpus=not gpus and setting.leases_gpus,
            nvml_folder=nvml_folder() if gpus and not setting.ignores_gpus else "",
        ),
        folders=Folders(
            found=_found(trial, config),
            shared=_shared_runs(trial),
            shares_project=shares_project,
            home=project if spec.cwd == "trial" else "",
            submitted_in=folder.path,
            is_shared_run=folder.is_shared,
        ),
        version=Version(config.fingerprints[stage], setting.code or "", setting.inputs),
    )


def _travel(trial: StoredStages, config: Config, setting: JobContext, attempt: int) -> Travel:
    """Return what the job takes along to a node that cannot see the project."""
    stage = trial.state.position.stage
    spec = config.stages.by_name[stage]
    folders = on_the_node(trial.folder, setting.workdir)
    script = stage_script(config, stage, trial.draw, attempt, folders)
    files = {} if spec.case_values else _params_files(trial, config, attempt, folders)
    image = setting.environment.pool_image if setting.environment else ""
    return Travel(
        code_of(config, spec, setting.workdir, trial.folder.tune, image),
        script,
        {name: text for name, text in files.items() if ROOT_MARK in text},
        urls=list(filter(is_url, spec.input)),
        best_dir=best_dir_of(config, spec, trial),
    )


def _params_files(
    trial: StoredStages, config: Config, attempt: int, folders: ScriptFolders
) -> dict[str, str]:
    """Return, by name, the text of each file of parameters that is this stage's alone."""
    stage = trial.state.position.stage
    texts = {}
    if name := own_params_file(config, stage):
        texts[name] = params_text(config, stage, trial.draw, attempt, folders)
    if config.is_final:  # a script that reads params.json by itself sees the `extra_params` too
        params = overridden_params(config, stage, trial.draw, attempt, folders)
        for suffix in {"json", config.params_format}:
            texts[f"params.{suffix}"] = params_text_of(trial.draw._replace(params=params), suffix)
    return texts


def _write_params_files(trial: StoredStages, texts: Mapping[str, str]) -> None:
    stage = trial.state.position.stage
    files = trial.folder.attempt(stage, trial.state.next_number(stage))
    for name, text in texts.items():
        data = text.encode(errors="surrogateescape")
        records.write_file(f"{trial.folder.path}/{name}", data)
        if name in KEPT:  # the next stage's take their place, and `snaketune command` needs these
            records.write_file(files.kept(f"{name}.given"), data)


def _stock(trial: StoredStages) -> Stock | None:
    """Return what the folder holds, unless the stage goes on from an attempt that took no stock."""
    earlier = with_jobs(trial, trial.state.position.round)
    if earlier:
        job = trial.folder.attempt(earlier[0].stage, earlier[0].number).job_if_whole()
        if not (job and job.stock):
            return None
    # The stage's own cases take stock for themselves.
    stage = trial.state.position.stage
    has_cases = trial.outline[stage] and case_folders.begun_cases(trial.folder, stage)
    spared = (*KEPT, stage) if has_cases else KEPT
    stock = patiently(lambda: take_stock(trial.folder.path, spared), records.patience)
    return stock._replace(earlier=[attempt.number for attempt in earlier])


def _as_one_task(
    job: JobRecord, spec: Metric, trial: StoredStages, config: Config, this_try: Try
) -> JobRecord:
    """Add what the runner of a single task needs to find and judge its results."""
    job = _with_what_it_must_leave(job, spec, trial, config)
    outputs = job.outputs._replace(**_sources(spec, trial, config, this_try))
    # What a failed try printed is not this one's result.
    first = None
    if this_try.so_far:
        first = trial.folder.attempt(job.stage, this_try.so_far[0].attempt).job_if_whole()
    return source_files.with_beginnings(trial.folder, job._replace(outputs=outputs), first)


def _as_cases(
    job: JobRecord,
    spec: Metric,
    trial: StoredStages,
    config: Config,
    setting: JobContext,
    this_try: Try,
) -> JobRecord:
    """Give the job a task for each case of its plan, and write down what each of them runs."""
    tasks = job.cases.tasks if job.cases else ()
    stage = job.stage
    position = trial.state.position
    values = spec.case_values
    for task, name in enumerate(tasks):
        case = trial.folder.case(stage, name)
        folders = ScriptFolders(case.path, os.path.abspath(setting.workdir))
        if job.travel:
            folders = on_the_node(case, setting.workdir)
        folders = folders._replace(case=values[name])
        todo = CaseTask(
            stage_script(config, stage, trial.draw, this_try.number, folders, setting.environment),
            _params_files(trial, config, this_try.number, folders),
            paired=paired_stages(position, name),
            basis=basis_of(position, name),
            **_sources(spec, trial, config, this_try, name),
        )
        trial.folder.attempt(stage, job.attempt).write(TaskRecord.TODO.of(task), todo)
    return _with_what_it_must_leave(job, spec, trial, config)._replace(tasks=len(tasks))


def _with_what_it_must_leave(
    job: JobRecord, spec: Metric, trial: StoredStages, config: Config
) -> JobRecord:
    """Add which files the task must leave, and what the fan-outs beside it leave or need."""
    stage = job.stage
    stages = config.stages
    after = stages.after(stage)
    before = stages.before(stage)
    outputs = Outputs(
        require_flag=getattr(spec, "require_flag", False),
        gives_results=stage == stages.results_stage or (config.is_final and bool(spec.results)),
        # Any other last stage that leaves no results has most likely written them elsewhere.
        has_objective=config.is_final or (bool(spec.only_if) and _has_objective(trial, config)),
    )
    neighbours = Neighbours(feeds=after if after in stages.fan_outs else "")
    if before in stages.fan_outs and not stages.fan_outs[before].submit_file:
        flows = trial.state.position.done[before].measured.flows
        neighbours = neighbours._replace(folds=before, flow_results=flows.succeeded if flows else 0)
    return job._replace(outputs=outputs, neighbours=neighbours)


def _has_objective(trial: StoredStages, config: Config) -> bool:
    """Return whether the earlier stages' metrics may stand if this one leaves no results."""
    position = trial.state.position
    tried = [end.wrote for end in position.ends if end.wrote]
    if any(results_among([*wrote.made, *wrote.changed]) for wrote in tried):
        return False  # it has results of its own, and a retry must write them again
    ends = position.done.values()
    given = {name for end in ends for name in end.measured.metrics or ()}
    return all(objective.metric in given for objective in config.objective)


def _sources(
    spec: Metric, trial: StoredStages, config: Config, this_try: Try, case: str | None = None
) -> dict[str, Any]:
    """Return the stage's `results` and `progress` keys, as its runner reads them."""
    # A table's header is known by these names. The objective comes first.
    names = [objective.metric for objective in config.objective]
    names += [constraint.metric for constraint in config.constraints]
    names.append(pruned_by(config)[0])
    names += [gate.metric for _, gate in config.stages.gates]
    if spec.progress and spec.progress.step:
        names.append(spec.progress.step)
    names = list(map(spec.without_case, names))
    sources = {}
    for key, source in spec.sources.items():
        is_this_trys = isinstance(source, Results) and source.take == "last"
        sources[key] = {
            **source.for_job(trial.draw, this_try.number if is_this_trys else None, case),
            "own": config.is_per_trial(source) and (case is None or source.is_per_case),
            "names": list(dict.fromkeys(names)),
            "sign": config.objective[0].sign,
        }
    return sources


def _as_shards(
    job: JobRecord, spec: Flows, folder: TrialFolder, tracker: Tracker, this_try: Try
) -> JobRecord:
    """Plan a fan-out's shards. The job has no tasks if it has ended here, or must wait."""
    files = folder.attempt(job.stage, job.attempt)
    earlier = [end.measured.flows for end in this_try.so_far if end.measured.flows]
    failed = earlier[-1].failed if earlier else {}
    count_items = None
    if job.resources.capabilities.runs_submit_files:
        count_items = partial(tracker.count_items, job.resources.backend, job.attempt)
    try:
        counts, shards = plan_shards(spec, job.stage, folder, count_items, failed)
    except NotCountedYet:
        return job._replace(tasks=0)
    except NoFlows as error:
        end = TaskEnd("failed", "no flows", str(error))
        files.conclude(job._replace(allowance=Allowance(retries_left=0)), [end], job.submitted)
        return job._replace(tasks=0)
    job = job._replace(flows=counts, tasks=len(shards))
    if not shards:
        files.conclude(job, [TaskEnd("done")], job.submitted)
        return job
    record_what_runs(spec, job.stage, folder, counts.total, len(shards))
    for task, todo in enumerate(shards):
        files.write(TaskRecord.TODO.of(task), todo)
    return job._replace(tasks=counts.total, bell=None, travel=None) if job.is_native else job


def _shared_runs(trial: StoredStages) -> str:
    """Return the folder of shared runs, from the trial's, if the trial builds on one."""
    if not any(end.stands_for.shared for end in trial.state.position.done.values()):
        return ""
    return "../.." if trial.folder.is_shared else "../../shared"


def _found(trial: StoredStages, config: Config) -> list[str]:
    """Return the names that lay in the folder before this stage first ran on these files."""
    position = trial.state.position
    if not position.done or (config.stages.is_classic and not trial.folder.is_shared):
        return []
    job = last_job(trial, position.stage)
    if job and job.folders.found and job.upstream == position.upstream:
        return list(job.folders.found)
    return sorted(records.listing(trial.folder.path))
