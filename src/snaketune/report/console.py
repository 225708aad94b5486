"""The lines that the driver prints."""

import os
from collections.abc import Sequence

from snaketune.decoding import printable
from snaketune.errors import SnaketuneError
from snaketune.params import flatten, spell
from snaketune.policy.outcomes import Outcome
from snaketune.processes import hostname
from snaketune.report.phrases import beyond_the_best, breaking_seeds, counted, measured, tally
from snaketune.store.tree import Tree
from snaketune.sweeps.sweep import Sweep
from snaketune.sweeps.view import View
from snaketune.tuning.ranking import Setting


def trial_line(outcome: Outcome, sweep: Sweep) -> str:
    ranking, config = sweep.tuner.ranking, sweep.config
    ended, total = sweep.ended, sweep.expected
    width = len(str(total))
    names = [objective.metric for objective in config.objective]
    result = f"in {outcome.stage}: {printable(outcome.reason)}"
    if outcome.status == "done":
        result = "  ".join(f"{name} {outcome.metrics[name]:<10.6g}" for name in names)
    best = "none yet"
    if ranking.best:
        which = ", ".join(filter(None, [f"trial {ranking.best.first.number}", ranking.best.remark]))
        best = f"{ranking.best.metrics[names[0]]:.6g} ({which})"
    head = f"[{ended:>{width}}/{total}] trial {outcome.number:<{width}} {outcome.status:<6}"
    return f"{head} {result}  best {best}"


def summary(view: View) -> str:
    lines = ["", f"{counted(len(view.outcomes), 'trial')}: {tally(view.outcomes)}."]
    files = ["trials.csv"]
    if best := view.ranking.best:
        files.append("best.json")
        lines.append(f"Best: trial {best.first.number}, {score(best, view)}")
        lines += breaking_seeds(best, view.config.constraints)
        lines += [f"  {k}: {printable(spell(v))}" for k, v in flatten(best.params).items()]
        lines.append(f"Its files: {_shown(view.folder(best.first).path)}")
        if len(view.config.objective) > 1:
            files.append("pareto.json")
    lines += filter(None, [beyond_the_best(view.ranking, view.config.objective[0].metric)])
    paths = (os.path.join(view.config.results_dir, name) for name in files)
    return "\n".join([*lines, f"Results: {', '.join(paths)}"])


def score(setting: Setting, view: View) -> str:
    parts = [f"{o.metric} {measured(setting, o.metric)}" for o in view.config.objective]
    repeats = f" (mean of {len(setting.succeeded)} seeds)" if setting.repeats > 1 else ""
    return ", ".join(parts) + repeats


def last_words(sweep: Sweep, view: View) -> str:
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
        count, last = len(drawing.first_numbers), sweep.outcomes[drawing.first_numbers[-1]]
        head = f"The first {count} trials failed: no more are drawn unless one succeeds."
        return f"{head}\n{failure(last, sweep.tree)}"
    if streak := drawing.failure_streak():
        head = f"{len(streak)} trials in a row have failed: no more are drawn for now."
        return f"{head}\n{failure(streak[0], sweep.tree)}"
    return None


def require_success(sweep: Sweep, has_run: bool = True) -> None:
    """Raise if failures have stopped the sweep, or left it with no result in today's space."""
    drawing, settings = sweep.tuner.drawing, sweep.tuner.ranking.settings
    if (streak := drawing.failure_streak()) and (has_run or drawing.has_more):
        raise SnaketuneError(
            f"{len(streak)} trials in a row have failed (search.max_failure_streak).\n"
            f"{failure(streak[0], sweep.tree)}\nMend that and run 'snaketune retry', or raise "
            "the limit. Then run the same command again."
        )
    if sweep.ended < len(sweep.outcomes) or any(s.in_space and s.losses for s in settings):
        return
    failed = [trial for setting in settings if setting.in_space for trial in setting.failed]
    lines = [_nothing_succeeded(settings), *(failure(last, sweep.tree) for last in failed[-1:])]
    if drawing.began_badly and drawing.has_more:
        count = len(drawing.first_numbers)
        lines[0] = f"The first {count} trials all failed (search.max_initial_failures)."
    hosts = {span.host for outcome in failed for span in outcome.spans if span.host}
    if len(failed) > 1 and len(hosts) == 1 and hosts != {hostname()}:
        lines.append(f"All of them ran on {hosts.pop()}, which may be at fault.")
    if failed:
        lines.append("Mend that, run 'snaketune retry', then run the same command again.")
    raise SnaketuneError("\n".join(lines))


def _nothing_succeeded(settings: Sequence[Setting]) -> str:
    if any(setting.in_space and setting.succeeded for setting in settings):
        return "No setting has a mean: each had a repeat stopped, or too few that succeeded."
    if any(setting.succeeded for setting in settings):
        return "No trial in today's space succeeded."
    return "No trial succeeded."


def failure(outcome: Outcome, tree: Tree) -> str:
    folder = tree.folder_of(outcome, outcome.stage)
    head = f"Trial {outcome.number} failed in {outcome.stage}: {printable(outcome.reason)}"
    tail = "".join(f"\n  {line.expandtabs()}" for line in folder.tail(outcome.stage).split("\n"))
    return f"{head}\nThe end of its log, in {_shown(folder.path)}:{tail}"


def _shown(path: str) -> str:
    relative = os.path.relpath(path)
    return path if relative.startswith("..") else relative
