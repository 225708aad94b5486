"""One thread that advances every run, and asks each scheduler about all its jobs at once."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from snaketune.dispatch.backoff import Backoff
from snaketune.dispatch.command_run import CommandRun
from snaketune.dispatch.context import Context
from snaketune.dispatch.stage_run import StageRun
from snaketune.errors import SnaketuneError
from snaketune.jobs.backend import Backend, Unavailable
from snaketune.store.trial import Trial

Run = StageRun | CommandRun

_SOONEST_POLL = 3.0


@dataclass(eq=False)
class _Entry:
    run: Run
    ended: Callable[[], None]
    since: float = field(default_factory=time.monotonic)
    due: float = 0.0


class Dispatcher:
    """Ends are noticed in the records; the scheduler is asked only to catch what they miss."""

    def __init__(
        self,
        backends: Mapping[str, Backend],
        say: Callable[[str], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        self._backends = backends
        self._on_error = on_error
        self._entries: list[_Entry] = []
        self._changed: set[str] = set()
        self._wake = threading.Event()
        self._closing = False
        self.soonest_poll = _SOONEST_POLL
        self._last_poll = dict.fromkeys(backends, time.monotonic() - _SOONEST_POLL)
        self._backoffs = {name: Backoff(say) for name in backends}
        for backend in backends.values():
            backend.on_change = self._on_change
        self._thread = threading.Thread(target=self._loop, name="dispatcher", daemon=True)
        self._thread.start()

    def start(self, run: Run, ended: Callable[[], None]) -> None:
        self._entries.append(_Entry(run, ended))
        self._wake.set()

    def close(self, seconds: float = 10) -> None:
        """Jobs are left running."""
        self._closing = True
        self._wake.set()
        self._thread.join(seconds)

    def cancel_commands(self) -> None:
        for entry in list(self._entries):
            if isinstance(entry.run, CommandRun):
                with suppress(SnaketuneError):
                    entry.run.cancel()

    def _on_change(self, token: str) -> None:
        self._changed.add(token)
        self._wake.set()

    def _loop(self) -> None:
        while not self._closing:
            self._wake.clear()
            try:
                self._advance()
                for backend in self._backends.values():
                    self._poll(backend)
            except Exception as error:
                self._on_error(error)
                return
            # With few jobs, a moment lost on each shows. With many, the file server matters more.
            self._wake.wait(min(max(0.02, len(self._entries) ** 2 / 1000), 2))

    def _advance(self) -> None:
        changed = {self._changed.pop() for _ in range(len(self._changed))}
        for entry in list(self._entries):
            now, live = time.monotonic(), entry.run.live
            if self._closing:
                return
            if now < entry.due and not (live and live.handle and live.handle.token in changed):
                continue
            cpu = time.thread_time()
            if entry.run.advance():
                self._entries.remove(entry)
                entry.ended()
                continue
            cost = time.thread_time() - cpu
            # Look less often at what has run for long, and at what is costly to look at.
            pause = max(min((now - entry.since) / 200, 2), min(cost * 20, 10))
            entry.due = now + pause

    def _poll(self, backend: Backend) -> None:
        lives = [entry.run.live for entry in self._entries]
        watched = [live for live in lives if live and live.handle and live.backend is backend]
        if not watched or backend.name == "local" or not self._backoffs[backend.name].due():
            return
        interval = min(live.resources.poll_interval for live in watched)
        if any(live.wants_poll for live in watched):
            interval = min(interval, self.soonest_poll)
        if time.monotonic() - self._last_poll[backend.name] < interval:
            return
        try:
            statuses = backend.poll([live.handle for live in watched if live.handle])
        except Unavailable as error:
            self._backoffs[backend.name].failed(f"reach {backend.name}", error)
            return
        finally:
            self._last_poll[backend.name] = time.monotonic()
        self._backoffs[backend.name].succeeded()
        for live in watched:
            assert live.handle
            live.wants_poll = False
            live.observe(statuses[live.handle.token])
            self._on_change(live.handle.token)


def see_through(runs: Sequence[Run], context: Context, seconds: float | None = None) -> bool:
    """Advance `runs` until all have ended. False if `seconds` pass first."""
    errors: list[Exception] = []
    ends = threading.Semaphore(0)

    def fail(error: Exception) -> None:
        errors.append(error)
        ends.release()

    dispatcher = Dispatcher(context.backends, context.say, fail)
    dispatcher.soonest_poll = 0.5
    deadline = None if seconds is None else time.monotonic() + seconds
    try:
        for run in runs:
            dispatcher.start(run, ends.release)
        for _ in runs:
            if not ends.acquire(timeout=deadline and max(deadline - time.monotonic(), 0)):
                return False
            if errors:
                raise errors[0]
        return True
    finally:
        dispatcher.close(2)


def stop_trials(trials: Iterable[Trial], context: Context, seconds: float) -> bool:
    """Cancel the jobs of these trials, at no cost in retries. False if some have yet to end."""
    runs = [StageRun(trial, None, context) for trial in trials if trial.live]
    return see_through(runs, context, seconds)
