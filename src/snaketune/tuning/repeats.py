"""The rule that a setting's repeats stand or fall together."""

from collections.abc import Iterator

from snaketune.model.ends import Verdict
from snaketune.model.records import KILLED, REPEAT_STOPPED
from snaketune.policy.outcomes import Outcome
from snaketune.tuning.ranking import Ranking, Setting
from snaketune.tuning.rule import Rule, Stop


class Repeats(Rule):
    """Once a rule has stopped one seed the setting can have no mean, so the others need not run."""

    def __init__(self, ranking: Ranking) -> None:
        self._ranking = ranking
        self._changed: dict[Setting, None] = {}

    def on_trial(self, outcome: Outcome, before: Outcome | None) -> None:
        setting = self._ranking.setting_of(outcome)
        if setting.was_stopped:
            self._changed[setting] = None

    def take_stops(self) -> Iterator[Stop]:
        changed = self._changed
        self._changed = {}
        for setting in changed:
            if stopped := next(filter(_was_judged, setting.trials), None):
                reason = f"trial {stopped.number}, a repeat of it, was stopped in {stopped.stage}"
                verdict = Verdict("pruned", REPEAT_STOPPED, reason)
                yield from (Stop(o.number, verdict) for o in setting.trials if o.is_open)


def stopped_together(outcome: Outcome, setting: Setting) -> list[Outcome]:
    """Return the repeats that have to run again with this trial, for its setting to have a mean."""
    if outcome.status == "failed":
        return []
    return [trial for trial in setting.trials if trial.status == "pruned" and trial.cause != KILLED]


def _was_judged(outcome: Outcome) -> bool:
    return outcome.status == "pruned" and outcome.cause not in (KILLED, REPEAT_STOPPED)
