"""The table of all trials: one row a trial."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

from snaketune.params import flatten, spell
from snaketune.policy.outcomes import Outcome
from snaketune.policy.position import Span
from snaketune.sweeps.view import View

if TYPE_CHECKING:
    import pandas

Row = dict[str, Any]

_FIRST = ("number", "hash", "status", "failed_stage", "reason")


def columns_and_rows(view: View) -> tuple[list[str], list[Row]]:
    columns, rows = lazy_table(view)
    return columns, list(rows)


def lazy_table(view: View) -> tuple[list[str], Iterator[Row]]:
    """Every row has every column; None is a missing value."""
    config = view.config
    stages = list(config.stages.by_name)
    times = [f"{stage}_{kind}_seconds" for stage in stages for kind in ("queue", "run")]
    objectives = [objective.metric for objective in config.objective]
    extras = [f"{name}.{kind}" for name in objectives for kind in ("mean", "std")]
    extras = [*extras * (config.search.repeats > 1), *["pareto"] * (len(objectives) > 1)]
    extras += ["feasible"] * bool(config.constraints)
    last = ["in_space", *(f"{stage}_host" for stage in stages), "git_commit", "git_dirty"]
    front = view.ranking.pareto_front() if "pareto" in extras else []
    on_front = {number for setting in front for number in setting.numbers}
    taken = {*_FIRST, *times, *extras, *last}

    def column(metric: str) -> str:
        return f"metric.{metric}" if metric in taken or metric.startswith("config.") else metric

    names = dict.fromkeys(chain(objectives, *(outcome.metrics for outcome in view.outcomes)))
    params = (name for own in view.outcomes for name in flatten(own.draw.params, "config."))
    metric_columns = dict.fromkeys(map(column, names))
    columns = [*_FIRST, *metric_columns, *extras, *dict.fromkeys(params), *times, *last]

    def row_of(outcome: Outcome) -> Row:
        draw = outcome.draw
        failed_stage = outcome.stage if outcome.status == "failed" else None
        first = (draw.number, draw.hash, outcome.status, failed_stage, outcome.reason or None)
        metrics = {column(name): value for name, value in outcome.metrics.items()}
        row = {**dict.fromkeys(columns), **dict(zip(_FIRST, first, strict=True)), **metrics}
        row.update(flatten(draw.params, "config."))
        spans = list(outcome.spans)
        for stage in stages:
            row.update(_times([span for span in spans if span.stage == stage], stage))
        setting = view.ranking.setting_of(outcome)
        row["in_space"] = setting.in_space
        if setting.remark and outcome.status == "done":
            row["reason"] = f"of its setting's repeats, {setting.remark}"
        if config.constraints and outcome.status == "done":
            violations = setting.violations or outcome.violations
            row["feasible"] = all(violation <= 0 for violation in violations)
        if outcome.code:
            row["git_commit"], row["git_dirty"] = outcome.code.rstrip("+"), outcome.code[-1] == "+"
        if config.search.repeats > 1 and setting.losses:
            means, spread = setting.metrics, setting.spread
            for name in objectives:
                row[f"{name}.mean"], row[f"{name}.std"] = means[name], spread.get(name)
        if "pareto" in extras:
            row["pareto"] = draw.number in on_front
        return row

    return columns, map(row_of, view.outcomes)


def csv_text(columns: list[str], rows: Iterable[Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows(map(_cell, row.values()) for row in rows)
    return text.getvalue()


def data_frame(columns: list[str], rows: Iterable[Row]) -> "pandas.DataFrame":
    import pandas

    # Column by column, so that a long sweep's values are never held twice.
    cells: dict[str, list[Any]] = {name: [] for name in columns}
    for row in rows:
        for name, value in row.items():
            cells[name].append(value)
    return pandas.DataFrame({name: pandas.Series(cells.pop(name)) for name in columns}, copy=False)


def _times(spans: list[Span], stage: str) -> Row:
    if not spans:
        return {}
    queued = sum(span.started - span.submitted for span in spans)
    ran = sum(span.seconds for span in spans)
    times = {f"{stage}_queue_seconds": round(queued, 3), f"{stage}_run_seconds": round(ran, 3)}
    return {**times, f"{stage}_host": next((s.host for s in spans[::-1] if s.host), None)}


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return spell(value)
    # A spreadsheet would run this as a formula. The quote is its mark for text.
    if isinstance(value, str) and (value[:1] in "\t\r" or value.lstrip()[:1] in "=+-@"):
        return f"'{value}" if value.strip() else value
    return value
