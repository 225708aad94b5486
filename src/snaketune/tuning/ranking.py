"""Ranks settings. A setting is one trial, or with `repeats`, those that differ only by seed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import nsmallest
from itertools import chain, takewhile
from statistics import fmean
from typing import Any, Literal

from snaketune.model.config import Config
from snaketune.params import Params, identity, is_number
from snaketune.policy.outcomes import Outcome
from snaketune.search.pareto import Losses, dominates, pareto_ranks


@dataclass(eq=False, slots=True)
class Setting:
    """One choice of parameters, with its trials (one for each seed) and their joint result."""

    params: Params
    repeats: int
    in_space: bool = True
    is_seedless: bool = False
    """It ran before `repeats` was set. Its seed is unknown, so it is no repeat of anything."""
    trials: tuple[Outcome, ...] = ()
    """By number."""
    state: Literal["done", "failed", "pruned", "open"] = "open"
    """Done when all its repeats have ended, none was stopped, and more than half succeeded."""
    losses: Losses = ()
    """The mean over the trials that succeeded."""
    violations: tuple[float, ...] = ()

    def add(self, outcome: Outcome) -> None:
        """Take in a new or changed trial, and work out the state and the means again."""
        others = (trial for trial in self.trials if trial.number != outcome.number)
        trials = tuple(sorted([*others, outcome], key=lambda trial: trial.number))
        self.trials = trials
        if len(trials) > self.repeats:  # `repeats` has been lowered
            self.repeats = len(trials)
            self.params = _without_seed(self.params)
        done = self.succeeded
        self.losses = ()
        self.violations = ()
        if len(trials) < self.repeats or any(trial.is_open for trial in trials):
            self.state = "open"
        elif len(done) == len(trials) == 1:
            self.state = "done"
            self.losses = outcome.losses
            self.violations = outcome.violations
        elif self.was_stopped:  # the mean of the rest would be that of its luckier seeds
            self.state = "pruned"
        elif 2 * len(done) > len(trials):
            self.state = "done"
            self.losses = tuple(map(fmean, zip(*(trial.losses for trial in done), strict=True)))
            self.violations = tuple(map(fmean, zip(*(t.violations for t in done), strict=True)))
        else:
            self.state = "failed"

    @property
    def numbers(self) -> list[int]:
        return [trial.number for trial in self.trials]

    @property
    def was_stopped(self) -> bool:
        return any(trial.status == "pruned" for trial in self.trials)

    @property
    def order(self) -> tuple[Losses, int]:
        """A sort key: by the first objective, and of equals the earliest first."""
        return self.losses, self.trials[0].number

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
    def failed(self) -> list[Outcome]:
        return [trial for trial in self.trials if trial.status == "failed"]

    @property
    def breaking(self) -> list[Outcome]:
        """The repeats that break a constraint. It is their mean that decides."""
        return [trial for trial in self.trials if any(v > 0 for v in trial.violations)]

    @property
    def remark(self) -> str:
        """What has to be said wherever its mean is shown."""
        failed = len(self.failed)
        return f"{failed} of {len(self.trials)} failed" if failed and self.losses else ""

    @property
    def first(self) -> Outcome:
        """The trial that stands for it: the first that succeeded, if possible a feasible one."""
        feasible = (o for o in self.succeeded if all(v <= 0 for v in o.violations))
        return next(feasible, (self.succeeded or self.trials)[0])

    @property
    def metrics(self) -> dict[str, Any]:
        """Its metrics. With repeats, each number is the mean."""
        means = {name: fmean(values) for name, values in self._columns().items()}
        return {**self.first.metrics, **means}

    @property
    def spread(self) -> dict[str, float]:
        """The sample standard deviation over the repeats. Empty for a single trial."""
        return {name: _deviation(values) for name, values in self._columns().items()}

    def _columns(self) -> dict[str, list[float]]:
        """Return the values of each metric that is a number in all of two or more repeats."""
        done = self.succeeded
        if len(done) < 2:
            return {}
        columns = {name: [trial.metrics.get(name) for trial in done] for name in done[0].metrics}
        return {k: values for k, values in columns.items() if all(map(is_number, values))}  # type: ignore[misc]

    def summary(self) -> dict[str, Any]:
        """Return its entry in best.json or pareto.json."""
        draw = self.first.draw
        entry = {"number": draw.number, "hash": draw.hash, "params": self.params}
        entry["metrics"] = self.metrics
        if self.repeats > 1:
            entry.update(std=self.spread, trials=self.numbers)
        if self.remark:
            entry.update(failed_trials=[trial.number for trial in self.failed], note=self.remark)
        return entry


class Ranking:
    """The order of the settings. It is updated trial by trial, so that a driver stays quick."""

    def __init__(self, config: Config) -> None:
        self._repeats = config.search.repeats
        self._fits = config.fits
        self._seed_is_a_parameter = self._repeats == 1 and "seed" in config.search_space.names
        self._settings: dict[object, Setting] = {}
        self._front: dict[Losses, list[Setting]] | None = None
        """The Pareto front, with equals together. None until it is asked for."""
        self.best: Setting | None = None
        """By the first objective; of equals, the earliest."""
        self.lacking_repeats: dict[Setting, None] = {}
        """The settings in today's space that have seeds yet to be drawn, as an ordered set."""
        self.seedless: list[Setting] = []
        self.extra_seeds = 0
        """How many trials the settings in today's space have beyond `repeats`."""
        self.has_means = self._repeats > 1
        """Whether any setting is ranked by a mean, as some are after `repeats` is taken out."""

    @property
    def settings(self) -> list[Setting]:
        """All settings, in the order of their draws."""
        return list(self._settings.values())

    def setting_of(self, outcome: Outcome) -> Setting:
        """Return the setting that the trial belongs to, which is made if it is new."""
        params = outcome.draw.params
        # Runs with seeds stay one setting when `repeats` is taken out, or a lucky one would win.
        has_seed = "seed" in params and not self._seed_is_a_parameter
        key = identity(_without_seed(params)) if has_seed else outcome.number
        if key not in self._settings:
            self._settings[key] = self._new_setting(params, has_seed)
        return self._settings[key]

    def _new_setting(self, params: Params, has_seed: bool) -> Setting:
        if self._repeats == 1:
            return Setting(params, 1, self._fits(params))
        if has_seed:
            return Setting(_without_seed(params), self._repeats, self._fits(params))
        setting = Setting(params, 1, in_space=False, is_seedless=True)
        self.seedless.append(setting)
        return setting

    def update(self, outcome: Outcome) -> Setting:
        """Take in a new or changed trial, renew the best and the front, and return its setting."""
        setting = self.setting_of(outcome)
        losses_before = setting.losses if setting.can_be_best else ()
        repeats_before = setting.repeats
        setting.add(outcome)
        if setting.in_space:
            self.extra_seeds += setting.repeats - repeats_before
        if setting.repeats > 1:
            self.has_means = True
        if len(setting.trials) < setting.repeats and setting.in_space:
            self.lacking_repeats[setting] = None
        else:
            self.lacking_repeats.pop(setting, None)
        if losses_before != (setting.losses if setting.can_be_best else ()):
            self._move(setting, losses_before)
        return setting

    def ranked(self, most: int | None = None) -> list[Setting]:
        """Return the settings that can be the best, best first."""
        able = [setting for setting in self._settings.values() if setting.can_be_best]
        return nsmallest(len(able) if most is None else most, able, key=_order)

    def misfits(self) -> list[Setting]:
        """Return the settings that today's space does not hold, with seeds or without."""
        outside = (setting for setting in self._settings.values() if not setting.in_space)
        return [s for s in outside if not (s.is_seedless and self._fits(s.params))]

    def best_outside(self) -> Setting | None:
        """Return one that would be the best, if it lay in today's space."""
        outside = (s for s in self._settings.values() if not s.in_space)
        # One run is often better than a mean by luck alone.
        rivals = (s for s in outside if not (s.is_seedless and self.best))
        found = min((s for s in rivals if s.losses and s.is_feasible), key=_order, default=None)
        return found if found and not (self.best and self.best.losses <= found.losses) else None

    def best_summary(self) -> dict[str, Any] | None:
        """Return what best.json holds."""
        outside = self.best_outside()
        mention = {"better_outside_space": outside.summary()} if outside else {}
        return {**self.best.summary(), **mention} if self.best else None

    def pareto_front(self) -> list[Setting]:
        return sorted(chain(*self._current_front().values()), key=_order)

    def since_last_progress(self) -> Iterator[Setting]:
        """Yield the settings drawn after the front's latest. A tie is no progress."""
        front = self._current_front().values()
        latest = max(min(setting.trials[0].number for setting in equals) for equals in front)
        newest_first = reversed(self._settings.values())
        return takewhile(lambda setting: setting.trials[0].number > latest, newest_first)

    def _move(self, setting: Setting, losses_before: Losses) -> None:
        """Renew the best and the front, now that this setting's result has changed."""
        if setting is self.best:
            self.best = next(iter(self.ranked(1)), None)
        elif setting.can_be_best and (self.best is None or setting.order < self.best.order):
            self.best = setting
        if self._front is None:
            return
        if losses_before in self._front:
            self._front = None  # those that it hid may be on the front now
        elif setting.can_be_best and not any(dominates(m, setting.losses) for m in self._front):
            for beaten in [member for member in self._front if dominates(setting.losses, member)]:
                del self._front[beaten]
            self._front.setdefault(setting.losses, []).append(setting)

    def _current_front(self) -> dict[Losses, list[Setting]]:
        if self._front is None:
            ranked = self.ranked()
            self._front = {}
            for setting, rank in zip(ranked, pareto_ranks([s.losses for s in ranked]), strict=True):
                if rank == 0:
                    self._front.setdefault(setting.losses, []).append(setting)
        return self._front


def _without_seed(params: Params) -> Params:
    return {name: value for name, value in params.items() if name != "seed"}


def _deviation(values: list[float]) -> float:
    """Return the sample standard deviation. statistics.stdev takes seconds over a large sweep."""
    if min(values) == max(values):
        return 0.0
    return math.dist(values, [fmean(values)] * len(values)) / math.sqrt(len(values) - 1)


def _order(setting: Setting) -> tuple[Losses, int]:
    return setting.order
