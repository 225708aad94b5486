"""Why a training should end early, given its learning curve and those of the others."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from statistics import median
from typing import NamedTuple, TypeVar

from snaketune.model.config import Config
from snaketune.model.search import Prune
from snaketune.model.searching import pruning_direction
from snaketune.policy.outcomes import Outcome
from snaketune.search import curves
from snaketune.search.curves import LossCurve
from snaketune.search.forecasts import Calibration, agreement, rounded_down, smoothed, value_at

T = TypeVar("T")
Key = int | str

# A training is compared with the latest so many, which keeps a verdict quick in a long sweep.
_PEERS, _FINISHED, _MOST_KEPT = 200, 40, 10_000
# For `auto`, as shares of a training. Stopping sooner would save little more and err most, and
# stopping later would lose a result for little gain.
_EARLIEST, _LATEST = 0.1, 0.7
_MOST_DOUBT, _LUCK = 0.5, 1.0


class Progress(NamedTuple):
    """A curve as the rules read it. Lower is better throughout."""

    levels: LossCurve = ()
    forecasts: LossCurve = ()
    trend: int = 0


def trainings_of(outcome: Outcome, config: Config) -> list[str]:
    """The stages in which it has a curve, or should have."""
    return config.stages.trainings or [outcome.curve_stage or config.stages.results_stage]


def key_of(outcome: Outcome, stage: str) -> Key:
    """Trials that share the stage have one key, and so count as one."""
    return outcome.keys.get(stage, outcome.number)


def progress_of(rule: Prune, points: Sequence[tuple[float, float]]) -> Progress:
    levels, forecasts = smoothed(points)
    if rule.algorithm != "auto":
        levels = curves.best_so_far(points)
    return Progress(levels, forecasts, curves.trend([loss for _, loss in points]))


class Pruning:
    """The trainings of one stage, each under its key."""

    def __init__(self, config: Config, rule: Prune) -> None:
        self._rule, self.direction = rule, pruning_direction(config)
        self._progress: dict[Key, Progress] = {}
        self._reached: dict[int, dict[Key, None]] = defaultdict(dict)
        """For each power of two, the latest trainings that have got to that step."""
        self._finished: dict[Key, float] = {}
        self._trends: Counter[int] = Counter()
        self._calibrations: dict[float, Calibration | None] = {}
        self._fewest = min(rule.min_trials, _FINISHED)
        self._length = math.inf
        self._best: list[Key] = []

    def see(self, key: Key, progress: Progress) -> None:
        self._trends[self._progress.get(key, Progress()).trend] -= 1
        self._trends[progress.trend] += 1
        self._progress[key] = progress
        for power in range(_power(progress.levels[-1][0]) + 1 if progress.levels else 0):
            _keep(self._reached[power], key, None, _PEERS)
        if len(self._progress) > _MOST_KEPT:
            needed = {key, *self._best, *self._finished, *chain(*self._reached.values())}
            self._progress = {k: own for k, own in self._progress.items() if k in needed}

    def finish(self, key: Key, loss: float) -> None:
        """A trial of this training has its result. Of several, the best counts."""
        if self._progress[key].levels:
            _keep(self._finished, key, min(loss, self._finished.get(key, loss)), _FINISHED)
            self._calibrations.clear()
            ends = [own[-1][0] for k in self._finished if (own := self._progress[k].levels)]
            self._length = median(ends)

    @property
    def goes_the_other_way(self) -> bool:
        return self._trends[1] >= 3 and self._trends[1] > 2 * self._trends[-1]

    def why_pruned(self, key: Key, best: Mapping[Key, float]) -> str | None:
        """`best` holds the loss of each training of the best setting so far."""
        own, self._best = self._progress[key], list(best)
        if not own.levels or own.levels[-1][0] < self._rule.grace_steps:
            return None
        if self.direction.assumed and not self._is_the_right_way():
            return None
        if self._rule.algorithm == "auto":
            return self._why_hopeless(own, best)
        return self._why_outranked(key, own.levels)

    def outlook(self, key: Key) -> LossCurve:
        """Its forecasts, if it has got to where those of others came true."""
        forecasts = self._progress[key].forecasts
        return forecasts if forecasts and self._calibration(forecasts[-1][0]) else ()

    def _is_the_right_way(self) -> bool:
        if self._trends[-1] or self._trends[1]:
            return self._trends[-1] > self._trends[1]
        # Curves of one point do not move, but the results that followed them may tell.
        ends = [(self._progress[k].levels[-1:], loss) for k, loss in self._finished.items()]
        return agreement([(end[0][1], loss) for end, loss in ends if end]) > 0

    def _why_outranked(self, key: Key, curve: LossCurve) -> str | None:
        rule, step = self._rule, curve[-1][0]
        if rule.algorithm == "asha":
            step = curves.asha_step(step, rule.grace_steps, rule.reduction_factor) or step
        loss = curves.loss_at(curve, step)
        peers = (self._progress[k].levels for k in self._reached[_power(step)] if k != key)
        others = [value for peer in peers if (value := curves.loss_at(peer, step)) is not None]
        if loss is None or len(others) < min(rule.min_trials, _PEERS // 2):
            return None
        if rule.algorithm == "median":
            poor, standard = curves.worse_than_median(loss, others), "worse than the median"
        else:
            poor = not curves.in_best_share(loss, others, 1 / rule.reduction_factor)
            standard = f"outside the best 1/{rule.reduction_factor:g}"
        shown = self._shown(loss, step)
        return f"{shown} is {standard} of {len(others) + 1} trainings" if poor else None

    def _why_hopeless(self, own: Progress, best: Mapping[Key, float]) -> str | None:
        step = max(rounded_down(own.levels[-1][0]), own.levels[0][0])
        level, forecast = value_at(own.levels, step) or 0, value_at(own.forecasts, step) or 0
        if not best or step > _LATEST * self._length or not (seen := self._calibration(step)):
            return None
        for key, loss in best.items():
            bar = value_at(self._progress.get(key, Progress()).levels, step)
            if (bar is not None and level <= bar) or seen.loss(forecast, _LUCK) <= loss:
                return None
        return f"{self._shown(level, step)} is behind the best trial's, and is not catching up"

    def _calibration(self, step: float) -> Calibration | None:
        """None unless the finished trainings' forecasts at this step foretold their results."""
        if step < _EARLIEST * self._length or len(self._finished) < self._fewest:
            return None
        step = rounded_down(step)
        if step not in self._calibrations:
            curves = ((self._progress[k].forecasts, loss) for k, loss in self._finished.items())
            found = Calibration.of((value_at(curve, step), loss) for curve, loss in curves)
            self._calibrations[step] = found if found and found.doubt <= _MOST_DOUBT else None
        return self._calibrations[step]

    def _shown(self, loss: float, step: float) -> str:
        return f"{self.direction.metric} {self.direction.sign * loss:.4g} at step {step:g}"


def _power(step: float) -> int:
    return math.frexp(max(step, 1))[1] - 1


def _keep(latest: dict[Key, T], key: Key, value: T, most: int) -> None:
    latest[key] = value
    if len(latest) > most:
        del latest[next(iter(latest))]
