"""The search algorithms, each imported only when it is used."""

from collections.abc import Sequence
from functools import cached_property
from importlib import import_module

from snaketune.search.samplers.base import Observation, Problem, Sampler
from snaketune.search.space import Point

__all__: list[str] = []

# Each algorithm's module and class.
_SAMPLERS = {
    "tpe": ("hyperopt_tpe", "HyperoptTpe"),
    "optuna-tpe": ("optuna_tpe", "OptunaTpe"),
    "cmaes": ("cma_es", "CmaEs"),
    "gp": ("gp", "Gp"),
    "auto": ("auto", "Auto"),
}


def make_sampler(algorithm: str, problem: Problem) -> Sampler | None:
    """Return the algorithm's sampler, or None if it learns nothing from results."""
    if algorithm in ("random", "grid"):
        return None
    return _Deferred(*_SAMPLERS[algorithm], problem)


class _Deferred:
    """Imports and builds a sampler at its first draw.

    A dry run or a check never draws, and need not wait for those imports.
    """

    def __init__(self, module: str, name: str, problem: Problem) -> None:
        self._module = module
        self._name = name
        self._problem = problem

    def suggest(self, history: Sequence[Observation], seed: int) -> Point:
        return self._sampler.suggest(history, seed)

    @cached_property
    def _sampler(self) -> Sampler:
        module = import_module(f"{__name__}.{self._module}")
        sampler: Sampler = getattr(module, self._name)(self._problem)
        return sampler
