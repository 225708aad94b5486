"""Pruning and gates on made-up learning curves, which show a trial's loss with some error."""

import math
from dataclasses import dataclass
from random import Random

from snaketune.search.curves import LossCurve, in_best_share, loss_at

LAST_STEP = 81


@dataclass(frozen=True)
class Rule:
    rungs: tuple[int, ...]
    share: float
    min_trials: int
    error: float
    """The standard deviation of the logarithm of curve over loss."""

    def judge(self, loss: float, others: list[LossCurve], rng: Random) -> tuple[LossCurve, bool]:
        """The trial's curve, as far as it got, and whether it passed."""
        level, slowness = math.log(loss) + rng.gauss(0, self.error), rng.lognormvariate(0, 1)
        curve = []
        for step in self.rungs:
            value = level + math.log1p(5 * slowness * (1 / step - 1 / LAST_STEP))
            curve.append((float(step), value))
            peers = [v for other in others if (v := loss_at(other, step)) is not None]
            if len(peers) >= self.min_trials and not in_best_share(value, peers, self.share):
                return curve, False
        return curve, True


GATE = Rule((LAST_STEP,), share=0.1, min_trials=4, error=0.2)
ASHA = Rule((1, 3, 9, 27), share=1 / 3, min_trials=3, error=0.2)
