"""What is drawn next, and when no more is."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import count

from snaketune.errors import BadKey
from snaketune.model.records import Draw
from snaketune.params import params_hash
from snaketune.policy.outcomes import Outcome
from snaketune.search.proposals import Proposal
from snaketune.tuning import stopping
from snaketune.tuning.budget import Budget
from snaketune.tuning.ranking import Ranking, Setting
from snaketune.tuning.sampler_feed import SamplerFeed
from snaketune.tuning.steering import origin_of

Chooser = Callable[[], Draw | None]
"""Makes a draw, or finds the space exhausted. It may be slow, and any thread may call it."""


class Drawing:
    """The part of the Tuner that says whether a trial is drawn, and where it comes from.

    A setting's missing repeats come first, then added settings, and then the sampler's.
    """

    def __init__(
        self,
        budget: Budget,
        outcomes: Mapping[int, Outcome],
        ranking: Ranking,
        sampler: SamplerFeed,
    ) -> None:
        self._budget = budget
        self._outcomes = outcomes
        self._ranking = ranking
        self._sampler = sampler
        self.counts: Counter[str] = Counter()
        """How many trials have each status."""
        self.first_numbers: list[int] = []
        """The numbers of the trials that this run starts with."""
        self.stop_reason: str | None = None
        """The rule of `search.stop` that held when a draw was last asked for."""
        self.is_exhausted = False
        self._time_spent: tuple[float, float] | None = None
        """What the records showed of the time budget, and when."""
        self._to_repeat: list[Setting] | None = None

    def restart_the_clock(self) -> None:
        """Count the time budget from the records again, since a pause with no job is free."""
        self._time_spent = None

    @property
    def has_more(self) -> bool:
        """Whether the budget and the space allow another draw."""
        return not self.is_exhausted and next(self._budget.free_numbers(), None) is not None

    @property
    def could_go_on(self) -> bool:
        """Whether the end of a pause would lead to another draw."""
        return self.has_more and (bool(self._budget.to_add) or not self.why_stop())

    def undrawn(self, now: float) -> list[int]:
        """Return the numbers still to draw, as far as the rules and the space allow.

        It also brings `is_exhausted` and `stop_reason` up to date.
        """
        budget = self._budget
        numbers = list(budget.free_numbers())
        if not numbers:
            return []
        is_stopped = bool(self._why_stop(now) or self.failure_streak())
        new = len(budget.to_add) if is_stopped else self._sampler.proposer.remaining(len(numbers))
        numbers = numbers[: budget.missing_repeats + budget.config.search.repeats * new]
        if not is_stopped:
            self.is_exhausted = not numbers
        return numbers

    def next_draw(self, now: float) -> Chooser | None:
        """Return what chooses the next trial, unless none is to be drawn now."""
        if not self.has_more:
            return None
        budget = self._budget
        number = next(budget.free_numbers())
        if short := budget.next_to_complete():
            seeds = [trial.draw.params["seed"] for trial in short.trials]
            return self._chooser(number, lambda: Proposal(short.params, "repeat"), seeds)
        if requests := budget.to_add:
            given = origin_of(requests[0]), budget.steering.added[requests[0]]
            return self._chooser(number, self._sampler.chooser(number, given))
        if self._why_stop(now) or self.began_badly or self.failure_streak():
            return None
        if seedless := self._next_to_repeat():
            return self._chooser(number, lambda: Proposal(seedless.params, "repeat"))
        return self._chooser(number, self._sampler.chooser(number))

    def refused_addition(self) -> tuple[int, str] | None:
        """Return the next request of `snaketune add` and its fault, if it cannot be drawn."""
        for request in self._budget.to_add[:1]:
            try:
                values = self._budget.steering.added[request]
                if not self._sampler.proposer.complete(origin_of(request), values):
                    return request, "it has run already, or the search rules it out."
            except BadKey as error:
                return request, str(error)
        return None

    def failure_streak(self) -> list[Outcome]:
        """Return the latest failures in a row, newest first, if they stop the drawing."""
        numbers = range(self._budget.highest, -1, -1)
        newest = (self._outcomes[number] for number in numbers if number in self._outcomes)
        failed = self.counts["failed"]
        done = self.counts["done"]
        return stopping.failure_streak(self._budget.config, newest, failed, done)

    @property
    def began_badly(self) -> bool:
        """Whether this run's first trials have all failed, and none in today's space succeeded."""
        first = [self._outcomes[n] for n in self.first_numbers if n in self._outcomes]
        return (
            0 < len(first) == self._budget.config.search.max_initial_failures
            and all(outcome.status == "failed" for outcome in first)
            and not any(s.in_space and s.succeeded for s in self._ranking.settings)
        )

    def why_stop(self, seconds: float | None = None) -> str | None:
        """Return the rule of `search.stop` that holds. The records give the time by default."""
        if self._ranking.lacking_repeats:
            return None
        outcomes = self._outcomes.values()
        return stopping.stop_reason(self._budget.config, self._ranking, outcomes, seconds)

    def _why_stop(self, now: float) -> str | None:
        """Return `why_stop` with the time budget counted up to `now`, and keep the answer."""
        if self._budget.config.search.stop.time and not self._time_spent:
            self._time_spent = stopping.busy_seconds(self._outcomes.values()), now
        seconds, since = self._time_spent or (0, now)
        self.stop_reason = self.why_stop(seconds + now - since)
        return self.stop_reason

    def _next_to_repeat(self) -> Setting | None:
        """Return the best setting that has only run without a seed."""
        if self._to_repeat is None:
            fits = self._budget.config.fits
            finished = (s for s in self._ranking.seedless if s.losses and s.is_feasible)
            candidates = (setting for setting in finished if fits(setting.params))
            self._to_repeat = sorted(candidates, key=lambda setting: setting.order, reverse=True)
        while self._to_repeat and not self._sampler.proposer.is_new(self._to_repeat[-1].params):
            self._to_repeat.pop()
        return self._to_repeat[-1] if self._to_repeat else None

    def _chooser(
        self, number: int, propose: Callable[[], Proposal | None], seeds: Iterable[object] = ()
    ) -> Chooser:
        """Return a chooser for the proposal. With repeats, it adds a seed not in `seeds`."""
        taken = list(seeds)
        has_seeds = self._budget.config.search.repeats > 1

        def choose() -> Draw | None:
            if (proposal := propose()) is None:
                return None
            params = proposal.params
            if has_seeds:
                params = {**params, "seed": next(seed for seed in count() if seed not in taken)}
            return Draw(number, params_hash(params), params, proposal.origin)

        return choose
