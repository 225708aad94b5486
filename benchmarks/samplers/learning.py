"""What `learn_from` gains from a related sweep, and loses to an unrelated one."""

from dataclasses import replace
from random import Random

import numpy as np
from ours import Snaketune
from sweeps import sweep
from tasks import Task, Training

from snaketune.params import Params
from snaketune.search.syntax import parse_space

TRIALS = 32


def shorter(task: Task) -> Task:
    """Return the same task with each training stopped at a quarter of its epochs."""

    def train(params: Params) -> Training:
        loss = task.train(params).curve[12]
        return Training(loss, [loss])

    return replace(task, train=train)


def scrambled(task: Task, seed: int) -> Task:
    """Return a task that is as smooth, but unrelated.

    Each parameter plays the part of another, and half of them run backwards.
    """
    space = parse_space(task.space)
    rng = Random(seed)
    labels = [axis.label for axis in space.axes]
    roles = [(label, rng.random() < 0.5) for label in rng.sample(labels, len(labels))]

    def train(params: Params) -> Training:
        point = space.encode(params)
        moved = {
            new: abs(flip - point[old]) for new, (old, flip) in zip(labels, roles, strict=True)
        }
        return task.train(space.decode(moved, rng))

    return replace(task, train=train)


def regrets(task: Task, other: Task, source: str, seed: int) -> list[float]:
    """Return the best regret after each trial, having learnt from a sweep of as many trials."""
    earlier = []
    if source != "none":
        sources = {
            "shorter": shorter(task),
            "other-data": other,
            "unrelated": scrambled(task, seed),
        }
        old = replace(sources[source], budget=TRIALS)
        teacher = Snaketune(old, -seed - 1, algorithm="auto")
        sweep(old, teacher)
        earlier = [teacher.history.observations()]
    longer = replace(task, budget=TRIALS)
    results = sweep(longer, Snaketune(longer, seed, earlier, algorithm="auto"))
    return np.minimum.accumulate([task.regret(loss) for _, loss in results]).tolist()
