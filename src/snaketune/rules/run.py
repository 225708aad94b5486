"""Ties one invocation of Snakemake to one Driver."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from snaketune.config.load import load
from snaketune.dispatch.dispatcher import Dispatcher
from snaketune.errors import SnaketuneError
from snaketune.report.view import View, open_view
from snaketune.rules import scratch, unofficial
from snaketune.store.folder import STAGES
from snaketune.store.tree import Tree
from snaketune.sweep.console import say
from snaketune.sweep.driver import Driver
from snaketune.sweep.locking import take_lock
from snaketune.sweep.minder import Minder

_HYPEROPT = "snaketune.search.samplers.lean_hyperopt"


class Run:
    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self._sources = unofficial.config_sources(workflow)
        try:
            self.loaded = load(*self._sources)
        except SnaketuneError as error:
            raise _exit_with(error) from None
        for hint in self.loaded.hints:
            say(f"Note: {hint}")
        self.id = scratch.new_run(self.loaded.config.tune_dir)
        self.driver: Driver | None = None
        self.dispatcher: Dispatcher | None = None
        self.error: Exception | None = None
        self.ending = False
        self._live = False
        self._minder: Minder | None = None
        self._preloading: threading.Timer | None = None
        unofficial.attach(workflow, self)

    def before(self, step: str, number: int) -> list[str]:
        driver = self._plan()
        plan, steps = driver.plan, ["suggest", *driver.sweep.stages]
        if step == "suggest":
            previous = plan.previous_draw.get(number)
            return [] if previous is None else [scratch.marker(self.id, step, previous)]
        if step == plan.first_stage.get(number, step) and number not in plan.previous_draw:
            return []
        return [scratch.marker(self.id, steps[steps.index(step) - 1], number)]

    def last_markers(self) -> list[str]:
        driver = self._plan()
        if driver.plan.first_stage or not driver.results.are_current(driver.sweep.view()):
            unofficial.force(self._workflow, "collect")
        last = driver.sweep.stages[-1]
        return [scratch.marker(self.id, last, number) for number in driver.plan.first_stage]

    @contextmanager
    def executing(self, live: bool) -> Iterator[None]:
        """Around all that Snakemake does to run the workflow. A dry run is not `live`."""
        self._live = live
        try:
            yield
        except (Exception, unofficial.Halt):
            if self.error is None:
                raise
        except KeyboardInterrupt:
            raise SystemExit(130) from None
        finally:
            self._close()
        if self.error and live:
            unofficial.call_onerror(self._workflow)
        if isinstance(self.error, SnaketuneError | OSError):
            raise _exit_with(self.error)
        if self.error:
            raise self.error

    def get_ready(self, own_executor: bool, steps: set[str]) -> int:
        """Called as scheduling begins, with the rules that have jobs. Returns `parallel`."""
        config, workflow = self.loaded.config, self._workflow
        parallel = min(config.search.parallel, unofficial.job_limit(workflow))
        if self._minder:
            self._minder.take_signals()
        if self.driver and self._live and steps.intersection(STAGES):
            with self.failing():
                self.driver.get_ready(parallel)
                tree, workdir = self.driver.tree.path, self.driver.workdir
                scratch.freeze(self.id, config, raw=self.loaded.raw, tree=tree, workdir=workdir)
                if own_executor:
                    profile, cores = unofficial.profile(workflow), unofficial.cores(workflow)
                    self.dispatcher = self.driver.make_dispatcher(profile, cores, self.fail)
                draws = config.search.algorithm == "tpe" and len(self.driver.plan.previous_draw)
                self._preloading = _preload(*[_HYPEROPT] * (draws > max(parallel, 5)), "pandas")
        elif self._live:
            with self.failing():
                scratch.freeze(self.id, config, raw=self.loaded.raw)
        if self.driver and "suggest" in steps and self.driver.sweep.stages[-1] not in steps:
            say("Warning: the last stage is not run, so trials are drawn without any results.")
        return parallel

    def draw(self, number: int) -> None:
        with self.failing():
            self._plan().draw(number)

    def collect(self) -> None:
        with self.failing():
            self._plan().collect()
            self._plan().require_success()

    def view(self) -> View:
        files, overrides = self._sources
        if not overrides and not files:
            return open_view(Path())
        config = self.loaded.config
        return View.read(config, self.loaded.raw, Tree(Path(config.tune_dir)))

    def plot(self, folder: str) -> None:
        from snaketune.report.plots.gallery import write_plots

        with self.failing():
            write_plots(self.view(), Path(folder))
            say(f"The plots are in {folder}.")

    def report(self, path: Path) -> None:
        from snaketune.report.page import write_report

        try:
            write_report(self.view(), path)
        except SnaketuneError as error:
            raise _exit_with(error) from None
        say(f"The report is in {path}.")

    def fail(self, error: Exception) -> None:
        """From any thread. The driver ends, and its jobs run on."""
        self.error = self.error or error
        unofficial.wake(self._workflow)

    @contextmanager
    def failing(self) -> Iterator[None]:
        try:
            yield
        except (SnaketuneError, OSError) as error:
            self.fail(error)

    def _plan(self) -> Driver:
        """Made on first use, so that a target such as `plots` takes no lock."""
        if self.driver is None:
            tree = Tree(self.loaded.config.tune_dir)
            with self.failing():
                if self._live:
                    take_lock(tree)
                forced = unofficial.forced_stages(self._workflow, STAGES)
                self.driver = Driver(self.loaded, tree, forced, self._live)
            if self.driver is None:
                tree.driver_lock.release()
                raise self.error or AssertionError
            if self._live:
                scratch.clear(self.id)
                self._minder = Minder(self.driver, self._quiesce)
        return self.driver

    def _quiesce(self, cancel: bool) -> None:
        self.ending = True
        if self.dispatcher:
            self.dispatcher.close()
        if cancel:
            unofficial.cancel_other_jobs(self._workflow)

    def _close(self) -> None:
        if self._preloading:  # exiting in the middle of an import can abort the process
            self._preloading.cancel()
            self._preloading.join()
        if self.dispatcher:
            self.dispatcher.close()
        if self._minder and self.driver:
            self._minder.close()
            with self.failing():
                if self.driver.sweep.outcomes or not self.error:
                    self.driver.collect()
                    self.driver.last_words()
                self.driver.require_success()
            with suppress(OSError):
                self.driver.tree.driver_lock.release()
        if self._live and not self.error:
            scratch.remove(self.id)


def _preload(*modules: str) -> threading.Timer:
    """Import what later draws and the table need, while the first jobs run."""

    def load_all() -> None:
        for module in modules:
            import_module(module)

    # Otherwise the dispatcher would wait 5 ms for the interpreter after each system call.
    sys.setswitchinterval(0.0005)
    timer = threading.Timer(0.5, load_all)
    timer.daemon = True
    timer.start()
    return timer


def _exit_with(error: Exception) -> SystemExit:
    say(f"Error: {error}")
    return SystemExit(1)
