"""The driver's picture of the sweep: every trial's outcome, and the next draw."""

from collections.abc import Callable, Iterable
from itertools import count, islice
from typing import Any

from snaketune.clock import Clock
from snaketune.engine import console
from snaketune.engine.adviser import Adviser
from snaketune.model.config import Config
from snaketune.model.records import Draw
from snaketune.params import params_hash
from snaketune.policy import stopping
from snaketune.policy.outcomes import Outcome, outcome_of
from snaketune.policy.ranking import Ranking, Setting
from snaketune.report.view import View
from snaketune.store.tree import Tree
from snaketune.store.trial import StoredTrial


class Sweep:
    """It starts empty: opening.py fills it from the files. Only `add` writes."""

    def __init__(self, config: Config, raw: dict[str, Any], tree: Tree, clock: Clock) -> None:
        self.config, self.raw, self.tree, self.clock = config, raw, tree, clock
        self.stages = list(config.stages.by_name)
        self.outcomes: dict[int, Outcome] = {}
        self.lost: set[int] = set()
        """Numbers whose draw is damaged beyond repair. They are not drawn again."""
        self.ranking = Ranking(config)
        self.adviser = Adviser(config, tree, self.ranking)
        self.ended = self.expected = 0
        self.first_numbers: list[int] = []
        """Of the trials that this run starts with."""
        self.stop_reason: str | None = None
        self.exhausted = self.began_badly = False
        self._lowest_free = 0
        self._open: set[int] = set()
        self._budget: tuple[float, float] | None = None

    def trial(self, draw: Draw) -> StoredTrial:
        return self.tree.trial(draw, self.stages)

    def update(self, trial: StoredTrial, with_activity: bool = True) -> Outcome:
        activity = trial.activity(self.clock.now()) if with_activity else None
        outcome = self.outcomes[trial.draw.number] = outcome_of(trial.state, self.config, activity)
        self.adviser.history.changed(self.ranking.update(outcome))
        (self._open.add if outcome.is_open else self._open.discard)(outcome.number)
        self.ended = len(self.outcomes) - len(self._open)
        return outcome

    def fresh_view(self, numbers: Iterable[int] | None = None) -> View:
        """With these trials read again, or else all the open ones."""
        for number in list(self._open if numbers is None else numbers):
            self.update(self.trial(self.outcomes[number].draw))
        outcomes = [self.outcomes[number] for number in sorted(self.outcomes)]
        return View(self.config, self.raw, self.tree, outcomes, self.ranking)

    def misfits(self) -> list[Setting]:
        """Settings outside today's space. They stay in the table, and teach the search nothing."""
        return [s for s in self.ranking.settings if not self.config.fits(s.params)]

    def undrawn(self) -> list[int]:
        """The numbers still to draw, as far as the rules and the space allow."""
        numbers = list(self._free_numbers())
        if not numbers or self._why_stop():
            return []
        repeats = self.config.search.repeats
        missing = sum(repeats - len(setting.trials) for setting in self.ranking.lacking_repeats)
        most = missing + repeats * self.adviser.proposer.remaining(len(numbers))
        self.exhausted = most == 0
        return numbers[:most]

    @property
    def has_more_to_draw(self) -> bool:
        return not self.exhausted and any(True for _ in islice(self._free_numbers(), 1))

    def next_draw(self, say: Callable[[str], None]) -> Callable[[], Draw | None] | None:
        """What chooses the next trial, unless none is to be drawn now. Any thread may call it."""
        if not self.has_more_to_draw or self._why_stop() or self._looks_broken(say):
            return None
        number = next(iter(self._free_numbers()))
        short = next(iter(self.ranking.lacking_repeats), None)
        seeds = [o.draw.params.get("seed") for o in short.trials.values()] if short else []
        advice = self.adviser.chooser(number) if not short else lambda: (short.params, "repeat")

        def choose() -> Draw | None:
            if (chosen := advice()) is None:
                return None
            params, origin = chosen
            if self.config.search.repeats > 1:
                params = {**params, "seed": next(seed for seed in count() if seed not in seeds)}
            return Draw(number, params_hash(params), params, origin)

        return choose

    def add(self, draw: Draw | None) -> None:
        self.exhausted = draw is None
        if draw:
            self.tree.add(draw, self.config.params_format)
            self.update(self.trial(draw))

    def _free_numbers(self) -> Iterable[int]:
        while self._lowest_free in self.outcomes or self._lowest_free in self.lost:
            self._lowest_free += 1
        numbers = range(self._lowest_free, self.config.total)
        return (n for n in numbers if n not in self.outcomes and n not in self.lost)

    def _why_stop(self) -> str | None:
        rules, now = self.config.search.stop, self.clock.elapsed()
        if rules.time and self._budget is None:
            self._budget = stopping.busy_seconds(self.outcomes.values()), now
        if rules.gpu_hours:
            self.fresh_view()
        spent = self._budget[0] + now - self._budget[1] if self._budget else None
        outcomes = self.outcomes.values()
        self.stop_reason = stopping.stop_reason(self.config, self.ranking, outcomes, spent)
        return self.stop_reason

    def _looks_broken(self, say: Callable[[str], None]) -> bool:
        first = [self.outcomes[n] for n in self.first_numbers if n in self.outcomes]
        limit = self.config.search.max_initial_failures
        broken = stopping.began_badly(first, limit, self.outcomes.values())
        if broken and not self.began_badly and self._open:
            say(f"The first {limit} trials failed: no more are drawn unless one succeeds.")
            say(console.failure(first[-1], self.tree))
        self.began_badly = broken
        return broken
