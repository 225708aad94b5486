"""Snakemake's internals. pyproject.toml caps its version for this module and profiles.py."""

import gc
import logging
import os
import sys
import threading
from collections import deque
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import snakemake.workflow
from snakemake.logging import logger
from snakemake.resources import Resource, Resources
from snakemake.scheduling.job_scheduler import JobScheduler
from snakemake_interface_executor_plugins.settings import ExecMode
from snakemake_interface_scheduler_plugins.registry import SchedulerPluginRegistry

from snaketune.dispatch.context import Profile, unquoted
from snaketune.errors import SnaketuneError
from snaketune.model.resources import KNOWN_KEYS
from snaketune.store.folder import STAGES

if TYPE_CHECKING:
    from snaketune.rules.run import Run

_STEPS = ("suggest", *STAGES)
# Another executor's job fails only if it was killed: a stage's own failure is a record.
_RESUBMISSIONS = 2


class Halt(BaseException):
    """Leaves Snakemake's scheduler. An Exception would make it cancel the jobs."""


def is_inside_job(workflow: Any) -> bool:
    return bool(workflow.exec_mode != ExecMode.DEFAULT)


def config_sources(workflow: Any) -> tuple[list[Path], list[str]]:
    """The files of --configfile and the words of --config, which we read as YAML 1.2."""
    settings = workflow.config_settings
    here = Path.cwd()
    files = [f.relative_to(here) if f.is_relative_to(here) else f for f in settings.configfiles]
    return files, list(settings.config_args or [])


def forced_stages(workflow: Any, stages: Collection[str]) -> set[str]:
    settings = workflow.dag_settings
    return {stage for stage in stages if settings.forceall or stage in settings.forcerun}


def force(workflow: Any, rule: str) -> None:
    workflow.dag.forcerules.add(workflow.get_rule(rule))


def job_limit(workflow: Any) -> int:
    return int(workflow.resource_settings.nodes or sys.maxsize)


def cores(workflow: Any) -> int | None:
    settings = workflow.resource_settings
    return int(settings.cores or settings.local_cores or 0) or None


def profile(workflow: Any) -> Profile:
    """As it was written: Snakemake would evaluate `2024-10` and round `0.25`."""
    settings = workflow.resource_settings
    built_in = set(Resources.DEFAULTS["full"].values())

    def written(resources: Any) -> dict[str, str]:
        pairs = ((name, resource.raw) for name, resource in (resources or {}).items())
        return {
            name: unquoted(raw) for name, raw in pairs if raw is not None and raw not in built_in
        }

    by_rule = {rule: written(own) for rule, own in settings._parsed_overwrite_resources.items()}
    return Profile(written(settings._parsed_default_resources), by_rule)


def declared_resources(job: Any) -> dict[str, Any]:
    """Those that the job's rule names itself, with their values for this job."""
    defaults = job.dag.workflow.resource_settings._parsed_default_resources or {}
    rules = [member.rule for member in job] if job.is_group() else [job.rule]
    return {
        name: job.resources[name]
        for rule in rules
        for name, resource in rule.resources.items()
        if name in KNOWN_KEYS and name in dict(job.resources.items())
        if not (name in defaults and resource.raw == defaults[name].raw)
    }


def starting_folder(workflow: Any) -> Path:
    """Where Snakemake was started, which its job commands assume."""
    return Path(workflow.workdir_init)


def wake(workflow: Any) -> None:
    if workflow.scheduler:
        workflow.scheduler._open_jobs.release()


def cancel_other_jobs(workflow: Any) -> None:
    """Those that Snakemake's executor holds. A local one would wait for them, so do not join."""
    if workflow.scheduler and not workflow.local_exec:
        thread = threading.Thread(target=workflow.scheduler._executor.cancel, daemon=True)
        thread.start()
        thread.join(15)


def call_onerror(workflow: Any) -> None:
    if not workflow.execution_settings.no_hooks:
        workflow._onerror(workflow.logger_manager.get_logfile())


def attach(workflow: Any, run: "Run") -> None:
    """Wrap the workflow's entry points. Its onstart and onerror stay free for the user."""
    workflow.execute = partial(_execute, workflow, workflow.execute, run)
    workflow.create_report = partial(_create_report, workflow.create_report, run)
    workflow.check = partial(_check, workflow, workflow.check)
    workflow.log_missing_metadata_info = lambda: None  # none is kept, on purpose


def _check(workflow: Any, check: Any) -> None:
    workflow.default_target = workflow.default_target or "collect"
    check()
    # What is meant for our backends is text, even where it happens to be valid Python.
    written = profile(workflow)
    if any("backend" in keys for keys in (written.defaults, *written.by_rule.values())):
        for rule in workflow.rules:
            for name, value in {**written.defaults, **written.by_rule.get(rule.name, {})}.items():
                ours = name in KNOWN_KEYS or name.startswith("classad_")
                if ours and not name.endswith("_mb") and name != "runtime":
                    if name in rule.resources and rule.resources[name].is_evaluable():
                        rule.resources[name] = Resource(name, value)


def _create_report(create: Any, run: "Run", report_plugin: Any, **settings: Any) -> None:
    path = getattr(settings["report_settings"], "path", None)
    if report_plugin.name == "html" and path:
        run.report(Path(path))
    else:
        create(report_plugin=report_plugin, **settings)


def _execute(workflow: Any, execute: Any, run: "Run", executor_plugin: Any, **rest: Any) -> None:
    common = executor_plugin.common_settings
    live = not (common.dryrun_exec or common.touch_exec)
    own = executor_plugin.name in ("local", "snaketune")
    # Set here and not in a profile, so that no site's profile can switch them off.
    settings = workflow.execution_settings
    settings.lock = settings.keep_metadata = False
    settings.keep_going = settings.use_threads = True
    workflow.dag_settings.force_incomplete = True
    if not own:
        settings.latency_wait = max(settings.latency_wait, run.loaded.config.file_timeout or 60)
    rest.update(scheduler_plugin=SchedulerPluginRegistry().get_plugin("greedy"))
    rest.update(scheduler_settings=rest["greedy_scheduler_settings"])
    for name in (*_STEPS, "collect"):
        rule = workflow.get_rule(name)
        rule.restart_times = _RESUBMISSIONS if name in STAGES and not own else 0
        if live and (own or name not in STAGES):
            # Leases limit the CPUs. Snakemake need only weigh what --resources limits.
            limited = workflow.global_resources.keys() if name in STAGES else ["_nodes"]
            kept = {key: value for key, value in rule.resources.items() if key in limited}
            rule.resources = Resources({**kept, "_cores": Resource("_cores", 0)})
    quiet = _Quiet(run)
    if live and not workflow.output_settings.verbose:
        logger.addFilter(quiet)
    snakemake.workflow.JobScheduler = partial(_Scheduler, run, own, live)
    gc.disable()  # until the DAG stands: collecting would take a third of the time to build it
    try:
        with run.executing(live):
            execute(executor_plugin=executor_plugin, **rest)
    finally:
        gc.enable()
        snakemake.workflow.JobScheduler = JobScheduler
        logger.removeFilter(quiet)


class _Quiet(logging.Filter):
    """One line a trial takes the place of Snakemake's listings. Users' rules keep theirs."""

    def __init__(self, run: "Run") -> None:
        super().__init__()
        self._run = run

    def filter(self, record: logging.LogRecord) -> bool:
        # The table is kept current during the run, which surprises Snakemake.
        if self._run.ending or "output files of rule collect were not present" in str(record.msg):
            return False
        ours = (None, "all", "collect", "plots", *_STEPS)
        return record.levelno > logging.INFO or getattr(record, "rule_name", None) not in ours


class _Scheduler(JobScheduler):  # type: ignore[misc]
    """Admits a draw only when a trial's slot is free, and hands stages to the dispatcher."""

    def __init__(self, run: "Run", own: bool, live: bool, workflow: Any, *rest: Any) -> None:
        gc.freeze()
        gc.enable()
        slurm_conf = os.environ.get("SLURM_CONF")
        super().__init__(workflow, *rest)
        if slurm_conf:
            os.environ["SLURM_CONF"] = slurm_conf  # the official plugin drops it
        self._run, self._live = run, live
        self._settled: deque[Any] = deque()
        if own:
            self.job_rate_limiter = None
        self._parallel = run.get_ready(own, {job.rule.name for job in workflow.dag.needrun_jobs()})

    @property
    def remaining_jobs(self) -> list[Any]:
        return []  # listed for every job otherwise, which makes a sweep quadratic

    @property
    def open_jobs(self) -> list[Any]:
        run, dag = self._run, self.workflow.dag
        if run.ending:
            threading.Event().wait()  # the minder is about to end the process
        if run.error:
            raise Halt
        if not self._live or not run.driver:
            return list(dag.ready_jobs)
        ready = {step: [] for step in ("suggest", "stage", "other")}  # type: dict[str, list[Any]]
        for job in dag.ready_jobs:
            name = job.rule.name
            ready["stage" if name in STAGES else name if name == "suggest" else "other"].append(job)
        # A trial in flight has exactly one stage running or ready, whatever limit holds it back.
        running = sum(not job.is_group() and job.rule.name in STAGES for job in self.running)
        in_flight = running + len(ready["stage"])
        ready["stage"].sort(key=lambda job: (-job.rule.priority, int(job.wildcards_dict["number"])))
        jobs = ready["other"] + ready["stage"][: max(self._parallel - running, 0)]
        if ready["suggest"] and in_flight < self._parallel:
            answer = run.driver.may_draw(in_flight)
            if answer == "never":
                self.workflow.async_run(self._pass_over(ready["suggest"]))
                return self.open_jobs
            if answer == "now":
                jobs += ready["suggest"]
        return jobs

    def run(self, jobs: Iterable[Any], executor: Any = None) -> None:
        others = []
        for job in jobs:
            if job.is_group() or job.rule.name not in STAGES or not self._live:
                others.append(job)
                continue
            driver, dispatcher = self._run.driver, self._run.dispatcher
            number, stage = int(job.wildcards_dict["number"]), job.rule.name
            assert driver
            with self._run.failing():
                if not driver.needs_job(number, stage):
                    self._settle(job)
                elif dispatcher:
                    driver.dispatch(dispatcher, number, stage, partial(self._settle, job))
                else:
                    others.append(job)
        if others:
            super().run(others, executor)

    def _settle(self, job: Any) -> None:
        self._settled.append(job)
        self._open_jobs.release()

    def _finish_jobs(self) -> None:
        for job in self._tofinish:
            if self._live and self._run.driver and job.name in STAGES:
                self._run.driver.stage_ended(int(job.wildcards_dict["number"]))
        if self._tofinish:
            super()._finish_jobs()
        while self._settled:
            job = self._settled.popleft()
            self.running.remove(job)
            self._free_resources(job)
            self.workflow.async_run(self._mark_finished(job))

    def _handle_error(self, job: Any, postprocess_job: bool = True) -> None:
        if job.name in STAGES and job.attempt > _RESUBMISSIONS:
            number = job.wildcards_dict["number"]
            message = f"The job for {job.name} of trial {number} failed {job.attempt} times."
            self._run.fail(SnaketuneError(f"{message} Its executor's messages are above."))
        super()._handle_error(job, postprocess_job)

    async def _mark_finished(self, job: Any) -> None:
        with self._run.failing():
            for path in map(Path, job.output):
                path.parent.mkdir(parents=True, exist_ok=True)  # .snakemake may have been deleted
                path.touch()
        await self.workflow.dag.finish(job, update_checkpoint_dependencies=False)

    async def _pass_over(self, jobs: list[Any]) -> None:
        """Finish the draws that will never be made, and their stages, without running any."""
        dag = self.workflow.dag
        while jobs:
            job = jobs.pop()
            dag.register_running({job})
            await self._mark_finished(job)
            jobs += [
                after for after in dag.depending[job] if after.name in _STEPS and dag.needrun(after)
            ]
