"""Plots of the work itself: what jobs held, and how the flows did."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from snaketune.model.records import FlowCounts
from snaketune.policy.position import Span
from snaketune.report.phrases import brief, counted
from snaketune.report.plots import drawing
from snaketune.report.plots.drawing import BLUE, PALE, RED, STAGE_COLOURS, Plot, boxes
from snaketune.sweeps.view import View


def hours(seconds: float) -> str:
    return brief(seconds / 3600, 3)


def usage_plot(view: View, spans: dict[int, list[Span]]) -> Plot:
    title = "GPU-hours and CPU-hours"
    if not any(spans.values()):
        return Plot("usage", title, "No job is on record yet.")
    stages = list(view.config.stages.by_name)
    every = [span for own in spans.values() for span in own]
    lost = [span for o in view.outcomes if o.status == "failed" for span in spans[o.number]]
    kinds = ["GPU", "CPU"] if any(span.gpu_seconds for span in every) else ["CPU"]
    figure, grid = drawing.panels(len(kinds), 0.9 + 0.32 * len(stages), per_row=2)
    sentences = [] if "GPU" in kinds else ["No GPU was held."]
    for kind, axes in zip(kinds, grid, strict=True):
        key = f"{kind.lower()}_seconds"
        held = [sum(getattr(s, key) for s in every if s.stage == stage) for stage in stages]
        colours = STAGE_COLOURS[: len(stages)]
        bars = axes.barh(stages, np.array(held) / 3600, height=0.65, color=colours)
        axes.bar_label(bars, [hours(float(seconds)) for seconds in held], padding=4)
        axes.set(xlim=(0, 1.18 * max(held) / 3600 or 1), xlabel=f"{kind}-hours")
        drawing.tick(axes.xaxis, 0, max(held) / 3600, log=False)
        axes.invert_yaxis()
        axes.grid(False, axis="y")
        if not (total := sum(held)):
            sentences.append(f"No {kind} was held.")
            continue
        words = f"Of {hours(total)} {kind}-hours, {max(held) / total:.0%} went to "
        words += stages[held.index(max(held))]
        if wasted := sum(getattr(span, key) for span in lost):
            words += f". Trials that failed took {wasted / total:.0%} of them"
        sentences.append(f"{words}.")
    sentences.append("This counts what jobs held while they ran, retries and live jobs included.")
    return Plot("usage", title, " ".join(sentences), figure)


def flows_plot(view: View) -> Plot | None:
    if not view.config.stages.fan_outs:
        return None
    title = "Flow success"
    counts = {o.number: o.flows for o in view.outcomes if o.flows and o.flows.total}
    if not counts:
        return Plot("flows", title, "No trial's flows have ended yet.")
    figure, (axes,) = drawing.panels(1, 2.6)
    if len(counts) > drawing.CROWD:
        shares = np.array([own.succeeded / own.total for own in counts.values()])
        drawing.dots(axes, np.array(list(counts), float), shares, list(counts))
        axes.set(ylim=(-0.03, 1.03), ylabel="flows that succeeded")
    else:
        drawing.legend(figure, _flow_bars(axes, counts))
        axes.set(ylim=(0, 1), ylabel="share of flows")
    axes.set_xlim(-0.6, view.outcomes[-1].number + 0.6)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(False, axis="x")
    drawing.trial_axis(axes.xaxis)
    total = sum(own.total for own in counts.values())
    succeeded = sum(own.succeeded for own in counts.values())
    caption = f"{succeeded:,} of {counted(total, 'flow')} succeeded, "
    caption += f"in {counted(len(counts), 'trial')}."
    if succeeded < total:
        number = min(counts, key=lambda n: counts[n].succeeded / counts[n].total)
        worst = counts[number]
        caption += f" Trial {number} did worst, with {worst.succeeded:,} of {worst.total:,}."
    return Plot("flows", title, caption, figure)


def _flow_bars(axes: Axes, counts: dict[int, FlowCounts]) -> list[Patch]:
    good, bad, left = [], [], []
    for number, flows in counts.items():
        sides = (number - 0.4, number + 0.4)
        succeeded = flows.succeeded / flows.total
        tried = (flows.succeeded + len(flows.failed)) / flows.total
        good.append((*sides, 0.0, succeeded))
        bad += [(*sides, succeeded, tried)] * (tried > succeeded)
        left += [(*sides, tried, 1.0)] * (tried < 1)
    handles = [boxes(axes, good, BLUE, "succeeded"), boxes(axes, bad, RED, "failed", edge=0.4)]
    return handles + ([boxes(axes, left, PALE, "not run")] if left else [])
