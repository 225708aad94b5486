"""The Executor interface, for executors whose calls run in other processes."""

import atexit
import os
import sys
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, InvalidStateError
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from snaketune.launchers._futures import messages

T = TypeVar("T")


class Call(Future[Any]):
    """The future of one chunk of calls.

    To its base class it stays pending while it runs, so that cancel() always works.
    """

    def __init__(self, single: bool) -> None:
        super().__init__()
        self.function = b""
        self.arguments = b""
        self.cwd = Path.cwd()
        self.has_started: Callable[[], bool] = lambda: False
        self._single = single
        """Whether the result is one call's value, as for `submit`, and not a list of them."""
        self.add_done_callback(Call._on_done)

    def running(self) -> bool:
        return not self.done() and self.has_started()

    def finish(self, outcome: bytes) -> None:
        """Set the result or the exception from a worker's pickled outcome."""
        self.arguments = b""
        try:
            values = messages.read_outcome(outcome)
        except BaseException as error:
            self.fail(error)
        else:
            with suppress(InvalidStateError):  # cancelled meanwhile
                self.set_result(values[0] if self._single else values)

    def fail(self, error: BaseException) -> None:
        with suppress(InvalidStateError):
            self.set_exception(error)

    def _on_done(self: Any) -> None:
        if self.cancelled():
            self.set_running_or_notify_cancel()  # or wait() and as_completed() would not see it


class ProcessExecutor(Executor, ABC):
    """Queues calls in `_waiting` for the subclass's threads, which live while there is work."""

    def __init__(self, max_workers: int | None, clone_session: bool = True) -> None:
        if max_workers is not None and max_workers < 1:
            raise ValueError(f"max_workers is {max_workers}. Give 1 or more, or None.")
        self._clone_session = clone_session
        self._changed = threading.Condition()
        self._waiting: deque[Call] = deque()
        self._unfinished: set[Call] = set()
        self._threads: set[threading.Thread] = set()
        self._closed = False
        self._pid = os.getpid()
        _executors.add(self)

    @abstractmethod
    def _start_missing_threads(self) -> None:
        """Start the threads that the waiting calls need. The caller holds `_changed`."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return self._enqueue(fn, [[(args, kwargs)]], single=True)[0]

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        """Return an iterator over the results, in order.

        An error, a timeout or closing the iterator cancels the calls that are left.
        """
        check_chunksize(chunksize)
        deadline = None if timeout is None else time.monotonic() + timeout
        calls: Iterator[Any] = ((args, {}) for args in zip(*iterables, strict=False))
        chunks = iter(lambda: list(islice(calls, chunksize)), [])
        return _in_order(deque(self._enqueue(fn, chunks, single=False)), deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. `cancel_futures` cancels those that have not started."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if cancel_futures:
            self._cancel(running=False)
        if wait:
            try:
                self._join()
            except KeyboardInterrupt:
                self._cancel(running=True)
                self._join()
                raise

    def __exit__(self, kind: Any, *_: Any) -> None:
        if kind and issubclass(kind, KeyboardInterrupt):
            self._cancel(running=True)
        self.shutdown()

    def _enqueue(
        self, function: Callable[..., Any], chunks: Iterable[messages.Arguments], single: bool
    ) -> list[Call]:
        """Pickle and queue a Call for each chunk, up to the first that cannot be pickled."""
        calls = []
        packed = b""
        for chunk in chunks:
            call = Call(single)
            calls.append(call)
            try:
                packed = packed or messages.pack_function(function, self._clone_session)
                call.arguments = messages.pack(chunk, self._clone_session)
                call.function = packed
            except Exception as error:
                call.fail(error)
                break
        with self._changed:
            if self._closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._waiting += calls
            self._unfinished.update(calls)
            for call in calls:
                call.add_done_callback(self._release)
            self._start_missing_threads()
            self._changed.notify_all()
        return calls

    def _release(self, call: Any) -> None:
        with self._changed:
            self._unfinished.discard(call)
            if call.cancelled():
                self._changed.notify_all()

    def _next_waiting(self) -> Call | None:
        """Return the first call that still needs a worker. The caller holds `_changed`."""
        while self._waiting and self._waiting[0].done():
            self._waiting.popleft()
        return self._waiting[0] if self._waiting else None

    def _start_thread(self, target: Callable[[], None]) -> None:
        """Run `target` in a thread. It must call `_retire_thread` last."""
        thread = threading.Thread(target=target, name="snaketune-executor", daemon=True)
        self._threads.add(thread)
        thread.start()

    def _retire_thread(self) -> None:
        with self._changed:
            self._threads.discard(threading.current_thread())
            if self._next_waiting():  # it came while this thread was clearing up
                self._start_missing_threads()
            self._changed.notify_all()

    def _cancel(self, running: bool) -> None:
        """Cancel the calls that wait and, if `running`, also those that have started."""
        with self._changed:
            calls = list(self._unfinished)
        # Those that wait go first, or they would start on the workers that the others free.
        for call in sorted(calls, key=Call.running):
            if running or not call.running():
                call.cancel()

    def _join(self) -> None:
        with self._changed:
            if threading.current_thread() not in self._threads:  # from a future's callback
                self._changed.wait_for(lambda: not self._threads)


def check_chunksize(chunksize: int) -> None:
    if chunksize < 1:
        raise ValueError(f"chunksize is {chunksize}. Give 1 or more.")


def _in_order(calls: deque[Call], deadline: float | None) -> Iterator[Any]:
    try:
        while calls:
            values = calls[0].result(None if deadline is None else deadline - time.monotonic())
            calls.popleft()
            yield from values
    finally:
        for call in reversed(calls):
            call.cancel()


_executors: weakref.WeakSet[ProcessExecutor] = weakref.WeakSet()


@atexit.register
def _leave_no_job_behind() -> None:
    """Wait for every executor's calls when Python exits, or cancel them after Ctrl-C."""
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for executor in list(_executors):
        if executor._pid == os.getpid():
            executor.__exit__(KeyboardInterrupt if interrupted else None)
