"""The driver's picture of the sweep: every trial's outcome, and the next draw."""

import threading
from functools import cached_property
from itertools import count
from pathlib import Path

from snaketune.config.load import Loaded
from snaketune.params import params_hash
from snaketune.policy.outcomes import Outcome, outcome_of
from snaketune.policy.ranking import Ranking, Setting
from snaketune.report.view import View
from snaketune.search.proposals import Proposer
from snaketune.search.samplers.base import Observation
from snaketune.store.tree import Tree
from snaketune.store.trial import Draw
from snaketune.sweep.history import History


class Sweep:
    """Reading it changes nothing on disk; only `draw` writes."""

    def __init__(self, loaded: Loaded) -> None:
        self.config, self._raw = loaded.config, loaded.raw
        self.tree = Tree(Path(self.config.tune_dir))
        self.stages = list(self.config.stages.by_name)
        self.scan = self.tree.scan()
        self.outcomes: dict[int, Outcome] = {}
        self.ranking = Ranking(self.config)
        self._lock = threading.RLock()
        self._history = History(self.config)
        for draw in self.scan.draws.values():
            self.refresh(draw)
        self._short = [s for s in self.ranking.settings if len(s.trials) < s.repeats]

    def refresh(self, draw: Draw) -> Outcome:
        with self._lock:
            outcome = outcome_of(self.tree.trial(draw, self.stages), self.config)
            self.outcomes[draw.number] = outcome
            self._history.changed(outcome, self.ranking.update(outcome))
            return outcome

    def view(self) -> View:
        with self._lock:
            outcomes = [self.outcomes[number] for number in sorted(self.outcomes)]
        return View(self.config, self._raw, self.tree, outcomes)

    @property
    def mid_setting(self) -> bool:
        """Whether a setting still lacks some of its repeats."""
        return bool(self._short)

    @cached_property
    def undrawn(self) -> list[int]:
        """The numbers still to draw, as far as the space has settings for them."""
        used = self.scan.draws.keys() | self.scan.lost.keys()
        numbers = [number for number in range(self.config.total) if number not in used]
        if not numbers:
            return []
        repeats = self.config.search.repeats
        missing = sum(repeats - len(setting.trials) for setting in self._short)
        return numbers[: missing + repeats * self._proposer.remaining(len(numbers))]

    def misfits(self) -> list[Setting]:
        """Settings outside today's space. They stay in the table, and teach the search nothing."""
        return [s for s in self.ranking.settings if self._history.point(s) is None]

    def draw(self, number: int) -> bool:
        """Give `number` its trial, unless it has one. False if the space is exhausted."""
        if number in self.outcomes:
            return True
        if self._short:
            params, origin = self._short[0].params, "repeat"
            seeds = [o.trial.draw.params.get("seed") for o in self._short[0].trials.values()]
        elif proposal := self._proposer.propose(number, self.observations):
            params, origin = proposal
            seeds = []
            self._proposer.tell(params, origin)
        else:
            return False
        if self.config.search.repeats > 1:
            params = {**params, "seed": next(seed for seed in count() if seed not in seeds)}
        draw = Draw(number, params_hash(params), params, origin)
        self.tree.add(draw, self.config.params_format)
        setting = self.ranking.setting_of(self.refresh(draw))
        self._short = [s for s in self._short or [setting] if len(s.trials) < s.repeats]
        return True

    @cached_property
    def _proposer(self) -> Proposer:
        proposer = self.config.new_proposer()
        for setting in self.ranking.settings:
            origin = setting.trials[min(setting.trials)].trial.draw.origin
            proposer.tell(setting.params, origin)
        return proposer

    def observations(self) -> list[Observation]:
        with self._lock:
            return self._history.observations()
