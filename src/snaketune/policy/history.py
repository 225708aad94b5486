"""The sweep as its sampler sees it, with an estimated loss for each unfinished trial."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from snaketune.model.config import Config
from snaketune.model.searching import gate_direction
from snaketune.policy.outcomes import Outcome
from snaketune.policy.ranking import Setting
from snaketune.search.curves import LossCurve, best_so_far
from snaketune.search.pruned_losses import estimates, sample
from snaketune.search.samplers.base import Observation

_UNFINISHED = ("pruned", "open")


class _Entry(NamedTuple):
    seen: Observation
    trials: Sequence[Outcome]


class History:
    """Nothing is worked out until a sampler asks. Only estimates are redone for every draw."""

    def __init__(self, config: Config, curve_of: Callable[[Outcome], LossCurve]) -> None:
        self._config, self._curve_of = config, curve_of
        self._entries: dict[Setting, _Entry] = {}
        self._changed: dict[Setting, None] = {}

    def changed(self, setting: Setting) -> None:
        self._changed[setting] = None

    def observations(self) -> list[Observation]:
        return self.snapshot()()

    def snapshot(self) -> Callable[[], list[Observation]]:
        """The work is left to what this returns, which another thread must call once."""
        news = [(s, s.state, s.losses, s.violations, [*s.trials.values()]) for s in self._changed]
        self._changed.clear()

        def observations() -> list[Observation]:
            for setting, state, losses, violations, trials in news:
                known = self._entries.get(setting)
                space = self._config.search_space
                point = known.seen.point if known else space.encode(setting.params)
                if point is not None:
                    seen = Observation(point, state, losses, violations)
                    self._entries[setting] = _Entry(seen, trials)
            return self._with_estimates(list(self._entries.values()))

        return observations

    def _with_estimates(self, entries: Sequence[_Entry]) -> list[Observation]:
        unfinished = [t for seen, own in entries if seen.state in _UNFINISHED for t in own]
        # One early value cannot tell where a trial would lie among several objectives.
        if not unfinished or len(self._config.objective) > 1:
            return [seen for seen, _ in entries]
        done = [t for _, trials in entries for t in trials if t.status == "done"]
        peers = sample(sorted(done, key=lambda outcome: outcome.losses))
        found: dict[int, float | None] = {}
        by_gate = defaultdict(list)
        for outcome in (o for o in unfinished if o.is_open or o.status == "pruned"):
            by_gate[outcome.stage if outcome.cause == "gate" else None].append(outcome)
        for stage, stopped in by_gate.items():
            if any(curves := [self._curve(outcome, stage) for outcome in stopped]):
                losses = estimates([(o.losses[0], self._curve(o, stage)) for o in peers], curves)
                found.update(zip((o.number for o in stopped), losses, strict=True))
        # Whether it would have been feasible is unknown, so it must not pass for the best.
        floor = min(
            (seen.losses for seen, _ in entries if seen.losses and seen.feasible), default=()
        )
        return [
            replace(seen, losses=(mean := _mean(trials, found)) and max(mean, floor))
            if seen.state in _UNFINISHED
            else seen
            for seen, trials in entries
        ]

    def _curve(self, outcome: Outcome, stage: str | None) -> LossCurve:
        """That of the training, or the one point that the gate of `stage` saw."""
        if stage:
            gate, value = dict(self._config.stages.gates).get(stage), outcome.gate_values.get(stage)
            if gate is None or value is None:
                return []
            return best_so_far([(0, gate_direction(self._config, gate).sign * value)])
        return self._curve_of(outcome) if self._config.search.prune else []


def _mean(trials: Sequence[Outcome], estimated: Mapping[int, float | None]) -> tuple[float, ...]:
    """Over a setting's repeats, if each that is unfinished has an estimate."""
    losses = [
        estimated.get(trial.number) for trial in trials if trial.status not in ("done", "failed")
    ]
    losses += [trial.losses[0] for trial in trials if trial.status == "done"]
    # Divided first: the estimates for diverged trainings may be too large to add.
    return () if None in losses else (sum((loss or 0) / len(losses) for loss in losses),)
