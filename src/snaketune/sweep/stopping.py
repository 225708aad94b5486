"""The reasons to draw no more trials. Each is worked out from the records."""

import time

from snaketune.policy.outcomes import Outcome
from snaketune.sweep.state import Sweep
from snaketune.units import format_duration


class StoppingRules:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._rules = sweep.config.search.stop
        self._began = time.monotonic()
        self._earlier_seconds = _busy_seconds(sweep) if self._rules.time else 0

    def reason(self) -> str | None:
        rules, ranking = self._rules, self._sweep.ranking
        objective, best = self._sweep.config.objective[0], ranking.best
        if rules.target is not None and best and best.losses[0] <= objective.sign * rules.target:
            return f"{objective.metric} has reached the target of {rules.target:g}"
        if rules.time and self._earlier_seconds + time.monotonic() - self._began >= rules.time:
            return f"the time budget of {format_duration(rules.time)} is spent"
        if rules.gpu_hours:
            outcomes = list(self._sweep.outcomes.values())
            if sum(map(_gpu_seconds, outcomes)) >= rules.gpu_hours * 3600:
                return f"the budget of {rules.gpu_hours:g} GPU-hours is spent"
        if rules.patience and best:
            # A tie is no progress: of equal results, the earliest counts.
            firsts = {s.losses: min(s.trials) for s in reversed(ranking.pareto_front())}
            latest = max(firsts.values())
            since = sum(s.state != "open" and min(s.trials) > latest for s in ranking.settings)
            if since >= rules.patience:
                return f"patience has run out after {since} settings with no new best"
        return None


def _busy_seconds(sweep: Sweep) -> float:
    """How long any job was queued or running, so that a pause between drivers is free."""
    ends = (end for outcome in sweep.outcomes.values() for end in outcome.ends())
    total = covered = 0.0
    for start, stop in sorted((end["submitted"], end["ended"]) for end in ends):
        total += max(stop - max(start, covered), 0)
        covered = max(covered, stop)
    return total


def _gpu_seconds(outcome: Outcome) -> float:
    trial = outcome.trial.reread() if outcome.is_open else outcome.trial
    total = sum(a.end.get("gpu_seconds", 0) for a in trial.every_attempt if a.end)
    for live in trial.live:
        files = trial.folder.attempt(live.stage, live.number)
        job = files.read_if_whole("job") or {}
        for task in range(job["tasks"] if job.get("gpus_held") else 0):
            if start := files.lock(task).read():
                total += job["gpus_held"] * (start["seen"] - start["started"])
    return float(total)
