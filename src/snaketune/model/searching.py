"""The search that a config asks for, and the checks of `search:` against the space."""

from collections.abc import Sequence
from itertools import islice
from random import Random
from typing import TYPE_CHECKING, NamedTuple

from snaketune.errors import BadKey
from snaketune.model.pipeline import is_among
from snaketune.model.search import MAX_TRIALS
from snaketune.search.entries import Fixed, SkipRules, check_skip, matched_axes, pin
from snaketune.search.grid import count_points, grid_points
from snaketune.search.proposals import RAREST, Proposer
from snaketune.search.samplers.base import Observation, Problem

if TYPE_CHECKING:
    from snaketune.model.config import Config
    from snaketune.model.stages import Gate
    from snaketune.search.requirements import Requirement

_SAMPLES = 10 * RAREST


def count_settings(config: "Config", most: int) -> int:
    """How many a finite space allows, counted up to `most`."""
    return count_points(
        config.search_space, SkipRules(config.search.skip, requirements(config)), most
    )


def new_proposer(config: "Config", earlier: Sequence[Sequence[Observation]] = ()) -> Proposer:
    """One that knows of no trial yet."""
    search = config.search
    budget = config.total // search.repeats
    shared = [_deciding(config, names) for names in config.stages.shared.values()]
    problem = Problem(
        config.search_space,
        len(config.objective),
        budget,
        search.parallel,
        shared=shared,
        earlier=earlier,
    )
    return Proposer(
        problem, search.algorithm, search.seed, search.initial, search.skip, requirements(config)
    )


def _deciding(config: "Config", names: list[str]) -> frozenset[str]:
    """The labels of the axes in these parameters or groups, and of the choices above them."""
    space = config.search_space
    return frozenset(
        space.zipped.get(axis.label, axis.label)
        for axis in space.all_axes.values()
        if is_among(axis.name, names) or any(is_among(name, [axis.name]) for name in names)
    )


def requirements(config: "Config") -> list["Requirement"]:
    if not config.search.require:
        return []
    from snaketune.search.requirements import Requirement

    return [
        Requirement(text, config.search_space, ("search", "require", index))
        for index, text in enumerate(config.search.require)
    ]


def advice(config: "Config") -> list[str]:
    """What `check` suggests."""
    if "algorithm" in config.search.model_fields_set:
        return []
    return ["it draws by tpe. 'algorithm: auto' usually finds better settings in as many trials."]


class Direction(NamedTuple):
    metric: str
    sign: int
    """Turns the metric into a loss."""
    assumed: bool
    """Neither its own `mode` nor an objective's says so."""

    def __str__(self) -> str:
        return f"takes {'lower' if self.sign > 0 else 'higher'} {self.metric} to be better"


def pruning_direction(config: "Config") -> Direction:
    prune = config.search.prune
    metric = (prune and prune.metric) or config.objective[0].metric
    return _direction(config, metric, prune.mode if prune else None)


def gate_direction(config: "Config", gate: "Gate") -> Direction:
    if not gate.best_fraction or "mode" in gate.model_fields_set:
        return Direction(gate.metric, gate.sign, False)
    return _direction(config, gate.metric, None)


def _direction(config: "Config", metric: str, mode: str | None) -> Direction:
    mode = mode or {objective.metric: objective.mode for objective in config.objective}.get(metric)
    return Direction(metric, -1 if mode == "max" else 1, mode is None)


def pruned_by(config: "Config") -> tuple[str, int]:
    """The metric that pruning reads, and the sign that turns it into a loss."""
    return pruning_direction(config)[:2]


def check_search(config: "Config") -> None:
    search, space = config.search, config.search_space
    for index, entry in enumerate(search.skip):
        check_skip(space, entry, ("search", "skip", index))
    skip = SkipRules(search.skip)
    if space.finite and not count_points(space, skip, 1):
        raise BadKey(("search", "skip"), "it rules out every setting. Remove an entry.")
    rules = skip.on_axes(space)
    for index, entry in enumerate(search.initial):
        fixed = pin(space, entry, ("search", "initial", index))
        if any(matched_axes(rule, fixed) is not None for rule in rules):
            raise BadKey(("search", "initial", index), "search.skip rules it out. Drop one.")
    if search.require:
        _check_requirements(config)
    if search.learn_from and search.algorithm in ("random", "grid"):
        fix = "Set 'algorithm: auto', or remove it."
        raise BadKey(("search", "learn_from"), f"{search.algorithm} learns from no results. {fix}")
    if search.prune and search.prune.algorithm == "auto" and len(config.objective) > 1:
        problem = "auto stops what cannot be the best, and several objectives have no one best."
        raise BadKey(("search", "prune"), f"{problem} Use asha or median.")
    if search.repeats > 1 and "seed" in config.space:
        raise BadKey(("space", "seed"), "search.repeats sets 'seed' itself. Remove it here.")
    if search.algorithm == "grid":
        for axis in space.axes:
            if axis.distribution.size is None:
                fix = "Use choice, randint, quniform or qloguniform."
                raise BadKey(("space", axis.name), f"a grid must be finite. {fix}")
    elif search.trials is None:
        raise BadKey(("search", "trials"), "it is missing. Say how many, like 'trials: 50'.")
    if search.trials is None and config.total > MAX_TRIALS:
        fix = "Make it smaller, or set 'trials'."
        raise BadKey(("search",), f"the grid makes over {MAX_TRIALS:,} trials. {fix}")


def _check_requirements(config: "Config") -> None:
    """By sampling, as the draws will. Only a small finite space is gone through whole."""
    space, rng, path = config.search_space, Random(0), ("search", "require")
    rules = SkipRules(config.search.skip, requirements(config))

    def met(fixed: Fixed, enough: int) -> bool:
        settings = (space.decode({}, rng, fixed) for _ in range(_SAMPLES))
        allowed = (params for params in settings if not rules.matches(params))
        return len(list(islice(allowed, enough))) == enough

    for params in (space.decode({}, rng) for _ in range(200)):
        for requirement in rules.require:
            requirement.check(params)
    if not met({}, _SAMPLES // RAREST):
        if not space.finite or count_points(space, SkipRules(), _SAMPLES) == _SAMPLES:
            fix = "Narrow the space, or work one parameter out from the others in your script."
            raise BadKey(path, f"fewer than 1 in {RAREST:,} settings meet it. {fix}")
        if not any(not rules.matches(params) for params in grid_points(space)):
            raise BadKey(path, "no setting meets it. Loosen it, or widen the space.")
    for index, entry in enumerate(config.search.initial):
        if not met(pin(space, entry, ()), 1):
            raise BadKey(("search", "initial", index), "search.require rules it out. Drop one.")
