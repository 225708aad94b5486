"""The lines that the driver prints."""

import os
from typing import TYPE_CHECKING

from snaketune.decoding import printable
from snaketune.errors import SnaketuneError
from snaketune.params import flatten, spell
from snaketune.policy.outcomes import Outcome
from snaketune.processes import hostname
from snaketune.report.phrases import beyond_the_best, counted, measured, tally
from snaketune.store.tree import Tree
from snaketune.sweeps.view import View
from snaketune.tuning.ranking import Setting

if TYPE_CHECKING:
    from snaketune.engine.sweep import Sweep


def trial_line(outcome: Outcome, sweep: "Sweep") -> str:
    ranking, config, ended, total = sweep.ranking, sweep.config, sweep.ended, sweep.expected
    width = len(str(total))
    names = [objective.metric for objective in config.objective]
    result = f"in {outcome.stage}: {printable(outcome.reason)}"
    if outcome.status == "done":
        result = "  ".join(f"{name} {outcome.metrics[name]:<10.6g}" for name in names)
    best = "none yet"
    if ranking.best:
        best = f"{ranking.best.metrics[names[0]]:.6g} (trial {ranking.best.first.number})"
    head = f"[{ended:>{width}}/{total}] trial {outcome.number:<{width}} {outcome.status:<6}"
    return f"{head} {result}  best {best}"


def summary(view: View) -> str:
    lines = ["", f"{counted(len(view.outcomes), 'trial')}: {tally(view.outcomes)}."]
    files = ["trials.csv"]
    if best := view.ranking.best:
        files.append("best.json")
        lines.append(f"Best: trial {best.first.number}, {score(best, view)}")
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


def last_words(sweep: "Sweep", view: View) -> str:
    if sweep.stop_reason:
        return f"No more trials are drawn: {sweep.stop_reason}.\n{summary(view)}"
    if sweep.exhausted:
        covered = f"{len(view.outcomes)} trial(s) cover all of it"
        return f"The space is exhausted: {covered}.\n{summary(view)}"
    return summary(view)


def require_success(sweep: "Sweep", has_run: bool = True) -> None:
    outcomes = sweep.outcomes.values()
    if (streak := sweep.streak()) and (has_run or sweep.has_more_to_draw):
        raise SnaketuneError(
            f"{len(streak)} trials in a row have failed (search.max_failure_streak).\n"
            f"{failure(streak[0], sweep.tree)}\nMend that and run 'snaketune retry', or raise "
            "the limit. Then run the same command again."
        )
    if any(outcome.status == "done" or outcome.is_open for outcome in outcomes):
        return
    failed = [outcome for outcome in outcomes if outcome.status == "failed"]
    lines = ["No trial succeeded.", *(failure(outcome, sweep.tree) for outcome in failed[-1:])]
    if sweep.began_badly:
        count = len(sweep.first_numbers)
        lines[0] = f"The first {count} trials all failed (search.max_initial_failures)."
    hosts = {span.host for outcome in failed for span in outcome.spans if span.host}
    if len(failed) > 1 and len(hosts) == 1 and hosts != {hostname()}:
        lines.append(f"All of them ran on {hosts.pop()}, which may be at fault.")
    if failed:
        lines.append("Mend that, run 'snaketune retry', then run the same command again.")
    raise SnaketuneError("\n".join(lines))


def failure(outcome: Outcome, tree: Tree) -> str:
    folder = tree.folder_of(outcome, outcome.stage)
    head = f"Trial {outcome.number} failed in {outcome.stage}: {printable(outcome.reason)}"
    tail = "".join(f"\n  {line.expandtabs()}" for line in folder.tail(outcome.stage).split("\n"))
    return f"{head}\nThe end of its log, in {_shown(folder.path)}:{tail}"


def _shown(path: str) -> str:
    relative = os.path.relpath(path)
    return path if relative.startswith("..") else relative
