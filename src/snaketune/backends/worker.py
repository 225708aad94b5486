"""Makes slow calls in a thread, so that their caller can go on."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from snaketune.backends.backend import Unavailable
from snaketune.backends.commands import Interrupter

T = TypeVar("T")


class Worker:
    """Makes one call at a time, in order, and calls `on_done` after each.

    Unlike a ThreadPoolExecutor, it can interrupt a call, and never holds up the process's exit.
    With `is_inline` there is no thread, and a call is over when `start` returns.
    """

    def __init__(self, on_done: Callable[[], None] = lambda: None, is_inline: bool = False) -> None:
        self._on_done = on_done
        self._is_inline = is_inline
        self._lock = threading.Lock()
        self._calls: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._interrupter = Interrupter()
        self._is_closed = False

    @property
    def is_busy(self) -> bool:
        return bool(self._calls)

    def start(self, call: Callable[[], T]) -> Future[T]:
        """Return the future result of `call`, which is made after those that wait already."""
        future: Future[T] = Future()
        if self._is_inline:
            _outcome_of(call, future)()
            return future
        with self._lock:
            if self._is_closed:
                future.set_exception(Unavailable("this process is leaving"))
                return future
            try:
                if not self._calls:
                    threading.Thread(target=self._work, name="worker", daemon=True).start()
                self._calls.append((future, call))
            except RuntimeError:
                future.set_exception(Unavailable("no thread can be started: raise 'ulimit -u'"))
        return future

    def interrupt(self) -> None:
        """Kill the command of the call that is under way. That call raises Unavailable."""
        with self._lock:
            if self._calls:
                self._interrupter.interrupt()

    def close(self) -> None:
        """Interrupt this call and every later one."""
        with self._lock:
            self._is_closed = True
            self._interrupter.interrupt()

    def _work(self) -> None:
        has_work = True
        while has_work:
            with self._lock:
                future, call = self._calls[0]
            with self._interrupter:
                settle = _outcome_of(call, future)
            # Whoever sees the result may start the next call, which no interrupt was meant for.
            with self._lock:
                self._calls.popleft()
                has_work = bool(self._calls)
                if not self._is_closed:
                    self._interrupter = Interrupter()
            settle()
            self._on_done()


def _outcome_of(call: Callable[[], T], future: Future[T]) -> Callable[[], None]:
    """Make the call, and return a function that gives its result or its error to `future`."""
    try:
        return partial(future.set_result, call())
    except Exception as error:
        return partial(future.set_exception, error)
