"""BBOB functions as tasks, shifted so that a loss is the regret, and harder kinds of them."""

from dataclasses import replace
from random import Random
from typing import Any

import ioh
from sweeps import Task

from snaketune.params import Params, identity
from snaketune.search.pareto import Losses

# BBOB counts a function as solved here. Without a floor, one easy function would decide a mean.
SOLVED = 1e-8


def bbob(function: int, instance: int, dimensions: int, mixed: bool = False) -> Task:
    """If `mixed`, every third axis is an integer, and every third a choice in no order."""
    problem = ioh.get_problem(function, instance, dimensions)
    space: dict[str, Any] = {}
    # A stepped axis is shifted so that one of its values is the optimum's.
    shifts = []
    for index, best in enumerate(problem.optimum.x.tolist()):
        kind = index % 3 if mixed else 0
        options = Random(index).sample([-4, -2, 0, 2, 4], 5)
        kinds = [{"uniform": [-5, 5]}, {"randint": [-5, 5]}, {"choice": options}]
        space[f"x{index}"] = kinds[kind]
        shifts.append(best - kind * round(best / kind) if kind else 0.0)

    def regret(params: Params) -> Losses:
        x = [params[name] + shift for name, shift in zip(space, shifts, strict=True)]
        return (max(problem(x) - problem.optimum.y, SOLVED),)

    return Task(f"f{function}", space, regret)


def failing(task: Task) -> Task:
    """Trials fail in a third of the space, and one in ten fails wherever it is."""

    def evaluate(params: Params) -> Losses:
        unlucky = Random(identity(params)).random() < 0.1
        return () if unlucky or params["x0"] + params["x1"] > 1.8 else task.evaluate(params)

    return replace(task, evaluate=evaluate)
