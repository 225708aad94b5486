"""The Pareto front, for each pair of objectives."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from snaketune.report.phrases import brief, counted
from snaketune.report.plots import drawing
from snaketune.report.plots.drawing import BLUE, GREY, Plot, dots
from snaketune.report.plots.scores import Scores
from snaketune.tuning.ranking import Setting

_MOST_NAMED = 30


def pareto_plot(objectives: Sequence[Scores], front: Sequence[Setting]) -> Plot:
    trials = np.array(objectives[0].trials)
    on_front = np.isin(trials, [setting.first.number for setting in front])
    beaten = objectives[0].ranked & ~on_front
    pairs = list(combinations(objectives, 2))
    figure, grid = drawing.panels(len(pairs), 4.2 if len(pairs) == 1 else 3.2, per_row=3)
    for pair, axes in zip(pairs, grid, strict=True):
        scales = [s.scale.holding(s.values[on_front].min(), s.values[on_front].max()) for s in pair]
        for scores, scale, axis in zip(pair, scales, (axes.xaxis, axes.yaxis), strict=True):
            scale.apply(axis, scores.metric)
            better = "lower" if scores.sign > 0 else "higher"
            axis.set_label_text(f"{axis.get_label_text()}, {better} is better")
        x, y = (scale.clip(scores.values) for scale, scores in zip(scales, pair, strict=True))
        dots(axes, x[beaten], y[beaten], list(trials[beaten]), color=GREY, label="beaten")
        pair[0].scatter_excluded(axes, x, y)
        x, y, numbers = x[on_front], y[on_front], list(trials[on_front])
        dots(axes, x, y, numbers, zorder=3, alpha=1, label="on the front")
        if len(pairs) == 1:
            order = np.argsort(pair[0].sign * x)
            axes.step(x[order], y[order], where="post", color=BLUE, lw=1)
        axes.margins(0.09)
        _name(axes, np.column_stack([x, y]), numbers, (pair[0].sign, pair[1].sign))
    keys = {"on the front": BLUE, "beaten": GREY}
    marks = [Line2D([], [], marker="o", ls="", color=c, label=key) for key, c in keys.items()]
    drawing.legend(figure, [*marks, *objectives[0].excluded_keys()])
    spans = "; ".join(
        f"{scores.metric} from {brief(float(own.min()))} to {brief(float(own.max()))}"
        for scores in objectives
        for own in [scores.values[on_front]]
    )
    among = f"{len(front):,} of {counted(len(trials), objectives[0].unit)}"
    caption = f"The front, where no other is as good in every objective, holds {among}: {spans}."
    caption += objectives[0].excluded_note
    if any(scores.edge_note for scores in objectives):
        caption += " Results far worse than the rest are drawn at the edge."
    return Plot("pareto", "Pareto front", caption, figure)


def _name(axes: Axes, points: drawing.Floats, numbers: list[int], signs: tuple[int, int]) -> None:
    """On the side where nothing lies, and only where a neighbour's number leaves room."""
    if len(points) > _MOST_NAMED:
        return
    axes.autoscale_view()
    places = (axes.transData + axes.transAxes.inverted()).transform(points)
    taken: list[drawing.Floats] = []
    offset = (-8 * signs[0], -8 * signs[1])
    for number, (x, y), place in zip(numbers, points, places, strict=True):
        if all(np.abs(place - other).max() > 0.04 for other in taken):
            taken.append(place)
            axes.annotate(
                str(number), (x, y), offset, textcoords="offset points", ha="center", va="center"
            )
