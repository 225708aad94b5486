"""The next setting to run: never one that ran before, never one that is skipped."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from random import Random
from typing import TYPE_CHECKING, Any, NamedTuple

from snaketune.params import Params, flatten, identity, params_hash
from snaketune.search.entries import SkipRules, pin
from snaketune.search.grid import RAREST, TooSparse, grid_points, has_plenty, is_slow_to_walk
from snaketune.search.samplers import make_sampler
from snaketune.search.samplers.base import Observation, Problem
from snaketune.search.space import Point
from snaketune.search.warm_start import first_points

if TYPE_CHECKING:
    from snaketune.search.requirements import Requirement

# How many draws are tried for a setting that is new and allowed.
_MODEL_TRIES = 4
_RANDOM_TRIES = 2000
_RANDOM_TRIES_IF_FINITE = 100  # fewer, since the grid is there to fall back on


def _digest(params: Params) -> int:
    return hash(identity(params))


class Proposal(NamedTuple):
    params: Params
    origin: str
    """The algorithm's name, or which entry of `initial` this is."""


class Proposer:
    """Chooses settings: first `initial`, then the warm start's, and then the sampler's."""

    def __init__(
        self,
        problem: Problem,
        algorithm: str,
        seed: int,
        initial: Sequence[Mapping[str, Any]] = (),
        skip: Sequence[Mapping[str, Any]] = (),
        require: Sequence["Requirement"] = (),
    ) -> None:
        self._space = problem.space
        self._algorithm = algorithm
        self._seed = seed
        self._skip = SkipRules(skip, require)
        self._can_walk = self._space.finite and (
            algorithm == "grid" or not is_slow_to_walk(self._space, self._skip)
        )
        """Whether the grid is there to fall back on, when random draws find nothing new."""
        problem = replace(problem, allows=self._allows)
        self._sampler = make_sampler(algorithm, problem) if self._space.axes else None
        self._first_points = first_points(self._space, problem.earlier)
        self._seen: set[int] = set()
        # A number that has been to the unit interval and back may differ in its last digit.
        self._exact: dict[tuple[str, float], float] = {}
        shared = {label for prefix in problem.shared for label in prefix}
        self._shared_axes = [
            axis for axis in self._space.axes if axis.label in shared and not axis.distribution.size
        ]
        """The continuous axes of shared stages. Trials share only if their values are exact."""
        self._grid = self._unseen_points()
        self._next_on_grid: Params | None = None
        self._initial: dict[str, Mapping[str, Any]] = {}
        # Named by content, so that editing the list neither repeats an entry nor drops one.
        copies: Counter[str] = Counter()
        for entry in initial:
            name = params_hash(entry)[:12]
            copies[name] += 1
            self._initial[f"initial-{name}-{copies[name]}"] = entry

    def tell(self, params: Params, origin: str) -> None:
        """Note a setting that the sweep already has."""
        self._seen.add(_digest(params))
        if self._shared_axes and (point := self._space.encode(params)):
            flat = flatten(params)
            for axis in self._shared_axes:
                if axis.label in point:
                    self._exact.setdefault((axis.label, point[axis.label]), flat[axis.name])
        self._initial.pop(origin, None)

    def remaining(self, most: int) -> int:
        """Return how many new settings the space still holds, counted up to `most`."""
        if not self._can_walk or has_plenty(self._space, self._skip, most + len(self._seen)):
            return most
        try:
            return sum(1 for _ in islice(self._unseen_points(), most))
        except TooSparse:
            return most  # the draw that comes to that stretch will say so

    def propose(self, number: int, history: Sequence[Observation]) -> Proposal | None:
        """Return the setting for this trial number, or None once the space is exhausted."""
        for origin, entry in list(self._initial.items()):
            if proposal := self.complete(origin, entry):
                return proposal
            del self._initial[origin]
        rng = Random(f"{self._seed}/{number}")
        params = self._from_warm_start()
        if params is None:
            params = self._from_sampler(history, rng)
        if params is None and self._algorithm != "grid":
            params = self._random(rng, {})
        if params is None and self._can_walk:
            params = self._from_grid()
        return None if params is None else Proposal(params, self._algorithm)

    def complete(self, origin: str, entry: Mapping[str, Any]) -> Proposal | None:
        """Return a new setting with these values and the rest drawn, if there is one."""
        # Not seeded by the number, so that an entry passed over once is so after a resume too.
        params = self._random(Random(f"{self._seed}/{origin}"), pin(self._space, entry, ()))
        return Proposal(params, origin) if params else None

    @property
    def waiting(self) -> int:
        """How many entries of `initial` have yet to run."""
        return sum(bool(self.complete(*pair)) for pair in self._initial.items())

    def _from_warm_start(self) -> Params | None:
        for point in self._first_points:
            # Seeded alike for every number, so that what it leaves open is drawn only once.
            params = self._space.decode(point, Random(self._seed))
            if self.is_new(params):
                return params
        return None

    def _from_sampler(self, history: Sequence[Observation], rng: Random) -> Params | None:
        if not self._sampler:
            return None
        for _ in range(_MODEL_TRIES):
            point = self._sampler.suggest(history, rng.getrandbits(31))
            fixed = {
                label: self._exact[label, position]
                for label, position in point.items()
                if (label, position) in self._exact
            }
            params = self._space.decode(point, rng, fixed)
            if self.is_new(params):
                return params
        return None

    def _from_grid(self) -> Params | None:
        # The point is kept until it is told, in case the caller could not store it.
        if self._next_on_grid is None or not self.is_new(self._next_on_grid):
            self._next_on_grid = self._next_unseen()
        return self._next_on_grid

    def _random(self, rng: Random, fixed: Mapping[str, float]) -> Params | None:
        tries = _RANDOM_TRIES_IF_FINITE if self._space.finite else _RANDOM_TRIES
        if self._skip.require:
            tries = RAREST * (2 if self._can_walk else 50)
        draws = (self._space.decode({}, rng, fixed) for _ in range(tries))
        return next(filter(self.is_new, draws), None)

    def _next_unseen(self) -> Params | None:
        try:
            return next(self._grid, None)
        except TooSparse:
            self._grid = self._unseen_points()  # or the next call would find the space exhausted
            raise

    def _unseen_points(self) -> Iterator[Params]:
        # Options of a choice may overlap, and then the grid holds one setting twice.
        given: set[int] = set()
        for params in grid_points(self._space, self._skip):
            key = _digest(params)
            if key not in self._seen and key not in given:
                given.add(key)
                yield params

    def _allows(self, point: Point) -> bool:
        # A long history no longer holds every setting that has run.
        return self.is_new(self._space.decode(point, Random(0)))

    def is_new(self, params: Params) -> bool:
        """Return whether this setting has yet to run, and is not ruled out."""
        return _digest(params) not in self._seen and not self._skip.matches(params)
