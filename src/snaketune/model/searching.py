"""The search that a config asks for, and the checks of `search:` against the space."""

from typing import TYPE_CHECKING

from snaketune.errors import BadKey
from snaketune.model.search import MAX_TRIALS
from snaketune.search.entries import SkipRules, check_skip, matched_axes, pin
from snaketune.search.grid import count_points
from snaketune.search.proposals import Proposer
from snaketune.search.samplers.base import Problem

if TYPE_CHECKING:
    from snaketune.model.config import Config


def count_settings(config: "Config", most: int) -> int:
    """How many a finite space allows, counted up to `most`."""
    return count_points(config.search_space, SkipRules(config.search.skip), most)


def new_proposer(config: "Config") -> Proposer:
    """One that knows of no trial yet."""
    search = config.search
    budget = config.total // search.repeats
    problem = Problem(config.search_space, len(config.objective), budget, search.parallel)
    return Proposer(problem, search.algorithm, search.seed, search.initial, search.skip)


def pruned_by(config: "Config") -> tuple[str, int]:
    """The metric that pruning reads, and the sign that turns it into a loss."""
    prune = config.search.prune
    metric = (prune and prune.metric) or config.objective[0].metric
    modes = {objective.metric: objective.mode for objective in config.objective}
    return metric, -1 if ((prune and prune.mode) or modes.get(metric)) == "max" else 1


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
    if search.repeats > 1 and "seed" in config.space:
        raise BadKey(("space", "seed"), "search.repeats sets 'seed' itconfig. Remove it here.")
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
