"""Learning curves, from each trial's last training."""

import os
from collections import Counter
from collections.abc import Collection

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from snaketune.model.searching import pruned_by
from snaketune.policy.outcomes import Outcome
from snaketune.report.phrases import brief, counted
from snaketune.report.plots import drawing
from snaketune.report.plots.dimensions import Scale, floats
from snaketune.report.plots.drawing import INK, STATUS_COLOURS, Floats, Plot
from snaketune.store.curves import Curve, reader_of
from snaketune.sweeps.view import View
from snaketune.tuning.curves import key_of, trainings_of

_MAX_CURVES = 120
_MAX_POINTS = 200
_MAX_PANELS = 4
_MAX_BYTES = 30_000_000
"""How much of the progress files is read, since all of them could take minutes."""
_MIN_CURVES = 4
_MAX_TOP_CURVES = 10
_COUNTERS = ("epoch", "iteration", "global_step", "timestamp")

_Points = dict[str, Floats]
"""One training's curves: for each metric, rows of step and value."""


def curves_plot(view: View) -> Plot | None:
    """Plot the learning curves, or return None if no training reports progress."""
    trainings = _one_trial_per_training(view)
    reporting = [outcome for outcome in trainings if _progress_bytes(view, outcome)]
    reporting.sort(key=lambda outcome: outcome.number)
    chosen = _choose(view, reporting)
    curves = {outcome.number: _thinned(_read(view, outcome)) for outcome in chosen}
    metrics = _metrics(view, list(curves.values()))
    if not metrics:
        return None

    best = view.ranking.best.first.number if view.ranking.best else None
    figure, grid = drawing.panels(min(len(metrics), _MAX_PANELS), 3.4, per_row=2)
    is_clipped = False
    for metric, axes in zip(metrics, grid, strict=False):
        lines = [
            (outcome, curves[outcome.number][metric])
            for outcome in chosen
            if metric in curves[outcome.number]
        ]
        if _draw(axes, metric, lines, best):
            is_clipped = True
    best_note = _best_note(best, curves, metrics[0])
    statuses = {outcome.status for outcome in chosen if curves[outcome.number]}
    drawing.legend(figure, _legend_entries(statuses, has_best=bool(best_note)))

    caption = f"From the progress of {counted(len(reporting), 'training')}"
    if len(chosen) < len(reporting):
        caption += f", of which {len(chosen)} are drawn: the top ones, those running and a sample"
    caption += f".{best_note}"
    if pruned := sum(_was_pruned_in_training(view, outcome) for outcome in trainings):
        caption += f" Pruning stopped {counted(pruned, 'training')} early."
    if len(metrics) > _MAX_PANELS:
        caption += f" These are {_MAX_PANELS} of the {len(metrics)} values reported."
    if is_clipped:
        caption += " Values far beyond the rest are drawn at the edge."
    return Plot("curves", "Learning curves", caption, figure)


def _one_trial_per_training(view: View) -> list[Outcome]:
    """Return a trial for each training. Of the trials that share one, the best stands for it."""
    ranked = [trial for setting in view.ranking.ranked() for trial in setting.succeeded]
    done = [outcome for outcome in view.outcomes if outcome.status == "done"]
    trainings = {}
    for outcome in reversed([*ranked, *done, *view.outcomes]):
        stage = _last_training(view, outcome)
        trainings[stage, key_of(outcome, stage)] = outcome
    return list(trainings.values())


def _was_pruned_in_training(view: View, outcome: Outcome) -> bool:
    return outcome.cause == "pruned" and outcome.stage == _last_training(view, outcome)


def _best_note(best: int | None, curves: dict[int, _Points], metric: str) -> str:
    """Return a sentence on where the best trial's curve ends, or "" if it has none."""
    if best is None or metric not in curves.get(best, {}):
        return ""
    step, value = map(float, curves[best][metric][-1])
    return (
        f" The best trial, {best}, reached {metric} {brief(value)}"
        f" at its last step, {drawing.tick_text(step)}."
    )


def _legend_entries(statuses: Collection[str], has_best: bool) -> list[Line2D]:
    colours = {status: colour for status, colour in STATUS_COLOURS.items() if status in statuses}
    if has_best:
        colours["best trial"] = INK
    return [Line2D([], [], color=colour, label=name) for name, colour in colours.items()]


def _choose(view: View, reporting: list[Outcome]) -> list[Outcome]:
    """Choose the trials to draw: a sample, and over it the top ones and those that are running.

    They are as many as stay legible, and fewer where the files would take minutes to read.
    """
    mean_size = sum(_progress_bytes(view, outcome) for outcome in reporting) / max(
        len(reporting), 1
    )
    most = int(np.clip(_MAX_BYTES / max(mean_size, 1), _MIN_CURVES, _MAX_CURVES))
    top = [setting.first for setting in view.ranking.ranked()[: min(_MAX_TOP_CURVES, most // 2)]]
    numbers = {outcome.number for outcome in reporting}
    preferred = [outcome for outcome in top if outcome.number in numbers]
    preferred += [outcome for outcome in reporting if outcome.status == "running"][: most // 2]
    taken = {outcome.number for outcome in preferred}
    rest = [outcome for outcome in reporting if outcome.number not in taken]
    sample = [rest[index] for index in _evenly_spaced(len(rest), most - len(preferred))]
    return sample + preferred


def _last_training(view: View, outcome: Outcome) -> str:
    """Return the last training stage that a trial has reached, or else its first."""
    trainings = trainings_of(outcome, view.config)
    reached = list(view.config.stages.by_name)[: outcome.passed + 1]
    return next((stage for stage in reversed(trainings) if stage in reached), trainings[0])


def _read(view: View, outcome: Outcome) -> Curve:
    stage = _last_training(view, outcome)
    folder = view.tree.folder_of(outcome, stage)
    spec = view.config.stages.by_name[stage]
    return reader_of(folder, spec, outcome.draw).update(final=True)


def _progress_bytes(view: View, outcome: Outcome) -> int:
    """Return the size of a trial's progress file in bytes, or 0 if it has none.

    A script's own logs would take a search to find, so their size is a guess.
    """
    stage = _last_training(view, outcome)
    if "progress" in view.config.stages.by_name[stage].sources:
        return _MAX_BYTES // _MAX_CURVES if outcome.all_spans or outcome.saved else 0
    try:
        return os.path.getsize(view.tree.folder_of(outcome, stage).progress)
    except OSError:
        return 0


def _evenly_spaced(count: int, most: int) -> list[int]:
    """Return up to `most` evenly spaced indices below `count`, the first and last among them."""
    return [int(at) for at in np.linspace(0, count - 1, min(count, most)).round()]


def _thinned(curve: Curve) -> _Points:
    """Split a curve by metric, since each has its own steps, and keep enough points to draw."""
    by_metric: dict[str, list[tuple[float, float]]] = {}
    for step, values in curve:
        for name, value in values.items():
            if abs(value) < float("inf"):
                by_metric.setdefault(name, []).append((step, value))
    return {
        name: np.array(
            [floats(points[index]) for index in _evenly_spaced(len(points), _MAX_POINTS)]
        )
        for name, points in by_metric.items()
    }


def _metrics(view: View, curves: list[_Points]) -> list[str]:
    """Return the metrics to plot, first those that pruning and gates use. Counters are left out."""
    deciding = [pruned_by(view.config)[0], *(gate.metric for _, gate in view.config.stages.gates)]
    counts = Counter(name for curve in curves for name in curve)
    names = [name for name in counts if name in deciding or name not in _COUNTERS]
    return sorted(names, key=lambda name: (name not in deciding, -counts[name]))


def _draw(axes: Axes, metric: str, lines: list[tuple[Outcome, Floats]], best: int | None) -> bool:
    """Draw one metric's curves, and return whether any value lies beyond the scale."""
    values = np.concatenate([points[:, 1] for _, points in lines])
    # Whichever way is better, what diverges is far from the median.
    middle = np.median(values)
    scale = Scale.of(values, 1 if values.max() - middle >= middle - values.min() else -1)
    alpha = float(np.clip(2.5 / len(lines) ** 0.45, 0.3, 0.9))
    for outcome, points in lines:
        is_best = outcome.number == best
        axes.plot(
            points[:, 0],
            scale.clip(points[:, 1]),
            color=INK if is_best else STATUS_COLOURS[outcome.status],
            lw=2 if is_best else 0.9,
            alpha=1 if is_best else alpha,
            zorder=3 if is_best else 2,
            marker="o",
            ms=3,
            markevery=[-1],
            url=f"#trial-{outcome.number}",
        )
    steps = np.concatenate([points[:, 0] for _, points in lines])
    drawing.set_ticks(axes.xaxis, steps.min(), steps.max(), log=False, whole=not (steps % 1).any())
    axes.set_xlabel("step")
    scale.apply(axes.yaxis, metric)
    return bool((scale.clip(values) != values).any())
