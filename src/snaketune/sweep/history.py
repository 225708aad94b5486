"""The sweep as its sampler sees it."""

from snaketune.model.config import Config
from snaketune.policy.outcomes import Outcome
from snaketune.policy.ranking import Setting
from snaketune.search.samplers.base import Observation
from snaketune.search.space import Point
from snaketune.sweep.signs import Signs


class History:
    """Nothing is worked out until a sampler asks. Only guesses are redone for every draw."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._signs = Signs(config)
        self._points: dict[int, Point | None] = {}
        self._observations: dict[int, Observation] = {}
        self._changed: dict[int, tuple[Outcome, Setting]] = {}
        self._pruned: dict[int, Setting] = {}

    def changed(self, outcome: Outcome, setting: Setting) -> None:
        self._changed[outcome.number] = outcome, setting

    def point(self, setting: Setting) -> Point | None:
        """None for a setting outside today's space."""
        if id(setting) not in self._points:
            self._points[id(setting)] = self._config.search_space.encode(setting.params)
        return self._points[id(setting)]

    def observations(self) -> list[Observation]:
        for outcome, setting in self._changed.values():
            if (point := self.point(setting)) is None:
                continue
            key = id(setting)
            self._observations[key] = Observation(point, setting.state, setting.losses)
            self._signs.note(outcome)
            if setting.state == "pruned":
                self._pruned[key] = setting
            else:
                self._pruned.pop(key, None)
        self._changed.clear()
        guesses = self._signs.guesses()
        for key, setting in self._pruned.items():
            point = self._observations[key].point
            self._observations[key] = Observation(point, "pruned", _guess(setting, guesses))
        return list(self._observations.values())


def _guess(setting: Setting, guesses: dict[int, float]) -> tuple[float, ...]:
    """The mean over its repeats, if each that was pruned has a guess."""
    pruned = [number for number, trial in setting.trials.items() if trial.status == "pruned"]
    if not all(number in guesses for number in pruned):
        return ()
    losses = [trial.losses[0] for trial in setting.succeeded] + [guesses[n] for n in pruned]
    # Divided first: the guesses for diverged trainings may be too large to add.
    return (sum(loss / len(losses) for loss in losses),)
