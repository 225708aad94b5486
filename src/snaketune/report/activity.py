"""When each job queued and ran, what it held, and how long the rest of the sweep may take."""

import time
from statistics import fmean
from typing import NamedTuple

from snaketune.policy.outcomes import INTERRUPTED, Outcome, started_tasks
from snaketune.report.view import View
from snaketune.search.entries import SkipRules
from snaketune.search.grid import count_points
from snaketune.store.trial import Attempt

_RECENT_TRIALS = 50


class Span(NamedTuple):
    """One attempt at one stage. For one that is live, `ended` is as far as it has got."""

    stage: str
    submitted: float
    started: float
    """Equal to `ended` if it never left the queue."""
    ended: float
    cpu_seconds: float
    gpu_seconds: float


Spans = dict[int, list[Span]]
"""By trial number."""


def spans_of(outcome: Outcome) -> list[Span]:
    spans = []
    for attempt in outcome.trial.every_attempt:
        if (end := attempt.end) is None:
            spans += _live_span(outcome, attempt)
        elif "submitted" in end:
            times = _in_order(end["submitted"], end["started"] or end["ended"], end["ended"])
            spans.append(Span(attempt.stage, *times, end["cpu_seconds"], end["gpu_seconds"]))
    return spans


def expected_trials(view: View) -> int:
    """The config's total, unless the space holds fewer or the sweep already has more."""
    config = view.config
    total, repeats = config.total, config.search.repeats
    if len(view.outcomes) < total and config.search_space.finite:
        skip = SkipRules(config.search.skip)
        total = min(total, repeats * count_points(config.search_space, skip, total // repeats))
    return max(total, len(view.outcomes))


def seconds_left(view: View, total: int) -> float | None:
    """Supposing that the rest take as long as the latest trials did, queueing included."""
    ended = [outcome for outcome in view.outcomes if not outcome.is_open][-_RECENT_TRIALS:]
    durations = [seconds for seconds in map(_seconds_spent, ended) if seconds]
    if not durations:
        return None
    usual = fmean(durations)
    in_flight = [max(usual - _seconds_spent(o), 0) for o in view.outcomes if o.is_open]
    undrawn = [usual] * (total - len(view.outcomes))
    # The trials in flight tell of limits, such as --jobs, that the config does not.
    slots = min(len(in_flight), view.config.search.parallel) or view.config.search.parallel
    work = in_flight + undrawn
    return max(sum(work) / slots, max(work, default=0))


def _seconds_spent(outcome: Outcome) -> float:
    return sum(span.ended - span.submitted for span in spans_of(outcome))


def _live_span(outcome: Outcome, attempt: Attempt) -> list[Span]:
    files = outcome.trial.folder.attempt(attempt.stage, attempt.number)
    job = files.read_if_whole("job")
    if not job or "submitted" not in job:
        return []
    now = time.time()
    runs = []
    for lock in map(files.lock, started_tasks(attempt)):
        if start := lock.read():
            runs.append((start["started"], now if lock.holder() else start["seen"]))
    ended = max(last for _, last in runs) if runs and outcome.reason == INTERRUPTED else now
    started = min((first for first, _ in runs), default=ended)
    seconds = sum(max(last - first, 0) for first, last in runs)
    held = seconds * job["resources"]["cpus"], seconds * job["gpus_held"]
    return [Span(attempt.stage, *_in_order(job["submitted"], started, ended), *held)]


def _in_order(submitted: float, started: float, ended: float) -> tuple[float, float, float]:
    """The driver's clock and a node's may disagree."""
    return min(submitted, started), started, max(started, ended)
