"""What a sampler is given and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from snaketune.search.pareto import Losses
from snaketune.search.space import Point, Space


@dataclass(frozen=True)
class Problem:
    space: Space
    objectives: int
    budget: int
    """How many settings the sweep will try in all."""
    parallel: int
    allows: Callable[[Point], bool] | None = None
    """False where `search.skip` forbids. A model would ask for ever for what is never tried."""


@dataclass(frozen=True)
class Observation:
    point: Point
    state: Literal["done", "failed", "pruned", "open"]
    losses: Losses = ()
    """Finite, lower is better, one per objective. A pruned trial may have an estimate."""


class Sampler(Protocol):
    def suggest(self, history: Sequence[Observation], seed: int) -> Point:
        """The next point to try; axes that it leaves out are drawn at random.

        The answer depends on the arguments alone, so a resumed sweep needs no saved sampler.
        `history` is in the order of the draws.
        """
        ...
