"""A sweep on a simulated clock, drawn by one of our samplers or by a library as it comes."""

import heapq
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from random import Random
from typing import Any

import hyperopt
import optuna

from snaketune.params import Params
from snaketune.search.distributions import Range
from snaketune.search.pareto import Losses
from snaketune.search.proposals import Proposer
from snaketune.search.samplers.base import Observation, Problem
from snaketune.search.space import Choice, Constant, Group, Node, member_label, option_label
from snaketune.search.syntax import parse_space


@dataclass(frozen=True)
class Task:
    name: str
    space: Mapping[str, Any]
    evaluate: Callable[[Params], Losses]
    """Returns no losses for a trial that fails."""
    objectives: int = 1


class Snaketune:
    def __init__(self, problem: Problem, algorithm: str, seed: int) -> None:
        self._space = problem.space
        self._proposer = Proposer(problem, algorithm, seed)
        self._history: list[Observation] = []

    def ask(self) -> Params:
        proposal = self._proposer.propose(len(self._history), lambda: self._history)
        assert proposal, "the task has fewer settings than the sweep has trials"
        self._proposer.tell(*proposal)
        point = self._space.encode(proposal.params)
        assert point is not None
        self._history.append(Observation(point, "open"))
        return proposal.params

    def tell(self, number: int, losses: Losses) -> None:
        point = self._history[number].point
        self._history[number] = Observation(point, "done" if losses else "failed", losses)


class OptunaDefault:
    """One study with `TPESampler(seed=seed)` and Optuna's own distributions."""

    def __init__(self, problem: Problem, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._root = problem.space.root
        self._study = optuna.create_study(
            directions=["minimize"] * problem.objectives,
            sampler=optuna.samplers.TPESampler(seed=seed),
        )

    def ask(self) -> Params:
        params: Params = _suggest(self._study.ask(), self._root, "")
        return params

    def tell(self, number: int, losses: Losses) -> None:
        if losses:
            self._study.tell(number, losses)
        else:
            self._study.tell(number, state=optuna.trial.TrialState.FAIL)


def _suggest(trial: optuna.Trial, node: Node, label: str) -> Any:
    if isinstance(node, Constant):
        return node.value
    if isinstance(node, Group):
        return {k: _suggest(trial, v, member_label(label, k)) for k, v in node.members.items()}
    if isinstance(node, Choice):
        index = trial.suggest_categorical(label, range(node.size))
        return _suggest(trial, node.options[index], option_label(label, index))
    assert isinstance(node, Range)
    if node.integer:
        step = int(node.step or 1)
        return trial.suggest_int(label, int(node.low), int(node.high), step=step, log=node.log)
    return trial.suggest_float(label, node.low, node.high, step=node.step, log=node.log)


class HyperoptDefault:
    """One `Trials` object and `tpe.suggest` with its defaults, for spaces of `uniform` alone."""

    def __init__(self, problem: Problem, seed: int) -> None:
        space = {}
        for axis in problem.space.axes:
            kind = axis.distribution
            if not isinstance(kind, Range) or kind.log or kind.step:
                raise SystemExit("hyperopt-default takes uniform axes alone: leave this suite out.")
            space[axis.label] = hyperopt.hp.uniform(axis.label, kind.low, kind.high)
        self._domain = hyperopt.Domain(lambda _: 0.0, space)
        self._trials = hyperopt.Trials()
        self._rng = Random(seed)

    def ask(self) -> Params:
        trials, seed = self._trials, self._rng.getrandbits(31)
        (drawn,) = hyperopt.tpe.suggest(trials.new_trial_ids(1), self._domain, trials, seed)
        trials.insert_trial_doc(drawn)
        trials.refresh()
        return {label: float(values[0]) for label, values in drawn["misc"]["vals"].items()}

    def tell(self, number: int, losses: Losses) -> None:
        result = {"status": "ok", "loss": losses[0]} if losses else {"status": "fail"}
        self._trials.trials[number].update(state=hyperopt.JOB_STATE_DONE, result=result)


PEERS = {"optuna-default": OptunaDefault, "hyperopt-default": HyperoptDefault}


def sweep(task: Task, algorithm: str, trials: int, parallel: int, seed: int) -> list[Losses]:
    """Every trial's losses. Trials take uneven times, and each end frees a slot for a draw."""
    problem = Problem(parse_space(task.space), task.objectives, trials, parallel)
    searcher = (
        PEERS[algorithm](problem, seed)
        if algorithm in PEERS
        else Snaketune(problem, algorithm, seed)
    )
    durations = Random(seed)
    running: list[tuple[float, int]] = []
    results: list[Losses] = []
    now = 0.0
    for number in range(trials):
        if len(running) == parallel:
            now, ended = heapq.heappop(running)
            searcher.tell(ended, results[ended])
        results.append(task.evaluate(searcher.ask()))
        heapq.heappush(running, (now + durations.lognormvariate(0, 0.5), number))
    return results
