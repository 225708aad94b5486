"""When jobs queued and ran: a row a trial, or for many trials, how many jobs at a time."""

from itertools import cycle
from statistics import median
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from snaketune.policy.position import Span
from snaketune.report.phrases import counted
from snaketune.report.plots import drawing
from snaketune.report.plots.drawing import GREY, PALE, RED, STAGE_COLOURS, Floats, Plot, boxes
from snaketune.sweeps.view import View
from snaketune.units import format_duration

_UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
_MOST_ROWS, _SLICES = 250, 200


class _Clock:
    """Time since the first job, less idle stretches that would crowd out the work."""

    def __init__(self, jobs: list[Span]) -> None:
        jobs = sorted(jobs, key=lambda job: job.submitted)
        self._began = covered = jobs[0].submitted
        gaps = {}
        for job in jobs:
            if job.submitted > covered:
                gaps[covered] = job.submitted - covered
            covered = max(covered, job.ended)
        busy = covered - self._began - sum(gaps.values())
        self.pauses = {start: gap for start, gap in gaps.items() if gap > max(busy / 10, 10)}
        self.seconds = covered - self._began - sum(self.pauses.values())
        self.unit = next((u for u, size in _UNITS.items() if self.seconds >= 3 * size), "seconds")
        self.end = max(self.at(covered), 1e-3)

    def at(self, moment: float) -> float:
        paused = sum(gap for start, gap in self.pauses.items() if start < moment)
        return (moment - self._began - paused) / _UNITS[self.unit]


def timeline_plot(view: View, spans: dict[int, list[Span]]) -> Plot:
    jobs = [span for own in spans.values() for span in own]
    if not jobs:
        return Plot("timeline", "Timeline", "No job is on record yet.")
    clock = _Clock(jobs)
    as_rows = len(spans) <= _MOST_ROWS
    height = float(np.clip(1.4 + 0.11 * len(spans), 2.2, 6.5)) if as_rows else 3.4
    figure, (axes,) = drawing.panels(1, height)
    drawing.legend(figure, (_rows if as_rows else _load)(axes, view, spans, clock))
    for start in clock.pauses:
        axes.axvline(clock.at(start), color=GREY, ls="--", lw=0.8)
    axes.set(xlim=(0, 1.01 * clock.end), xlabel=f"{clock.unit} since the first job")
    waits = [job.started - job.submitted for job in jobs]
    caption = (
        f"{counted(len(jobs), 'job')} over {format_duration(clock.seconds)}. The median wait in "
        f"the queue was {format_duration(median(waits))}, "
        f"and the longest {format_duration(max(waits))}."
    )
    if clock.pauses:
        paused = format_duration(sum(clock.pauses.values()))
        caption += f" A dashed line is a pause without any job ({paused} in all)."
    return Plot("timeline", "Timeline", caption, figure)


def _rows(axes: Axes, view: View, spans: dict[int, list[Span]], clock: _Clock) -> list[Any]:
    at, half = clock.at, 0.38
    jobs = [(number, span) for number, own in spans.items() for span in own]
    queued = [(at(s.submitted), at(s.started), n - half, n + half) for n, s in jobs]
    handles: list[Any] = [boxes(axes, queued, PALE, "queued")]
    for stage, colour in zip(view.config.stages.by_name, cycle(STAGE_COLOURS)):
        own = [(n, s) for n, s in jobs if s.stage == stage and s.ended > s.started]
        running = [(at(s.started), at(s.ended), n - half, n + half) for n, s in own]
        handles.append(boxes(axes, running, colour, stage, edge=0.3))
    if failed := [o.number for o in view.outcomes if o.status == "failed" and spans[o.number]]:
        ends = [at(max(span.ended for span in spans[number])) for number in failed]
        size = 6 if len(spans) < 80 else 3.5
        handles += axes.plot(ends, failed, "x", color=RED, ms=size, mew=size / 4, label="failed")
    axes.set_ylim(max(spans) + 0.7, min(spans) - 0.7)
    axes.grid(False, axis="y")
    drawing.trial_axis(axes.yaxis)
    return handles


def _load(axes: Axes, view: View, spans: dict[int, list[Span]], clock: _Clock) -> list[Any]:
    jobs = [span for own in spans.values() for span in own]
    layers = {
        stage: [(job.started, job.ended) for job in jobs if job.stage == stage]
        for stage in view.config.stages.by_name
    }
    layers["queued"] = [(job.submitted, job.started) for job in jobs]
    edges = np.linspace(0, clock.end, _SLICES + 1)
    floor = np.zeros(_SLICES)
    handles = []
    for name, times in layers.items():
        top = floor + _mean_count([(clock.at(a), clock.at(b)) for a, b in times], edges)
        colour = dict(zip(view.config.stages.by_name, cycle(STAGE_COLOURS))).get(name, PALE)
        handles.append(axes.stairs(top, edges, baseline=floor, fill=True, color=colour, label=name))
        floor = top
    axes.set(ylim=(0, None), ylabel="jobs at a time")
    return handles


def _mean_count(times: list[tuple[float, float]], edges: Floats) -> Floats:
    """How many of these stretches overlap, on average, between each two edges."""
    starts, ends = np.array(times).reshape(-1, 2).T
    elapsed = [np.clip(edge - starts, 0, ends - starts).sum() for edge in edges]
    return np.diff(elapsed) / np.diff(edges)
