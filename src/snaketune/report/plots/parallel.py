"""Parallel coordinates: a line for each setting, across its parameters to its objective."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from snaketune.report.phrases import counted, trials_of
from snaketune.report.plots import drawing
from snaketune.report.plots.dimensions import ABSENT, Parameter
from snaketune.report.plots.drawing import INK, ORANGE, Floats, Plot
from snaketune.report.plots.scores import Scores, look_of

_MOST_AXES = 9
_UNUSED_AT = -0.1
_TITLE = "Parallel coordinates"


def parallel_plot(scores: Scores) -> Plot:
    shown = scores.leading(_MOST_AXES)
    if not shown:
        return Plot("parallel", _TITLE, "No parameter varies between the results.")
    columns = [*shown, Parameter(scores.metric, scores.shown, [], scores.scale.log)]
    figure, (axes,) = drawing.panels(1, 4.4)
    room = min(125 // len(columns), 30)
    backing = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.8}
    for x, column in enumerate(columns):
        axes.vlines(x, 0, 1, color=INK, lw=0.8, zorder=3)
        for y, text in _ticks(column, room):
            axes.plot(x, y, "_", color=INK, zorder=3)
            axes.text(x + len(columns) / 130, y, text, va="center", size=8, bbox=backing, zorder=5)
    heights = np.column_stack([_unit(column, column.positions) for column in columns])
    for x in range(len(shown)):
        # Between two choices, all lines would otherwise lie on each other.
        if len(np.unique(heights[:, x])) * 4 < len(heights):
            nudges = np.random.default_rng(x).uniform(-0.02, 0.02, len(heights))
            nudges[scores.best] = 0
            heights[:, x] += nudges
    paths = np.stack(np.broadcast_arrays(np.arange(len(columns)), heights), axis=-1)
    # The worst first, so that the good ones lie on top.
    order = np.argsort(-scores.sign * scores.values, kind="stable")
    order = order[scores.ranked[order]]
    count = len(order)
    merit = np.linspace(0, 1, count) if count > 1 else np.ones(1)
    colours = colormaps["Blues"](0.3 + 0.7 * merit**2)
    colours[:, 3] = np.clip((12 / count) ** 0.5 * (0.7 + 2 * merit**8), 0.04, 0.9)
    width = float(np.clip(4 / count**0.3, 0.5, 1.6))
    excluded = []
    for reason in scores.reasons:
        places = np.flatnonzero(scores.excluded == reason)
        look: dict[str, Any] = {"color": look_of(reason)[1], "ls": ":", "label": reason}
        fade = float(np.clip((6 / len(places)) ** 0.5, 0.04, 0.7))
        _lines(axes, scores, paths, places, linewidths=0.7 * width, alpha=fade, **look)
        excluded.append(Line2D([], [], **look))
    _lines(axes, scores, paths, order, colors=colours, linewidths=width)
    best = axes.plot(*paths[scores.best].T, color=ORANGE, lw=2.4, zorder=4, label="best")
    names = [drawing.wrapped(c.name, room) + "\n(log)" * c.log for c in columns]
    axes.set_xticks(range(len(columns)), names)
    axes.get_xticklabels()[-1].set_fontweight("bold")
    axes.set(xlim=(-0.05 * len(columns), 1.07 * len(columns) - 1), yticks=[])
    axes.set_ylim(min(heights.min(), 0) - 0.04, 1.04)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.grid(False)
    shades = {"better": 1.0, "worse": 0.3}
    keys = [Line2D([], [], color=colormaps["Blues"](at), label=key) for key, at in shades.items()]
    drawing.legend(figure, [*best, *keys, *excluded])
    caption = f"A line for each of {counted(len(paths), scores.unit)}, darker for a better "
    caption += f"{scores.metric}. The best is {trials_of(scores.settings[scores.best])}."
    if len(shown) < len(scores.varying):
        caption += f" These are the {len(shown)} most important of {len(scores.varying)}."
    return Plot("parallel", _TITLE, caption + scores.excluded_note + scores.edge_note, figure)


def _lines(axes: Axes, scores: Scores, paths: Floats, places: Iterable[int], **look: Any) -> None:
    """Draw the settings at these places. In the page, each line leads to its trial's row."""
    places = list(places)
    lines = LineCollection(list(paths[places]), **look)
    if len(paths) > drawing.CROWD:
        lines.set_rasterized(True)
    else:
        lines.set_urls([f"#trial-{scores.trials[at]}" for at in places])
    axes.add_collection(lines)


def _unit(column: Parameter, values: Floats) -> Floats:
    low, high = column.bounds
    if column.log:
        values, low, high = np.log(values), np.log(low), np.log(high)
    scaled = (values - low) / (high - low) if high > low else values * 0 + 0.5
    return np.nan_to_num(scaled, nan=_UNUSED_AT)


def _ticks(column: Parameter, room: int) -> list[tuple[float, str]]:
    low, high = column.bounds
    if column.choices:
        ticks: list[tuple[float, str]] = [*column.named_choices(16, room)]
    else:
        round_ones = drawing.locator(low, high, column.log, column.whole).tick_values(low, high)
        ticks = [(at, drawing.tick_text(at)) for at in round_ones if low <= at <= high]
        if len(ticks) < 2:
            ticks = [(at, f"{at:.4g}") for at in {low, high}]
        ticks += [(np.nan, ABSENT)] * bool(np.isnan(column.positions).any())
    return [(float(_unit(column, np.array([at], float))[0]), text) for at, text in ticks]
