"""Fills the report's template. The page loads nothing, so it opens offline and can be mailed."""

import io
import platform
import re
import time
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile

import jinja2
import yaml
from markupsafe import Markup

from snaketune import __version__
from snaketune.decoding import printable
from snaketune.errors import SnaketuneError
from snaketune.params import flatten, is_number, spell
from snaketune.policy.outcomes import Outcome
from snaketune.report import phrases, standing
from snaketune.report.activity import expected_trials
from snaketune.report.items import Item
from snaketune.report.plots import drawing, gallery
from snaketune.report.plots.drawing import Plot
from snaketune.report.plots.job_plots import hours
from snaketune.report.table import FIRST_COLUMNS, columns_and_rows
from snaketune.store import records
from snaketune.sweeps.view import View
from snaketune.units import format_duration

_HERE = Path(__file__).parent
_MAX_COLUMNS = 120
_LAST_COLUMNS = ("failed_stage", "reason", "hash")
_MAX_EXAMPLES = 3
_MAX_LEADERS = 10
_LOCAL_ID = re.compile(r'(\sid="|href="#(?!sweep\d|items)|url\(#)')
"""What precedes an id in a sweep's part of the page, or a reference to one."""
_LIBRARIES = ("snakemake", "hyperopt", "optuna", "numpy", "pandas", "matplotlib")


class _Cell(NamedTuple):
    text: str
    number: float | None = None
    """The unrounded value, by which the column sorts."""


class _Row(NamedTuple):
    number: int
    status: str
    excluded: str | None
    """Why the trial's result cannot be the best."""
    cells: list[_Cell]


class _SharedStage(NamedTuple):
    stage: str
    trials: int
    runs: int
    cpu_time_saved: str
    gpu_time_saved: str


class _Failures(NamedTuple):
    stage: str
    cause: str
    numbers: list[int]
    examples: list[tuple[Outcome, str]]
    """A few of the trials, each with the end of its log."""


def write_report(views: Sequence[View], path: Path, items: Sequence[Item] = ()) -> None:
    """Write the report to a file that ends in .html or .zip, as Snakemake does with its own."""
    if path.suffix.lower() not in (".html", ".htm", ".zip"):
        raise SnaketuneError(f"The report cannot go to {path}. Name a file like report.html.")
    data = _page(views, items).encode()
    if path.suffix.lower() == ".zip":
        packed = io.BytesIO()
        with ZipFile(packed, "w", ZIP_DEFLATED) as archive:
            archive.writestr(f"{path.stem}.html", data)
        data = packed.getvalue()
    records.make_folder(str(path.absolute().parent))
    records.write_file(str(path), data)


def _page(views: Sequence[View], items: Sequence[Item]) -> str:
    links = [(view.config.name, f"#sweep{number}") for number, view in enumerate(views, 1)]
    sweeps = []
    for index, view in enumerate(views):
        other_links = links[:index] + links[index + 1 :]
        if items:
            other_links.append(("Your rules", "#items"))
        html = _sweep(view, other_links)
        if index > 0:
            # Each sweep has a trial 0 and a plot named history, so later ones get a prefix.
            html = _LOCAL_ID.sub(rf"\g<1>s{index + 1}-", html)
        sweeps.append(Markup(html))
    script = (_HERE / "page.js").read_text(encoding="utf-8")
    return _template("page.html").render(
        title=", ".join(name for name, _ in links),
        sweeps=sweeps,
        items=items,
        style=Markup((_HERE / "page.css").read_text(encoding="utf-8")),
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )


def _sweep(view: View, others: Sequence[tuple[str, str]]) -> str:
    """Render one sweep's part of the page. `others` are the labels and links of the other parts."""
    spans = {outcome.number: outcome.all_spans for outcome in view.outcomes}
    every_span = [span for trial_spans in spans.values() for span in trial_spans]
    with drawing.style():
        search = _inlined(gallery.search_plots(view))
        jobs = _inlined(gallery.job_plots(view, spans))
    best = view.ranking.best

    return _template("sweep.html").render(
        others=others,
        config=view.config,
        outcomes=view.outcomes,
        ended=sum(not outcome.is_open for outcome in view.outcomes),
        total=expected_trials(view),
        driver=view.tree.driver_lock.holder(),
        made=time.strftime("%Y-%m-%d %H:%M %Z"),
        best=best,
        caveat=phrases.caveat_on_best(view.ranking, view.config.objective[0].metric),
        constraints=[standing.limits_of(constraint) for constraint in view.config.constraints],
        breaking=phrases.breaking_seeds(best, view.config.constraints) if best else [],
        exclusions=standing.exclusions(view),
        leaders=_leaders(view),
        gpu_hours=hours(float(sum(span.gpu_seconds for span in every_span))),
        cpu_hours=hours(float(sum(span.cpu_seconds for span in every_span))),
        sharing=_sharing(view),
        search_plots=search,
        job_plots=jobs,
        trials=_trials(view),
        failures=_failures(view),
        config_text=yaml.safe_dump(
            view.raw_config, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100
        ),
        versions=_versions(),
    )


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(phrases=phrases, flatten=flatten, spell=spell)
    return environment.get_template(name)


def _visible(value: Any) -> Any:
    """Spell out control characters in text, where a browser would drop them or obey them."""
    if isinstance(value, Markup) or not isinstance(value, str) or value.isprintable():
        return value
    return re.sub(r"[^\n\t]+", lambda match: printable(match[0]), value)


def _inlined(plots: Iterable[Plot]) -> list[tuple[Plot, Markup | None]]:
    """Return each plot with its figure as SVG markup, or with None if it has no figure."""
    inlined: list[tuple[Plot, Markup | None]] = []
    for plot in plots:
        svg = gallery.render(plot.figure, "svg").decode() if plot.figure else ""
        # Matplotlib has escaped the text. Its groups' ids would repeat from plot to plot.
        svg = re.sub(r'<g id="[\w.]+"', "<g", svg[svg.find("<svg") :])
        svg = re.sub(r'(<a [^>]*) target="_blank"', r"\1", svg)
        inlined.append((plot._replace(figure=None), Markup(svg) or None))
    return inlined


def _leaders(view: View) -> dict[str, Any]:
    """Return the Pareto front or else the top settings, and the parameters in which they differ."""
    front = view.ranking.pareto_front() if len(view.config.objective) > 1 else []
    settings = front or view.ranking.ranked()[:_MAX_LEADERS]
    all_params = [flatten(setting.params) for setting in settings]
    differing = [
        name
        for name in dict.fromkeys(name for params in all_params for name in params)
        if any(params.get(name) != all_params[0].get(name) for params in all_params)
    ]
    return {"rows": list(zip(settings, all_params, strict=True)), "names": differing}


def _sharing(view: View) -> list[_SharedStage]:
    """Return what sharing has saved in each shared stage."""
    rows = []
    for stage in view.config.stages.shared:
        keys = []
        saved = []
        for outcome in view.outcomes:
            if stage in outcome.keys and stage in outcome.costs:
                keys.append(outcome.keys[stage])
            saved += [span for span in outcome.saved if span.stage == stage]
        cpu = format_duration(sum(span.cpu_seconds for span in saved))
        gpu = format_duration(sum(span.gpu_seconds for span in saved))
        rows.append(_SharedStage(stage, len(keys), len(set(keys)), cpu, gpu))
    return rows


def _trials(view: View) -> dict[str, Any]:
    """Return the table of trials, without its empty columns."""
    columns, rows = columns_and_rows(view)
    filled = {name for row in rows for name, value in row.items() if value is not None}
    metrics = [objective.metric for objective in view.config.objective]
    ordered = _in_reading_order(columns, metrics)
    first = [name for name in ordered if name in filled and name not in _LAST_COLUMNS]
    shown = first[:_MAX_COLUMNS] + [name for name in _LAST_COLUMNS if name in filled]
    excluded = {
        trial.number: standing.why_excluded(setting)
        for setting in view.ranking.settings
        if setting.losses
        for trial in setting.succeeded
    }
    shown_rows = []
    for row in rows:
        cells = [_cell(row[name]) for name in shown]
        shown_rows.append(_Row(row["number"], row["status"], excluded.get(row["number"]), cells))
    return {"columns": shown, "rows": shown_rows, "left_out": max(len(first) - _MAX_COLUMNS, 0)}


def _in_reading_order(columns: list[str], metrics: list[str]) -> list[str]:
    """Return the columns with the objectives and the parameters near the front."""
    # The table's first metric columns are the objectives, under whatever name it gave them.
    objectives = columns[len(FIRST_COLUMNS) :][: len(metrics)]
    summaries = [f"{name}.{kind}" for name in metrics for kind in ("mean", "std")]
    params = [name for name in columns if name.startswith("config.")]
    first = ["number", "status", *objectives, *summaries, "pareto", *params]
    return list(dict.fromkeys([*first, *columns]))


def _cell(value: Any) -> _Cell:
    if value is None:
        return _Cell("")
    return _Cell(phrases.brief(value, 5), value if is_number(value) else None)


def _failures(view: View) -> list[_Failures]:
    """Group the failed trials by stage and cause, the largest group first."""
    groups = defaultdict(list)
    for outcome in view.outcomes:
        if outcome.status == "failed":
            groups[outcome.stage, outcome.cause].append(outcome)
    failures = []
    for (stage, cause), outcomes in sorted(groups.items(), key=lambda group: -len(group[1])):
        examples = [
            (outcome, view.tree.folder_of(outcome, stage).tail(stage))
            for outcome in _examples_of(outcomes)
        ]
        failures.append(_Failures(stage, cause, [outcome.number for outcome in outcomes], examples))
    return failures


def _examples_of(failed: list[Outcome]) -> list[Outcome]:
    """Choose a few failures of one cause: those whose reasons differ most, and then the latest."""
    by_wording = {re.sub(r"\d+", "", outcome.reason): outcome for outcome in failed}
    examples = {outcome.number: outcome for outcome in [*by_wording.values(), *reversed(failed)]}
    return list(examples.values())[:_MAX_EXAMPLES]


def _versions() -> dict[str, str]:
    versions = {"snaketune": __version__, "Python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
