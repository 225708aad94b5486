"""The lines that the driver prints."""

import os
import sys
from contextlib import suppress

from snaketune.decoding import printable
from snaketune.model.config import Config
from snaketune.params import flatten, spell
from snaketune.policy.outcomes import Outcome
from snaketune.policy.ranking import Ranking, Setting
from snaketune.report.phrases import counted, measured, tally
from snaketune.report.view import View


def say(text: str) -> None:
    with suppress(OSError):  # a closed terminal or a full disk must not end the sweep
        sys.stderr.write("".join(f"{printable(line)}\n" for line in text.split("\n")))
        sys.stderr.flush()


def trial_line(outcome: Outcome, ranking: Ranking, config: Config, ended: int, total: int) -> str:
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
        lines.append(f"Its files: {_shown(best.first.trial.folder.path)}")
        if len(view.config.objective) > 1:
            files.append("pareto.json")
    paths = (os.path.join(view.config.results_dir, name) for name in files)
    return "\n".join([*lines, f"Results: {', '.join(paths)}"])


def score(setting: Setting, view: View) -> str:
    parts = [f"{o.metric} {measured(setting, o.metric)}" for o in view.config.objective]
    repeats = f" (mean of {len(setting.succeeded)} seeds)" if setting.repeats > 1 else ""
    return ", ".join(parts) + repeats


def failure(outcome: Outcome) -> str:
    folder = outcome.trial.folder
    head = f"Trial {outcome.number} failed in {outcome.stage}: {printable(outcome.reason)}"
    tail = "".join(f"\n  {line.expandtabs()}" for line in folder.tail(outcome.stage).split("\n"))
    return f"{head}\nThe end of its log, in {_shown(folder.path)}:{tail}"


def _shown(path: str) -> str:
    relative = os.path.relpath(path)
    return path if relative.startswith("..") else relative
