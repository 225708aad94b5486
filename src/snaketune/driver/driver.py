"""Holds a sweep's lock and runs its engine in a thread, for as long as Snakemake runs."""

import os
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

from snaketune.backends.local import LocalBackend
from snaketune.backends.registry import all_backends
from snaketune.config.load import Loaded
from snaketune.driver.lifecycle import cancel_jobs
from snaketune.engine.context import Context
from snaketune.engine.loop import Engine
from snaketune.errors import SnaketuneError
from snaketune.prepare.git_state import GitState
from snaketune.prepare.inputs import fingerprints, tell_of_changes
from snaketune.prepare.script_checks import refuse_unworkable
from snaketune.report import console
from snaketune.report.files import ResultFiles
from snaketune.stderr import say
from snaketune.store import records, snapshots
from snaketune.store.locks import BEAT_SECONDS
from snaketune.store.tree import Tree
from snaketune.sweeps.load_sweep import open_sweep, reopen

_PATIENCE = 20.0


class Driver:
    def __init__(self, loaded: Loaded, forced: Collection[str], local: LocalBackend) -> None:
        self.config = loaded.config
        self.tree = Tree(loaded.config.tune_dir)
        self.error: Exception | None = None
        self.has_begun = self.was_interrupted = False
        self.on_stop: Callable[[], None] = lambda: None
        self.is_leaving = self._cancel = self._is_over = self._collected = False
        self._released = threading.Event()
        records.patience = _PATIENCE
        self.tree.take_lock()
        threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()
        try:
            self.sweep, self.plan = open_sweep(loaded, self.tree, forced, say)
        except BaseException:
            self._release()
            raise
        self.results = ResultFiles(Path(self.config.results_dir))
        self.engine = Engine(self.sweep, all_backends(local), self.results)
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    def prepare(self, context: Context) -> Context:
        """Once the stages' inputs exist, and before the first job."""
        workdir = Path.cwd()
        git = GitState([self.config.tune_dir, self.config.results_dir])
        code: Callable[[], str | None] = git
        while git() is None and not self.is_leaving:
            time.sleep(0.1)
        if snapshot := self.config.snapshot:
            outputs = [Path(self.tree.path), Path(self.config.results_dir).absolute()]
            store = self.tree.snapshots
            workdir = snapshots.freeze(workdir, snapshot.paths, snapshot.ignore, store, outputs)
            code = partial(str, git() or "")
        slots = min(self.sweep.config.search.parallel, context.most_in_flight)
        refuse_unworkable(self.config, slots, str(workdir))
        if self.plan.new and (misfits := self.sweep.tuner.ranking.misfits()):
            numbers = ", ".join(str(setting.first.number) for setting in misfits[:10])
            say(
                f"{len(misfits)} earlier setting(s) do not fit the space (trial {numbers}). "
                "They stay in the table, and do not inform the search."
            )
        inputs = fingerprints(self.config)
        tell_of_changes(self.plan.used_inputs, inputs)
        context = replace(context, code=code)
        drawer = ThreadPoolExecutor(1, "draws")
        return replace(context, workdir=os.path.realpath(workdir), inputs=inputs, drawer=drawer)

    def begin(self, context: Context, draw: bool) -> None:
        if not context.delegate and not self.is_leaving:
            context.preflight()  # it waits for the schedulers, so the engine must be free to tick
        with self.engine.ticked:
            if self.is_leaving:
                return
            left = len(self.plan.starts) + len(self.plan.new)
            slots = min(self.sweep.config.search.parallel, context.most_in_flight)
            counts = f"{slots} at a time; {self.sweep.expected - left} ended"
            say(f"{self.config.name}: {left} trial(s) to run, {counts}.")
            self.engine.begin(context, reopen(self.sweep, self.plan, context.stages), draw)
            self.has_begun = True
        # The table and later draws will need these, and neither should wait a second for them.
        learns = self.config.search.algorithm == "tpe" and len(self.plan.new) > 5
        modules = [*["hyperopt"] * learns, "pandas"]
        self._preload = threading.Timer(0.5, lambda: list(map(import_module, modules)))
        self._preload.start()

    def see_through(self, stage: str | None) -> bool:
        """Wait until every trial has passed `stage`, or is drawn. False if the run ends first."""
        with self.engine.ticked:
            self.engine.ticked.wait_for(lambda: self._is_over or self.engine.is_through(stage))
            return not self._is_over

    def collect(self) -> None:
        with self.engine.ticked:
            self._view = self.sweep.fresh_view()
            self.results.write(self._view)
            self._collected = True

    def fail(self, error: Exception) -> None:
        self.error = self.error or error
        self.leave(cancel=False)

    def leave(self, cancel: bool) -> None:
        """From any thread. Unless they are cancelled, the jobs run on."""
        self._cancel |= cancel
        self.is_leaving = True
        self.engine.context.tracker.wake.set()

    def wait(self, seconds: float | None = None) -> None:
        self._thread.join(seconds)

    def finish(self) -> None:
        """A sweep that has begun runs to its end, as does any job when another one fails."""
        with self.engine.ticked:
            self.engine.ticked.wait_for(lambda: self._is_over or self.engine.is_idle)
        self.is_leaving = True
        self.engine.context.tracker.wake.set()
        self.wait()

    def _run(self) -> None:
        engine = self.engine
        try:
            engine.run(until=lambda: self.is_leaving or engine.stop_request)
            if request := engine.stop_request:
                self.leave(cancel=not request.keep_jobs)
                if not request.keep_jobs:
                    self.on_stop()
            with engine.ticked:
                self.was_interrupted = not self.error and (self._cancel or not engine.is_idle)
                self._is_over = self.was_interrupted or bool(self.error)
            if self.was_interrupted:
                say("Cancelling the sweep's jobs." if self._cancel else "Leaving. The jobs run on.")
            if self._cancel:
                cancel_jobs(engine)
        except Exception as error:
            self.error = self.error or error
        try:
            self.engine.context.tracker.close()
            self._last_words()
        except Exception as error:
            if self.error and not self._collected and str(error) != str(self.error):
                say(f"Warning: {error}")
            self.error = self.error or error
        self._release()
        with engine.ticked:
            self._is_over = True
            engine.ticked.notify_all()

    def _last_words(self) -> None:
        if self.has_begun:
            self._preload.cancel()
            self._preload.join()  # exiting in the middle of an import can abort the process
        else:
            tell_of_changes(self.plan.used_inputs, fingerprints(self.config))
        if not self._collected and (self.has_begun or self.sweep.outcomes):
            self.collect()
        if self.was_interrupted:
            say("Run the same command again to go on.")
        elif self._collected and self.sweep.outcomes:
            say(console.last_words(self.sweep, self._view))
            console.require_success(self.sweep, self.has_begun)

    def _beat(self) -> None:
        """Not a step of the loop, which a slow file system may hold up."""
        while not self._released.wait(BEAT_SECONDS / 2):
            if (
                not self.tree.driver_lock.beat(absent_for=2 * BEAT_SECONDS)
                and not self._released.is_set()
            ):
                say(
                    f"{self.tree.driver_lock.path} is gone or another driver's, so this one leaves."
                )
                os._exit(1)

    def _release(self) -> None:
        self._released.set()
        with suppress(OSError, SnaketuneError):
            self.tree.driver_lock.release()
