"""Ends poor trials early: trainings by their learning curves, flows by their gate."""

import math
from collections.abc import Callable, Collection

from snaketune.model.search import Prune
from snaketune.model.stages import Gate
from snaketune.runner.verdicts import verdict
from snaketune.search import curves as pruning
from snaketune.search.curves import LossCurve
from snaketune.store.progress import ProgressReader, read_curve
from snaketune.store.trial import Trial
from snaketune.sweep.signs import loss_curve, training_value
from snaketune.sweep.state import Sweep


class Pruner:
    """It only leaves a request in the trial's folder, which the runner obeys on any backend."""

    def __init__(self, sweep: Sweep, rule: Prune, say: Callable[[str], None]) -> None:
        self._sweep, self._rule, self._say = sweep, rule, say
        self._metric, self._sign = sweep.config.pruned_by
        self._readers: dict[int, ProgressReader] = {}
        self._curves: dict[int, LossCurve] = {}
        self._warned = False

    def look(self, training: Collection[int]) -> None:
        for number, outcome in list(self._sweep.outcomes.items()):
            path = outcome.trial.folder.progress
            if number in training:
                curve = self._readers.setdefault(number, ProgressReader(path)).update()
            elif self._readers.pop(number, None) or number not in self._curves:
                curve = read_curve(path)
            else:
                continue
            self._curves[number] = loss_curve(curve, self._metric, self._sign)
            if not self._curves[number] and "train" in outcome.trial.position.done:
                self._warn(path)
        for number in training:
            if reason := self._why_poor(number):
                _request_halt(self._sweep.outcomes[number].trial.reread(), reason)

    def _why_poor(self, number: int) -> str | None:
        rule, curve = self._rule, self._curves.get(number)
        if not curve or curve[-1][0] < rule.grace_steps:
            return None
        step = curve[-1][0]
        if rule.algorithm == "asha":
            step = pruning.asha_step(step, rule.grace_steps, rule.reduction_factor) or step
        loss = pruning.loss_at(curve, step)
        peers = (pruning.loss_at(other, step) for n, other in self._curves.items() if n != number)
        others = [value for value in peers if value is not None]
        if loss is None or len(others) < rule.min_trials:
            return None
        if rule.algorithm == "median":
            poor, standard = pruning.worse_than_median(loss, others), "worse than the median"
        else:
            poor = not pruning.in_best_share(loss, others, 1 / rule.reduction_factor)
            standard = f"outside the best 1/{rule.reduction_factor:g}"
        value = f"{self._metric} {self._sign * loss:.4g} at step {step:g}"
        return f"{value} is {standard} of {len(others) + 1} trainings" if poor else None

    def _warn(self, path: str) -> None:
        if not self._warned:
            self._warned = True
            self._say(f"Warning: search.prune finds no '{self._metric}' in {path}.")


def _request_halt(trial: Trial, reason: str) -> None:
    # A user who retries a pruned trial wants it run to its end.
    if all(attempt.outcome != "retry" for attempt in trial.position.round):
        for live in trial.live:
            if live.stage == "train" and "start-0" in live.kinds and "halt" not in live.kinds:
                request = verdict("pruned", "pruned", reason)
                trial.folder.attempt("train", live.number).write("halt", request, replace=False)


def why_gated(sweep: Sweep, trial: Trial, gate: Gate, say: Callable[[str], None]) -> str | None:
    """Why the trial's flows are not worth running, if they are not."""
    value = training_value(trial, gate.metric)
    if value is None:
        where = "train's results file or progress.jsonl"
        say(f"Warning: trial {trial.draw.number} has no '{gate.metric}' in {where}: its flows run.")
        return None
    shown = f"{gate.metric} {value:.4g}"
    if not math.isfinite(value):
        return f"{shown} is not a finite number"
    if gate.below is not None and value > gate.below:
        return f"{shown} is above {gate.below:g}"
    if gate.above is not None and value < gate.above:
        return f"{shown} is below {gate.above:g}"
    if gate.best_fraction:
        sign = gate.sign
        peers = (o.trial for o in list(sweep.outcomes.values()) if o.number != trial.draw.number)
        values = (training_value(peer, gate.metric) for peer in peers)
        others = [sign * other for other in values if other is not None and math.isfinite(other)]
        enough = len(others) >= gate.min_trials
        if enough and not pruning.in_best_share(sign * value, others, gate.best_fraction):
            return f"{shown} is outside the best {gate.best_fraction:.0%} of {len(others) + 1}"
    return None
