"""The early signs that pruning and gates judge a trial by, and the losses that they suggest."""

from snaketune.model.config import Config
from snaketune.params import is_number
from snaketune.policy.outcomes import Outcome
from snaketune.search.curves import LossCurve, best_so_far
from snaketune.search.pruned_losses import guesses
from snaketune.store.progress import Curve, read_curve
from snaketune.store.trial import Trial


def loss_curve(curve: Curve, metric: str, sign: int) -> LossCurve:
    return best_so_far((step, sign * values[metric]) for step, values in curve if metric in values)


def training_value(trial: Trial, name: str) -> float | None:
    end = trial.position.done.get("train", {})
    for source in (end, end.get("progress", {})):
        if is_number(value := source.get("metrics", {}).get(name)):
            return float(value)
        if source.get("unusable", {}).get(name) in ("nan", "inf", "-inf"):
            return float(source["unusable"][name])
    return None


class Signs:
    """Each is kept as a curve, by the stage that its rule ends. A gate's has one point."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._gate = config.stages.flows and config.stages.flows.only_if
        rules = {"train": config.search.prune, "flows": self._gate}
        # One sign cannot tell where a trial would lie among several objectives.
        self._stages = [s for s, rule in rules.items() if rule and len(config.objective) == 1]
        self._finished: dict[str, dict[int, tuple[float, LossCurve]]] = {s: {} for s in rules}
        self._stopped: dict[str, dict[int, LossCurve]] = {s: {} for s in rules}

    def note(self, outcome: Outcome) -> None:
        for stage in self._stages:
            finished, stopped = self._finished[stage], self._stopped[stage]
            finished.pop(outcome.number, None)
            stopped.pop(outcome.number, None)
            if outcome.status == "done":
                finished[outcome.number] = outcome.losses[0], self._curve(outcome.trial, stage)
            elif outcome.status == "pruned" and outcome.stage == stage:
                stopped[outcome.number] = self._curve(outcome.trial, stage)

    def guesses(self) -> dict[int, float]:
        """By trial number. They sharpen as more trials finish."""
        found: dict[int, float | None] = {}
        for stage in self._stages:
            finished, stopped = self._finished[stage], self._stopped[stage]
            losses = guesses(list(finished.values()), list(stopped.values()))
            found.update(zip(stopped, losses, strict=True))
        return {number: loss for number, loss in found.items() if loss is not None}

    def _curve(self, trial: Trial, stage: str) -> LossCurve:
        if stage == "train":
            return loss_curve(read_curve(trial.folder.progress), *self._config.pruned_by)
        assert self._gate
        value = training_value(trial, self._gate.metric)
        return [] if value is None else best_so_far([(0, self._gate.sign * value)])
