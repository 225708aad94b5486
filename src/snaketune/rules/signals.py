"""Ctrl-C cancels the sweeps' jobs. SIGTERM and SIGHUP leave them running."""

import os
import signal
import threading
import time
from collections.abc import Callable

from snaketune.driver.driver import Driver
from snaketune.driver.lifecycle import seconds_to_stop

_GRACE_SECONDS = 15.0
"""How long a driver, and then Snakemake, gets to end by itself after a signal."""


class Signals:
    """Listens for signals beside Snakemake's own handlers, which still see to the user's rules."""

    def __init__(
        self, drivers: Callable[[], list[Driver]], others_are_running: Callable[[], bool | None]
    ) -> None:
        """Start to listen. `others_are_running` returns None until Snakemake schedules jobs."""
        self._drivers = drivers
        self._others_are_running = others_are_running
        self.number = 0
        """The first signal that came, or 0."""
        if threading.current_thread() is not threading.main_thread():
            return
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:  # as in a script's background job
            signal.signal(signal.SIGINT, signal.default_int_handler)
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores the second
                signal.signal(number, lambda *_: None)
        threading.Thread(target=self._listen, args=[reader], name="signals", daemon=True).start()

    def _listen(self, reader: int) -> None:
        while number := os.read(reader, 1)[0]:
            if number == signal.SIGINT and self.number == signal.SIGINT:  # a second Ctrl-C
                os.write(2, b"Leaving now. Run 'snaketune stop' to cancel what is left.\n")
                os._exit(128 + number)
            if not self.number and number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                self.number = number
                for driver in self._drivers():
                    driver.leave(cancel=number == signal.SIGINT)
                threading.Thread(target=self._exit_if_snakemake_does_not, daemon=True).start()

    def _exit_if_snakemake_does_not(self) -> None:
        """End the process once the drivers and the user's jobs have had their time.

        Snakemake's scheduler can deadlock on a SIGTERM, and knows nothing of a SIGHUP.
        """
        for driver in self._drivers():
            cancelling = seconds_to_stop(driver.config) if self.number == signal.SIGINT else 0
            driver.wait(cancelling + _GRACE_SECONDS)
        if self.number != signal.SIGHUP and self._others_are_running() is not None:
            time.sleep(_GRACE_SECONDS)
            while self._others_are_running():
                time.sleep(_GRACE_SECONDS)
        os._exit(128 + self.number)
