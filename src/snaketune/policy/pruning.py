"""Why a training should end early, given its learning curve and those of the others."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from statistics import median
from typing import NamedTuple, TypeVar

from snaketune.model.config import Config
from snaketune.model.search import Prune
from snaketune.model.searching import pruning_direction
from snaketune.search import curves
from snaketune.search.curves import LossCurve
from snaketune.search.forecasts import agreement, smoothed, value_at

T = TypeVar("T")

# A training is compared with the latest so many, which keeps a verdict quick in a long sweep.
_PEERS, _FINISHED = 200, 40
# For `auto`, as shares of a training. Stopping sooner would save little more and err most, and
# stopping later would lose a result for little gain.
_EARLIEST, _LATEST = 0.1, 0.7
_AGREEMENT = 0.3


class Progress(NamedTuple):
    """A curve as the rules read it. Lower is better throughout."""

    levels: LossCurve = ()
    forecasts: LossCurve = ()
    trend: int = 0


def progress_of(rule: Prune, points: Sequence[tuple[float, float]]) -> Progress:
    levels, forecasts = smoothed(points)
    if rule.algorithm != "auto":
        levels = curves.best_so_far(points)
    return Progress(levels, forecasts, curves.trend([loss for _, loss in points]))


class Pruning:
    """The trainings of one stage, each under a key of the caller's choice."""

    def __init__(self, config: Config, rule: Prune) -> None:
        self._rule, self.direction = rule, pruning_direction(config)
        self._progress: dict[Hashable, Progress] = {}
        self._reached: dict[int, dict[Hashable, None]] = defaultdict(dict)
        """For each power of two, the latest trainings that have got to that step."""
        self._finished: dict[Hashable, float] = {}
        self._trends: Counter[int] = Counter()
        self._agreements: dict[float, float] = {}
        self._length = math.inf

    def see(self, key: Hashable, progress: Progress) -> None:
        self._trends[self._progress.get(key, Progress()).trend] -= 1
        self._trends[progress.trend] += 1
        self._progress[key] = progress
        for power in range(_power(progress.levels[-1][0]) + 1 if progress.levels else 0):
            _keep(self._reached[power], key, None, _PEERS)

    def finish(self, key: Hashable, loss: float) -> None:
        """A trial of this training has its result. Of several, the best counts."""
        if self._progress[key].levels:
            _keep(self._finished, key, min(loss, self._finished.get(key, loss)), _FINISHED)
            self._agreements.clear()
            ends = [own[-1][0] for k in self._finished if (own := self._progress[k].levels)]
            self._length = median(ends)

    @property
    def goes_the_other_way(self) -> bool:
        return self._trends[1] >= 3 and self._trends[1] > 2 * self._trends[-1]

    def why_pruned(self, key: Hashable, best: Iterable[Hashable] = ()) -> str | None:
        """`best` holds the trainings of the best setting so far."""
        own = self._progress[key]
        if not own.levels or own.levels[-1][0] < self._rule.grace_steps:
            return None
        if self.direction.assumed and not self._is_the_right_way():
            return None
        if self._rule.algorithm == "auto":
            return self._why_hopeless(own, [self._progress.get(other) for other in best])
        return self._why_outranked(key, own.levels)

    def outlook(self, key: Hashable) -> LossCurve:
        """Its forecasts, if it has got to where those of others came true."""
        forecasts = self._progress[key].forecasts
        return forecasts if forecasts and self._foretells(forecasts[-1][0]) else ()

    def _is_the_right_way(self) -> bool:
        if self._trends[-1] or self._trends[1]:
            return self._trends[-1] > self._trends[1]
        # Curves of one point do not move, but the results that followed them may tell.
        ends = [(self._progress[k].levels[-1:], loss) for k, loss in self._finished.items()]
        return agreement([(end[0][1], loss) for end, loss in ends if end]) > 0

    def _why_outranked(self, key: Hashable, curve: LossCurve) -> str | None:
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

    def _why_hopeless(self, own: Progress, best: Sequence[Progress | None]) -> str | None:
        (step, level), (_, forecast) = own.levels[-1], own.forecasts[-1]
        if not best or step > _LATEST * self._length or not self._foretells(step):
            return None
        for rival in best:
            if not rival or (bar := value_at(rival.levels, step)) is None or level <= bar:
                return None
            if forecast <= (value_at(rival.forecasts, step) or 0):
                return None
        return f"{self._shown(level, step)} is behind the best trial's, and is not catching up"

    def _foretells(self, step: float) -> bool:
        """Whether the finished trainings' forecasts at this step agreed with their results."""
        if step < _EARLIEST * self._length:
            return False
        step = float(f"{step:.2g}")
        if step not in self._agreements:
            seen = [(self._progress[key].forecasts, loss) for key, loss in self._finished.items()]
            pairs = [(v, loss) for curve, loss in seen if (v := value_at(curve, step)) is not None]
            enough = len(pairs) >= min(self._rule.min_trials, _FINISHED)
            self._agreements[step] = agreement(pairs) if enough else 0.0
        return self._agreements[step] >= _AGREEMENT

    def _shown(self, loss: float, step: float) -> str:
        return f"{self.direction.metric} {self.direction.sign * loss:.4g} at step {step:g}"


def _power(step: float) -> int:
    return math.frexp(max(step, 1))[1] - 1


def _keep(latest: dict[Hashable, T], key: Hashable, value: T, most: int) -> None:
    latest[key] = value
    if len(latest) > most:
        del latest[next(iter(latest))]
