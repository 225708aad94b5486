"""Reads the running trainings' curves, and asks the poor ones to end."""

from collections.abc import Callable, Collection

from snaketune.engine.sweep import Sweep
from snaketune.engine.trial import LiveTrial
from snaketune.policy.pruning import why_gated, why_pruned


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
        curves, stage = sweep.adviser.curves, sweep.config.stages.training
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

    def gate(self, number: int, stage: str) -> str | None:
        """Why the trial should not go on to this stage, which has an `only_if`."""
        gate = dict(self._sweep.config.stages.gates)[stage]
        values = {n: o.gate_values.get(stage) for n, o in self._sweep.outcomes.items()}
        if (value := values.pop(number)) is None:
            self._say(
                f"Warning: trial {number} has no '{gate.metric}' in its results file or "
                f"its progress, so it passes the gate of {stage}."
            )
            return None
        return why_gated(gate, value, (other for other in values.values() if other is not None))
