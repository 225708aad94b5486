"""The driver's picture of the sweep: every trial's outcome, and the next draw."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import count, islice
from typing import Any

from snaketune.clock import Clock
from snaketune.config.load import validate
from snaketune.driver import console
from snaketune.engine.adviser import Adviser
from snaketune.errors import BadKey
from snaketune.model.config import Config
from snaketune.model.ends import Verdict
from snaketune.model.records import KILLED, Draw, Request
from snaketune.params import params_hash
from snaketune.policy.node_health import Places
from snaketune.policy.outcomes import Outcome, outcome_of
from snaketune.store.index import line_of
from snaketune.store.shared import SharedRuns
from snaketune.store.tree import Tree
from snaketune.store.trial import StoredTrial
from snaketune.sweeps.view import View
from snaketune.tuning import stopping
from snaketune.tuning.ranking import Ranking, Setting
from snaketune.tuning.steering import Steering, changed, origin_of, steering_of


class Sweep:
    """It starts empty: opening.py fills it from the files."""

    def __init__(self, config: Config, raw: dict[str, Any], tree: Tree, clock: Clock) -> None:
        self.config, self.raw, self.tree, self.clock = config, raw, tree, clock
        self.stages = list(config.stages.by_name)
        self.outcomes: dict[int, Outcome] = {}
        self.lost: set[int] = set()
        """Numbers whose draw is damaged beyond repair. They are not drawn again."""
        self.ranking, self.places, self.steering = Ranking(config), Places(), Steering()
        self.shared = SharedRuns(tree, config)
        self.adviser = Adviser(config, tree, self.ranking)
        self.ended = self.expected = 0
        self.first_numbers: list[int] = []
        """Of the trials that this run starts with."""
        self.finished_stages: set[str] = set()
        """Those that a job of this run has finished."""
        self.stop_reason: str | None = None
        self.exhausted = self.began_badly = False
        self._lowest_free = self._highest = 0
        self._open: set[int] = set()
        self._counts: Counter[str] = Counter()
        self._origins: set[str] = set()
        self._budget: tuple[float, float] | None = None
        self._told_of_streak = False

    def trial(self, draw: Draw) -> StoredTrial:
        return self.tree.trial(draw, self.stages)

    def update(self, trial: StoredTrial, with_activity: bool = True) -> Outcome:
        activity = self.shared.activity(trial, self.clock.now()) if with_activity else None
        return self.take(outcome_of(trial.state, self.config, activity))

    def take(self, outcome: Outcome) -> Outcome:
        if before := self.outcomes.get(number := outcome.number):
            self._counts[before.status] -= 1
        self.outcomes[number], self._highest = outcome, max(self._highest, number)
        self._counts[outcome.status] += 1
        self._origins.add(outcome.draw.origin)
        self.adviser.history.changed(self.ranking.update(outcome))
        (self._open.add if outcome.is_open else self._open.discard)(number)
        self.ended = len(self.outcomes) - len(self._open)
        return outcome

    def fresh_view(self, numbers: Iterable[int] | None = None) -> View:
        """With these trials read again, or else all the open ones."""
        for number in list(self._open if numbers is None else numbers):
            self.update(self.trial(self.outcomes[number].draw))
        outcomes = [self.outcomes[number] for number in sorted(self.outcomes)]
        return View(self.config, self.raw, self.tree, outcomes, self.ranking, {}, self.steering)

    def reopen(self, number: int, retry: Verdict) -> list[int]:
        """The trial, and all that ended with it because a run that they share did."""
        asked, now = self.outcomes[number], self.clock.now()
        key = asked.keys.get(asked.stage) if asked.cause not in (KILLED, "gate") else None
        together = [
            own
            for own in (self.outcomes.values() if key else ())
            if (own.stage, own.keys.get(own.stage), own.cause) == (asked.stage, key, asked.cause)
        ]
        reopened = []
        for outcome in together or [asked]:
            trial = self.trial(outcome.draw)
            if stage := self.shared.outdated_stage(trial):
                trial.reopen(stage, "redo", now)
            elif trial.state.position.state != "open":
                source = self.shared.asking(trial, outcome.stage) if key else ""
                trial.close(outcome.stage, retry, now, source=source)
            self.tree.index.append([line_of(trial.state, 0)])
            reopened.append(trial)
        for trial in reopened:
            self.shared.reopen_for(trial, now)
            self.update(trial)
        return [trial.draw.number for trial in reopened]

    def keys_of(self, outcome: Outcome) -> list[tuple[str, str]]:
        return list(self.config.stages.keys_of(outcome.draw.params).items())

    def needs(self, stage: str, key: str) -> bool:
        """Whether an open trial has yet to get this shared run."""
        outcomes = (self.outcomes[number] for number in self._open)
        return any(own.keys.get(stage) == key and stage not in own.costs for own in outcomes)

    def steer(self) -> None:
        """By the requests that have been read."""
        steering = steering_of(self.tree.requests.all, self.raw)
        if steering.changes != self.steering.changes:
            self.config = validate(changed(self.raw, steering.changes), {})
            self.adviser.reconfigure(self.config)
        if self.steering.paused and not steering.paused:
            self._budget = None  # a pause with no job is free
        self.steering, self.exhausted = steering, False

    def misfits(self) -> list[Setting]:
        """Settings outside today's space. They stay in the table, and teach the search nothing."""
        return [setting for setting in self.ranking.settings if not setting.in_space]

    def undrawn(self) -> list[int]:
        """The numbers still to draw, as far as the rules and the space allow."""
        numbers, repeats = list(self._free_numbers()), self.config.search.repeats
        missing = sum(repeats - len(setting.trials) for setting in self.ranking.lacking_repeats)
        if numbers and (self._why_stop() or self.streak()):
            numbers = numbers[: missing + repeats * len(self._to_add())]
        elif numbers:
            numbers = numbers[: missing + repeats * self.adviser.proposer.remaining(len(numbers))]
            self.exhausted = not numbers
        self.expected = len(self.outcomes) + len(numbers)
        return numbers

    @property
    def has_more_to_draw(self) -> bool:
        return not self.exhausted and any(True for _ in islice(self._free_numbers(), 1))

    def streak(self) -> list[Outcome]:
        """The latest failures in a row, newest first, if they are enough to stop the drawing."""
        newest = (self.outcomes[n] for n in range(self._highest, -1, -1) if n in self.outcomes)
        return stopping.failure_streak(
            self.config, newest, self._counts["failed"], self._counts["done"]
        )

    def next_draw(self, say: Callable[[str], None]) -> Callable[[], Draw | None] | None:
        """What chooses the next trial, unless none is to be drawn now. Any thread may call it."""
        short = next(iter(self.ranking.lacking_repeats), None)
        given = None if short else self._next_to_add(say)
        if not self.has_more_to_draw:
            return None
        if not (given or short) and (self._why_stop() or self._looks_broken(say)):
            return None
        number = next(iter(self._free_numbers()))
        seeds = [o.draw.params.get("seed") for o in short.trials] if short else []
        advice = (
            (lambda: (short.params, "repeat")) if short else self.adviser.chooser(number, given)
        )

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
            setting = self.ranking.setting_of(self.update(self.trial(draw)))
            # The one that drew it may have been replaced meanwhile, by `snaketune set`.
            self.adviser.proposer.tell(setting.params, draw.origin)

    def _to_add(self) -> list[int]:
        return [n for n in self.steering.added if origin_of(n) not in self._origins]

    def _next_to_add(self, say: Callable[[str], None]) -> tuple[str, Mapping[str, Any]] | None:
        for request in self._to_add():
            given = origin_of(request), self.steering.added[request]
            try:
                if self.adviser.proposer.complete(*given):
                    return given
                problem = "it has run already, or the search rules it out."
            except BadKey as error:
                problem = str(error)
            say(f"Warning: the added setting {dict(given[1])} is dropped: {problem}")
            self.tree.requests.send(Request("undo", request=request))
            self.steer()
        return None

    def _free_numbers(self) -> Iterable[int]:
        while self._lowest_free in self.outcomes or self._lowest_free in self.lost:
            self._lowest_free += 1
        repeats, waiting = self.config.search.repeats, len(self._to_add())
        total = self.config.total + repeats * len(self.steering.added)
        if waiting or self.ranking.lacking_repeats:  # also if `trials` has been lowered
            missing = sum(repeats - len(own.trials) for own in self.ranking.lacking_repeats)
            total = max(total, len(self.outcomes) + len(self.lost) + missing + repeats * waiting)
        numbers = range(self._lowest_free, total)
        return (n for n in numbers if n not in self.outcomes and n not in self.lost)

    def _why_stop(self) -> str | None:
        rules, now = self.config.search.stop, self.clock.elapsed()
        if rules.gpu_hours:
            self.fresh_view()
        if rules.time and self._budget is None:
            self._budget = stopping.busy_seconds(self.outcomes.values()), now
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
        streak = self.streak()
        if streak and not self._told_of_streak and self._open:
            say(f"{len(streak)} trials in a row have failed: no more are drawn for now.")
            say(console.failure(streak[0], self.tree))
        self.began_badly, self._told_of_streak = broken, bool(streak)
        return broken or bool(streak)
