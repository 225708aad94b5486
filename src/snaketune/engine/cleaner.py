"""Deletes the flows and large files of ended trials outside the top, by command or as they end."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from snaketune.engine.sweep import Sweep
from snaketune.errors import SnaketuneError
from snaketune.model.config import Config
from snaketune.policy.plan import Start
from snaketune.policy.position import Trial
from snaketune.store import cleaning
from snaketune.store.cleaning import Doomed
from snaketune.store.trial import StoredTrial
from snaketune.tuning.keeping import dispensable

_SECONDS_A_LOOK = 0.05


class Cleaning(NamedTuple):
    trial: StoredTrial
    state: Trial
    """As it was when its files were listed."""
    doomed: Doomed


def plan_cleaning(trial: StoredTrial, config: Config, patterns: Sequence[str]) -> Cleaning | None:
    """None if there is nothing to delete, or if the trial has been given more to do."""
    state, stages = trial.state, config.stages
    if state.live or state.position.state == "open":
        return None
    doomed = cleaning.doomed_in(trial.folder, stages, patterns)
    if not (doomed.flows or doomed.matches) or trial.emptied_stages(stages.results_stage, 0):
        return None
    return Cleaning(trial, state, doomed)


def carry_out(plan: Cleaning, config: Config) -> Iterator[None]:
    """One file at each step, and none if the trial has been reopened since the plan."""
    if plan.trial.reread() == plan.state:
        cleaning.record(plan.trial.folder, plan.state.position, config.stages, plan.doomed)
        plan.trial.folder.note(plan.state.position.stage, "cleaned: see " + cleaning.CLEANED)
        yield from cleaning.delete(plan.trial.folder, plan.doomed.paths)


def refusal(trial: StoredTrial, stage: str) -> str | None:
    why = cleaning.why_not_again(trial.folder, trial.state.position, stage)
    return why and f"Trial {trial.draw.number} cannot run '{stage}' again: {why}."


def refuse_cleaned(sweep: Sweep, starts: Mapping[int, Start]) -> None:
    """Before any trial is touched, since a redo of only some would mix old results with new."""
    redos = ((sweep.outcomes[n].draw, start.stage) for n, start in starts.items() if start.redo)
    if found := [why for draw, stage in redos if (why := refusal(sweep.trial(draw), stage))]:
        others = f" The same holds for {len(found) - 1} more." if found[1:] else ""
        raise SnaketuneError(f"{found[0]}{others} Nothing was changed.")


class Cleaner:
    """A step of the engine. It works a little at a time, since a trial may have many files."""

    def __init__(self, sweep: Sweep, say: Callable[[str], None]) -> None:
        self._sweep, self._say = sweep, say
        self._has_begun = False
        self._ended = -1
        self._waiting: list[int] = []
        self._seen: dict[int, object] = {}
        self._work: tuple[int, Iterator[None]] | None = None
        self._next_choice = 0.0

    def begin(self) -> None:
        """Once forced trials are open again. Until then they look as if they had ended."""
        if rule := self._sweep.config.clean:
            cleaning.check_patterns(rule.delete)
            self._has_begun = True

    def stop(self) -> None:
        self._has_begun = False

    @property
    def is_busy(self) -> bool:
        has_work = self._work or self._waiting or self._ended != self._sweep.ended
        return self._has_begun and bool(has_work)

    def look(self) -> None:
        if not self.is_busy:
            return
        clock = self._sweep.clock
        began = clock.elapsed()
        if self._ended != self._sweep.ended and began >= self._next_choice:
            self._choose()
            self._next_choice = began + 20 * (clock.elapsed() - began)
        while (self._work or self._waiting) and clock.elapsed() < began + _SECONDS_A_LOOK:
            number, steps = self._work = self._work or self._start(self._waiting.pop())
            try:
                if self._sweep.outcomes[number].is_open:
                    raise StopIteration
                next(steps)
            except StopIteration:
                self._work = None
            except (OSError, SnaketuneError) as error:
                self._say(f"Warning: trial {number} is not cleaned yet: {error}")
                self._work = self._seen[number] = None

    def _choose(self) -> None:
        sweep, rule = self._sweep, self._sweep.config.clean
        assert rule
        self._ended = sweep.ended
        # While nothing succeeds, a script may be broken, and `retry` will need the files.
        newest = max((n for n, o in sweep.outcomes.items() if o.status == "done"), default=-1)
        is_raced = any(spec.race for spec in sweep.config.stages.fan_outs.values())
        keep_top = max(rule.keep_top, int(is_raced))  # a race needs the flows of the best
        self._waiting = [
            outcome.number
            for outcome in dispensable(sweep.ranking, keep_top, bool(sweep.config.objective[1:]))
            if self._seen.get(outcome.number) != outcome.spans
            if outcome.status != "failed" or outcome.number < newest
        ]

    def _start(self, number: int) -> tuple[int, Iterator[None]]:
        sweep, outcome = self._sweep, self._sweep.outcomes[number]
        self._seen[number] = outcome.spans

        def steps() -> Iterator[None]:
            patterns = sweep.config.clean.delete if sweep.config.clean else ()
            if plan := plan_cleaning(sweep.trial(outcome.draw), sweep.config, patterns):
                yield from carry_out(plan, sweep.config)

        return number, steps()
