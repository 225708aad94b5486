"""Objectives and parameters as things to plot: a position for each value, and a scale."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axis import Axis

from snaketune.params import flatten, identity, is_number, spell
from snaketune.report.plots.drawing import Floats, label, set_ticks
from snaketune.search.distributions import Normal, Range
from snaketune.search.space import Space
from snaketune.tuning.ranking import Setting

ABSENT = "(unused)"
_LARGEST = 1e100  # matplotlib overflows, and underflows, well before a float does
_LOG_FROM = 20
"""Results get a log scale if the largest is more than this many times the smallest."""
_LOG_CHOICES_FROM = 100
"""The same for a parameter that the space gives as a list of numbers."""
_OUTLIER_SPANS = 4
"""A result is an outlier this many times further beyond the third quartile than the best is."""
_MAX_NUMBERS_AS_CHOICES = 10


def floats(values: Iterable[float]) -> Floats:
    """Return the values as an array, within the magnitudes that Matplotlib can handle."""
    array = np.array([max(min(value, _LARGEST), -_LARGEST) for value in values], dtype=float)
    return np.where(np.abs(array) < 1 / _LARGEST, 0.0, array)


def _needs_log(low: float, high: float) -> bool:
    return low > 0 and high > _LOG_FROM * low


@dataclass(frozen=True)
class Scale:
    """An axis for results. The few that diverged go to its edge, so as not to flatten the rest."""

    low: float
    high: float
    log: bool

    @classmethod
    def of(cls, values: Floats, sign: int) -> "Scale":
        """Return the scale for these values. `sign` is 1 if lower is better, and else -1."""
        low = float(values.min())
        high = float(values.max())
        log = _needs_log(low, high)
        losses = sign * (np.log(values) if log else values)
        quartile = np.quantile(losses, 0.75, method="lower")
        kept = losses[losses <= quartile + _OUTLIER_SPANS * (quartile - losses.min())]
        if len(kept) < len(losses) and len(np.unique(kept)) > 2:
            # The edge lies a little beyond the worst result that is no outlier.
            edge = sign * (kept.max() + 0.08 * np.ptp(kept))
            edge = float(np.exp(edge) if log else edge)
            if sign > 0:
                high = edge
            else:
                low = edge
        return cls(low, high, _needs_log(low, high))

    def widened_to(self, low: float, high: float) -> "Scale":
        """Return this scale, widened where it would clip these values."""
        low = min(float(low), self.low)
        high = max(float(high), self.high)
        return Scale(low, high, _needs_log(low, high))

    def clip(self, values: Floats) -> Floats:
        return np.clip(values, self.low, self.high)

    def apply(self, axis: Axis, name: str) -> None:
        set_ticks(axis, self.low, self.high, self.log)
        axis.set_label_text(f"{label(name)} (log)" if self.log else label(name))


@dataclass(frozen=True)
class Parameter:
    name: str
    positions: Floats
    """For each setting: its value or the index of its choice, and NaN where it is unused."""
    choices: list[str]
    """The names of its choices. A numeric parameter has none."""
    log: bool = False
    whole: bool = False

    @property
    def bounds(self) -> tuple[float, float]:
        return float(np.nanmin(self.positions)), float(np.nanmax(self.positions))

    def named_choices(self, most: int, width: int) -> list[tuple[int, str]]:
        """Return the position and label of each choice, or of every so many if there are more.

        If shortening to `width` makes labels alike, their common start is left out.
        """
        labels = [label(name, width) for name in self.choices]
        if len(set(labels)) < len(set(self.choices)):
            common = _common_prefix_length([name for name in self.choices if name != ABSENT])
            start = common - 3  # a few letters stay, for context
            if start > 0:
                rests = [name if name == ABSENT else f"…{name[start:]}" for name in self.choices]
                labels = [label(rest, width) for rest in rests]
        stride = math.ceil(len(labels) / most)
        return list(enumerate(labels))[::stride]


def _common_prefix_length(names: list[str]) -> int:
    length = 0
    for letters in zip(*names, strict=False):
        if len(set(letters)) > 1:
            break
        length += 1
    return length


def parameters(space: Space, settings: Sequence[Setting]) -> tuple[list[Parameter], list[str]]:
    """Return the parameters that vary between these settings, and the names of the others."""
    flat = [flatten(setting.params) for setting in settings]
    searched = {axis.name for axis in space.all_axes.values()}
    used = dict.fromkeys(name for params in flat for name in params)
    varying = []
    constant = []
    in_space = [name for name in space.names if name in used]
    for name in dict.fromkeys([*in_space, *used]):
        distinct = {identity(params[name]): params[name] for params in flat if name in params}
        is_conditional = name in searched and any(name not in params for params in flat)
        if len(distinct) > 1 or is_conditional:
            varying.append(_parameter(name, flat, distinct, space))
        else:
            constant.append(name)
    return varying, constant


def _parameter(
    name: str, flat: list[dict[str, Any]], distinct: dict[str, Any], space: Space
) -> Parameter:
    """Lay a parameter out as numbers if it has enough of them, and else as choices.

    `flat` holds each setting's parameters, and `distinct` this one's values by their identity.
    """
    ranges = [node for _, node, _ in space.leaves.get(name, []) if isinstance(node, Range | Normal)]
    numbers = [value for value in distinct.values() if is_number(value) and abs(value) < _LARGEST]
    has_many_numbers = len(numbers) > _MAX_NUMBERS_AS_CHOICES
    is_plain_range = ranges and len(numbers) > 1 and len(numbers) == len(distinct)
    if not (has_many_numbers or is_plain_range):
        return _as_choices(name, flat, distinct)

    # A choice between "off" and a range has text among its numbers; that counts as unused.
    known = set(numbers)
    values = (params.get(name) for params in flat)
    positions = [value if is_number(value) and value in known else np.nan for value in values]
    if ranges:
        log = any(node.log for node in ranges)
    else:
        log = max(numbers) > _LOG_CHOICES_FROM * min(numbers)
    whole = all(value % 1 == 0 for value in numbers)
    return Parameter(name, np.array(positions, float), [], log and min(numbers) > 0, whole)


def _as_choices(name: str, flat: list[dict[str, Any]], distinct: dict[str, Any]) -> Parameter:
    keys = sorted(distinct, key=lambda key: _natural_order(distinct[key]))
    position_of = {key: position for position, key in enumerate(keys)}
    unused = len(keys)
    positions = [
        position_of[identity(params[name])] if name in params else unused for params in flat
    ]
    values = [distinct[key] for key in keys]
    choices = [f"{value:.6g}" if isinstance(value, float) else spell(value) for value in values]
    if unused in positions:
        choices.append(ABSENT)
    return Parameter(name, np.array(positions, float), choices)


def _natural_order(value: Any) -> tuple[bool, float, str]:
    """Return a sort key that puts numbers first, by value, and then the rest, by spelling."""
    return (False, value, "") if is_number(value) else (True, 0, spell(value))
