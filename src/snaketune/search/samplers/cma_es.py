"""CMA-ES from the `cmaes` package. Each draw replays the ended trials as its generations."""

import math
from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np
from cmaes import CMA

from snaketune.search.samplers.base import Observation, Problem
from snaketune.search.samplers.blas import one_thread
from snaketune.search.samplers.history import penalised, ranks
from snaketune.search.samplers.layout import Array
from snaketune.search.samplers.novelty import Novelty
from snaketune.search.samplers.optuna_tpe import OptunaTpe
from snaketune.search.space import Choice, Point

_INITIAL_SIGMA = 0.2
_CANDIDATES = 10
# Closer than this many standard deviations an axis, a draw all but repeats another trial.
_CROWDED = 0.3
_SMALLEST_SPREAD = 1e-7


class CmaEs:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._novelty = Novelty(problem)
        self._axes = [
            axis
            for axis in problem.space.axes
            if not axis.requires
            and not isinstance(axis.distribution, Choice)
            and axis.distribution.size != 1
        ]
        # Choices have no geometry, and an axis under one is missing from many trials.
        self._rest = OptunaTpe(problem) if len(self._axes) < len(problem.space.axes) else None
        usual = 4 + int(3 * math.log(max(len(self._axes), 2)))
        self._population = max(usual, problem.parallel)

    def suggest(self, history: Sequence[Observation], seed: int) -> Point:
        point = self._rest.suggest(history, seed) if self._rest else {}
        if not self._axes:
            return point
        rng = Random(seed)
        novelty = self._novelty.knowing(history)
        avoided = self._rows([seen for seen in history if seen.state in ("open", "failed")])
        with one_thread():
            strategy = self._replay([seen for seen in penalised(history) if seen.state != "open"])
            strategy.reseed_rng(seed)
            whitening = _whitening(strategy)
            for _ in range(_CANDIDATES):
                row = self._with_random_steps(strategy.ask(), rng)
                point |= {axis.label: float(x) for axis, x in zip(self._axes, row, strict=True)}
                gaps = np.mean(((avoided - row) @ whitening) ** 2, axis=1)
                if np.all(gaps > _CROWDED**2) and novelty.is_new(novelty.snapped(point, rng)):
                    break
        return novelty.near(point, rng)

    def _replay(self, ended: Sequence[Observation]) -> Any:
        """Return a strategy that has been told of these trials, a generation at a time.

        It restarts at a random point when it has converged or diverged, or a generation has no
        result.
        """
        size = self._population
        dimensions = len(self._axes)
        longest = math.sqrt(dimensions) + 2 * dimensions / (dimensions + 2)
        strategy = self._start(np.full(dimensions, 0.5))
        for first in range(0, len(ended) - size + 1, size):
            generation = ended[first : first + size]
            # Seeded by position, so that every draw replays the same past.
            rng = Random(first)
            if any(seen.losses for seen in generation):
                # A trial drawn from an older generation, or given by the user, may lie so far
                # out that the step size would explode. Its step is shortened.
                steps = self._rows(generation) - strategy.mean
                lengths = np.linalg.norm(steps @ _whitening(strategy), axis=1, keepdims=True)
                rows = strategy.mean + steps * longest / np.maximum(lengths, longest)
                strategy.tell(list(zip(rows, ranks(generation, rng), strict=True)))
                if _SMALLEST_SPREAD < _spread(strategy) < 1:
                    continue
            strategy = self._start(np.array([rng.random() for _ in self._axes]))
        return strategy

    def _start(self, mean: Array) -> Any:
        # Without bounds, a draw outside is clipped: the best value is often an end of its range.
        return CMA(mean, _INITIAL_SIGMA, population_size=self._population, seed=0)

    def _with_random_steps(self, row: Array, rng: Random) -> Array:
        """Now and then move a stepped axis by one step.

        Otherwise its variance would die once all trials agree on it.
        """
        for index, axis in enumerate(self._axes):
            if axis.distribution.size and rng.random() < 0.5 / (len(self._axes) + 1):
                row[index] += rng.choice((-1, 1)) / axis.distribution.size
        return np.clip(row, 0, 1)

    def _rows(self, trials: Sequence[Observation]) -> Array:
        rows = [[seen.point.get(axis.label, 0.5) for axis in self._axes] for seen in trials]
        return np.array(rows, dtype=float).reshape(len(trials), len(self._axes))


def _covariance(strategy: Any) -> Array:
    # The package has no public way to read its distribution.
    return np.asarray(strategy._sigma**2 * strategy._C)


def _spread(strategy: Any) -> float:
    return math.sqrt(np.diag(_covariance(strategy)).max())


def _whitening(strategy: Any) -> Array:
    """Return the matrix that turns a step into standard deviations of the strategy."""
    variances, directions = np.linalg.eigh(_covariance(strategy))
    return np.asarray(directions / np.sqrt(np.maximum(variances, 1e-24)))
