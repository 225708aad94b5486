"""Where a trial stands, as a pure function of its records."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise, takewhile
from struct import Struct
from typing import Any, Literal, NamedTuple

from snaketune.model.cases import CASES_EDITED, Outline
from snaketune.model.ends import End, Measured, Verdict
from snaketune.model.record_kinds import TaskRecord
from snaketune.model.records import GATE, KILLED, REPEAT_STOPPED, Draw
from snaketune.policy.cases import REOPENED, as_of_today


class Attempt(NamedTuple):
    stage: str
    number: int
    end: End | None = None
    """None while it is live."""
    kinds: frozenset[str] = frozenset()
    """The records that a live one has."""

    @property
    def started_tasks(self) -> list[int]:
        return sorted(TaskRecord.START.tasks_in(self.kinds))


class Position(NamedTuple):
    state: Literal["open", "done", "failed", "pruned"]
    stage: str
    """The first stage that is not done; the last one if all are."""
    round: list[Attempt]
    """That stage's attempts since it was last started afresh."""
    done: dict[str, End]

    @property
    def upstream(self) -> dict[str, int]:
        return {stage: end.attempt for stage, end in self.done.items()}

    @property
    def ends(self) -> list[End]:
        return [attempt.end for attempt in self.round if attempt.end]

    @property
    def has_begun(self) -> bool:
        """Whether that stage has been tried, or the user has asked for a try."""
        ends = (attempt.end for attempt in self.round)
        return any(
            not end or (end.outcome != "redo" and end.cause != REPEAT_STOPPED) for end in ends
        )

    @property
    def is_being_redone(self) -> bool:
        """Whether that stage's work has been voided, and no shared run has replaced it yet."""
        is_replaced = any(end.stands_for.shared for end in self.ends)
        return not is_replaced and any(end.outcome == "redo" for end in self.ends)

    @property
    def has_own_job(self) -> bool:
        """Whether that stage has had a job in this folder, and not only in a shared run's."""
        ends = (attempt.end for attempt in self.round)
        return any(
            not end or end.had_job or (end.times.submitted and not end.stands_for.shared)
            for end in ends
        )

    @property
    def skipped(self) -> Verdict | None:
        """Why the stage before was left out, if it was. Nothing can build on such a stage."""
        last = next(reversed(self.done.values()), None)
        return last.verdict if last and last.cause == GATE else None


class StageRecords(NamedTuple):
    """What the records in a trial's or a shared run's folder say."""

    draw: Draw
    attempts: Mapping[str, Sequence[Attempt]]
    """By stage, those that the config no longer has included."""
    position: Position

    @property
    def every_attempt(self) -> list[Attempt]:
        return [attempt for attempts in self.attempts.values() for attempt in attempts]

    @property
    def live(self) -> list[Attempt]:
        return [attempt for attempt in self.every_attempt if attempt.end is None]

    @property
    def is_spared(self) -> bool:
        """Whether the user has retried a stage that a rule stopped, and has not forced it since."""
        done: dict[str, End] = {}
        for stage, attempts in self.attempts.items():
            ends = [a.end for a in _current_round(attempts, done) if a.end] if attempts[1:] else []
            for stopped, retried in pairwise(ends):
                if (
                    stopped.outcome == "pruned"
                    and stopped.cause != KILLED
                    and is_users_retry(retried)
                ):
                    return True
            if stage not in self.position.done:
                break
            done[stage] = self.position.done[stage]
        return False

    def was_imported_during(self, stage: str) -> bool:
        """Return whether the stage's work that stands began before an import, and ends after it."""
        current = _current_round(self.attempts.get(stage, ()), done_before(self.position, stage))
        return any(attempt.end and attempt.end.had_job for attempt in current)

    def next_number(self, stage: str) -> int:
        return max((attempt.number for attempt in self.attempts.get(stage, ())), default=0) + 1


def is_users_retry(end: End | None) -> bool:
    """Return whether `snaketune retry` wrote this end. The driver's own retries have a cause."""
    return end is not None and end.outcome == "retry" and not end.cause


NO_ATTEMPT = -1
"""In an `upstream`, an attempt from before an import that no imported end stands for."""

PASSED_OVER = End("done")
"""For a stage that was put into the config after the trial had gone beyond that point."""


def locate(outline: Outline, attempts: Mapping[str, Sequence[Attempt]]) -> Position:
    """Return the first stage that is not done, and how it stands."""
    position = _first_not_done(outline, attempts)
    if not any(outline.values()):
        return position
    if position.ends and position.ends[-1].cause == CASES_EDITED:
        # A case that is added does not bring back a trial that the user has killed since.
        as_it_ran = _first_not_done(dict.fromkeys(outline), attempts)
        if as_it_ran.state == "pruned" and as_it_ran.ends[-1].cause == KILLED:
            return as_it_ran._replace(done=_without_numbers(as_it_ran.done, position))
    if position.state == "open" and not position.has_begun:
        return _back_at_removed_cases(position, outline, attempts)
    return position


def _without_numbers(done: Mapping[str, End], today: Position) -> dict[str, End]:
    """Return the ends, but with no metrics from the stage on that lacks one of today's cases."""
    bare = {s: end._replace(measured=Measured(cases=end.measured.cases)) for s, end in done.items()}
    return bare | today.done


def _back_at_removed_cases(
    position: Position, outline: Outline, attempts: Mapping[str, Sequence[Attempt]]
) -> Position:
    """Before a stage begins, open those right before it that have cases which it must not find.

    Such a stage needs no job. Its next attempt only moves those cases aside.
    """
    stage = first_with_removed_cases(position.done, outline, attempts)
    if not stage:
        return position
    before = done_before(position, stage)
    *earlier, last = _current_round(attempts[stage], before)
    end = last.end and last.end._replace(**REOPENED._asdict())
    return Position("open", stage, [*earlier, last._replace(end=end)], before)


def done_before(position: Position, stage: str) -> dict[str, End]:
    return dict(takewhile(lambda pair: pair[0] != stage, position.done.items()))


def first_with_removed_cases(
    done: Mapping[str, End], outline: Outline, attempts: Mapping[str, Sequence[Attempt]]
) -> str | None:
    """Return the first stage that ran a removed case, if only stages with cases follow it."""
    latest_first = (stage for stage in reversed([*done]) if done[stage].attempt)
    with_cases = list(takewhile(outline.__getitem__, latest_first))
    return next((s for s in reversed(with_cases) if has_removed_cases(done[s], attempts[s])), None)


def has_removed_cases(today: End, attempts: Sequence[Attempt]) -> bool:
    """Return whether a finished stage ran more cases than those that count today."""
    ends = (a.end for a in attempts if a.end and a.number == today.attempt)
    return any(len(end.measured.cases) > len(today.measured.cases) for end in ends)


def last_with_cases(attempts: Sequence[Attempt]) -> list[End]:
    """Return the stage's last end that has cases, or nothing if it has been redone since."""
    ends = (attempt.end for attempt in reversed(attempts) if attempt.end)
    standing = takewhile(lambda end: end.outcome != "redo", ends)
    return [end for end in standing if end.measured.cases][:1]


def _first_not_done(outline: Outline, attempts: Mapping[str, Sequence[Attempt]]) -> Position:
    stages = list(outline)
    done: dict[str, End] = {}
    current: list[Attempt] = []
    for stage in stages:
        current = _current_round(attempts.get(stage, ()), done)
        if not current and _was_passed_over(stage, stages, attempts, done):
            done[stage] = PASSED_OVER
            continue
        end = current[-1].end if current else None
        if end and (rule := outline[stage]):
            end = as_of_today(end, rule)
            current[-1] = current[-1]._replace(end=end)
        if end and end.outcome == "done":
            done[stage] = end
        elif end and not end.retry and (end.outcome == "failed" or end.outcome == "pruned"):
            return Position(end.outcome, stage, current, done)
        else:
            return Position("open", stage, current, done)
    return Position("done", stages[-1], current, done)


def _current_round(attempts: Sequence[Attempt], done: Mapping[str, End]) -> list[Attempt]:
    """Return a stage's attempts since its last redo that build on the `done` stages as they are."""
    current: list[Attempt] = []
    for attempt in attempts:
        if not _builds_on(attempt, done):
            current = []
        elif attempt.end and attempt.end.outcome == "redo":
            current = [attempt]
        else:
            current.append(attempt)
    return current


def _was_passed_over(
    stage: str,
    stages: Sequence[str],
    attempts: Mapping[str, Sequence[Attempt]],
    done: Mapping[str, End],
) -> bool:
    """Return whether a later stage has run without this one, on the `done` stages as they stand."""
    later = (
        attempt for name in stages[stages.index(stage) + 1 :] for attempt in attempts.get(name, ())
    )
    if attempts.get(stage):  # it has run before, so only an end can show that it was left out
        later = (a for a in later if a.end and a.end.upstream and not a.end.upstream.get(stage))
    return any(_builds_on(attempt, done) for attempt in later)


def _builds_on(attempt: Attempt, done: Mapping[str, End]) -> bool:
    built_on = attempt.end.upstream if attempt.end else None
    return built_on is None or started_on(built_on, {s: end.attempt for s, end in done.items()})


def started_on(upstream: Mapping[str, int] | None, standing: Mapping[str, int]) -> bool:
    """Return whether an attempt with this `upstream` was built on the `standing` attempts."""
    return upstream is not None and all(
        _number_in(upstream, stage) == number for stage, number in standing.items()
    )


def _number_in(upstream: Mapping[str, int], stage: str) -> int:
    """Return the stage's attempt, or 0 as for one that was passed over if no end stands for it."""
    return max(upstream.get(stage, 0), 0)


class Span(NamedTuple):
    """When one attempt queued and ran. For one that is live, `ended` is as far as it has got."""

    stage: str
    submitted: float
    started: float
    """Equal to `ended` if it never left the queue."""
    ended: float
    seconds: float
    cpu_seconds: float
    gpu_seconds: float
    host: str = ""
    peak_mem: float | None = None
    cpu_time: float | None = None
    peak_gpu_mem: float | None = None
    """These three are what it used, as in `Usage`. The seconds above are what it held."""

    @classmethod
    def in_order(cls, stage: str, queued: float, began: float, last: float, *rest: Any) -> "Span":
        """Make one whose times are in order, though the driver's clock and a node's disagree."""
        return cls(stage, min(queued, began), began, max(began, last), *rest)


_UNKNOWN = -1.0


class Spans:
    """A trial's spans, packed into bytes since the driver keeps those of every trial."""

    __slots__ = ("_labels", "_times")
    _TIMES = Struct("9d")

    def __init__(self, spans: Sequence[Span] = ()) -> None:
        self._labels = _shared(tuple((span.stage, span.host) for span in spans))
        self._times = b"".join(map(self._packed, spans))

    @classmethod
    def _packed(cls, span: Span) -> bytes:
        used = [_UNKNOWN if value is None else value for value in span[8:]]
        return cls._TIMES.pack(*span[1:7], *used)

    def __iter__(self) -> Iterator[Span]:
        pairs = zip(self._labels, self._TIMES.iter_unpack(self._times), strict=True)
        for (stage, host), numbers in pairs:
            used = [None if value == _UNKNOWN else value for value in numbers[6:]]
            yield Span._make((stage, *numbers[:6], host, *used))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spans) and self._times == other._times

    def __hash__(self) -> int:
        return hash(self._times)


@lru_cache(maxsize=4096)
def _shared(labels: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
    return labels


class Activity(NamedTuple):
    """What a live attempt is doing."""

    running: bool
    reason: str
    span: Span
    in_cluster_queue: bool
    """That outlives the driver. This machine's queue does not."""


INTERRUPTED = "interrupted: its job shows no sign of life"
