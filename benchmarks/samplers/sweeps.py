"""A sweep on a simulated clock, drawn by one of our samplers or by a library as it comes."""

import heapq
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from random import Random
from typing import Any

import hyperopt
import optuna
from rules import Rule

from snaketune.params import Params
from snaketune.search.curves import LossCurve
from snaketune.search.distributions import Range
from snaketune.search.pareto import Losses
from snaketune.search.proposals import Proposer
from snaketune.search.pruned_losses import estimates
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
    rule: Rule | None = None


class Snaketune:
    def __init__(self, problem: Problem, algorithm: str, seed: int) -> None:
        self._space = problem.space
        self._proposer = Proposer(problem, algorithm, seed)
        self._history: list[Observation] = []
        self._finished: list[tuple[float, LossCurve]] = []
        self._stopped: dict[int, LossCurve] = {}

    def ask(self) -> Params:
        found = estimates(self._finished, list(self._stopped.values()))
        for number, guess in zip(self._stopped, found, strict=True):
            losses = () if guess is None else (guess,)
            self._history[number] = Observation(self._history[number].point, "pruned", losses)
        proposal = self._proposer.propose(len(self._history), self._history)
        assert proposal, "the task has fewer settings than the sweep has trials"
        self._proposer.tell(*proposal)
        point = self._space.encode(proposal.params)
        assert point is not None
        self._history.append(Observation(point, "open"))
        return proposal.params

    def tell(self, number: int, losses: Losses, curve: LossCurve) -> None:
        """A curve without losses is that of a pruned trial."""
        point = self._history[number].point
        self._history[number] = Observation(point, "done" if losses else "failed", losses)
        if losses:
            self._finished.append((losses[0], curve))
        elif curve:
            self._stopped[number] = curve


class OptunaDefault:
    """One study with `TPESampler(seed=seed)` and Optuna's own distributions."""

    def __init__(self, problem: Problem, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._root = problem.space.root
        self._trials: list[optuna.Trial] = []
        self._study = optuna.create_study(
            directions=["minimize"] * problem.objectives,
            sampler=optuna.samplers.TPESampler(seed=seed),
        )

    def ask(self) -> Params:
        self._trials.append(self._study.ask())
        params: Params = _suggest(self._trials[-1], self._root, "")
        return params

    def tell(self, number: int, losses: Losses, curve: LossCurve) -> None:
        for step, value in curve:
            self._trials[number].report(value, int(step))
        if losses:
            self._study.tell(number, losses)
        elif curve:
            self._study.tell(number, state=optuna.trial.TrialState.PRUNED)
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

    def tell(self, number: int, losses: Losses, _: LossCurve) -> None:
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
    durations, errors = Random(seed), Random(f"errors/{seed}")
    running: list[tuple[float, int]] = []
    results: list[Losses] = []
    curves: list[LossCurve] = []
    now = 0.0
    for number in range(trials):
        if len(running) == parallel:
            now, ended = heapq.heappop(running)
            searcher.tell(ended, results[ended], curves[ended])
        losses = task.evaluate(searcher.ask())
        curve, passed = task.rule.judge(losses[0], curves, errors) if task.rule else ((), True)
        results.append(losses if passed else ())
        curves.append(curve)
        heapq.heappush(running, (now + durations.lognormvariate(0, 0.5), number))
    return results
