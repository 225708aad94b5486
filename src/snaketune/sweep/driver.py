"""One run of a sweep, from its lock to its last line. Snakemake decides when each step runs."""

import os
import threading
import time
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Literal

from snaketune.config.load import Loaded
from snaketune.dispatch.context import Context, Profile
from snaketune.dispatch.dispatcher import Dispatcher
from snaketune.dispatch.forks import Forks
from snaketune.dispatch.stage_run import StageRun
from snaketune.errors import SnaketuneError
from snaketune.jobs.local import LocalBackend
from snaketune.jobs.registry import all_backends
from snaketune.params import params_hash
from snaketune.report.files import ResultFiles
from snaketune.report.view import View
from snaketune.runner.verdicts import verdict
from snaketune.store import snapshots
from snaketune.store.tree import Tree
from snaketune.sweep import console
from snaketune.sweep.console import say
from snaketune.sweep.importing import refuse_unimported
from snaketune.sweep.plan import make_plan
from snaketune.sweep.pruner import Pruner, why_gated
from snaketune.sweep.repair import repair
from snaketune.sweep.state import Sweep
from snaketune.sweep.stopping import StoppingRules


class Driver:
    """If `live`, the caller holds the tree's lock. If not, it only plans, and writes nothing."""

    def __init__(self, loaded: Loaded, tree: Tree, forced: Collection[str], live: bool) -> None:
        self.config, self._raw = loaded.config, loaded.raw
        self.tree = tree
        self.sweep = Sweep(loaded)
        refuse_unimported(self.sweep)
        if live:
            repair(self.sweep, say)
            self._tell_what_changed()
            self.tree.save_config(self._raw)
        self.plan = make_plan(self.sweep, forced)
        self.results = ResultFiles(Path(self.config.results_dir))
        self.training: dict[int, float] = {}
        """When this driver took up each training that is open, on the monotonic clock."""
        self.workdir = os.getcwd()
        self._stopping = StoppingRules(self.sweep)
        self._stop_reason = self.plan.stop_reason
        self._exhausted = False
        self._ended = self.sweep.outcomes.keys() - self.plan.first_stage.keys()
        self._first_numbers = [*self.plan.first_stage][: self.config.search.max_initial_failures]
        self._broken = False
        self._lock, self._collecting = threading.Lock(), threading.Lock()
        self._collected = len(self._ended)
        rule = self.config.search.prune
        self.pruner = Pruner(self.sweep, rule, say) if rule else None

    def get_ready(self, parallel: int) -> None:
        """Before the first job."""
        if snapshot := self.config.snapshot:
            outputs = [Path(self.tree.path), Path(self.config.results_dir).absolute()]
            frozen = snapshots.freeze(
                Path.cwd(), snapshot.paths, snapshot.ignore, self.tree.snapshots, outputs
            )
            self.workdir = str(frozen)
        if self.plan.previous_draw and (misfits := self.sweep.misfits()):
            numbers = ", ".join(str(setting.first.number) for setting in misfits[:10])
            say(
                f"{len(misfits)} earlier setting(s) do not fit the space (trial {numbers}). "
                "They stay in the table, and do not inform the search."
            )
        left, ended = len(self.plan.first_stage), len(self._ended)
        say(f"{self.config.name}: {left} trial(s) to run, {parallel} at a time; {ended} ended.")

    def make_dispatcher(
        self, profile: Profile, cores: int | None, on_error: Callable[[Exception], None]
    ) -> Dispatcher:
        local = LocalBackend(cores, pool=params_hash({"tree": os.path.realpath(self.tree.path)}))
        resources = profile.for_stages(self.config)
        self._context = Context(self.config, resources, all_backends(local), self.workdir, say)
        self._context.preflight()
        if any(needs.backend == "local" for needs in resources.values()):
            local.spawn = Forks().spawn
        return Dispatcher(self._context.backends, say, on_error)

    def may_draw(self, in_flight: int) -> Literal["now", "later", "never"]:
        """A trial in flight may yet succeed or improve, so a stop is final only without any."""
        if self._exhausted:
            return "never"
        self._stop_reason = None if self.sweep.mid_setting else self._stopping.reason()
        if self._stop_reason or self._looks_broken():
            return "later" if in_flight else "never"
        return "now"

    def draw(self, number: int) -> None:
        self._exhausted = not self.sweep.draw(number)

    def needs_job(self, number: int, stage: str) -> bool:
        """Apply a redo and the gate, then tell whether the stage is still open."""
        if number not in self.sweep.outcomes:
            return False
        trial = self.sweep.outcomes[number].trial
        if stage == self.plan.first_stage[number] and number not in self.plan.previous_draw:
            self.tree.furnish(trial.draw, self.config.params_format)
            trial = trial.reread()
        if self.plan.redo.get(number) == stage:
            trial.folder.note(stage, "to be redone: it was forced, or its file was deleted")
            trial.reopen(self.plan.redo.pop(number), "redo")
            trial = trial.reread()
        position, flows = trial.position, self.config.stages.flows
        is_open = position.state == "open" and position.stage == stage
        untried = all(attempt.outcome == "redo" for attempt in position.round)
        if is_open and untried and stage == "flows" and flows and flows.only_if:
            if reason := why_gated(self.sweep, trial, flows.only_if, say):
                trial.close(stage, trial.next_number(stage), verdict("pruned", "gate", reason))
                is_open = False
        if not is_open:
            self.stage_ended(number)
        elif trial is not self.sweep.outcomes[number].trial:
            self.sweep.refresh(trial.draw)
        if is_open and stage == "train":
            self.training[number] = time.monotonic()
        return is_open

    def dispatch(
        self, dispatcher: Dispatcher, number: int, stage: str, ended: Callable[[], None]
    ) -> None:
        run = StageRun(self.sweep.outcomes[number].trial, stage, self._context)
        dispatcher.start(run, partial(self._after, number, ended))

    def stage_ended(self, number: int) -> None:
        with self._lock:
            self.training.pop(number, None)
            if number in self._ended:
                return
            outcome = self.sweep.refresh(self.sweep.outcomes[number].trial.draw)
            if not outcome.is_open:
                self._ended.add(number)
                total = len(self.plan.previous_draw) + len(self.sweep.scan.draws)
                ranking, ended = self.sweep.ranking, len(self._ended)
                say(console.trial_line(outcome, ranking, self.config, ended, total))

    def collect(self) -> None:
        with self._collecting:
            self.results.write(self._fresh_view())

    def collect_so_far(self) -> None:
        """Without the pickle, of which a week-long sweep would leave hundreds."""
        with self._collecting:
            if len(self._ended) != self._collected:
                self._collected, view = len(self._ended), self._fresh_view()
                # A final table must not appear without its pickle.
                if any(outcome.is_open for outcome in view.outcomes):
                    self.results.write(view, with_pickle=False)

    def last_words(self) -> None:
        if self._stop_reason:
            say(f"No more trials are drawn: {self._stop_reason}.")
        elif self._exhausted or len(self.sweep.undrawn) < self._wanted():
            say(f"The space is exhausted: {len(self.sweep.outcomes)} trial(s) cover all of it.")
        say(console.summary(self.sweep.view()))

    def require_success(self) -> None:
        outcomes = list(self.sweep.outcomes.values())
        if any(outcome.status == "done" or outcome.is_open for outcome in outcomes):
            return
        failed = [outcome for outcome in outcomes if outcome.status == "failed"]
        lines = ["No trial succeeded.", *map(console.failure, failed[-1:])]
        if self._broken:
            count = len(self._first_numbers)
            lines[0] = f"The first {count} trials all failed (search.max_initial_failures)."
        if failed:
            lines.append("Mend that, run 'snaketune retry', then run the same command again.")
        raise SnaketuneError("\n".join(lines))

    def _fresh_view(self) -> View:
        for outcome in list(self.sweep.outcomes.values()):
            if outcome.is_open:
                self.sweep.refresh(outcome.trial.draw)
        return self.sweep.view()

    def _after(self, number: int, ended: Callable[[], None]) -> None:
        self.stage_ended(number)
        ended()

    def _wanted(self) -> int:
        scan = self.sweep.scan
        return sum(n not in scan.draws and n not in scan.lost for n in range(self.config.total))

    def _looks_broken(self) -> bool:
        outcomes, first = self.sweep.outcomes, self._first_numbers
        broken = (
            0 < len(first) == self.config.search.max_initial_failures
            and all(n in self._ended and outcomes[n].status == "failed" for n in first)
            and not any(outcome.status == "done" for outcome in list(outcomes.values()))
        )
        if broken and not self._broken and any(o.is_open for o in list(outcomes.values())):
            say(f"The first {len(first)} trials failed: no more are drawn unless one succeeds.")
            say(console.failure(outcomes[first[-1]]))
        self._broken = broken
        return broken

    def _tell_what_changed(self) -> None:
        saved = self.tree.saved_config()
        if saved and saved.get("objective") != self._raw["objective"] and self.sweep.outcomes:
            outcomes = self.sweep.outcomes.values()
            lacking = sum(outcome.cause.endswith("objective") for outcome in outcomes)
            ranked = sum(outcome.status == "done" for outcome in outcomes)
            line = (
                f"The objective has changed: {ranked} finished trial(s) are ranked by the new one"
            )
            if lacking:
                stage = self.config.stages.results_stage
                line += f"; {lacking} lack it, and count as failed until you force '{stage}'"
            say(f"{line}.")
