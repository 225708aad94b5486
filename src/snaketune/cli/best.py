"""`snaketune best`, and the table of leading trials that `status` shares."""

import json
from collections.abc import Sequence

from rich.text import Text

from snaketune.cli.terminal import console, fitting_width, line, show, table
from snaketune.errors import SnaketuneError
from snaketune.params import flatten, spell
from snaketune.report.phrases import (
    breaking_seeds,
    brief,
    caveat_on_best,
    measured,
    shortened,
    tally,
    trials_of,
)
from snaketune.sweeps.view import View
from snaketune.tuning.ranking import Setting


def show_best(view: View, as_json: bool) -> None:
    best = view.ranking.best
    if best is None:
        raise SnaketuneError(_why_none(view))
    if as_json:
        print(json.dumps(view.ranking.best_summary(), indent=2))
        return
    screen = console()
    objective = view.config.objective[0]
    head = f"Best: {trials_of(best)}, {objective.metric} {measured(best, objective.metric)}"
    if best.repeats > 1:
        head += f" (mean ± standard deviation of {len(best.succeeded)} of {best.repeats} seeds)"
    params = [(name, spell(value)) for name, value in flatten(best.params).items()]
    metrics = [(name, measured(best, name)) for name in best.metrics]
    lines = [line(head, "bold green")]
    lines += [line(remark, "yellow") for remark in breaking_seeds(best, view.config.constraints)]
    lines += [line(), line("Parameters", "bold")]
    lines += [*table(params, header=False), line(), line("Metrics", "bold")]
    lines += [*table(metrics, header=False), line(), line("Files", "bold")]
    lines += [line(f"  {view.folder(outcome).path}") for outcome in best.succeeded]
    if len(view.config.objective) > 1:
        lines += [line(), line("Pareto front", "bold")]
        lines += leaders(view, view.ranking.pareto_front(), fitting_width(screen))
    if remark := caveat_on_best(view.ranking, objective.metric):
        lines += [line(), line(remark, "yellow")]
    show(screen, lines)


def leaders(view: View, settings: Sequence[Setting], fit: int | None) -> list[Text]:
    """Each setting's objectives, and the parameters that the search varies."""
    metrics = [objective.metric for objective in view.config.objective]
    params = [flatten(setting.params) for setting in settings]
    searched = {axis.name for axis in view.config.search_space.all_axes.values()}
    names = [
        name
        for name in dict.fromkeys(name for own in params for name in own)
        if name in searched or any(own.get(name) != params[0].get(name) for own in params)
    ]
    rows = [["trials" if view.config.search.repeats > 1 else "trial", *metrics, *names]]
    for setting, own in zip(settings, params, strict=True):
        values = [shortened(brief(own[name]), 30) if name in own else "-" for name in names]
        numbers = trials_of(setting).partition(" ")[2]
        rows.append([numbers, *(measured(setting, metric) for metric in metrics), *values])
    return table(rows, fit=fit)


def _why_none(view: View) -> str:
    if not view.outcomes:
        return "There is no best trial, since none has run yet. Start the sweep with 'snakemake'."
    if remark := caveat_on_best(view.ranking, view.config.objective[0].metric):
        return remark
    lacking = "no trial has succeeded"
    if view.config.search.repeats > 1:
        lacking = "no setting has ended with most of its repeats done"
    return f"There is no best yet: {lacking} ({tally(view.outcomes)}). See 'snaketune status'."
