"""Why a trial should not go on to a stage that has an `only_if`."""

import math
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable, Sequence

from snaketune.model.searching import Direction
from snaketune.model.stages import Gate
from snaketune.search.forecasts import agreement


class Gating:
    """`values` are those of the trials that have come to the gate, under any keys."""

    def __init__(
        self, gate: Gate, direction: Direction, values: Iterable[tuple[Hashable, float]]
    ) -> None:
        self._gate, self.direction = gate, direction
        self._losses = {k: direction.sign * v for k, v in values if math.isfinite(v)}
        self._sorted = sorted(self._losses.values())

    def see(self, key: Hashable, value: float) -> None:
        if key in self._losses:
            del self._sorted[bisect_left(self._sorted, self._losses.pop(key))]
        if math.isfinite(value):
            self._losses[key] = self.direction.sign * value
            insort(self._sorted, self._losses[key])

    def goes_the_other_way(self, finished: Sequence[tuple[float, float]]) -> bool:
        """`finished` pairs values with the losses that their trials ended with."""
        pairs = [(self.direction.sign * value, loss) for value, loss in finished]
        return self.direction.assumed and len(pairs) >= 3 and agreement(pairs) < -1 / 3

    def why_gated(self, value: float, by_rank: bool = True) -> str | None:
        """For a value that it has seen."""
        gate, count = self._gate, len(self._sorted)
        shown = f"{gate.metric} {value:.4g}"
        if not math.isfinite(value):
            return f"{shown} is not a finite number"
        if gate.below is not None and value > gate.below:
            return f"{shown} is above {gate.below:g}"
        if gate.above is not None and value < gate.above:
            return f"{shown} is below {gate.above:g}"
        if by_rank and gate.best_fraction and count > gate.min_trials:
            better = bisect_left(self._sorted, self.direction.sign * value)
            if better >= math.ceil(count * gate.best_fraction - 1e-9):
                return f"{shown} is outside the best {gate.best_fraction:.0%} of {count}"
        return None
