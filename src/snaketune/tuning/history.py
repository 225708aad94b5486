"""The sweep as its sampler sees it, with an estimated loss for each unfinished trial."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from snaketune.model.config import Config
from snaketune.model.records import GATE, REPEAT_STOPPED
from snaketune.model.searching import gate_direction
from snaketune.policy.outcomes import Outcome
from snaketune.search.curves import LossCurve, best_so_far
from snaketune.search.pareto import pareto_ranks
from snaketune.search.pruned_losses import Estimate, beaten, calibrated, estimates, sample
from snaketune.search.samplers.base import Observation
from snaketune.tuning.ranking import Setting

_UNFINISHED = ("pruned", "open")
_BEST = 100


class _Entry(NamedTuple):
    seen: Observation
    trials: Sequence[Outcome]


class History:
    """Nothing is worked out until a sampler asks. Only estimates are redone for every draw."""

    def __init__(self, config: Config, curve_of: Callable[[Outcome, str], LossCurve]) -> None:
        self._config = config
        self._curve_of = curve_of
        self._entries: dict[Setting, _Entry] = {}
        self._changed: dict[Setting, None] = {}
        # The TPEs look at fewer than this anyway, and CMA-ES replays all that it is given.
        self._latest = 300 if config.search.algorithm.endswith("tpe") else 3000

    def changed(self, setting: Setting) -> None:
        self._changed[setting] = None

    def observations(self) -> list[Observation]:
        return self.snapshot()()

    def snapshot(self) -> Callable[[], list[Observation]]:
        """The work is left to what this returns, which another thread must call once."""
        news = [(s, s.state, s.losses, s.violations, s.trials) for s in self._changed]
        self._changed.clear()

        def observations() -> list[Observation]:
            for setting, state, losses, violations, trials in news:
                known = self._entries.get(setting)
                space = self._config.search_space
                point = known.seen.point if known else space.encode(setting.params)
                if point is not None:
                    costs = tuple(trials[0].costs.values())
                    seen = Observation(point, state, losses, violations, costs)
                    self._entries[setting] = _Entry(seen, trials)
            if len(self._entries) > self._latest * 1.2 + _BEST + self._config.search.parallel:
                self._forget()
            return self._with_estimates(list(self._entries.values()))

        return observations

    def _forget(self) -> None:
        """All but the best, the latest and the open, so that a draw's cost stays flat."""
        done = {setting: e.seen for setting, e in self._entries.items() if e.seen.losses}
        fronts = pareto_ranks([seen.losses for seen in done.values()])
        merits = dict(
            zip(
                done, zip((not s.feasible for s in done.values()), fronts, strict=True), strict=True
            )
        )
        kept = {
            *sorted(merits, key=merits.__getitem__)[:_BEST],
            *list(self._entries)[-self._latest :],
        }
        self._entries = {
            setting: entry
            for setting, entry in self._entries.items()
            if setting in kept or entry.seen.state == "open"
        }

    def _with_estimates(self, entries: Sequence[_Entry]) -> list[Observation]:
        states = _UNFINISHED if self._config.search.prune else ("pruned",)
        unfinished = [t for seen, own in entries if seen.state in states for t in own]
        # A repeat that only ended with another was stopped at no telling point.
        unfinished = [trial for trial in unfinished if trial.cause != REPEAT_STOPPED]
        # One early value cannot tell where a trial would lie among several objectives.
        if not unfinished or len(self._config.objective) > 1:
            return [seen for seen, _ in entries]
        done = [t for _, trials in entries for t in trials if t.status == "done"]
        peers = sample(sorted(done, key=lambda outcome: outcome.losses))
        alike = defaultdict(list)
        for outcome in (o for o in unfinished if o.is_open or o.status == "pruned"):
            alike[outcome.stage, outcome.cause == GATE].append(outcome)
        found: dict[int, Estimate] = {}
        for (stage, gated), outcomes in alike.items():
            guesses = self._estimates(outcomes, peers, stage, gated)
            found.update(zip((outcome.number for outcome in outcomes), guesses, strict=True))
        feasible = (seen.losses[0] for seen, _ in entries if seen.losses and seen.feasible)
        best = min(feasible, default=-math.inf)
        return [
            _estimated(*e, found, best) if e.seen.state in _UNFINISHED else e.seen for e in entries
        ]

    def _estimates(
        self, outcomes: Sequence[Outcome], peers: Sequence[Outcome], stage: str, gated: bool
    ) -> list[Estimate]:
        margins = [outcome.margin for outcome in outcomes]
        if any(margins):
            return [Estimate(loss) for loss in beaten([o.losses[0] for o in peers], margins)]
        rule = self._config.search.prune
        curves = [self._curve(o, stage, gated) for o in outcomes]
        finished = [(o.losses[0], self._curve(o, stage, gated)) for o in peers if any(curves)]
        if not gated and rule and rule.algorithm == "auto":
            return calibrated(finished, curves)
        return [Estimate(loss) for loss in estimates(finished, curves)]

    def _curve(self, outcome: Outcome, stage: str, gated: bool) -> LossCurve:
        """That of a training, or the one point that a gate saw."""
        if not gated:
            return self._curve_of(outcome, stage) if self._config.search.prune else []
        gate = dict(self._config.stages.gates).get(stage)
        value = outcome.gate_values.get(stage)
        if gate is None or value is None:
            return []
        return best_so_far([(0, gate_direction(self._config, gate).sign * value)])


def _estimated(
    seen: Observation, trials: Sequence[Outcome], found: Mapping[int, Estimate], best: float
) -> Observation:
    """With the mean over its repeats, if each that is unfinished has an estimate."""
    guesses = [found[trial.number] for trial in trials if trial.number in found]
    losses = [loss for loss, _ in guesses] + [t.losses[0] for t in trials if t.status == "done"]
    if not guesses or None in losses:
        return seen
    # Divided first: the estimates for diverged trainings may be too large to add.
    mean = sum((loss or 0) / len(losses) for loss in losses)
    # A guess must not pass for the best result, around which the search narrows.
    loss = max(mean, math.nextafter(best, math.inf))
    return Observation(seen.point, seen.state, (loss,), (), seen.costs, guesses[0].doubt)
