"""The driver's background thread: its heartbeat, pruning, and every way of being told to end.

A signal handler only sets a value. Ending happens here, so it cannot deadlock on a lock that
the interrupted thread holds, and does not wait for that thread.
"""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from snaketune.errors import SnaketuneError
from snaketune.sweep.console import say
from snaketune.sweep.driver import Driver
from snaketune.sweep.lifecycle import STOP_SECONDS, cancel_jobs

_TICK = 0.25
_TABLE_SECONDS = 10.0


def _pruning_pause(age: float, cost: float) -> float:
    """Short trainings need a prompt look, however old the sweep. Long ones spare the file server.

    `age` is that of the oldest training, and `cost` the time that the last look took.
    """
    return max(min(age / 20, 5), min(10 * cost, 60))


class Minder:
    """`quiesce(cancel)` must keep any further job from starting."""

    def __init__(self, driver: Driver, quiesce: Callable[[bool], None]) -> None:
        self._driver, self._quiesce = driver, quiesce
        self._signal = 0
        self._closed = threading.Event()
        self._handlers = {}
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGINT, signal.SIGTERM]
            if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
                numbers.append(signal.SIGHUP)
            self._handlers = {number: signal.getsignal(number) for number in numbers}
        self.take_signals()
        self._thread = threading.Thread(target=self._loop, name="minder", daemon=True)
        self._thread.start()

    def take_signals(self) -> None:
        for number in self._handlers:
            signal.signal(number, self._on_signal)

    def close(self) -> None:
        """Does not return if the driver is being ended."""
        self._closed.set()
        self._thread.join()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _on_signal(self, number: int, _: object) -> None:
        if self._signal == number == signal.SIGINT:
            os.write(2, b"Leaving now. Run 'snaketune stop' to cancel what is left.\n")
            os._exit(128 + number)
        self._signal = self._signal or number

    def _loop(self) -> None:
        tree, pruner = self._driver.tree, self._driver.pruner
        began = time.monotonic()
        next_look = pruned_at = prune_cost = 0.0
        next_table = began + _TABLE_SECONDS
        while not self._closed.wait(_TICK):
            now = time.monotonic()
            if self._signal:
                self._end(self._signal)
            if not tree.driver_lock.beat():
                say(f"{tree.driver_lock.path} is gone or another driver's, so this one leaves.")
                os._exit(1)
            with suppress(OSError, SnaketuneError):  # try again at the next tick
                if now >= next_look:
                    next_look = now + 1
                    if tree.stop_requested():
                        self._end(signal.SIGINT)
                if pruner:
                    training = dict(self._driver.training)
                    age = now - min(training.values(), default=began)
                    if now >= pruned_at + _pruning_pause(age, prune_cost):
                        pruner.look(training)
                        pruned_at, prune_cost = now, time.monotonic() - now
                if now >= next_table:
                    next_table = now + _TABLE_SECONDS
                    self._driver.collect_so_far()
                    next_table += 200 * (time.monotonic() - now)

    def _end(self, number: int) -> None:
        cancel = number == signal.SIGINT
        worker = threading.Thread(target=self._wind_up, args=(cancel,), daemon=True)
        worker.start()
        worker.join(STOP_SECONDS + 10 if cancel else 15)
        with suppress(OSError):
            self._driver.tree.driver_lock.release()
        os._exit(128 + number)

    def _wind_up(self, cancel: bool) -> None:
        try:
            say("Cancelling the sweep's jobs." if cancel else "Leaving. The jobs run on.")
            self._quiesce(cancel)
            if cancel:
                cancel_jobs(self._driver.sweep.view(), say)
            self._driver.collect()
            say("Run the same command again to go on.")
        except SnaketuneError as error:
            say(str(error))
