"""How long one draw takes after a long sweep."""

import time
from dataclasses import replace
from random import Random
from typing import Any

from snaketune.search.proposals import Proposer
from snaketune.search.samplers.base import Observation, Problem
from snaketune.search.space import Point, Space
from snaketune.search.syntax import parse_space

IN_FLIGHT = 50
DRAWS = 5
TRIALS = 1000


def space_of(axes: int) -> Space:
    """Return continuous, stepped and categorical axes, and a choice with axes under it."""
    kinds = [{"loguniform": [1e-5, 1]}, {"randint": [1, 64]}, {"choice": list("abcde")}]
    raw: dict[str, Any] = {f"x{index}": kinds[index % 3] for index in range(axes - 3)}
    raw["solver"] = {"choice": [{"beta": {"uniform": [0, 1]}}, {"decay": {"uniform": [0, 1]}}]}
    return parse_space(raw)


def draw_seconds(algorithm: str, axes: int, objectives: int, extras: bool) -> list[float]:
    """Return the CPU time of a few draws after a long sweep, imports aside.

    A tenth of its trials failed. `extras` adds a constraint, shared stages and an earlier sweep.
    """
    space = space_of(axes)
    rng = Random(0)

    def point() -> Point:
        return space.encode(space.decode({}, rng)) or {}

    def finished(at: Point) -> Observation:
        centres = [(index + 1) / (objectives + 1) for index in range(objectives)]
        losses = [sum((x - centre) ** 2 for x in at.values()) + rng.random() for centre in centres]
        violations = (at["x0"] - 0.5,) if extras else ()
        return Observation(at, "done", tuple(losses), violations, costs=(3, 2, 1))

    history = [finished(point()) for _ in range(TRIALS)]
    history += [Observation(point(), "failed") for _ in range(TRIALS // 10)]
    rng.shuffle(history)
    history += [Observation(point(), "open") for _ in range(IN_FLIGHT)]
    problem = Problem(space, objectives, 2 * TRIALS, IN_FLIGHT)
    if extras:
        shared = [frozenset(["x0"]), frozenset(["x0", "x1"])]
        problem = replace(problem, shared=shared, earlier=[[finished(point()) for _ in range(200)]])
    proposer = Proposer(problem, algorithm, 0)
    # The first draws of a driver import the libraries and index the history.
    for number in range(4):
        proposer.tell(*proposer.propose(-number, history))
    seconds = []
    for number in range(1, DRAWS + 1):
        start = time.process_time()
        proposer.propose(number, history)
        seconds.append(time.process_time() - start)
    return seconds
