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
from snaketune.report.table import columns_and_rows
from snaketune.store import records
from snaketune.sweeps.view import View
from snaketune.tuning.ranking import Setting
from snaketune.units import format_duration

_HERE = Path(__file__).parent
_MOST_COLUMNS, _MOST_TAILS, _TOP = 120, 3, 10
_LIBRARIES = ("snakemake", "hyperopt", "optuna", "numpy", "pandas", "matplotlib")


class _Cell(NamedTuple):
    text: str
    number: float | None = None
    """What it sorts by, unrounded."""


class _Failures(NamedTuple):
    stage: str
    cause: str
    numbers: list[int]
    examples: list[tuple[Outcome, str]]
    """With the tail of each one's log."""


def write_report(views: Sequence[View], path: Path, items: Sequence[Item] = ()) -> None:
    """Like Snakemake's own report, it goes to a file that ends in .html or .zip."""
    if path.suffix.lower() not in (".html", ".htm", ".zip"):
        raise SnaketuneError(f"The report cannot go to {path}. Name a file like report.html.")
    data = _page(views, items).encode()
    if path.suffix.lower() == ".zip":
        with ZipFile(packed := io.BytesIO(), "w", ZIP_DEFLATED) as archive:
            archive.writestr(f"{path.stem}.html", data)
        data = packed.getvalue()
    records.make_folder(str(path.absolute().parent))
    records.write_file(str(path), data)


def _page(views: Sequence[View], items: Sequence[Item]) -> str:
    links = [(view.config.name, f"#sweep{at + 1}") for at, view in enumerate(views)]
    sweeps = []
    for at, view in enumerate(views):
        others = [*links[:at], *links[at + 1 :], *[("Your rules", "#items")] * bool(items)]
        # Each sweep has a trial 0 and a plot named history.
        own_ids = r'(\sid="|href="#(?!sweep\d|items)|url\(#)'
        text = _sweep(view, others)
        sweeps.append(Markup(re.sub(own_ids, rf"\g<1>s{at + 1}-", text) if at else text))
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
    spans = {outcome.number: outcome.all_spans for outcome in view.outcomes}
    every_span = [span for own in spans.values() for span in own]
    with drawing.style():
        search = _inlined(gallery.search_plots(view))
        jobs = _inlined(gallery.job_plots(view, spans))
    best = view.ranking.best
    several = len(view.config.objective) > 1
    return _template("sweep.html").render(
        others=others,
        config=view.config,
        outcomes=view.outcomes,
        ended=sum(not outcome.is_open for outcome in view.outcomes),
        total=expected_trials(view),
        driver=view.tree.driver_lock.holder(),
        made=time.strftime("%Y-%m-%d %H:%M %Z"),
        best=best,
        remark=phrases.beyond_the_best(view.ranking, view.config.objective[0].metric),
        constraints=[standing.limits_of(constraint) for constraint in view.config.constraints],
        breaking=phrases.breaking_seeds(best, view.config.constraints) if best else [],
        exclusions=standing.exclusions(view),
        leaders=_leaders(view, view.ranking.pareto_front() if several else None),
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
    """Control characters are spelt out, where a browser would drop them or obey them."""
    if isinstance(value, Markup) or not isinstance(value, str) or value.isprintable():
        return value
    return re.sub(r"[^\n\t]+", lambda match: printable(match[0]), value)


def _inlined(plots: Iterable[Plot]) -> list[tuple[Plot, Markup | None]]:
    inlined: list[tuple[Plot, Markup | None]] = []
    for plot in plots:
        svg = gallery.render(plot.figure, "svg").decode() if plot.figure else ""
        # Matplotlib has escaped the text. Its groups' ids would repeat from plot to plot.
        svg = re.sub(r'<g id="[\w.]+"', "<g", svg[svg.find("<svg") :])
        svg = re.sub(r'(<a [^>]*) target="_blank"', r"\1", svg)
        inlined.append((plot._replace(figure=None), Markup(svg) or None))
    return inlined


def _leaders(view: View, front: Sequence[Setting] | None) -> dict[str, Any]:
    """The Pareto front, or else the top settings."""
    settings = front or view.ranking.ranked()[:_TOP]
    params = [flatten(setting.params) for setting in settings]
    names = dict.fromkeys(name for own in params for name in own)
    differing = [n for n in names if any(own.get(n) != params[0].get(n) for own in params)]
    return {"rows": list(zip(settings, params, strict=True)), "names": differing}


def _sharing(view: View) -> list[tuple[str, int, int, str, str]]:
    """For each shared stage: its trials, its runs, and the CPU and GPU time that were saved."""
    rows = []
    for stage in view.config.stages.shared:
        keys = [o.keys[stage] for o in view.outcomes if stage in o.keys and stage in o.costs]
        saved = [span for o in view.outcomes for span in o.saved if span.stage == stage]
        gpu, cpu = sum(span.gpu_seconds for span in saved), sum(span.cpu_seconds for span in saved)
        rows.append((stage, len(keys), len(set(keys)), format_duration(cpu), format_duration(gpu)))
    return rows


def _trials(view: View) -> dict[str, Any]:
    columns, rows = columns_and_rows(view)
    metrics = [objective.metric for objective in view.config.objective]
    # The table's first metric columns are the objectives, under whatever name it gave them.
    objectives = columns[5 : 5 + len(metrics)]
    summaries = [f"{name}.{kind}" for name in metrics for kind in ("mean", "std")]
    params = [name for name in columns if name.startswith("config.")]
    first = ["number", "status", *objectives, *summaries, "pareto", *params]
    last = ["failed_stage", "reason", "hash"]
    middle = dict.fromkeys([*first, *columns])
    filled = {name for row in rows for name, value in row.items() if value is not None}
    shown = [name for name in middle if name in filled and name not in last]
    left_out = max(len(shown) - _MOST_COLUMNS, 0)
    shown = shown[:_MOST_COLUMNS] + [name for name in last if name in filled]
    excluded = {
        trial.number: standing.why_excluded(setting)
        for setting in view.ranking.settings
        if setting.losses
        for trial in setting.succeeded
    }
    cells = [
        (row["number"], row["status"], excluded.get(row["number"]), [_cell(row[n]) for n in shown])
        for row in rows
    ]
    return {"columns": shown, "rows": cells, "left_out": left_out}


def _cell(value: Any) -> _Cell:
    if value is None:
        return _Cell("")
    return _Cell(phrases.brief(value, 5), value if is_number(value) else None)


def _failures(view: View) -> list[_Failures]:
    groups = defaultdict(list)
    for outcome in view.outcomes:
        if outcome.status == "failed":
            groups[outcome.stage, outcome.cause].append(outcome)
    failures = []
    for (stage, cause), outcomes in sorted(groups.items(), key=lambda group: -len(group[1])):
        # Of one cause, such as an exit code, the reasons that differ most are worth showing.
        kinds = {re.sub(r"\d+", "", outcome.reason): outcome for outcome in outcomes}
        examples = {o.number: o for o in [*kinds.values(), *reversed(outcomes)]}
        tails = [
            (o, view.tree.folder_of(o, stage).tail(stage))
            for o in list(examples.values())[:_MOST_TAILS]
        ]
        failures.append(_Failures(stage, cause, [outcome.number for outcome in outcomes], tails))
    return failures


def _versions() -> dict[str, str]:
    versions = {"snaketune": __version__, "Python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
