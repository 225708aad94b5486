"""The sweep as its sampler sees it, with an estimated loss for each trial that was cut short."""

from collections.abc import Callable, Iterable, Mapping

from snaketune.model.config import Config
from snaketune.policy.outcomes import Outcome
from snaketune.policy.ranking import Setting
from snaketune.search.curves import LossCurve, best_so_far
from snaketune.search.pruned_losses import estimates
from snaketune.search.samplers.base import Observation


class History:
    """Nothing is worked out until a sampler asks. Only estimates are redone for every draw."""

    def __init__(self, config: Config, curve_of: Callable[[Outcome], LossCurve]) -> None:
        self._config, self._curve_of = config, curve_of
        self._observations: dict[Setting, Observation] = {}
        self._changed: dict[Setting, None] = {}

    def changed(self, setting: Setting) -> None:
        self._changed[setting] = None

    def observations(self) -> list[Observation]:
        for setting in self._changed:
            known = self._observations.get(setting)
            point = known.point if known else self._config.search_space.encode(setting.params)
            if point is not None:
                self._observations[setting] = Observation(
                    point, setting.state, setting.losses, setting.violations
                )
        self._changed.clear()
        # One early value cannot tell where a trial would lie among several objectives.
        pruned = [setting for setting in self._observations if setting.state == "pruned"]
        if pruned and len(self._config.objective) == 1:
            losses = self._estimates([o for s in self._observations for o in s.trials.values()])
            for setting in pruned:
                point = self._observations[setting].point
                self._observations[setting] = Observation(point, "pruned", _mean(setting, losses))
        return list(self._observations.values())

    def _estimates(self, outcomes: Iterable[Outcome]) -> dict[int, float | None]:
        found: dict[int, float | None] = {}
        done = [outcome for outcome in outcomes if outcome.status == "done"]
        for stage in self._config.stages.by_name:
            if stopped := [o for o in outcomes if o.status == "pruned" and o.stage == stage]:
                finished = [(outcome.losses[0], self._curve(outcome, stage)) for outcome in done]
                losses = estimates(finished, [self._curve(outcome, stage) for outcome in stopped])
                found.update(zip((outcome.number for outcome in stopped), losses, strict=True))
        return found

    def _curve(self, outcome: Outcome, stage: str) -> LossCurve:
        """A gate's has one point."""
        if gate := dict(self._config.stages.gates).get(stage):
            value = outcome.gate_values.get(stage)
            return [] if value is None else best_so_far([(0, gate.sign * value)])
        return self._curve_of(outcome) if self._config.search.prune else []


def _mean(setting: Setting, estimated: Mapping[int, float | None]) -> tuple[float, ...]:
    """Over its repeats, if each that was pruned has an estimate."""
    pruned = [estimated.get(n) for n, trial in setting.trials.items() if trial.status == "pruned"]
    losses = [trial.losses[0] for trial in setting.succeeded] + pruned
    # Divided first: the estimates for diverged trainings may be too large to add.
    return () if None in losses else (sum((loss or 0) / len(losses) for loss in losses),)
