"""The engine. `Engine.tick` is all that a sweep does next."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

from snaketune import faults
from snaketune.driver import console
from snaketune.engine import commands
from snaketune.engine.cleaner import Cleaner, refusal
from snaketune.engine.context import Context
from snaketune.engine.pruner import Pruner
from snaketune.engine.racer import Racer
from snaketune.engine.sharing import UNNEEDED, SharedWork
from snaketune.engine.sweep import Sweep
from snaketune.engine.trial import LiveTrial
from snaketune.errors import SnaketuneError
from snaketune.model.ends import Verdict
from snaketune.model.records import KILLED, SET_ASIDE, Draw, Notices, StopRequest
from snaketune.report.files import ResultFiles
from snaketune.store.index import line_of

_LONGEST_PAUSE, _SHORTEST_PAUSE = 0.5, 0.02
_TRIALS_A_TICK = 100
_TABLE_SECONDS = 10.0
_SHELVE_AFTER = 30.0
_STOPPED = Verdict("interrupted", "stopped", "the sweep was stopped")
_KILLED = Verdict("pruned", KILLED, "killed with 'snaketune kill'")


class Engine:
    """It keeps nothing that the records lack, so a new one goes on where a killed one stopped."""

    def __init__(self, sweep: Sweep, context: Context, results: ResultFiles | None = None) -> None:
        self.sweep, self.context, self._results = sweep, context, results
        self.in_flight: dict[int, LiveTrial] = {}
        self.stop_request: StopRequest | None = None
        self.is_live = self.cancelling = False
        """From `begin` until there is nothing left to do."""
        self.ticked = threading.Condition()
        """Other threads hold it to read the engine's state."""
        self._waiting: deque[int] = deque()
        self._shared, self._cleaner = SharedWork(sweep), Cleaner(sweep, context.say)
        self._ended: deque[tuple[float, int]] = deque()
        self._drawing = self._may_draw = self._table_is_stale = False
        self._next_draw: Future[Draw | None] | None = None
        self._pruner, self._notices = Pruner(sweep, context.say), Notices()
        self._racer = Racer(sweep, context.say)
        self._due = dict.fromkeys(["requests", "news", "warning", "recovery"], 0.0)
        self._due["table"] = context.clock.elapsed() + _TABLE_SECONDS

    def tick(self) -> None:
        for step in (
            self._read_requests,
            self._hear_runners,
            self.context.tracker.step,
            self._advance_trials,
            self._set_bad_places_aside,
            self._prune,
            self._fill_a_slot,
            self._cleaner.look,
            self._shelve_ended_trials,
            self._write_the_table,
            self._tell_of_doubts,
        ):
            self._safely(step)
        self.is_live &= not self.is_idle

    def run(self, until: Callable[[], object]) -> None:
        wake = self.context.tracker.wake
        while not until():
            wake.clear()
            with self.ticked:
                self.tick()
                self.ticked.notify_all()
            if not until():
                wake.wait(self.pause())

    # What the driver and the user's commands ask of it.

    def begin(self, context: Context, numbers: list[int], draw: bool) -> None:
        """Take up these open trials, those with jobs first, and then new ones."""
        self.context, self.is_live = context, True
        self._due["doubts"] = context.clock.elapsed() + 2
        fresh = {*numbers, *self._waiting} - self.in_flight.keys()
        self._waiting = deque(sorted(fresh, key=lambda n: (not self.sweep.outcomes[n].activity, n)))
        self._drawing = self._may_draw = draw
        if not context.inside_job:
            self._shared.halt(UNNEEDED, context)
            self._cleaner.begin()
        context.tracker.wake.set()

    def reconsider(self) -> None:
        """The config may have been changed, and there may be more to draw."""
        self.context = replace(self.context, config=self.sweep.config)
        if self.is_live and self.context.may_draw and not self.cancelling:
            self._drawing = self._may_draw = True
            self.sweep.undrawn()

    def run_again(self, number: int, cause: str = "", reason: str = "") -> list[int]:
        self._waiting += (numbers := self.sweep.reopen(number, Verdict("retry", cause, reason)))
        self.reconsider()
        return numbers

    def kill(self, number: int) -> bool:
        """False once the trial has ended."""
        if is_open := self.sweep.outcomes[number].is_open:
            with suppress(ValueError):
                self._waiting.remove(number)
            self._take_up(number).halt(_KILLED)
        return is_open

    def cancel(self) -> None:
        """End every job, at no cost in retries."""
        self.cancelling, self._drawing, self._next_draw = True, False, None
        self._may_draw, self.context.tracker.soonest_poll = False, 0.5
        self._waiting.clear()
        self._cleaner.stop()
        for outcome in list(self.sweep.outcomes.values()):
            if outcome.is_open or outcome.activity:
                self._take_up(outcome.number).halt(_STOPPED)
        self._shared.halt(_STOPPED, self.context)

    def is_through(self, stage: str | None = None) -> bool:
        """Whether no trial has yet to pass this stage. With no stage, whether drawing is over."""
        if stage is None or self._drawing:
            return not self._drawing
        place = self.sweep.stages.index(stage)
        numbers = [*self.in_flight, *self._waiting]
        return all(self.sweep.outcomes[number].passed > place for number in numbers)

    @property
    def is_idle(self) -> bool:
        has_work = self._drawing or any(self._all_work()) or self._cleaner.is_busy
        return not (has_work or (self._waiting and self.is_live))

    @property
    def slots(self) -> int:
        return min(self.sweep.config.search.parallel, self.context.most_in_flight)

    def pause(self) -> float:
        """How long nothing needs doing, unless a job has news."""
        now = self.context.clock.elapsed()
        if now < self._due["recovery"]:
            return _LONGEST_PAUSE
        draws = self._may_draw and not self._next_draw and not self.sweep.steering.paused
        if self.is_live and len(self.in_flight) < self.slots and (self._waiting or draws):
            return 0
        if self._cleaner.is_busy:
            return _SHORTEST_PAUSE
        dues = [
            self._pruner.due,
            self._racer.due,
            self._due["news"],
            *(t.due for t in self._all_work()),
        ]
        return max(min(min(dues) - now, _LONGEST_PAUSE), 0)

    # The steps of a tick.

    def _read_requests(self) -> None:
        if not self.context.inside_job and self._is_due("requests", 1.4):
            self.stop_request = self.stop_request or self.sweep.tree.take_stop_request()
            commands.obey(self)

    def _hear_runners(self) -> None:
        """One listing tells of every job that has ended, so none needs a look of its own."""
        if self.context.clock.elapsed() < self._due["news"]:
            return
        ages = [age for trial in self._all_work() if (age := trial.bell_age) is not None]
        self._is_due("news", min(max(min(ages, default=10) / 100, _SHORTEST_PAUSE), 2))
        for token in self.sweep.tree.take_news() if ages else ():
            self.context.tracker.notify(token)

    def _advance_trials(self) -> None:
        now = self.context.clock.elapsed()
        due = [(at, trial) for trial in self._all_work() if (at := trial.due) <= now]
        for _, trial in sorted(due, key=lambda pair: pair[0])[:_TRIALS_A_TICK]:
            self._safely(partial(self._advance, trial))

    def _set_bad_places_aside(self) -> None:
        places, context = self.sweep.places, self.context
        for stage in list(places.changed):
            for place in places.judge(stage):
                context.say(f"Warning: {place} is set aside: {places.set_aside[place]}.")
            for number in places.victims(stage) - self.in_flight.keys():
                outcome = self.sweep.outcomes[number]
                needs = context.resources[stage]._replace(avoid=list(places.set_aside))
                failed_here = (outcome.status, outcome.stage) == ("failed", stage)
                failed_here &= not refusal(self.sweep.trial(outcome.draw), stage)
                if failed_here and not self.cancelling and context.tracker.can_avoid(needs):
                    context.say(f"Trial {number} runs again, since it failed there.")
                    self.run_again(number, SET_ASIDE, "it failed in a place that is set aside")
                places.pardon(number, stage)
            if places.set_aside != self._notices.set_aside:
                self.sweep.tree.post(notices := Notices(dict(places.set_aside)))
                self._notices = notices
            places.changed.remove(stage)

    def _prune(self) -> None:
        self._pruner.look(self.in_flight.values())
        self._racer.look(self.in_flight.values())

    def _fill_a_slot(self) -> None:
        """One a tick, so that the first job starts at once and no end waits for many draws."""
        if not self.is_live or len(self.in_flight) >= self.slots:
            return
        if self._waiting:
            trial = self._take_up(self._waiting[0])
            self._waiting.popleft()
            return self._advance(trial)
        if self.sweep.steering.paused and self.sweep.has_more_to_draw:
            return
        if self._may_draw and not self._next_draw:
            if choose := self.sweep.next_draw(self.context.say):
                self._next_draw = self.context.start_drawing(choose, self.sweep.adviser.is_slow)
            self._may_draw = bool(choose)
        if self._next_draw and self._next_draw.done():
            self.sweep.add(draw := self._next_draw.result())
            new, self._next_draw = self._take_up(draw.number) if draw else None, None
            if new:
                self._advance(new)
        # A trial in flight may yet succeed or improve, so a stop is final only without any.
        if not self._may_draw and (not self.in_flight or not self.sweep.has_more_to_draw):
            self._drawing = False

    def _shelve_ended_trials(self) -> None:
        """After a while, since a scheduler still writes to a job's files when it has ended."""
        due = float("inf") if self.is_idle else self.context.clock.elapsed() - _SHELVE_AFTER
        lines = []
        while self._ended and self._ended[0][0] <= due:
            trial = self.sweep.trial(self.sweep.outcomes[self._ended.popleft()[1]].draw)
            lines.append(line_of(trial.state, trial.shelve()))
        self.sweep.tree.index.append(lines)

    def _write_the_table(self) -> None:
        """Without the pickle, of which a week-long sweep would leave hundreds."""
        if self._results and self._table_is_stale and not self.is_idle:
            began = self.context.clock.elapsed()
            if self._is_due("table", _TABLE_SECONDS):
                with suppress(OSError, SnaketuneError):  # the next one may get through
                    self._results.write(self.sweep.fresh_view(self.in_flight), with_pickle=False)
                    self._table_is_stale = False
                self._due["table"] += 200 * (self.context.clock.elapsed() - began)

    def _tell_of_doubts(self) -> None:
        """Once, and only when the first jobs are out."""
        if self.is_live and self._is_due("doubts", float("inf")):
            self.context.tell_of_doubts()

    def _advance(self, trial: LiveTrial) -> None:
        if not trial.advance():
            return
        if trial in self._shared.waiters:
            return self._shared.ended(trial)
        outcome = self.sweep.outcomes[trial.number]
        if outcome.cause == KILLED:
            self._shared.halt(UNNEEDED, self.context, self.sweep.keys_of(outcome))
        del self.in_flight[trial.number]
        self._may_draw, self._table_is_stale = self._drawing, True
        if not outcome.is_open and not self.context.inside_job:
            self._ended.append((self.context.clock.elapsed(), trial.number))
            if self.is_live and not self.cancelling:
                self.context.say(console.trial_line(outcome, self.sweep))

    def _take_up(self, number: int) -> LiveTrial:
        if number not in self.in_flight:
            stored, gate = self.sweep.trial(self.sweep.outcomes[number].draw), self._pruner.gate
            self.in_flight[number] = LiveTrial(stored, self.sweep, self.context, self._shared, gate)
        return self.in_flight[number]

    def _all_work(self) -> Iterator[LiveTrial]:
        return chain(self._shared.waiters, self.in_flight.values())

    def _safely(self, step: Callable[[], None]) -> None:
        """Each step can be cut short at any file, and taken again."""
        try:
            step()
        except (OSError, faults.CannotWrite) as error:
            if not faults.is_passing(error):
                raise
            self._due["recovery"] = self.context.clock.elapsed() + _LONGEST_PAUSE
            if self._is_due("warning", 600):
                self.context.say(f"Warning: the file system fails, and is asked again: {error}")

    def _is_due(self, step: str, every: float) -> bool:
        if due := (now := self.context.clock.elapsed()) >= self._due[step]:
            self._due[step] = now + every
        return due
