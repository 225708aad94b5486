"""Objectives and parameters as things to plot: a position for each value, and a scale."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
from matplotlib.axis import Axis

from snaketune.params import flatten, identity, is_number, spell
from snaketune.report.plots.drawing import Floats, label, tick
from snaketune.search.distributions import Normal, Range
from snaketune.search.space import Space
from snaketune.tuning.ranking import Setting

ABSENT = "(unused)"
_LARGEST = 1e100  # matplotlib overflows, and underflows, well before a float does
_LOG_FROM = 20
_MOST_NUMBERS_AS_CHOICES = 10


def floats(values: Iterable[float]) -> Floats:
    array = np.array([max(min(value, _LARGEST), -_LARGEST) for value in values], dtype=float)
    return np.where(np.abs(array) < 1 / _LARGEST, 0.0, array)


@dataclass(frozen=True)
class Scale:
    """For results. A few that diverged are drawn at the edge, so as not to flatten the rest."""

    low: float
    high: float
    log: bool

    @classmethod
    def of(cls, values: Floats, sign: int) -> "Scale":
        low, high = float(values.min()), float(values.max())
        log = low > 0 and high > _LOG_FROM * low
        losses = sign * (np.log(values) if log else values)
        most = np.quantile(losses, 0.75, method="lower")
        kept = losses[losses <= most + 4 * (most - losses.min())]
        if len(kept) < len(losses) and len(np.unique(kept)) > 2:
            edge = sign * (kept.max() + 0.08 * np.ptp(kept))
            edge = float(np.exp(edge) if log else edge)
            low, high = (low, edge) if sign > 0 else (edge, high)
        return cls(low, high, low > 0 and high > _LOG_FROM * low)

    def holding(self, low: float, high: float) -> "Scale":
        """Return this scale, widened where it would clip these values."""
        low, high = min(float(low), self.low), max(float(high), self.high)
        return Scale(low, high, low > 0 and high > _LOG_FROM * low)

    def clip(self, values: Floats) -> Floats:
        return np.clip(values, self.low, self.high)

    def apply(self, axis: Axis, name: str) -> None:
        tick(axis, self.low, self.high, self.log)
        axis.set_label_text(label(name) + " (log)" * self.log)


@dataclass(frozen=True)
class Parameter:
    name: str
    positions: Floats
    """For each setting: its value or the index of its choice, and NaN where it is unused."""
    choices: list[str]
    """Empty for a number."""
    log: bool = False
    whole: bool = False

    @property
    def bounds(self) -> tuple[float, float]:
        return float(np.nanmin(self.positions)), float(np.nanmax(self.positions))

    def named_choices(self, most: int, width: int) -> list[tuple[int, str]]:
        """Of too many to name, every so many. Long names that are alike keep where they differ."""
        names = [label(name, width) for name in self.choices]
        if len(set(names)) < len(set(self.choices)):
            columns = zip(*(name for name in self.choices if name != ABSENT), strict=False)
            shared = sum(1 for _ in takewhile(lambda letters: len(set(letters)) == 1, columns))
            start = max(shared - 3, 0)
            rests = [name if name == ABSENT else f"…{name[start:]}" for name in self.choices]
            names = [label(rest, width) for rest in rests] if start else names
        return list(enumerate(names))[:: -(-len(names) // most)]


def parameters(space: Space, settings: Sequence[Setting]) -> tuple[list[Parameter], list[str]]:
    """Those that vary between these settings, and the names of those that do not."""
    flat = [flatten(setting.params) for setting in settings]
    searched = {axis.name for axis in space.all_axes.values()}
    used = dict.fromkeys(name for params in flat for name in params)
    varying, constant = [], []
    for name in dict.fromkeys([*(name for name in space.names if name in used), *used]):
        distinct = {identity(params[name]): params[name] for params in flat if name in params}
        sometimes = name in searched and any(name not in params for params in flat)
        if len(distinct) > 1 or sometimes:
            varying.append(_parameter(name, flat, distinct, space))
        else:
            constant.append(name)
    return varying, constant


def _parameter(
    name: str, flat: list[dict[str, Any]], distinct: dict[str, Any], space: Space
) -> Parameter:
    values = list(distinct.values())
    kinds = [kind for _, kind, _ in space.leaves.get(name, []) if isinstance(kind, Range | Normal)]
    numbers = [value for value in values if is_number(value) and abs(value) < _LARGEST]
    many = len(numbers) > (1 if kinds else _MOST_NUMBERS_AS_CHOICES)
    # A choice between "off" and a range has text among its numbers; that counts as unused.
    if many and (len(numbers) == len(values) or len(numbers) > _MOST_NUMBERS_AS_CHOICES):
        known = set(numbers)
        own = (params.get(name) for params in flat)
        positions = np.array([v if is_number(v) and v in known else np.nan for v in own], float)
        wide = not kinds and max(numbers) > 100 * min(numbers)
        log = min(numbers) > 0 and (wide or any(kind.log for kind in kinds))
        return Parameter(name, positions, [], log, all(value % 1 == 0 for value in numbers))
    order = sorted(distinct, key=lambda key: _natural(distinct[key]))
    index = {key: position for position, key in enumerate(order)}
    positions = np.array(
        [index[identity(params[name])] if name in params else len(order) for params in flat], float
    )
    names = [f"{v:.6g}" if isinstance(v, float) else spell(v) for v in map(distinct.get, order)]
    return Parameter(name, positions, names + [ABSENT] * bool(positions.max() == len(order)))


def _natural(value: Any) -> tuple[bool, float, str]:
    return (False, value, "") if is_number(value) else (True, 0, spell(value))
