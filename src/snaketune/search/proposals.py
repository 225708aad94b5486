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
from snaketune.search.warm_start import openers

if TYPE_CHECKING:
    from snaketune.search.requirements import Requirement

_MODEL_TRIES, _RANDOM_TRIES = 4, 2000


def _digest(params: Params) -> int:
    return hash(identity(params))


class Proposal(NamedTuple):
    params: Params
    origin: str
    """The algorithm's name, or which entry of `initial` this is."""


class Proposer:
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
        self._openers = openers(self._space, problem.earlier)
        self._seen: set[int] = set()
        # A number that has been to the unit interval and back may differ in its last digit.
        self._exact: dict[tuple[str, float], float] = {}
        shared = {label for prefix in problem.shared for label in prefix}
        self._shared = [
            a for a in self._space.axes if a.label in shared and not a.distribution.size
        ]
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
        if self._shared and (point := self._space.encode(params)):
            flat = flatten(params)
            for axis in (axis for axis in self._shared if axis.label in point):
                self._exact.setdefault((axis.label, point[axis.label]), flat[axis.name])
        self._initial.pop(origin, None)

    def remaining(self, most: int) -> int:
        """How many new settings the space still holds, counted up to `most`."""
        if not self._can_walk or has_plenty(self._space, self._skip, most + len(self._seen)):
            return most
        try:
            return sum(1 for _ in islice(self._unseen_points(), most))
        except TooSparse:
            return most  # the draw that comes to that stretch will say so

    def propose(self, number: int, history: Sequence[Observation]) -> Proposal | None:
        """None once the space is exhausted."""
        for origin, entry in list(self._initial.items()):
            if proposal := self.complete(origin, entry):
                return proposal
            del self._initial[origin]
        rng = Random(f"{self._seed}/{number}")
        for point in self._openers:
            # Seeded alike for every number, so that what it leaves open is drawn only once.
            if self.is_new(opener := self._space.decode(point, Random(self._seed))):
                return Proposal(opener, self._algorithm)
        if self._sampler:
            for _ in range(_MODEL_TRIES):
                point = self._sampler.suggest(history, rng.getrandbits(31))
                fixed = {key[0]: self._exact[key] for key in point.items() if key in self._exact}
                if self.is_new(suggested := self._space.decode(point, rng, fixed)):
                    return Proposal(suggested, self._algorithm)
        params = None if self._algorithm == "grid" else self._random(rng, {})
        if params is None and self._can_walk:
            # The point is kept until it is told, in case the caller could not store it.
            if self._next_on_grid is None or not self.is_new(self._next_on_grid):
                self._next_on_grid = self._next_unseen()
            params = self._next_on_grid
        return None if params is None else Proposal(params, self._algorithm)

    def complete(self, origin: str, entry: Mapping[str, Any]) -> Proposal | None:
        """A new setting with these values, if there is one."""
        # Not seeded by the number, so that an entry passed over once is so after a resume too.
        params = self._random(Random(f"{self._seed}/{origin}"), pin(self._space, entry, ()))
        return Proposal(params, origin) if params else None

    @property
    def waiting(self) -> int:
        """How many entries of `initial` have yet to run."""
        return sum(bool(self.complete(*pair)) for pair in self._initial.items())

    def _random(self, rng: Random, fixed: Mapping[str, float]) -> Params | None:
        tries = _RANDOM_TRIES // 20 if self._space.finite else _RANDOM_TRIES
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
