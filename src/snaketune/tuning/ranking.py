"""Ranks settings. A setting is one trial, or with `repeats`, those that differ only by seed."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

from snaketune.model.config import Config
from snaketune.params import Params, identity, is_number
from snaketune.policy.outcomes import Outcome
from snaketune.search.pareto import Losses, pareto_ranks


@dataclass(eq=False, slots=True)
class Setting:
    params: Params
    repeats: int
    in_space: bool = True
    trials: tuple[Outcome, ...] = ()
    """By number."""
    state: Literal["done", "failed", "pruned", "open"] = "open"
    """Done when all its repeats have ended and more than half of them succeeded."""
    losses: Losses = ()
    """The mean over the trials that succeeded."""
    violations: tuple[float, ...] = ()

    def add(self, outcome: Outcome) -> None:
        others = (trial for trial in self.trials if trial.number != outcome.number)
        self.trials = trials = tuple(sorted([*others, outcome], key=lambda trial: trial.number))
        done = self.succeeded
        self.losses = self.violations = ()
        if len(trials) < self.repeats or any(trial.is_open for trial in trials):
            self.state = "open"
        elif len(done) == len(trials) == 1:
            self.state, self.losses, self.violations = "done", outcome.losses, outcome.violations
        elif 2 * len(done) > len(trials):
            self.state = "done"
            self.losses = tuple(map(fmean, zip(*(trial.losses for trial in done), strict=True)))
            self.violations = tuple(map(fmean, zip(*(t.violations for t in done), strict=True)))
        else:
            self.state = "pruned" if any(t.status == "pruned" for t in trials) else "failed"

    @property
    def numbers(self) -> list[int]:
        return [trial.number for trial in self.trials]

    @property
    def is_feasible(self) -> bool:
        return all(violation <= 0 for violation in self.violations)

    @property
    def can_be_best(self) -> bool:
        return bool(self.losses) and self.in_space and self.is_feasible

    @property
    def succeeded(self) -> list[Outcome]:
        return [trial for trial in self.trials if trial.status == "done"]

    @property
    def first(self) -> Outcome:
        """The trial that stands for it: the first that succeeded."""
        return (self.succeeded or self.trials)[0]

    @property
    def metrics(self) -> dict[str, Any]:
        """With repeats, each number is the mean."""
        means = {name: fmean(values) for name, values in self._columns().items()}
        return {**self.first.metrics, **means}

    @property
    def spread(self) -> dict[str, float]:
        """The sample standard deviation over the repeats. Empty for a single trial."""
        return {name: _deviation(values) for name, values in self._columns().items()}

    def _columns(self) -> dict[str, list[float]]:
        done = self.succeeded
        if len(done) < 2:
            return {}
        columns = {name: [trial.metrics.get(name) for trial in done] for name in done[0].metrics}
        return {k: values for k, values in columns.items() if all(map(is_number, values))}  # type: ignore[misc]

    def summary(self) -> dict[str, Any]:
        """As pareto.json holds it."""
        draw = self.first.draw
        entry = {"number": draw.number, "hash": draw.hash, "params": self.params}
        entry["metrics"] = self.metrics
        if self.repeats > 1:
            entry.update(std=self.spread, trials=self.numbers)
        return entry


class Ranking:
    """Kept up to date one trial at a time, so that a long sweep's driver stays quick."""

    def __init__(self, config: Config, outcomes: Iterable[Outcome] = ()) -> None:
        self._repeats, self._fits = config.search.repeats, config.fits
        self._settings: dict[object, Setting] = {}
        self.best: Setting | None = None
        """By the first objective; of equals, the earliest."""
        self.lacking_repeats: dict[Setting, None] = {}
        for outcome in outcomes:
            self.update(outcome)

    @property
    def settings(self) -> list[Setting]:
        """In the order of their draws."""
        return list(self._settings.values())

    def setting_of(self, outcome: Outcome) -> Setting:
        params = outcome.draw.params
        key: object = outcome.number
        if self._repeats > 1:
            params = {name: value for name, value in params.items() if name != "seed"}
            key = identity(params)
        if key not in self._settings:
            self._settings[key] = Setting(params, self._repeats, self._fits(params))
        return self._settings[key]

    def update(self, outcome: Outcome) -> Setting:
        setting = self.setting_of(outcome)
        setting.add(outcome)
        if len(setting.trials) < setting.repeats:
            self.lacking_repeats[setting] = None
        else:
            self.lacking_repeats.pop(setting, None)
        if setting is self.best:
            self.best = next(iter(self.ranked()), None)
        elif setting.can_be_best and (self.best is None or _order(setting) < _order(self.best)):
            self.best = setting
        return setting

    def ranked(self) -> list[Setting]:
        return sorted((s for s in self._settings.values() if s.can_be_best), key=_order)

    def best_outside(self) -> Setting | None:
        """One that would be the best, if it lay in today's space."""
        outside = (s for s in self._settings.values() if not s.in_space)
        found = min((s for s in outside if s.losses and s.is_feasible), key=_order, default=None)
        return found if found and not (self.best and self.best.losses <= found.losses) else None

    def best_summary(self) -> dict[str, Any] | None:
        """As best.json holds it."""
        outside = self.best_outside()
        mention = {"better_outside_space": outside.summary()} if outside else {}
        return {**self.best.summary(), **mention} if self.best else None

    def pareto_front(self) -> list[Setting]:
        ranked = self.ranked()
        ranks = pareto_ranks([setting.losses for setting in ranked])
        return [setting for setting, rank in zip(ranked, ranks, strict=True) if rank == 0]


def _deviation(values: list[float]) -> float:
    """statistics.stdev works in fractions, which takes seconds over a large sweep."""
    if min(values) == max(values):
        return 0.0
    return math.dist(values, [fmean(values)] * len(values)) / math.sqrt(len(values) - 1)


def _order(setting: Setting) -> tuple[Losses, int]:
    return setting.losses, setting.trials[0].number
