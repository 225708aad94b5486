"""Reads the running trainings' curves, and asks the poor ones to end."""

from collections.abc import Callable, Collection

from snaketune.engine.sweep import Sweep
from snaketune.engine.trial import LiveTrial
from snaketune.policy.pruning import why_pruned


def pause_after(age: float, cost: float) -> float:
    """Short trainings need a prompt look, however old the sweep. Long ones spare the file server.

    `age` is that of the oldest training, and `cost` the time that the last look took.
    """
    return max(min(age / 20, 5), min(10 * cost, 60), 0.25)


class Pruner:
    def __init__(self, sweep: Sweep, say: Callable[[str], None]) -> None:
        self._sweep, self._say = sweep, say
        self._rule = sweep.config.search.prune
        self.due = 0.0 if self._rule else float("inf")
        self._warned = False

    def look(self, in_flight: Collection[LiveTrial]) -> None:
        sweep, began = self._sweep, self._sweep.clock.elapsed()
        if not self._rule or began < self.due:
            return
        if not in_flight:
            self.due = began + pause_after(0, 0)
            return
        curves, stage = sweep.curves, sweep.config.stages.training
        trainings = [trial for trial in in_flight if trial.stage == stage]
        own = {trial.number: curves.read(sweep.outcomes[trial.number]) for trial in trainings}
        every = {number: curves.of(outcome) for number, outcome in sweep.outcomes.items()}
        for trial in trainings:
            peers = (curve for number, curve in every.items() if number != trial.number)
            if why := why_pruned(self._rule, curves.metric, curves.sign, own[trial.number], peers):
                trial.prune(why)
        for number, outcome in sweep.outcomes.items() if not self._warned else ():
            if not every[number] and outcome.passed > sweep.stages.index(stage):
                path = sweep.tree.folder(outcome.draw.hash).progress
                self._say(f"Warning: search.prune finds no '{curves.metric}' in {path}.")
                self._warned = True
                break
        age = began - min((trial.since for trial in trainings), default=began)
        self.due = began + pause_after(age, sweep.clock.elapsed() - began)
