"""Optuna's multivariate TPE, on studies that are rebuilt for each draw."""

from collections.abc import Sequence
from random import Random

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.trial import FrozenTrial, TrialState

from snaketune.search.samplers.base import Observation, Problem
from snaketune.search.samplers.history import informative, penalised, ranks, shortened
from snaketune.search.samplers.novelty import Novelty
from snaketune.search.space import Axis, Choice, Point

_STARTUP = 10
_BRANCH_STARTUP = 4
# Optuna splits a front by hypervolume, whose cost explodes with the number of objectives.
_MOST_OBJECTIVES = 3
# Optuna ignores failed trials. It ranks pruned ones last, which is what keeps draws away.
_WITHOUT_LOSSES = {
    "open": TrialState.RUNNING,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.PRUNED,
}


class OptunaTpe:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._novelty = Novelty(problem)
        # Optuna models jointly only the axes that all trials share, so each branch gets a study.
        self._branches: dict[tuple[tuple[str, int], ...], list[Axis]] = {}
        for axis in problem.space.axes:
            self._branches.setdefault(axis.requires, []).append(axis)
        # It would announce each of those studies.
        optuna.logging.set_verbosity(max(optuna.logging.get_verbosity(), optuna.logging.WARNING))

    def suggest(self, history: Sequence[Observation], seed: int) -> Point:
        if not informative(history, min(_STARTUP, max(4, self._problem.budget // 4))):
            return {}
        rng = Random(seed)
        kept = shortened(penalised(history), rng)
        if self._problem.objectives > _MOST_OBJECTIVES:
            kept = [
                Observation(seen.point, "done", (rank,)) if seen.state == "done" else seen
                for seen, rank in zip(kept, ranks(kept, rng), strict=True)
            ]
        point: Point = {}
        for axes in self._branches.values():
            if axes[0].active(point):
                inside = [seen for seen in kept if all(axis.label in seen.point for axis in axes)]
                if informative(inside, _BRANCH_STARTUP):
                    point |= _draw(axes, inside, rng.getrandbits(31))
                else:
                    point |= {axis.label: axis.random(rng) for axis in axes}
        return self._novelty.knowing(history).near(point, rng)


def _draw(axes: Sequence[Axis], history: Sequence[Observation], seed: int) -> Point:
    distributions = {axis.label: _distribution(axis) for axis in axes}
    results = [seen.losses for seen in history if seen.losses]
    study = optuna.create_study(
        directions=["minimize"] * len(results[0]),
        sampler=optuna.samplers.TPESampler(
            n_startup_trials=0, multivariate=True, constant_liar=True, seed=seed
        ),
    )
    # The best tenth count as good. Without a cap, failures would fill what results cannot.
    losers = [seen for seen in history if seen.state != "open" and not seen.losses]
    dropped = {id(seen) for seen in losers[: -9 * len(results)]}
    study.add_trials(_trial(seen, distributions) for seen in history if id(seen) not in dropped)
    return {label: float(value) for label, value in study.ask(distributions).params.items()}


def _distribution(axis: Axis) -> BaseDistribution:
    if isinstance(axis.distribution, Choice):
        return CategoricalDistribution(range(axis.distribution.size))
    return FloatDistribution(0, 1)


def _trial(seen: Observation, distributions: dict[str, BaseDistribution]) -> FrozenTrial:
    return optuna.trial.create_trial(
        state=TrialState.COMPLETE if seen.losses else _WITHOUT_LOSSES[seen.state],
        # Optuna fails on several objectives that are all integers.
        values=[float(loss) for loss in seen.losses] or None,
        params={label: seen.point[label] for label in distributions},
        distributions=distributions,
    )
