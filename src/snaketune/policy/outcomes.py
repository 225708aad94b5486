"""A trial as the user sees it: its status, its metrics and why it failed.

The objective is applied here and not stored, so changing it re-ranks finished trials.
"""

from dataclasses import dataclass
from typing import Any, Literal

from snaketune.errors import nearest
from snaketune.model.config import Config
from snaketune.params import is_number
from snaketune.search.pareto import Losses
from snaketune.store.records import Record
from snaketune.store.trial import Attempt, Trial

Status = Literal["done", "failed", "pruned", "running", "pending"]
INTERRUPTED = "interrupted: its job shows no sign of life"


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    status: Status
    stage: str
    """Where it is, or where it ended."""
    metrics: dict[str, Any]
    cause: str = ""
    """One of a few fixed phrases, for grouping."""
    reason: str = ""
    losses: Losses = ()
    """One for each objective, lower being better. Empty unless it is done."""

    @property
    def number(self) -> int:
        return self.trial.draw.number

    @property
    def is_open(self) -> bool:
        return self.status in ("running", "pending")

    def ends(self, stage: str | None = None) -> list[Record]:
        """The end record of every attempt that had a job, redone ones included."""
        attempts = self.trial.attempts[stage] if stage else self.trial.every_attempt
        return [attempt.end for attempt in attempts if attempt.end and "submitted" in attempt.end]


def outcome_of(trial: Trial, config: Config) -> Outcome:
    position = trial.position
    stage = position.stage
    metrics: dict[str, Any] = {}
    for end in position.done.values():
        metrics.update(end.get("metrics", {}))
    if position.state == "open":
        status, reason = _open_status(trial)
        return Outcome(trial, status, stage, metrics, reason=reason)
    if position.state != "done":
        end = position.round[-1].end or {}
        return Outcome(trial, position.state, stage, metrics, end["cause"], end["reason"])
    stage = config.stages.results_stage
    unusable = position.done[stage].get("unusable", {})
    metrics = {name: value for name, value in metrics.items() if name not in unusable}
    for objective in config.objective:
        if not is_number(metrics.get(objective.metric)):
            cause, reason = _why_not(objective.metric, metrics, unusable)
            return Outcome(trial, "failed", stage, metrics, cause, reason)
    losses = tuple(objective.sign * metrics[objective.metric] for objective in config.objective)
    return Outcome(trial, "done", stage, metrics, losses=losses)


def started_tasks(attempt: Attempt) -> list[int]:
    return [int(kind[6:]) for kind in attempt.kinds if kind[:6] == "start-" and kind[6:].isdigit()]


def _open_status(trial: Trial) -> tuple[Status, str]:
    """A start record outlives a reboot, so only a runner that is alive counts as running."""
    if not trial.live:
        return "pending", ""
    live = trial.live[-1]
    files = trial.folder.attempt(live.stage, live.number)
    reason = (files.read_if_whole("wait") or {}).get("reason", "")
    unfinished = [task for task in started_tasks(live) if f"part-{task}" not in live.kinds]
    if any(files.lock(task).holder() for task in unfinished):
        return "running", reason
    if unfinished and (files.read_if_whole("job") or {}).get("flows", {}).get("form") == "native":
        return "running", reason  # HTCondor runs these with no runner
    return "pending", reason or (INTERRUPTED if unfinished else "")


def _why_not(name: str, metrics: dict[str, Any], unusable: dict[str, str]) -> tuple[str, str]:
    if unusable.get(name) in ("nan", "inf", "-inf"):
        return "non-finite objective", f"non-finite objective: '{name}' is {unusable[name]}"
    if name in unusable:
        return "bad objective", f"the objective '{name}' is {unusable[name]}"
    if name in metrics:
        kind = "text" if isinstance(metrics[name], str) else "a truth value"
        return "bad objective", f"the objective '{name}' is {kind}, not a number: {metrics[name]!r}"
    guess = nearest(name, metrics)
    known = f"they have '{guess}'" if guess else f"they have: {', '.join(list(metrics)[:10])}"
    return "missing objective", f"missing objective: the results have no '{name}'; {known}"
