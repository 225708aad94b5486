"""All of a sweep's plots, in the report's order."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure

from snaketune.errors import SnaketuneError
from snaketune.policy.position import Span
from snaketune.report.plots import drawing
from snaketune.report.plots.curves import curves_plot
from snaketune.report.plots.drawing import Plot
from snaketune.report.plots.job_plots import flows_plot, usage_plot
from snaketune.report.plots.parallel import parallel_plot
from snaketune.report.plots.pareto import pareto_plot
from snaketune.report.plots.scores import Scores
from snaketune.report.plots.search_plots import objective_plots
from snaketune.report.plots.timeline import timeline_plot
from snaketune.store import records
from snaketune.sweeps.view import View

_MAX_OBJECTIVES = 4
_OUR_FILES = re.compile(
    r"(pareto|(history|parameters|importance)(-\d)?|parallel|curves|timeline|usage|flows)"
    r"\.(png|svg)"
)


def search_plots(view: View) -> Iterator[Plot]:
    """Yield the plots of the results. Call it within `drawing.style()`."""
    best = view.ranking.best
    count = min(len(view.config.objective), _MAX_OBJECTIVES)
    objectives = [Scores(view, index, best) for index in range(count)] if best else []
    if len(objectives) > 1:
        yield pareto_plot(objectives, view.ranking.pareto_front())
    for index, scores in enumerate(objectives):
        yield from objective_plots(view, scores, f"-{index + 1}" if index else "")
    if objectives:
        yield parallel_plot(objectives[0])
    if curves := curves_plot(view):
        yield curves


def job_plots(view: View, spans: dict[int, list[Span]]) -> Iterator[Plot]:
    """Yield the plots of the jobs, given each trial's spans. Call it within `drawing.style()`."""
    yield timeline_plot(view, spans)
    yield usage_plot(view, spans)
    if flows := flows_plot(view):
        yield flows


def render(figure: Figure, kind: str) -> bytes:
    """Return a figure as "png" or "svg". Call it within `drawing.style()`."""
    file = io.BytesIO()
    blank = dict.fromkeys(["Creator", "Date", "Format", "Type"]) if kind == "svg" else None
    figure.savefig(file, format=kind, dpi=160, metadata=blank)
    return file.getvalue()


def write_plots(view: View, folder: Path) -> None:
    """Write each plot as PNG and SVG, and remove the files of plots that no longer apply."""
    spans = {outcome.number: outcome.all_spans for outcome in view.outcomes}
    with drawing.style():
        files = {
            f"{plot.name}.{kind}": render(plot.figure, kind)
            for plot in (*search_plots(view), *job_plots(view, spans))
            if plot.figure
            for kind in ("png", "svg")
        }
    if not files:
        raise SnaketuneError("There is nothing to plot yet. Start the sweep with 'snakemake'.")
    records.make_folder(str(folder))
    for name, data in files.items():
        records.write_file(str(folder / name), data)
    for name in records.listing(str(folder)):
        if _OUR_FILES.fullmatch(name) and name not in files:
            (folder / name).unlink()
