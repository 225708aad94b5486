"""What a tracker knows of one job."""

from snaketune.backends.backend import Backend, Handle, Job, Rejected, Unavailable
from snaketune.clock import Clock
from snaketune.model.resources import Status


class Tracked:
    """One job, as its tracker last saw it."""

    def __init__(self, job: Job, backend: Backend, clock: Clock) -> None:
        self.job = job
        self.backend = backend
        self._clock = clock
        self.handle: Handle | None = None
        """None until it is submitted."""
        self.may_exist = False
        """Whether an earlier submission may have got through."""
        self.refusal: Rejected | Unavailable | None = None
        self.cancelled = False
        """Whether the scheduler has heard that it is to end."""
        self.wants_poll = False
        """Whether the scheduler is to be asked about it sooner than usual."""
        self.has_news = False
        self.since = clock.elapsed()
        """When it was submitted, or first followed."""
        self.polled: list[Status] | None = None
        """The statuses from the last poll, until `look` has taken them."""
        self.last_polled: list[Status] | None = None
        """The same, but kept, to tell whether the next poll brings news."""
        self._held_since: dict[int, float] = {}

    def look(self) -> list[Status] | None:
        """Return what a poll has brought since the last look, or else what needs no question."""
        statuses = self.polled
        self.polled = None
        self.has_news = False
        if not statuses and self.handle:
            statuses = self.backend.peek(self.handle)
        if statuses:
            held = (task for task, status in enumerate(statuses) if status.state == "held")
            now = self._clock.elapsed()
            self._held_since = {task: self._held_since.get(task, now) for task in held}
        return statuses

    def is_held_for_good(self, task: int, status: Status) -> bool:
        """Return whether the task is held for a known cause, or for longer than `hold_grace`."""
        now = self._clock.elapsed()
        waited = now - self._held_since.get(task, now) >= self.job.resources.hold_grace
        return status.state == "held" and (bool(status.cause) or waited)

    def look_for_ends(self) -> list[Status] | None:
        """Return what `look` does, with each task that will never run counted as ended."""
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
