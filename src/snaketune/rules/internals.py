"""Every part of Snakemake that is used here and is not its documented API.

It changes snaketune's own rules and jobs only. The rest is read, or called as it is.
"""

import copy
import logging
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from snakemake.jobs import Job
from snakemake.logging import logger
from snakemake.resources import Resource, Resources
from snakemake_interface_executor_plugins.settings import ExecMode

from snaketune.config.profile import KNOWN_KEYS, Profile, unquoted


def wrap(owner: Any, method: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets the original, and then its arguments."""
    setattr(owner, method, partial(wrapper, getattr(owner, method)))


def hook(workflow: Any, **wrappers: Callable[..., Any]) -> None:
    """Its `onstart`, `onsuccess` and `onerror` stay free for the user."""
    methods = {"parsed": "check", "dag": "_build_dag", "run": "execute", "report": "create_report"}
    for moment, wrapper in wrappers.items():
        wrap(workflow, methods[moment], wrapper)


def before_tidying(workflow: Any, wrapper: Callable[..., Any]) -> None:
    """When its last job has ended, Snakemake removes empty output folders and runs the hooks."""
    wrap(workflow.dag, "cleanup_workdir", wrapper)


def is_inside_job(workflow: Any) -> bool:
    return bool(workflow.exec_mode != ExecMode.DEFAULT)


def module_has_config(workflow: Any) -> bool:
    return bool(workflow.modifier.skip_configfile)


def with_prefix(workflow: Any, path: str) -> str:
    """As the module's `prefix` would move an output."""
    return str(workflow.modifier.path_modifier.replace_prefix(path, "output"))


def directives(rule: Any) -> dict[str, Any]:
    """As they were written, with those of `use rule ... with` on top."""
    return dict(vars(rule.ruleinfo))


def is_marked_local(workflow: Any, rule: Any) -> bool:
    return rule.name in workflow._localrules


def profile(settings: Any) -> Profile:
    """As it was written: Snakemake would evaluate `2024-10` and round `0.25`."""
    built_in = set(Resources.DEFAULTS["full"].values())

    def written(resources: Any) -> dict[str, str]:
        pairs = ((name, _as_given(name, own)) for name, own in (resources or {}).items())
        return {k: unquoted(raw) for k, raw in pairs if raw is not None and raw not in built_in}

    by_rule = {rule: written(own) for rule, own in settings._parsed_overwrite_resources.items()}
    for rule, threads in written(settings._parsed_overwrite_threads).items():
        by_rule[rule] = {"threads": threads, **by_rule.get(rule, {})}
    return Profile(written(settings._parsed_default_resources), by_rule)


def _as_given(name: str, resource: Any) -> Any:
    """Snakemake renames mem_mib to mem_mb, and converts the value but not its raw form."""
    if name.endswith("_mb") and not resource.is_evaluable() and str(resource.raw).isdigit():
        return f"{resource.raw}MiB" if resource.value > int(resource.raw) else resource.raw
    return resource.raw


def keep_as_text(rule: Any, values: dict[str, str]) -> None:
    for name, value in values.items():
        if name in rule.resources and rule.resources[name].is_evaluable():
            rule.resources[name] = Resource(name, value)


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


def numbers_in(resources: Any) -> dict[str, float]:
    values = {name: own.value for name, own in resources.items() if not own.is_evaluable()}
    return {k: v for k, v in values.items() if isinstance(v, int | float) and k[0] != "_"}


def run_in_driver(workflow: Any, rule: Any, claims: dict[str, float]) -> Any:
    """Make the rule's body a thread of this process that takes no core. Returns it as it was."""
    original = copy.copy(rule)
    workflow.localrules(rule.name)
    rule.shellcmd = ""  # a body with no shell command would get a process of its own
    rule.resources = Resources.from_mapping({**claims, "_cores": 0, "_nodes": 0})
    rule.restart_times = 0
    rule.group = None
    rule.conda_env = None
    rule.container_img = None
    original.conda_env = original.container_img = None
    return original


def let_the_store_decide(workflow: Any) -> None:
    """Markers differ in every run, and our outputs are written whole or not at all."""

    def is_ours(job: Any) -> bool:
        return not job.is_group() and bool(job.rule.params.get("snaketune"))

    async def incomplete(ask: Any, job: Any) -> Any:
        return [] if is_ours(job) else await ask(job)

    def changed(ask: Any, job: Any, file: Any = None) -> Any:
        return () if is_ours(job) else ask(job, file=file)

    wrap(workflow.persistence, "incomplete", incomplete)
    for part in ("input", "code", "params", "software_stack"):
        wrap(workflow.persistence, f"{part}_changed", changed)


def leave_our_rules_alone(workflow: Any) -> None:
    """Inside a job, whose DAG reaches `collect` if its rule names `rules.collect.output`."""

    def build_dag(build: Callable[[], None]) -> None:
        let_the_store_decide(workflow)
        build()

    hook(workflow, dag=build_dag)


def force(workflow: Any, rule: Any) -> None:
    workflow.dag.forcerules.add(rule)


def forget(workflow: Any, job: Any) -> None:
    for path in job.output:
        workflow.persistence.cleanup_metadata(path)


def clear_locks_on(workflow: Any, outputs: Collection[str]) -> None:
    """Only the holder of the sweep's lock makes these files, so such a lock's owner is dead."""
    for lock in Path(workflow.persistence.path, "locks").glob("*.output.lock"):
        with suppress(FileNotFoundError):
            if set(lock.read_text().splitlines()) & set(outputs):
                lock.unlink()
                lock.with_name(lock.name.replace("output", "input")).unlink()


def lift_rate_limit(workflow: Any) -> None:
    """For a DAG of our rules alone. The limiter's timer would keep the process a second longer."""
    workflow.scheduling_settings.max_jobs_per_timespan = None


def running_jobs(workflow: Any) -> list[Any] | None:
    return list(workflow.scheduler.running) if workflow.scheduler else None


def filter_log(keep: Callable[[logging.LogRecord], bool]) -> None:
    logger.addFilter(keep)


def log_again(records: Iterable[logging.LogRecord]) -> None:
    for record in records:
        logger.handle(record)


class OtherExecutor:
    """Gives jobs of our rules to the executor plugin in use, and takes their ends back."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self._jobs = dict[Any, Future[bool]]()
        self._ids = iter(range(1_000_000, sys.maxsize))
        wrap(workflow.scheduler, "finish_callback", partial(self._ended, True))
        wrap(workflow.scheduler, "error_callback", partial(self._ended, False))

    def submit(self, rule: Any, wildcards: dict[str, str]) -> Future[bool]:
        job = Job(rule, self._workflow.dag, wildcards)
        self._workflow.dag._jobid[job], self._workflow.dag._priority[job] = next(self._ids), 0
        future = self._jobs[job] = Future()
        for path in (*job.output, *job.log):
            os.makedirs(os.path.dirname(path), exist_ok=True)
        self._workflow.scheduler._executor.run_jobs([job])
        return future

    def _ended(self, succeeded: bool, tell_scheduler: Any, job: Any) -> None:
        if job not in self._jobs:
            return tell_scheduler(job)  # type: ignore[no-any-return]
        forget(self._workflow, job)
        self._jobs.pop(job).set_result(succeeded)


def files_for_report(owners: Any) -> Iterator[Any]:
    """Of rules or of jobs."""
    files = (file for owner in list(owners) for file in (*owner.output, *owner.input))
    return (file for file in files if getattr(file, "flags", {}).get("report"))
