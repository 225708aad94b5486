"""Numbers and counts in the words that the terminal and the report share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, get_args

from snaketune.model.records import Request
from snaketune.model.search import Constraint
from snaketune.params import spell
from snaketune.policy.outcomes import Outcome, Status
from snaketune.tuning.ranking import Ranking, Setting


def brief(value: Any, digits: int = 4) -> str:
    """A value for reading: floats are rounded, and all else is spelt as it is."""
    if not isinstance(value, float):
        return spell(value)
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"


def shortened(text: str, most: int) -> str:
    """Cut in the middle, since names that are alike tend to differ at one end."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[object], most: int = 8) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def measured(setting: Setting, metric: str) -> str:
    """The metric's value; with repeats, its mean and its standard deviation."""
    spread = setting.spread.get(metric)
    value = brief(setting.metrics[metric], 6) + ("" if spread is None else f" ± {spread:.2g}")
    return f"{value} ({setting.remark})" if setting.remark else value


def breaking_seeds(setting: Setting, constraints: Sequence[Constraint]) -> list[str]:
    """Return a line for each repeat that breaks a constraint which the mean meets."""
    return [
        f"The mean meets the constraint on {limit.metric}, but seed {trial.draw.params['seed']} "
        f"(trial {trial.number}) breaks it with {brief(trial.metrics[limit.metric], 6)}."
        for trial in setting.breaking
        for limit, violation in zip(constraints, trial.violations, strict=True)
        if violation > 0
    ]


def trials_of(setting: Setting) -> str:
    return f"trial{'s' * (len(setting.trials) > 1)} {listed(setting.numbers, 5)}"


def tally(outcomes: Iterable[Outcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    parts = [f"{counts[status]:,} {status}" for status in get_args(Status) if counts[status]]
    return ", ".join(parts) or "no trials yet"


def beyond_the_best(ranking: Ranking, metric: str) -> str:
    """Of results that cannot be the best: why there is none, or that a better one lies outside."""
    outside = ranking.best_outside()
    if outside and ranking.best:
        score = f"{trials_of(outside)}, {metric} {measured(outside, metric)}"
        return f"A better result lies outside today's space: {score}."
    in_space = [setting for setting in ranking.settings if setting.in_space]
    if not ranking.best and any(setting.losses for setting in in_space):
        return "No trial meets the constraints, so there is no best. Loosen them, or run more."
    if outside and in_space:
        failed = sum(len(setting.failed) for setting in in_space)
        failures = f" {counted(failed, 'trial')} in it failed: see 'snaketune status'."
        return "Nothing in today's space has a result, so there is no best." + failures * bool(
            failed
        )
    if outside:
        return (
            "No finished trial fits today's space, so there is no best. Raise search.trials to run "
            "new ones, put the space back, or start afresh with 'snaketune archive'."
        )
    if not ranking.best and any(setting.losses for setting in ranking.settings):
        return "No trial meets the constraints, so there is no best. Loosen them, or run more."
    return ""


def prospect(request: Request, paused: bool, has_driver: bool) -> str:
    """What a command that changes the drawing leads to."""
    values = ", ".join(f"{key}={spell(value)}" for key, value in request.values.items())
    run = "The driver" if has_driver else "No driver is running. The next run"
    then = "after 'snaketune unpause'" if paused else "next" if has_driver else "first"
    return {
        "pause": f"Paused. {run} draws no trial until 'snaketune unpause'.",
        "unpause": f"Unpaused. {run} draws trials again.",
        "add": f"Added {values}. {run} starts it {then}, on top of search.trials.",
        "set": f"Set {values}. {run} goes by that until the config's own value changes.",
    }.get(request.kind, "")
