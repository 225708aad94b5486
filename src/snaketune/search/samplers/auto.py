"""Picks samplers by the kind of space and the budget; docs/samplers.md has the figures."""

from collections.abc import Sequence
from random import Random

from snaketune.search.samplers.base import Observation, Problem, Sampler
from snaketune.search.samplers.cma_es import CmaEs
from snaketune.search.samplers.gp import Gp
from snaketune.search.samplers.optuna_tpe import OptunaTpe
from snaketune.search.space import Choice, Point

# CMA-ES starts slowly: it needs this many trials an axis, and this many rounds of trials.
_CMA_TRIALS_PER_AXIS = 100
_CMA_ROUNDS = 30


class Auto:
    def __init__(self, problem: Problem) -> None:
        self._turns = turns(problem)

    def suggest(self, history: Sequence[Observation], seed: int) -> Point:
        return Random(f"turn/{seed}").choice(self._turns).suggest(history, seed)


def turns(problem: Problem) -> list[Sampler]:
    """Return the samplers that take turns at random. All of them see every result."""
    gp = Gp(problem)
    if any(problem.shared):
        return [gp]  # the one that weighs a draw's expected improvement against its cost
    if any(isinstance(axis.distribution, Choice) for axis in problem.space.axes):
        # Real models have cliffs and plateaus that mislead a smooth model. TPE sees only order.
        return [gp, gp, OptunaTpe(problem)]
    cma_budget = max(_CMA_TRIALS_PER_AXIS * len(problem.space.axes), _CMA_ROUNDS * problem.parallel)
    if problem.objectives == 1 and problem.budget >= cma_budget:
        # The process sees a few hundred trials at most, and levels off. CMA-ES goes on converging.
        return [gp, CmaEs(problem)]
    return [gp]
