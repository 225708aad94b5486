"""Numbers and counts in the words that the terminal and the report share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, get_args

from snaketune.params import spell
from snaketune.policy.outcomes import Outcome, Status
from snaketune.policy.ranking import Setting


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
    return brief(setting.metrics[metric], 6) + ("" if spread is None else f" ± {spread:.2g}")


def trials_of(setting: Setting) -> str:
    return f"trial{'s' * (len(setting.trials) > 1)} {listed(sorted(setting.trials), 5)}"


def tally(outcomes: Iterable[Outcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    parts = [f"{counts[status]:,} {status}" for status in get_args(Status) if counts[status]]
    return ", ".join(parts) or "no trials yet"
