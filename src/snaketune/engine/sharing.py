"""The shared runs that are under way, and the trials that wait for each."""

from collections.abc import Iterable

from snaketune.engine.context import Context
from snaketune.engine.sweep import Sweep
from snaketune.engine.trial import LiveTrial
from snaketune.model.ends import Verdict
from snaketune.store.trial import StoredTrial

UNNEEDED = Verdict("interrupted", "unneeded", "no trial needs it any more")


class SharedWork:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self.waiters: dict[LiveTrial, list[LiveTrial]] = {}
        """By run."""
        self._runs: dict[tuple[str, str], LiveTrial] = {}

    def run_for(
        self, trial: LiveTrial, stored: StoredTrial, key: str, context: Context
    ) -> LiveTrial | StoredTrial:
        """One that the trial is to wait for, or else one that has ended."""
        if (trial.stage, key) not in self._runs:
            run = self._sweep.shared.prepare(stored, key)
            if run.state.position.state != "open":
                return run
            self._take_up(trial.stage, run, context)
        live = self._runs[trial.stage, key]
        self.waiters[live].append(trial)
        live.number = trial.number  # another executor's job finds the run through an open trial
        return live

    def ended(self, run: LiveTrial) -> None:
        self._runs = {name: own for name, own in self._runs.items() if own is not run}
        for trial in self.waiters.pop(run):
            trial.wake()

    def halt(
        self, why: Verdict, context: Context, among: Iterable[tuple[str, str]] | None = None
    ) -> None:
        """By default, among all the runs on disk. `UNNEEDED` spares those that a trial needs."""
        shared = self._sweep.shared
        named = [(stage, shared.find(stage, key)) for stage, key in among or ()]
        for stage, run in shared.every() if among is None else named:
            if run and (run.state.live or (stage, run.draw.hash) in self._runs):
                if why != UNNEEDED or not self._sweep.needs(stage, run.draw.hash):
                    self._take_up(stage, run, context).halt(why)

    def _take_up(self, stage: str, run: StoredTrial, context: Context) -> LiveTrial:
        if (stage, run.draw.hash) not in self._runs:
            live = self._runs[stage, run.draw.hash] = LiveTrial(run, self._sweep, context)
            self.waiters[live] = []
        return self._runs[stage, run.draw.hash]
