"""Plots of one objective: over the trials, against each parameter, and by importance."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from snaketune.policy.outcomes import Outcome
from snaketune.report.phrases import brief, counted, listed, measured, trials_of
from snaketune.report.plots import drawing
from snaketune.report.plots.dimensions import Parameter, floats
from snaketune.report.plots.drawing import BLUE, INK, Floats, Plot, label, panels
from snaketune.report.plots.importance import METHOD, MIN_SETTINGS
from snaketune.report.plots.scores import Scores, look_of
from snaketune.sweeps.view import View
from snaketune.tuning.ranking import Setting

_MAX_PANELS = 24
_ROUGH_BELOW = 40
"""With fewer results than this, the caption warns that importances are rough."""
_PANELS_PER_ROW = 4
_LETTERS_ACROSS = 120


def objective_plots(view: View, scores: Scores, suffix: str) -> Iterator[Plot]:
    """Yield one objective's plots. `suffix` keeps their names apart from another objective's."""
    for plot in (_history(view, scores), _slices(scores), _importance(scores)):
        yield plot._replace(name=plot.name + suffix)


def _history(view: View, scores: Scores) -> Plot:
    """Plot each result by its trial's number, with a line for the best so far."""
    figure, (axes,) = panels(1, 3.6)
    x = floats(scores.trials)
    order = [index for index in np.argsort(x) if scores.ranked[index]]
    so_far = scores.sign * np.minimum.accumulate(scores.sign * scores.shown[order])
    last = view.outcomes[-1].number
    steps = axes.step([*x[order], last], [*so_far, so_far[-1]], where="post", color=INK, lw=1.3)
    steps[0].set_label("best so far")
    scores.scatter(axes, x)
    has_repeats = view.ranking.has_means
    if has_repeats:
        _error_bars(axes, scores, x)
    meaning = "mean ± standard deviation" if has_repeats else "done"
    handles: list[Any] = [Line2D([], [], marker="o", ls="", color=BLUE, label=meaning), *steps]
    handles += scores.excluded_legend()
    handles += _without_result(view.outcomes, axes)
    scores.scale.apply(axes.yaxis, scores.metric)
    drawing.trial_axis(axes.xaxis)
    axes.set_xlim(-0.5 - last / 80, last + 0.5 + last / 80)
    drawing.legend(figure, handles)
    caption = _history_caption(view, scores, scores.settings[order[0]])
    return Plot("history", f"{scores.metric} by trial", caption, figure)


def _error_bars(axes: Axes, scores: Scores, x: Floats) -> None:
    """Draw a standard deviation each way from each setting's mean."""
    spread = floats(setting.spread.get(scores.metric, 0) for setting in scores.settings)
    low = scores.values - spread
    high = scores.values + spread
    if scores.scale.log:
        # A log axis has no zero, so the bars end at the lowest result of any seed.
        trials = [trial for setting in scores.settings for trial in setting.succeeded]
        results = floats(trial.metrics[scores.metric] for trial in trials)
        low = np.maximum(low, min(results[results > 0].min(), scores.scale.low))
    if scores.edge_note:
        low = scores.scale.clip(low)
        high = scores.scale.clip(high)
    colours = [look_of(reason).colour if reason else BLUE for reason in scores.excluded]
    axes.vlines(
        x, low, high, colors=colours, lw=1, alpha=0.5, rasterized=len(x) > drawing.MAX_VECTOR_MARKS
    )


def _history_caption(view: View, scores: Scores, first: Setting) -> str:
    metric = scores.metric
    starred = scores.settings[scores.best]
    leader = starred
    if metric != view.config.objective[0].metric:
        # The line of a later objective ends at the far end of the front.
        front = view.ranking.pareto_front()
        leader = min(front, key=lambda setting: scores.sign * setting.metrics[metric])
    caption = f"The best {metric} is {measured(leader, metric)}, in {trials_of(leader)}. "
    if leader is not starred:
        caption += f"The star is {scores.best_note}. "
    values = scores.values[scores.ranked]
    unit = f"ranked {scores.unit}" if scores.reasons else scores.unit
    caption += f"The median of {counted(len(values), unit)} is {brief(float(np.median(values)))}"
    caption += f", and the first gave {brief(first.metrics[metric])}."
    return caption + scores.excluded_note + scores.edge_note


def _without_result(outcomes: Sequence[Outcome], axes: Axes) -> list[Line2D]:
    """Draw trials that have no result as ticks above the plot, and return the legend's entries."""
    handles: list[Line2D] = []
    for status in ("failed", "pruned", "running"):
        numbers = [outcome.number for outcome in outcomes if outcome.status == status]
        if not numbers:
            continue
        height = 1.02 + 0.035 * len(handles)
        handles += axes.plot(
            numbers,
            [height] * len(numbers),
            transform=axes.get_xaxis_transform(),
            label=status,
            color=drawing.STATUS_COLOURS[status],
            marker="|",
            ms=6,
            mew=2 if len(outcomes) < drawing.MAX_VECTOR_MARKS else 0.6,
            ls="",
            clip_on=False,
        )
    return handles


def _slices(scores: Scores) -> Plot:
    """Plot the objective against each of the most important parameters, a panel for each."""
    title = f"{scores.metric} against each parameter"
    constant = f" With one value only: {listed(scores.constant)}." if scores.constant else ""
    shown = scores.leading(_MAX_PANELS)
    if not shown:
        return Plot("parameters", title, f"No parameter varies between the results.{constant}")
    slanted = any(len("".join(parameter.choices)) > 30 for parameter in shown)
    figure, grid = panels(len(shown), 3.1 if slanted else 2.7, per_row=_PANELS_PER_ROW, sharey=True)
    room = _LETTERS_ACROSS // min(len(shown), _PANELS_PER_ROW)
    for parameter, axes in zip(shown, grid, strict=True):
        _draw_slice(axes, scores, parameter, room)
    if keys := scores.excluded_legend():
        drawing.legend(figure, keys)
    caption = f"A mark for each of {counted(len(scores.values), scores.unit)}; "
    caption += f"the star is {scores.best_note}.{scores.excluded_note}"
    if len(shown) < len(scores.varying):
        caption += f" These are the {len(shown)} most important of {len(scores.varying)}."
    return Plot("parameters", title, caption + constant + scores.edge_note, figure)


def _draw_slice(axes: Axes, scores: Scores, parameter: Parameter, room: int) -> None:
    x = parameter.positions
    name = drawing.wrapped(f"{parameter.name} (log)" if parameter.log else parameter.name, 24)
    if parameter.choices:
        # The dots of one choice are spread sideways, the more so the more there are.
        x = x + np.random.default_rng(0).uniform(-0.2, 0.2, len(x)) * min(len(x) / 20, 1)
        _name_choices(axes, parameter, room)
    else:
        drawing.set_ticks(axes.xaxis, *parameter.bounds, parameter.log, parameter.whole, most=5)
        if unused := int(np.isnan(x).sum()):
            name += f"\n{len(x) - unused:,} of {counted(len(x), scores.unit)}"
    scores.scatter(axes, x)
    axes.set_xlabel(name)
    scores.scale.apply(axes.yaxis, scores.metric)
    axes.yaxis.label.set_visible(axes.get_subplotspec().is_first_col())  # type: ignore[union-attr]


def _name_choices(axes: Axes, parameter: Parameter, room: int) -> None:
    """Label the choices, slanted if they need more than the `room` letters that fit the panel."""
    positions, names = zip(*parameter.named_choices(most=10, width=18), strict=True)
    if (max(map(len, names)) + 1) * len(names) > room:
        slant = 45 if len(names) < 5 else 70
        axes.set_xticks(
            positions, names, rotation=slant, ha="right", rotation_mode="anchor", size=8
        )
    else:
        axes.set_xticks(positions, names)
    axes.set_xlim(-0.6, len(parameter.choices) - 0.4)


def _importance(scores: Scores) -> Plot:
    title = f"Parameter importance for {scores.metric}"
    count = len(scores.values)
    if count < MIN_SETTINGS or not scores.varying:
        needs = f"It needs {MIN_SETTINGS} ranked {scores.unit}s that differ in a parameter"
        return Plot("importance", title, f"{needs}; there {'are' if count > 1 else 'is'} {count}.")
    shares: Sequence[tuple[str, float]] = list(scores.importances.items())[:_MAX_PANELS]
    figure, (axes,) = panels(1, 0.7 + 0.27 * len(shares))
    bars = axes.barh(range(len(shares)), [share for _, share in shares], height=0.65, color=BLUE)
    axes.bar_label(bars, [f"{share:.0%}" for _, share in shares], padding=4)
    axes.set_yticks(range(len(shares)), [label(name) for name, _ in shares])
    axes.set(ylim=(len(shares) - 0.4, -0.6), xlim=(0, max(shares[0][1] * 1.08, 0.25)))
    axes.set_xlabel(f"share of the variance in rank: {METHOD}")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(False, axis="y")
    name, share = shares[0]
    caption = f"Alone, {name} explains {share:.0%}" if share else "No parameter alone explains any"
    caption += (
        f" of how {counted(count, scores.unit)} rank. The method is the {METHOD}: each parameter's "
        "choices, or its numbers in bins of equal count, against the rank, less the share due to "
        "chance. It misses interactions, and parameters that the search moved together share "
        "the credit, so the shares need not add up to 100%."
    )
    if count < _ROUGH_BELOW:
        caption += f" With so few {scores.unit}s it is rough."
    return Plot("importance", title, caption, figure)
