"""Submits, follows and cancels jobs, with few words to the scheduler and none in a hurry."""

import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from snaketune.backends.backend import Backend, Handle, Job, Rejected, Unavailable
from snaketune.clock import Clock
from snaketune.faults import is_passing
from snaketune.model.resources import Resources, Status

FILE_DELAY = 60.0
"""How long a shared file system may take to show a file that another node wrote."""
_ANSWERS_LAST = 300.0


class Backoff:
    """Spaces out the tries at a scheduler that is busy or out of reach."""

    def __init__(self, say: Callable[[str], None], clock: Clock) -> None:
        self._say, self._clock = say, clock
        self._delay = self._next = 0.0

    def due(self) -> bool:
        return self._clock.elapsed() >= self._next

    def failed(self, action: str, error: Exception) -> None:
        if not self._delay:
            self._say(f"Cannot {action} yet, and will keep trying: {error}")
        self._delay = min(max(2 * self._delay, 1), 60)
        self._next = self._clock.elapsed() + self._delay

    def hurry(self) -> None:
        self._next = 0

    def succeeded(self) -> None:
        self._delay = self._next = 0


class Tracked:
    """One job, as its tracker last saw it."""

    def __init__(self, job: Job, backend: Backend, clock: Clock) -> None:
        self.job, self.backend, self._clock = job, backend, clock
        self.handle: Handle | None = None
        """None until it is submitted."""
        self.may_exist = False
        """Whether an earlier submission may have got through."""
        self.refusal: Rejected | Unavailable | None = None
        self.cancelled = False
        self.wants_poll = False
        self.has_news = False
        self.since = clock.elapsed()
        self.polled: list[Status] | None = None
        self.last_polled: list[Status] | None = None
        self._held_since: dict[int, float] = {}

    def look(self) -> list[Status] | None:
        """What a poll has brought since the last look, or else what needs no question."""
        statuses, self.polled, self.has_news = self.polled, None, False
        statuses = statuses or (self.backend.peek(self.handle) if self.handle else None)
        if statuses:
            held = (task for task, status in enumerate(statuses) if status.state == "held")
            now = self._clock.elapsed()
            self._held_since = {task: self._held_since.get(task, now) for task in held}
        return statuses

    def is_held_for_good(self, task: int, status: Status) -> bool:
        now = self._clock.elapsed()
        waited = now - self._held_since.get(task, now) >= self.job.resources.hold_grace
        return status.state == "held" and (bool(status.cause) or waited)

    def look_for_ends(self) -> list[Status] | None:
        """As `look`, where a task that will never run counts as ended."""
        if isinstance(self.refusal, Rejected):
            return [Status("ended", "failed", str(self.refusal))] * self.job.tasks
        statuses = list(self.look() or ())
        for task, status in enumerate(statuses):
            if status.state == "stuck":
                statuses[task] = Status("ended", "failed", f"it can never start: {status.reason}")
            elif self.is_held_for_good(task, status):
                reason = f"it was held: {status.reason}"
                statuses[task] = Status("ended", status.cause or "failed", reason)
        return statuses or None


class Tracker:
    """Call `step` often. An `eager` one also asks about young jobs, where mistakes show."""

    def __init__(
        self,
        backends: Mapping[str, Backend],
        say: Callable[[str], None] = lambda _: None,
        clock: Clock | None = None,
        eager: bool = False,
    ) -> None:
        self.backends, self._clock, self._eager = backends, clock or Clock(), eager
        self.wake = threading.Event()
        """Set when a job has news."""
        self.soonest_poll = 3.0
        self._jobs: dict[str, Tracked] = {}
        self._answers: dict[tuple[str, str], tuple[float, Any]] = {}
        self._sites = {backend: _Site(say, self._clock) for backend in backends.values()}
        for backend in self._sites:
            backend.on_change = self.notify

    def submit(self, tracked: Tracked, again: bool = False) -> Tracked:
        """Now, unless the scheduler has just turned a job away."""
        tracked.may_exist = again
        self._sites[tracked.backend].unsubmitted.append(tracked)
        self._submit(tracked.backend)
        return tracked

    def follow(self, job: Job, handle: Handle | None = None) -> Tracked:
        tracked = Tracked(job, self.backends[job.resources.backend], self._clock)
        tracked.handle = handle
        self._jobs[job.token] = tracked
        return tracked

    def cancel(self, tracked: Tracked) -> None:
        """At the next step, and at later ones until the scheduler has heard."""
        site = self._sites[tracked.backend]
        with suppress(ValueError):
            site.unsubmitted.remove(tracked)
        tracked.wants_poll = True
        if not tracked.cancelled and tracked not in site.unwanted:
            site.unwanted.append(tracked)
            self.wake.set()

    def drop(self, tracked: Tracked) -> None:
        """Stop following it. If it was to be cancelled, it still is."""
        self._jobs.pop(tracked.job.token, None)
        site = self._sites[tracked.backend]
        with suppress(ValueError):
            site.unsubmitted.remove(tracked)
        if tracked.handle:
            site.submitting.hurry()  # it may have made room in a full queue

    def doubt(self, needs: Resources) -> str:
        return self._remembered("doubt", needs) or ""

    def can_avoid(self, needs: Resources) -> bool:
        return bool(self._remembered("can_avoid", needs))

    def _remembered(self, question: str, needs: Resources) -> Any:
        """One answer serves all the jobs with the same needs, for some minutes."""
        alike = needs._replace(timeout=None, avoid=sorted(needs.avoid))
        key, now = (question, repr(alike)), self._clock.elapsed()
        if key not in self._answers or now - self._answers[key][0] > _ANSWERS_LAST:
            try:
                self._answers[key] = now, getattr(self.backends[needs.backend], question)(needs)
            except (Rejected, Unavailable):
                self._answers[key] = now, None
        return self._answers[key][1]

    @property
    def is_cancelling(self) -> bool:
        return any(site.unwanted for site in self._sites.values())

    def notify(self, token: str) -> None:
        """From any thread."""
        if tracked := self._jobs.get(token):
            tracked.has_news = True
        self.wake.set()

    def step(self) -> None:
        for backend in self._sites:
            self._cancel(backend)
            self._submit(backend)
            self._poll(backend)

    def _submit(self, backend: Backend) -> None:
        site = self._sites[backend]
        while site.unsubmitted and site.submitting.due():
            tracked = site.unsubmitted.popleft()
            try:
                tracked.handle = backend.submit(tracked.job, tracked.may_exist)
                tracked.refusal, tracked.since = None, self._clock.elapsed()
                site.submitting.succeeded()
            except Rejected as rejection:
                tracked.refusal = rejection
            except (Unavailable, OSError) as fault:
                if isinstance(fault, OSError) and not is_passing(fault):
                    tracked.refusal, tracked.has_news = Rejected(str(fault)), True
                    continue
                error = Unavailable(str(fault))
                tracked.may_exist = True
                site.unsubmitted.append(tracked)  # last, in case it is this job that does not fit
                site.submitting.failed(f"submit {tracked.job.name}", error)
                for waiting in site.unsubmitted:
                    waiting.refusal, waiting.has_news = error, True
            tracked.has_news = True

    def _cancel(self, backend: Backend) -> None:
        site = self._sites[backend]
        if not site.unwanted or not site.asking.due():
            return
        handles = [tracked.handle or tracked.job.handle() for tracked in site.unwanted]
        try:
            with suppress(Rejected):  # the scheduler is not installed, so it has no job either
                backend.cancel(handles)
        except (Unavailable, OSError) as error:
            return site.asking.failed(f"cancel {site.unwanted[0].job.name}", error)
        for tracked, handle in zip(site.unwanted, handles, strict=True):
            tracked.handle, tracked.cancelled, tracked.has_news = handle, True, True
        site.unwanted.clear()

    def _poll(self, backend: Backend) -> None:
        site, now = self._sites[backend], self._clock.elapsed()
        if not backend.capabilities.has_scheduler or not site.asking.due():
            return
        jobs = [t for t in self._jobs.values() if t.backend is backend and t.handle]
        interval = min((tracked.job.resources.poll_interval for tracked in jobs), default=0)
        if any(tracked.wants_poll for tracked in jobs):
            interval = min(interval, self.soonest_poll)
        if jobs and self._eager:
            age = now - max(tracked.since for tracked in jobs)
            interval = min(interval, max(age / 4, backend.shortest_poll))
        if not jobs or now - site.polled_at < interval:
            return
        try:
            statuses = backend.poll([tracked.handle for tracked in jobs if tracked.handle])
        except (Unavailable, OSError) as error:
            return site.asking.failed(f"reach {backend.name}", error)
        finally:
            site.polled_at = self._clock.elapsed()
        site.asking.succeeded()
        for tracked in jobs:
            own = statuses[tracked.job.token]
            calm = all(status.state in ("queued", "running") for status in own)
            tracked.has_news |= tracked.wants_poll or own != tracked.last_polled or not calm
            tracked.polled = tracked.last_polled = own
            tracked.wants_poll = False


class _Site:
    """What all the jobs of one backend share."""

    def __init__(self, say: Callable[[str], None], clock: Clock) -> None:
        self.submitting, self.asking = Backoff(say, clock), Backoff(say, clock)
        self.unsubmitted: deque[Tracked] = deque()
        self.unwanted: list[Tracked] = []
        self.polled_at = clock.elapsed()
