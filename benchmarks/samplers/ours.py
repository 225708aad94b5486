"""snaketune's sampler, history and pruning rule, fed as the engine feeds them but without files."""

from collections.abc import Sequence
from typing import Any

from tasks import Task

from snaketune.config.load import from_mapping
from snaketune.model.records import Draw
from snaketune.model.searching import new_proposer
from snaketune.params import Params
from snaketune.policy.outcomes import Outcome
from snaketune.search.curves import LossCurve
from snaketune.search.samplers.base import Observation
from snaketune.tuning.history import History
from snaketune.tuning.pruning import Progress, Pruning, progress_of
from snaketune.tuning.ranking import Ranking


class Snaketune:
    def __init__(
        self, task: Task, seed: int, earlier: Sequence[Sequence[Observation]] = (), **search: Any
    ) -> None:
        raw = {
            "objective": {"metric": "loss", "mode": "min"},
            "search": {"trials": task.budget, "parallel": 4, "seed": seed, **search},
            "space": task.space,
            "stages": {"train": {"command": "true"}},
        }
        config = from_mapping(raw).config
        self._rule, self._ranking = config.search.prune, Ranking(config)
        self._proposer = new_proposer(config, earlier)
        self._pruning = Pruning(config, self._rule) if self._rule else None
        self.history = History(config, self._forecasts)
        self._draws: list[Draw] = []
        self._points: list[list[tuple[float, float]]] = []
        self._progress: list[Progress] = []

    def ask(self) -> Params | None:
        number = len(self._draws)
        if not (proposal := self._proposer.propose(number, self.history.observations())):
            return None
        self._proposer.tell(*proposal)
        self._draws.append(Draw(number, "", *proposal))
        self._points.append([])
        self._progress.append(Progress())
        self._update(number, "running")
        return proposal.params

    def stops(self, number: int, step: int, value: float) -> bool:
        if not self._pruning:
            return False
        self._report(number, step, value)
        best = self._ranking.best
        if stop := bool(
            self._pruning.why_pruned(number, {best.first.number: best.losses[0]} if best else {})
        ):
            self._update(number, "pruned")
        return stop

    def finish(self, number: int, step: int, value: float, loss: float) -> None:
        if self._pruning:
            self._report(number, step, value)
            self._pruning.finish(number, loss)
        self._update(number, "done", losses=(loss,))

    def _forecasts(self, outcome: Outcome, stage: str) -> LossCurve:
        if outcome.is_open:
            return self._pruning.outlook(outcome.number) if self._points[outcome.number] else ()
        return self._progress[outcome.number].forecasts

    def _report(self, number: int, step: int, value: float) -> None:
        self._points[number].append((step, value))
        self._progress[number] = progress_of(self._rule, self._points[number])
        self._pruning.see(number, self._progress[number])

    def _update(self, number: int, status: str, **rest: Any) -> None:
        outcome = Outcome(self._draws[number], status, "train", {}, **rest)
        self.history.changed(self._ranking.update(outcome))
