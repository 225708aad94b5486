"""Keeps track of jobs' states with few questions to the scheduler."""

import time
from collections.abc import Sequence

from snaketune.jobs.backend import Backend, Handle, Status, Unavailable
from snaketune.launchers._choice import CLUSTERS
from snaketune.model.resources import Resources

FILE_DELAY = 60.0
"""How long a shared file system may take to show a file that another node wrote."""


class Watcher:
    """Asks often about young jobs, where mistakes show, and rarely about old ones."""

    def __init__(self, backend: Backend, resources: Resources) -> None:
        self._backend = backend
        self._resources = resources
        self._shortest = 2.0 if backend.name in CLUSTERS else 0.2
        self._asked = self._news = time.monotonic()
        self._held_since: dict[tuple[str, int], float] = {}

    def expect_news(self) -> None:
        self._news = time.monotonic()

    def look(self, handles: Sequence[Handle]) -> dict[str, list[Status]]:
        """The statuses, by token, that can be had now. A task that will never run has ended."""
        now = time.monotonic()
        interval = min(max((now - self._news) / 4, self._shortest), self._resources.poll_interval)
        found = {}
        if handles and now - self._asked >= interval:
            try:
                found = self._backend.poll(handles)
            except Unavailable:
                pass  # the jobs run on meanwhile
            finally:
                self._asked = time.monotonic()
        found = found or {h.token: seen for h in handles if (seen := self._backend.peek(h))}
        return {
            token: [self._settled(status, (token, task)) for task, status in enumerate(statuses)]
            for token, statuses in found.items()
        }

    def _settled(self, status: Status, key: tuple[str, int]) -> Status:
        if status.state == "stuck":
            return Status("ended", "failed", f"it can never start: {status.reason}")
        if status.state != "held":
            self._held_since.pop(key, None)
            return status
        held_for = time.monotonic() - self._held_since.setdefault(key, time.monotonic())
        if status.cause or held_for >= self._resources.hold_grace:
            return Status("ended", status.cause or "failed", f"it was held: {status.reason}")
        return status
