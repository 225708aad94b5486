"""What sharing stages saves. The results are recorded, and the split into stages is made up."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sweeps import WORKERS
from tasks import Task

from snaketune.search.proposals import Proposer
from snaketune.search.samplers.base import Observation, Problem
from snaketune.search.syntax import parse_space

TRIALS = 40
MOST_TRIALS = 80

# For each task, its shared stages: the parameters that each adds, and its share of a trial's cost.
PIPELINES = {
    "167168": [("max_units num_layers", 0.5)],
    "168329": [("batch_size", 0.3), ("max_dropout", 0.3)],
    "189862": [("weight_decay momentum", 0.7)],
    "167104": [("max_units", 0.4), ("learning_rate", 0.4)],
    "189905": [("weight_decay", 0.35), ("num_layers", 0.25), ("max_dropout", 0.25)],
    "126025": [("batch_size max_dropout max_units", 0.9)],
}


class Trace(NamedTuple):
    """After each draw: the compute of all draws so far, in unshared trials, and their regret."""

    compute: Sequence[float]
    regret: Sequence[float]


def trace(task: Task, shares: bool, seed: int) -> Trace:
    space = parse_space(task.space)
    stages = PIPELINES[task.name]
    costs = (*(cost for _, cost in stages), 1 - sum(cost for _, cost in stages))
    names: list[list[str]] = []  # for each stage, its parameters and those of the earlier stages
    so_far: list[str] = []
    for added, _ in stages:
        so_far = so_far + added.split()
        names.append(so_far)
    shared = [frozenset(uses) for uses in names] if shares else []
    proposer = Proposer(Problem(space, 1, TRIALS, WORKERS, shared=shared), "auto", seed)
    history: list[Observation] = []
    running: list[tuple[float, int]] = []
    ready: dict[tuple[float, ...], float] = {}
    now = 0.0
    spent = []
    losses = []
    while len(history) < MOST_TRIALS and sum(spent) < TRIALS - 1e-6:
        if len(running) == WORKERS:
            now, ended = heapq.heappop(running)
            history[ended] = Observation(history[ended].point, "done", (losses[ended],), (), costs)
        params, origin = proposer.propose(len(history), history)
        proposer.tell(params, origin)
        end = now
        paid = costs[-1]
        for uses, cost in zip(names, costs, strict=False):
            key = tuple(params[name] for name in uses)
            if not shares or key not in ready:
                ready[key] = end + cost
                paid += cost
            end = max(end, ready[key])
        heapq.heappush(running, (end + costs[-1], len(history)))
        history.append(Observation(space.encode(params), "open"))
        spent.append(paid)
        losses.append(task.train(params).loss)
    regrets = np.minimum.accumulate([task.regret(loss) for loss in losses])
    return Trace(np.cumsum(spent).tolist(), regrets.tolist())


def compute_ratio(plain: Sequence[Trace], shared: Sequence[Trace]) -> float:
    """Return the share of the plain sweeps' compute that gives equal regret, at most 1."""
    goal = np.mean([regret[-1] for _, regret in plain])
    grid = np.arange(1, TRIALS, 0.1)
    curves = [
        np.array(regret)[np.searchsorted(compute, grid + 1e-6) - 1] for compute, regret in shared
    ]
    return min(grid[np.mean(curves, axis=0) <= goal], default=TRIALS) / TRIALS
