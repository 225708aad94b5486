"""The search algorithms, each imported only when it is used."""

from collections.abc import Sequence
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec

from snaketune.errors import SnaketuneError
from snaketune.search.samplers.base import Observation, Problem, Sampler
from snaketune.search.space import Point

__all__: list[str] = []

# Each algorithm's module, its class, and what it needs of the `optuna` extra.
_SAMPLERS = {
    "tpe": ("hyperopt_tpe", "HyperoptTpe", ()),
    "optuna-tpe": ("optuna_tpe", "OptunaTpe", ("optuna",)),
    "cmaes": ("cma_es", "CmaEs", ("cmaes", "optuna", "sklearn")),
    "gp": ("gp", "Gp", ("sklearn",)),
    "auto": ("auto", "Auto", ("cmaes", "optuna", "sklearn")),
}
_ON_PYPI = {"sklearn": "scikit-learn"}


def make_sampler(algorithm: str, problem: Problem) -> Sampler | None:
    """None for the algorithms that learn nothing from results."""
    if algorithm in ("random", "grid"):
        return None
    module, name, packages = _SAMPLERS[algorithm]
    if missing := [_ON_PYPI.get(each, each) for each in packages if find_spec(each) is None]:
        raise SnaketuneError(
            f"search.algorithm '{algorithm}' needs {' and '.join(missing)}. "
            "Run: pip install 'snaketune[optuna]'"
        )
    return _Deferred(module, name, problem)


class _Deferred:
    """A dry run or a check builds a sampler but never draws, and need not wait for its imports."""

    def __init__(self, module: str, name: str, problem: Problem) -> None:
        self._module, self._name, self._problem = module, name, problem

    def suggest(self, history: Sequence[Observation], seed: int) -> Point:
        return self._sampler.suggest(history, seed)

    @cached_property
    def _sampler(self) -> Sampler:
        module = import_module(f"{__name__}.{self._module}")
        sampler: Sampler = getattr(module, self._name)(self._problem)
        return sampler
