"""Learning curves, from each trial's last training."""

import os
from collections import Counter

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

_MOST_CURVES, _MOST_POINTS, _MOST_PANELS = 120, 200, 4
_MOST_BYTES = 30_000_000
_TOP = 10
_COUNTERS = ("epoch", "iteration", "global_step", "timestamp")


def curves_plot(view: View) -> Plot | None:
    """None for a sweep whose trainings report no progress."""
    # Of the trials that share a training, the best stands for it.
    ranked = [trial for setting in view.ranking.ranked() for trial in setting.succeeded]
    ordered = [*ranked, *(o for o in view.outcomes if o.status == "done"), *view.outcomes]
    trainings = {(s := _stage(view, o), key_of(o, s)): o for o in reversed(ordered)}
    reporting = sorted((o for o in trainings.values() if _size(view, o)), key=lambda o: o.number)
    chosen = _choose(view, reporting)
    curves = {outcome.number: _thinned(_read(view, outcome)) for outcome in chosen}
    metrics = _metrics(view, list(curves.values()))
    if not metrics:
        return None
    best = view.ranking.best.first.number if view.ranking.best else None
    figure, grid = drawing.panels(min(len(metrics), _MOST_PANELS), 3.4, per_row=2)
    clipped = False
    for metric, axes in zip(metrics, grid, strict=False):
        lines = [(o, curves[o.number][metric]) for o in chosen if metric in curves[o.number]]
        clipped |= _draw(axes, metric, lines, best)
    present = {outcome.status for outcome in chosen if curves[outcome.number]}
    keys = {str(key): colour for key, colour in STATUS_COLOURS.items() if key in present}
    caption = f"From the progress of {counted(len(reporting), 'training')}"
    if len(chosen) < len(reporting):
        caption += f", of which {len(chosen)} are drawn: the top ones, those running and a sample"
    caption += "."
    if best is not None and metrics[0] in curves.get(best, {}):
        step, value = map(float, curves[best][metrics[0]][-1])
        caption += f" The best trial, {best}, reached {metrics[0]} {brief(value)}"
        caption += f" at its last step, {drawing.tick_text(step)}."
        keys["best trial"] = INK
    if pruned := sum(
        o.cause == "pruned" and o.stage == _stage(view, o) for o in trainings.values()
    ):
        caption += f" Pruning stopped {counted(pruned, 'training')} early."
    if len(metrics) > _MOST_PANELS:
        caption += f" These are {_MOST_PANELS} of the {len(metrics)} values reported."
    caption += " Values far beyond the rest are drawn at the edge." * clipped
    drawing.legend(figure, [Line2D([], [], color=c, label=key) for key, c in keys.items()])
    return Plot("curves", "Learning curves", caption, figure)


def _choose(view: View, reporting: list[Outcome]) -> list[Outcome]:
    """As many as stay legible, and fewer where the files would take minutes to read."""
    size = sum(_size(view, outcome) for outcome in reporting) / max(len(reporting), 1)
    most = int(np.clip(_MOST_BYTES / max(size, 1), 4, _MOST_CURVES))
    top = [setting.first for setting in view.ranking.ranked()[: min(_TOP, most // 2)]]
    numbers = {outcome.number for outcome in reporting}
    first = [outcome for outcome in top if outcome.number in numbers]
    first += [o for o in reporting if o.status == "running"][: most // 2]
    taken = {outcome.number for outcome in first}
    rest = [outcome for outcome in reporting if outcome.number not in taken]
    return [rest[at] for at in _spread(len(rest), most - len(first))] + first


def _stage(view: View, outcome: Outcome) -> str:
    """The last training that it has come to."""
    stages, reached = trainings_of(outcome, view.config), [*view.config.stages.by_name]
    return [stages[0], *(s for s in stages if s in reached[: outcome.passed + 1])][-1]


def _read(view: View, outcome: Outcome) -> Curve:
    stage = _stage(view, outcome)
    folder, spec = view.tree.folder_of(outcome, stage), view.config.stages.by_name[stage]
    return reader_of(folder, spec, outcome.draw).update(final=True)


def _size(view: View, outcome: Outcome) -> int:
    """In bytes. A script's own logs would take a search to find, so theirs is a guess."""
    stage = _stage(view, outcome)
    if "progress" in view.config.stages.by_name[stage].sources:
        return _MOST_BYTES // _MOST_CURVES if outcome.all_spans or outcome.saved else 0
    try:
        return os.path.getsize(view.tree.folder_of(outcome, stage).progress)
    except OSError:
        return 0


def _spread(count: int, most: int) -> list[int]:
    """Evenly spaced indices, the first and the last among them."""
    return [int(at) for at in np.linspace(0, count - 1, min(count, most)).round()]


def _thinned(curve: Curve) -> dict[str, Floats]:
    """For each name, rows of step and value. Names may be reported at different steps."""
    points: dict[str, list[tuple[float, float]]] = {}
    for step, values in curve:
        for name, value in values.items():
            if abs(value) < float("inf"):
                points.setdefault(name, []).append((step, value))
    return {
        name: np.array([floats(own[at]) for at in _spread(len(own), _MOST_POINTS)])
        for name, own in points.items()
    }


def _metrics(view: View, curves: list[dict[str, Floats]]) -> list[str]:
    """Those that decide a trial's fate come first. Mere counters say nothing."""
    deciding = [pruned_by(view.config)[0], *(gate.metric for _, gate in view.config.stages.gates)]
    counts = Counter(name for curve in curves for name in curve)
    names = [name for name in counts if name in deciding or name not in _COUNTERS]
    return sorted(names, key=lambda name: (name not in deciding, -counts[name]))


def _draw(axes: Axes, metric: str, lines: list[tuple[Outcome, Floats]], best: int | None) -> bool:
    """True if some values lie beyond the scale."""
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
    drawing.tick(axes.xaxis, steps.min(), steps.max(), log=False, whole=not (steps % 1).any())
    axes.set_xlabel("step")
    scale.apply(axes.yaxis, metric)
    return bool((scale.clip(values) != values).any())
