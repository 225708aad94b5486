"""Why a trial should end early: by its learning curve, or at a gate."""

import math
from collections.abc import Iterable

from snaketune.model.search import Prune
from snaketune.model.stages import Gate
from snaketune.search import curves
from snaketune.search.curves import LossCurve


def why_pruned(
    rule: Prune, metric: str, sign: int, curve: LossCurve, peers: Iterable[LossCurve]
) -> str | None:
    if not curve or curve[-1][0] < rule.grace_steps:
        return None
    step = curve[-1][0]
    if rule.algorithm == "asha":
        step = curves.asha_step(step, rule.grace_steps, rule.reduction_factor) or step
    loss = curves.loss_at(curve, step)
    others = [value for peer in peers if (value := curves.loss_at(peer, step)) is not None]
    if loss is None or len(others) < rule.min_trials:
        return None
    if rule.algorithm == "median":
        poor, standard = curves.worse_than_median(loss, others), "worse than the median"
    else:
        poor = not curves.in_best_share(loss, others, 1 / rule.reduction_factor)
        standard = f"outside the best 1/{rule.reduction_factor:g}"
    shown = f"{metric} {sign * loss:.4g} at step {step:g}"
    return f"{shown} is {standard} of {len(others) + 1} trainings" if poor else None


def why_gated(gate: Gate, value: float, peers: Iterable[float]) -> str | None:
    shown = f"{gate.metric} {value:.4g}"
    if not math.isfinite(value):
        return f"{shown} is not a finite number"
    if gate.below is not None and value > gate.below:
        return f"{shown} is above {gate.below:g}"
    if gate.above is not None and value < gate.above:
        return f"{shown} is below {gate.above:g}"
    if gate.best_fraction:
        others = [gate.sign * other for other in peers if math.isfinite(other)]
        enough = len(others) >= gate.min_trials
        if enough and not curves.in_best_share(gate.sign * value, others, gate.best_fraction):
            return f"{shown} is outside the best {gate.best_fraction:.0%} of {len(others) + 1}"
    return None
