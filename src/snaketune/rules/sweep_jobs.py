"""The jobs of one sweep in Snakemake's DAG, and the driver behind them."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from snakemake.io import ancient

from snaketune.backends.local import LocalBackend
from snaketune.config.load import DEFAULT_FILE, Loaded
from snaketune.driver.driver import Driver
from snaketune.driver.forks import Forks
from snaketune.engine.context import Context
from snaketune.errors import SnaketuneError
from snaketune.model.records import Handover
from snaketune.report import console
from snaketune.report.files import TABLE, ResultFiles
from snaketune.rules import directives, internals, listing, scratch
from snaketune.stderr import say
from snaketune.store.tree import Tree
from snaketune.sweeps.load_sweep import open_sweep
from snaketune.sweeps.view import View, open_view


class Host(Protocol):
    """What a sweep's jobs need of the invocation of Snakemake that they are part of."""

    workflow: Any
    is_live: bool
    is_touch: bool
    is_report: bool
    has_own_executor: bool

    @property
    def config_sources(self) -> tuple[list[Path], list[str]]: ...

    @property
    def other_executor(self) -> internals.OtherExecutor: ...

    def new_local_backend(self) -> LocalBackend: ...

    def listen_for_signals(self) -> None: ...


class Explained(Exception):
    """Fails a job whose cause the driver tells when the run ends."""


class SweepJobs:
    def __init__(self, invocation: Host, loaded: Loaded, is_default: bool) -> None:
        self._invocation = invocation
        self._workflow = invocation.workflow
        self.loaded = loaded
        self.config = loaded.config
        self.is_default = is_default
        self.run = scratch.new_run(self.config.tune_dir)
        self.key = self.run.partition("-")[0]
        self.steps = ["suggest", *self.config.stages.by_name]
        self.rules: dict[str, list[Any]] = {}
        """By step. Of those that a Snakefile made from one rule, the last is used."""
        self.driver: Driver | None = None
        self.error: Exception | None = None
        self._chains: list[list[listing.Job]] = []
        self._earlier: dict[listing.Job, set[listing.Job]] = {}
        self.unlisted = 0
        self._as_written: dict[str, Any] = {}

    def adapt_rules(self) -> None:
        """For a run that executes, and before its DAG is built."""
        self._settings = directives.read(self._workflow, self.config, self.rules)
        for step, rules in self.rules.items():
            claims = self._settings.claims_of_a_span if step in self.steps else {}
            for rule in rules:
                self._as_written[step] = internals.run_in_driver(self._workflow, rule, claims)

    def last_markers(self) -> list[str]:
        """The input of collect. Asking for it is what opens the sweep."""
        if not self._opened:
            return []
        markers = [scratch.marker(self.run, *job) for job in self._last_jobs()]
        # A user's edited rule is rerun if its output is an input here, though no trial is.
        return [*markers, *(ancient(path) for path in self._inputs() if os.path.exists(path))]

    def before(self, step: str, name: str) -> list[str]:
        if (step, name) not in self._earlier:
            return []
        markers = [scratch.marker(self.run, *job) for job in sorted(self._earlier[step, name])]
        return markers or self._inputs(self.steps[self.steps.index(step) :])

    def wait_for_stage(self, step: str) -> None:
        driver = self.driver
        assert driver
        with self._failing():
            if not driver.has_begun:
                self._begin(driver)
            if not driver.wait_for_stage(step if step != "suggest" else None):
                raise Explained
            if step == self.steps[-1]:
                console.require_success(driver.sweep)

    def collect(self, *wanted: str) -> None:
        assert self.driver
        with self._failing():
            self.driver.collect()
            for name in wanted:
                if not os.path.exists(path := os.path.join(self.config.results_dir, name)):
                    raise SnaketuneError(f"There is no {path}: {_why_not(name, self.view())}.")

    def plot(self) -> None:
        from snaketune.report.plots.gallery import write_plots

        with self._failing():
            write_plots(self.view(), folder := Path(self.config.results_dir, "plots"))
            say(f"The plots are in {folder}.")

    def view(self) -> View:
        if self.is_default and not any(self._invocation.config_sources):
            return open_view(Path(), [DEFAULT_FILE])
        return View.read(self.config, self.loaded.raw, Tree(self.config.tune_dir))

    def check_dag(self) -> None:
        """Snakemake drops jobs that lack an input, and says nothing if their output exists."""
        if self.error:
            raise self.error
        rules = {job.rule.name for job in self._workflow.dag.jobs}
        missing = [path for path in self._inputs() if not os.path.exists(path)]
        ours = any(rule.name in rules for own in self.rules.values() for rule in own)
        if self._chains and missing and not ours:
            raise SnaketuneError(
                f"The sweep {self.config.name} needs {', '.join(missing)}, which no rule can make. "
                "Make it, or mend the stage's 'input'."
            )

    @cached_property
    def _opened(self) -> bool:
        """Snakemake would pass over an error from an input function, so it is kept for later."""
        if self._invocation.is_touch or self._invocation.is_report:
            return False
        try:
            self._open()
        except (SnaketuneError, OSError) as error:
            self.error = error
        return self.error is None

    def _open(self) -> None:
        settings = self._workflow.dag_settings
        results = Path(self.config.results_dir)
        forced = [
            step
            for step, rules in self.rules.items()
            if settings.forceall or any(rule.name in settings.forcerun for rule in rules)
        ]
        if self._invocation.is_live:
            self._local = self._invocation.new_local_backend()
            self.driver = Driver(self.loaded, forced, self._local)
            self._invocation.listen_for_signals()
            internals.clear_locks_on(self._workflow, [str(results / TABLE)])
            scratch.clear_others(self.run)
            sweep = self.driver.sweep
            plan = self.driver.plan
        else:
            sweep, plan = open_sweep(self.loaded, Tree(self.config.tune_dir), forced, tell=say)
        if warning := ResultFiles(results).overwriting_warning(sweep.tree, sweep.outcomes.values()):
            say(warning)
        if self.driver:
            self._chains = listing.spans(plan, self.steps)
        else:
            self._chains = listing.chains(sweep, plan, self.steps)
            self.unlisted = len(plan.starts) + len(plan.new) - len(self._chains)
        for chain in self._chains:
            for place, job in enumerate(chain):
                self._earlier.setdefault(job, set()).update(chain[:place][-1:])
        if self._chains or not ResultFiles(results).are_current(sweep.fresh_view([])):
            for rule in self.rules.get("collect", ()):
                internals.force(self._workflow, rule)

    def _last_jobs(self) -> list[listing.Job]:
        return list(dict.fromkeys(job for chain in self._chains for job in chain[-1:]))

    def _inputs(self, steps: list[str] | None = None) -> list[str]:
        stages = self.config.stages.by_name
        paths = (p for name in steps or stages if name in stages for p in stages[name].input)
        return [*dict.fromkeys(paths)]

    def _begin(self, driver: Driver) -> None:
        """What `--until` and its like have left in the DAG is what the engine runs."""
        names = {job.rule.name for job in self._workflow.dag.needrun_jobs(exclude_finished=False)}
        steps = [step for step in self.steps if any(r.name in names for r in self.rules[step])]
        if self.steps[-1] not in steps and "suggest" in steps:
            say("Warning: the last stage is not run, so trials are drawn without any results.")
        jobs = self._workflow.resource_settings.nodes
        # The earlier stages too, for trials that the user adds or retries on the way.
        stages = self.steps[1 : self.steps.index(steps[-1]) + 1]
        context = replace(
            driver.engine.context, stages=stages, may_draw=steps[-1] == self.steps[-1]
        )
        context = self._settings.applied_to(context, driver.tree.path)
        context = driver.prepare(replace(context, most_in_flight=jobs or sys.maxsize))
        if not self._invocation.has_own_executor:
            context = self._delegating(driver, context)
        elif not all(needs.capabilities.has_scheduler for needs in context.resources.values()):
            self._local.spawn = Forks().spawn
        driver.begin(context, draw="suggest" in steps)

    def _delegating(self, driver: Driver, context: Context) -> Context:
        executor = self._invocation.other_executor
        extras = dict(context.environments), dict(context.inputs)
        cpus = self._settings.job_cpus
        handover = Handover(self.loaded.raw, cpus, driver.tree.path, context.workdir, *extras)
        handover = handover._replace(code=context.code() or "")
        scratch.hand_over(self.run, handover)
        # Only the executor can cancel its jobs, which it does on Ctrl-C.
        driver.on_stop = lambda: os.kill(os.getpid(), signal.SIGINT)

        def delegate(number: int, stage: str) -> Any:
            return executor.submit(
                self._as_written[stage], {"run": self.run, "number": str(number)}
            )

        return replace(context, delegate=delegate)

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except (SnaketuneError, OSError) as error:
            self.error = self.error or error
            if self.driver:
                self.driver.fail(error)
            raise Explained from None


def _why_not(name: str, view: View) -> str:
    if name == "pareto.json" and len(view.config.objective) == 1:
        return "it takes several objectives"
    return "no trial has a result to rank yet. See 'snaketune status'"
