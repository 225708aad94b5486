"""`snaketune best`, and the table of leading trials that `status` shares."""

import json
from collections.abc import Sequence

from rich.text import Text

from snaketune.cli.terminal import console, fitting_width, line, section, show, table
from snaketune.errors import SnaketuneError
from snaketune.model.config import Config
from snaketune.params import flatten, spell
from snaketune.report.phrases import (
    breaking_seeds,
    brief,
    caveat_on_best,
    listed,
    mean_and_spread,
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
        raise SnaketuneError(_why_no_best(view))
    if as_json:
        print(json.dumps(view.ranking.best_summary(), indent=2))
        return
    screen = console()
    objective = view.config.objective[0]
    head = f"Best: {trials_of(best)}, {objective.metric} {mean_and_spread(best, objective.metric)}"
    if best.repeats > 1:
        head += f" (mean ± standard deviation of {len(best.succeeded)} of {best.repeats} seeds)"
    if best.remark:
        head += f"; {best.remark}"
    params = [(name, spell(value)) for name, value in flatten(best.params).items()]
    metrics = [(name, mean_and_spread(best, name)) for name in best.metrics]
    lines = [line(head, "bold green")]
    lines += [line(remark, "yellow") for remark in breaking_seeds(best, view.config.constraints)]
    lines += section("Parameters", table(params, header=False))
    lines += section("Metrics", table(metrics, header=False))
    lines += section("Files", [line(f"  {view.folder(trial).path}") for trial in best.succeeded])
    if len(view.config.objective) > 1:
        front = settings_table(view.config, view.ranking.pareto_front(), fitting_width(screen))
        lines += section("Pareto front", front)
    if remark := caveat_on_best(view.ranking, objective.metric):
        lines += [line(), line(remark, "yellow")]
    show(screen, lines)


def settings_table(
    config: Config, settings: Sequence[Setting], max_width: int | None
) -> list[Text]:
    """Return a table of each setting's objectives, and its searched or differing parameters."""
    metrics = [objective.metric for objective in config.objective]
    all_params = [flatten(setting.params) for setting in settings]
    searched = {axis.name for axis in config.search_space.all_axes.values()}

    def differs(name: str) -> bool:
        return any(params.get(name) != all_params[0].get(name) for params in all_params)

    used = dict.fromkeys(name for params in all_params for name in params)
    names = [name for name in used if name in searched or differs(name)]
    rows = [["trials" if config.search.repeats > 1 else "trial", *metrics, *names]]
    for setting, params in zip(settings, all_params, strict=True):
        scores = [mean_and_spread(setting, metric) for metric in metrics]
        scores[0] = measured(setting, metrics[0])
        values = [shortened(brief(params[name]), 30) if name in params else "-" for name in names]
        rows.append([listed(setting.numbers, 5), *scores, *values])
    return table(rows, max_width=max_width)


def _why_no_best(view: View) -> str:
    if not view.outcomes:
        return "There is no best trial, since none has run yet. Start the sweep with 'snakemake'."
    if remark := caveat_on_best(view.ranking, view.config.objective[0].metric):
        return remark
    lacking = "no trial has succeeded"
    if view.config.search.repeats > 1:
        lacking = "no setting has ended with most of its repeats done"
    return f"There is no best yet: {lacking} ({tally(view.outcomes)}). See 'snaketune status'."
