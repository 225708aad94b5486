"""The engine. `Engine.tick` is all that a sweep does next."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from snaketune.engine import console
from snaketune.engine.context import Context
from snaketune.engine.pruner import Pruner
from snaketune.engine.sweep import Sweep
from snaketune.engine.trial import LiveTrial
from snaketune.errors import SnaketuneError
from snaketune.model.records import Draw
from snaketune.report.files import ResultFiles

_LONGEST_PAUSE, _SHORTEST_PAUSE = 0.5, 0.02
_TRIALS_A_TICK = 200
_TABLE_SECONDS = 10.0


class Engine:
    """It keeps nothing that the records lack, so a new one goes on where a killed one stopped."""

    def __init__(self, sweep: Sweep, context: Context, results: ResultFiles | None = None) -> None:
        self.sweep, self.context, self._results = sweep, context, results
        self.in_flight: dict[int, LiveTrial] = {}
        self.stop_requested = self.cancelling = False
        self.ticked = threading.Condition()
        """Other threads hold it to read the engine's state."""
        self._waiting: deque[int] = deque()
        self._drawing = self._may_draw = False
        self._next_draw: Future[Draw | None] | None = None
        self._pruner = Pruner(sweep, context.say)
        self._due = dict.fromkeys(["requests", "news"], 0.0)
        self._due["table"] = context.clock.elapsed() + _TABLE_SECONDS
        self._table_is_stale = False

    def tick(self) -> None:
        self._read_requests()
        self._hear_runners()
        self.context.tracker.step()
        self._advance_trials()
        self._pruner.look(self.in_flight.values())
        self._fill_a_slot()
        self._write_the_table()

    def run(self, until: Callable[[], object]) -> None:
        wake = self.context.tracker.wake
        while not until():
            wake.clear()
            with self.ticked:
                self.tick()
                self.ticked.notify_all()
            if not until():
                wake.wait(self.pause())

    def begin(self, context: Context, numbers: list[int], draw: bool) -> None:
        """Take up these open trials, those with jobs first, and then new ones."""
        self.context = context
        self._waiting = deque(sorted(numbers, key=lambda n: not self.sweep.outcomes[n].activity))
        self._drawing = self._may_draw = draw
        context.tracker.wake.set()

    def cancel(self) -> None:
        """End every job, at no cost in retries."""
        self.cancelling, self._drawing, self._next_draw = True, False, None
        self.context.tracker.soonest_poll = 0.5
        self._waiting.clear()
        for outcome in list(self.sweep.outcomes.values()):
            if (outcome.is_open or outcome.activity) and outcome.number not in self.in_flight:
                self._take_up(outcome.draw)
        for trial in self.in_flight.values():
            trial.stop()

    def is_through(self, stage: str | None = None) -> bool:
        """Whether no trial has yet to pass this stage. With no stage, whether drawing is over."""
        if stage is None or self._drawing:
            return not self._drawing
        place = self.sweep.stages.index(stage)
        numbers = [*self.in_flight, *self._waiting]
        return all(self.sweep.outcomes[number].passed > place for number in numbers)

    @property
    def is_idle(self) -> bool:
        return not (self._drawing or self._waiting or self.in_flight)

    def pause(self) -> float:
        """How long nothing needs doing, unless a job has news."""
        if self._has_free_slot() and (self._waiting or (self._may_draw and not self._next_draw)):
            return 0
        dues = [self._pruner.due, self._due["news"], *(t.due for t in self.in_flight.values())]
        return max(min(min(dues) - self.context.clock.elapsed(), _LONGEST_PAUSE), 0)

    def _read_requests(self) -> None:
        if self._is_due("requests", 1) and not self.context.inside_job:
            with suppress(OSError):
                self.stop_requested |= self.sweep.tree.stop_requested()

    def _hear_runners(self) -> None:
        """One listing tells of every job that has ended, so none needs a look of its own."""
        ages = [age for trial in self.in_flight.values() if (age := trial.bell_age) is not None]
        if not ages:
            self._due["news"] = self.context.clock.elapsed() + _LONGEST_PAUSE
        elif self._is_due("news", min(max(min(ages) / 100, _SHORTEST_PAUSE), 2)):
            with suppress(OSError):
                for token in self.sweep.tree.take_news():
                    self.context.tracker.notify(token)

    def _advance_trials(self) -> None:
        now = self.context.clock.elapsed()
        due = [trial for trial in self.in_flight.values() if trial.due <= now]
        for trial in due[:_TRIALS_A_TICK]:
            self._advance(trial)

    def _advance(self, trial: LiveTrial) -> None:
        if not trial.advance():
            return
        outcome = self.sweep.outcomes[trial.number]
        del self.in_flight[trial.number]
        self._may_draw, self._table_is_stale = self._drawing, True
        if not outcome.is_open and not self.cancelling and not self.context.inside_job:
            self.context.say(console.trial_line(outcome, self.sweep))

    def _fill_a_slot(self) -> None:
        """One a tick, so that the first job starts at once and no end waits for many draws."""
        if not self._has_free_slot() and not self._next_draw:
            return
        if self._waiting:
            return self._advance(self._take_up(self.sweep.outcomes[self._waiting.popleft()].draw))
        if self._may_draw and not self._next_draw:
            if choose := self.sweep.next_draw(self.context.say):
                self._next_draw = self.context.start_drawing(choose, self.sweep.adviser.is_slow)
            self._may_draw = bool(choose)
        if self._next_draw and self._next_draw.done():
            draw, self._next_draw = self._next_draw.result(), None
            self.sweep.add(draw)
            if draw:
                self._advance(self._take_up(draw))
        # A trial in flight may yet succeed or improve, so a stop is final only without any.
        if not self._may_draw and (not self.in_flight or not self.sweep.has_more_to_draw):
            self._drawing = False

    def _write_the_table(self) -> None:
        """Without the pickle, of which a week-long sweep would leave hundreds."""
        if self._results and self._table_is_stale and self.in_flight:
            began = self.context.clock.elapsed()
            if self._is_due("table", _TABLE_SECONDS):
                with suppress(OSError, SnaketuneError):  # the next one may get through
                    self._results.write(self.sweep.fresh_view(self.in_flight), with_pickle=False)
                    self._table_is_stale = False
                self._due["table"] += 200 * (self.context.clock.elapsed() - began)

    def _take_up(self, draw: Draw) -> LiveTrial:
        self.in_flight[draw.number] = LiveTrial(draw, self.sweep, self.context, self._pruner.gate)
        return self.in_flight[draw.number]

    def _has_free_slot(self) -> bool:
        return len(self.in_flight) < self.context.parallel

    def _is_due(self, step: str, every: float) -> bool:
        if due := (now := self.context.clock.elapsed()) >= self._due[step]:
            self._due[step] = now + every
        return due
