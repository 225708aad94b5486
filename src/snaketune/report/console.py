"""The lines that the driver prints."""

import os
from collections.abc import Sequence

from snaketune.decoding import printable
from snaketune.errors import SnaketuneError
from snaketune.model.search import Objective
from snaketune.params import flatten, spell
from snaketune.policy.outcomes import Outcome
from snaketune.processes import hostname
from snaketune.report.phrases import breaking_seeds, caveat_on_best, counted, measured, tally
from snaketune.store.tree import Tree
from snaketune.sweeps.sweep import Sweep
from snaketune.sweeps.view import View
from snaketune.tuning.ranking import Setting


def trial_line(outcome: Outcome, sweep: Sweep) -> str:
    """Return the line for a trial that has just ended: its result, and the best so far."""
    metrics = [objective.metric for objective in sweep.config.objective]
    if outcome.status == "done":
        result = "  ".join(f"{name} {outcome.metrics[name]:<10.6g}" for name in metrics)
    else:
        result = f"in {outcome.stage}: {printable(outcome.reason)}"
    best = _best_so_far(sweep.tuner.ranking.best, metrics[0])
    total = sweep.expected
    width = len(str(total))
    head = f"[{sweep.ended:>{width}}/{total}] trial {outcome.number:<{width}} {outcome.status:<6}"
    return f"{head} {result}  best {best}"


def _best_so_far(best: Setting | None, metric: str) -> str:
    if not best:
        return "none yet"
    remark = f", {best.remark}" if best.remark else ""
    return f"{best.metrics[metric]:.6g} (trial {best.first.number}{remark})"


def summary(view: View) -> str:
    """Return the trials' states, the best setting, and the names of the result files."""
    lines = ["", f"{counted(len(view.outcomes), 'trial')}: {tally(view.outcomes)}."]
    files = ["trials.csv"]
    if best := view.ranking.best:
        files.append("best.json")
        lines.append(f"Best: trial {best.first.number}, {_score(best, view.config.objective)}")
        lines += breaking_seeds(best, view.config.constraints)
        for name, value in flatten(best.params).items():
            lines.append(f"  {name}: {printable(spell(value))}")
        lines.append(f"Its files: {_short_path(view.folder(best.first).path)}")
        if len(view.config.objective) > 1:
            files.append("pareto.json")
    if caveat := caveat_on_best(view.ranking, view.config.objective[0].metric):
        lines.append(caveat)
    paths = (os.path.join(view.config.results_dir, name) for name in files)
    return "\n".join([*lines, f"Results: {', '.join(paths)}"])


def _score(setting: Setting, objectives: Sequence[Objective]) -> str:
    parts = [f"{goal.metric} {measured(setting, goal.metric)}" for goal in objectives]
    repeats = f" (mean of {len(setting.succeeded)} seeds)" if setting.repeats > 1 else ""
    return ", ".join(parts) + repeats


def last_words(sweep: Sweep, view: View) -> str:
    """Return what a run prints as it ends: why it stopped early, if it did, and the summary."""
    drawing = sweep.tuner.drawing
    if drawing.stop_reason:
        return f"No more trials are drawn: {drawing.stop_reason}.\n{summary(view)}"
    if drawing.is_exhausted:
        covered = f"{len(view.outcomes)} trial(s) cover all of it"
        return f"The space is exhausted: {covered}.\n{summary(view)}"
    return summary(view)


def why_drawing_is_held(sweep: Sweep) -> str | None:
    """Return a warning if failures hold up the drawing, while trials in flight may yet succeed."""
    drawing = sweep.tuner.drawing
    if not drawing.has_more:
        return None
    if drawing.began_badly:
        count = len(drawing.first_numbers)
        last = sweep.outcomes[drawing.first_numbers[-1]]
        head = f"The first {count} trials failed: no more are drawn unless one succeeds."
        return f"{head}\n{failure(last, sweep.tree)}"
    if streak := drawing.failure_streak():
        head = f"{len(streak)} trials in a row have failed: no more are drawn for now."
        return f"{head}\n{failure(streak[0], sweep.tree)}"
    return None


def require_success(sweep: Sweep, has_run: bool = True) -> None:
    """Raise if failures have stopped the sweep, or left it with no result in today's space."""
    drawing = sweep.tuner.drawing
    settings = sweep.tuner.ranking.settings
    if (streak := drawing.failure_streak()) and (has_run or drawing.has_more):
        raise SnaketuneError(
            f"{len(streak)} trials in a row have failed (search.max_failure_streak).\n"
            f"{failure(streak[0], sweep.tree)}\nMend that and run 'snaketune retry', or raise "
            "the limit. Then run the same command again."
        )
    has_open_trials = sweep.ended < len(sweep.outcomes)
    if has_open_trials or any(setting.in_space and setting.losses for setting in settings):
        return
    failed = [trial for setting in settings if setting.in_space for trial in setting.failed]
    if drawing.began_badly and drawing.has_more:
        count = len(drawing.first_numbers)
        headline = f"The first {count} trials all failed (search.max_initial_failures)."
    else:
        headline = _nothing_succeeded(settings)
    raise SnaketuneError("\n".join([headline, *_advice_on_failures(failed, sweep.tree)]))


def _advice_on_failures(failed: Sequence[Outcome], tree: Tree) -> list[str]:
    """Return lines that show the last failure, and say what to do next."""
    if not failed:
        return []
    lines = [failure(failed[-1], tree)]
    hosts = {span.host for outcome in failed for span in outcome.spans if span.host}
    if len(failed) > 1 and len(hosts) == 1 and hosts != {hostname()}:
        lines.append(f"All of them ran on {hosts.pop()}, which may be at fault.")
    lines.append("Mend that, run 'snaketune retry', then run the same command again.")
    return lines


def _nothing_succeeded(settings: Sequence[Setting]) -> str:
    if any(setting.in_space and setting.succeeded for setting in settings):
        return "No setting has a mean: each had a repeat stopped, or too few that succeeded."
    if any(setting.succeeded for setting in settings):
        return "No trial in today's space succeeded."
    return "No trial succeeded."


def failure(outcome: Outcome, tree: Tree) -> str:
    """Return why a trial failed, with the end of its log."""
    folder = tree.folder_of(outcome, outcome.stage)
    head = f"Trial {outcome.number} failed in {outcome.stage}: {printable(outcome.reason)}"
    tail = "".join(f"\n  {line.expandtabs()}" for line in folder.tail(outcome.stage).split("\n"))
    return f"{head}\nThe end of its log, in {_short_path(folder.path)}:{tail}"


def _short_path(path: str) -> str:
    """Return a path as relative if it lies under the working folder, and else as it is."""
    relative = os.path.relpath(path)
    return path if relative.startswith("..") else relative
