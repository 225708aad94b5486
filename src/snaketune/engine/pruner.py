"""Reads the running trainings' curves, and asks the poor ones to end."""

from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from snaketune.engine.sweep import Sweep
from snaketune.engine.trial import LiveTrial
from snaketune.model.search import Prune
from snaketune.model.searching import gate_direction, pruning_direction
from snaketune.policy.outcomes import Outcome
from snaketune.tuning.gating import Gating
from snaketune.tuning.pruning import Key, Pruning, key_of, trainings_of

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_SECONDS_A_LOOK = 0.03
# How many of an earlier run's trials a new driver compares with: the latest, and the latest done.
_RECALLED, _RECALLED_DONE = 300, 40


def pause_after(age: float) -> float:
    """Short trainings need a prompt look. Long ones spare the file server."""
    return min(max(age / 8, _SHORTEST_PAUSE), _LONGEST_PAUSE)


def _age(outcome: Outcome) -> float:
    """Of a training that an earlier driver started."""
    activity = outcome.activity
    return activity.span.ended - activity.span.started if activity and activity.running else 0


@dataclass(slots=True)
class _Watch:
    began: float
    due: float


class Pruner:
    def __init__(self, sweep: Sweep, say: Callable[[str], None]) -> None:
        self._sweep, self._say = sweep, say
        self._curves, self._rule = sweep.adviser.curves, sweep.config.search.prune
        self._prunings = {s: Pruning(sweep.config, self._rule or Prune()) for s in sweep.stages}
        self.due = 0.0
        self._has_begun, self._known = False, len(sweep.outcomes)
        self._in_flight: dict[int, str] = {}
        self._watches: dict[tuple[str, Key], _Watch] = {}
        self._unread: deque[int] = deque()
        """Trials that have moved on, and whose curves or result the rule has yet to see."""
        self._gates: dict[str, tuple[Gating, deque[int]]] = {}
        self._said: set[str] = set()

    def look(self, in_flight: Collection[LiveTrial]) -> None:
        now = self._sweep.clock.elapsed()
        if now < self.due:
            return
        self.due = now + _SHORTEST_PAUSE
        if in_flight and not self._has_begun:
            self._begin()
        if not self._rule:
            self.due = float("inf") if self._has_begun else self.due
            return
        due = self._due_trainings(in_flight, now)
        unreadable = []
        while (self._unread or due) and self._sweep.clock.elapsed() < now + _SECONDS_A_LOOK:
            if self._unread:
                number = self._unread.popleft()
                try:
                    self._read_ended(self._sweep.outcomes[number])
                except OSError:
                    unreadable.append(number)
            else:
                with suppress(OSError):  # its next turn tries again
                    self._judge(*due.pop(), now)
        if self._unread or due:
            self.due = now + 4 * _SECONDS_A_LOOK
        self._unread += unreadable

    def gate(self, number: int, stage: str) -> str | None:
        """Why the trial should not go on to this stage, which has an `only_if`."""
        outcomes, (gating, passed) = self._sweep.outcomes, self._gating(stage)
        if (value := outcomes[number].gate_values.get(stage)) is None:
            self._say(
                f"Warning: trial {number} has no '{gating.direction.metric}' in its results file "
                f"or its progress, so it passes the gate of {stage}."
            )
            return None
        gating.see(key_of(outcomes[number], self._sweep.config.stages.before(stage)), value)
        done = [o for n in passed if (o := outcomes[n]).losses and stage in o.gate_values]
        pairs = [(o.gate_values[stage], o.losses[0]) for o in done[-_RECALLED_DONE:]]
        if wrong := gating.goes_the_other_way(pairs):
            self._say_once(
                f"Warning: the gate of {stage} {gating.direction}, but the finished trials show "
                "the opposite, so its best_fraction now lets all pass. Give its 'mode'. "
                "'snaketune retry TRIAL' takes up a trial that it has stopped."
            )
        if not (why := gating.why_gated(value, by_rank=not wrong)):
            passed.append(number)
        return why

    def _begin(self) -> None:
        self._has_begun, config = True, self._sweep.config
        for note in self._sweep.adviser.notes:
            self._say(note)
        for stage, gate in config.stages.gates:
            if gate.best_fraction and "mode" not in gate.model_fields_set:
                self._say(f"The gate of {stage} {gate_direction(config, gate)}.")
        if self._rule:
            if not self._rule.mode:
                self._say(f"Pruning {pruning_direction(config)}.")
            ended = [o for o in self._sweep.outcomes.values() if not o.is_open]
            done = [outcome for outcome in ended if outcome.losses]
            recalled = [*ended[-_RECALLED:], *done[-_RECALLED_DONE:], *self._best()]
            self._unread.extend(sorted({outcome.number for outcome in recalled}))

    def _due_trainings(
        self, in_flight: Collection[LiveTrial], now: float
    ) -> list[tuple[_Watch, LiveTrial]]:
        """The longest overdue last. It also notes who has left a stage or the sweep."""
        before, outcomes, config = self._in_flight, self._sweep.outcomes, self._sweep.config
        self._in_flight = {trial.number: trial.stage for trial in in_flight}
        # A quick trial may have come and gone since the last look.
        new, self._known = islice(reversed(outcomes), len(outcomes) - self._known), len(outcomes)
        self._unread += sorted({*before, *new} - self._in_flight.keys())
        watches, due = {}, []
        for trial in in_flight:
            outcome, stage = outcomes[trial.number], trial.stage
            if outcome.passed and stage != before.get(trial.number):
                self._unread.append(trial.number)
            if stage in trainings_of(outcome, config) and trial.has_started:
                if (key := (stage, key_of(outcome, stage))) not in watches:
                    watch = watches[key] = self._watches.get(key) or _Watch(
                        now - _age(outcome), now
                    )
                    due += [(watch, trial)] * (watch.due <= now)
        self._watches = watches
        return sorted(due, key=lambda pair: -pair[0].due)

    def _judge(self, watch: _Watch, trial: LiveTrial, now: float) -> None:
        watch.due = now + pause_after(now - watch.began)
        outcome, stage = self._sweep.outcomes[trial.number], trial.stage
        pruning, key = self._prunings[stage], key_of(outcome, stage)
        pruning.see(key, self._curves.read(outcome, stage))
        if self._curves.is_behind(outcome, stage):
            watch.due = now
            return
        self._curves.running[stage, key] = pruning.outlook(key)
        if why := pruning.why_pruned(key, {key_of(o, stage): o.losses[0] for o in self._best()}):
            trial.prune(why)
        if pruning.goes_the_other_way:
            then = "so it has stopped. Give" if pruning.direction.assumed else "so check"
            self._say_once(
                f"Warning: pruning {pruning.direction}, but the curves move the other way, "
                f"{then} search.prune.mode."
            )

    def _read_ended(self, outcome: Outcome) -> None:
        stages = trainings_of(outcome, self._sweep.config)
        for stage in (stage for stage in stages if self._curves.has_ended(outcome, stage)):
            pruning, key = self._prunings[stage], key_of(outcome, stage)
            pruning.see(key, self._curves.read(outcome, stage))
            if self._curves.is_behind(outcome, stage):
                return self._unread.append(outcome.number)
            if outcome.losses:
                pruning.finish(key, outcome.losses[0])
            if why := self._curves.complaint:
                self._say_once(
                    f"Warning: search.prune finds no '{pruning.direction.metric}': {why}"
                )

    def _best(self) -> list[Outcome]:
        best = self._sweep.ranking.best
        return best.succeeded if best else []

    def _gating(self, stage: str) -> tuple[Gating, deque[int]]:
        """With the latest trials that have passed it."""
        if stage not in self._gates:
            config, outcomes = self._sweep.config, self._sweep.outcomes.values()
            gate = dict(config.stages.gates)[stage]
            judged, before = (
                [o for o in outcomes if stage in o.gate_values],
                config.stages.before(stage),
            )
            values = {key_of(outcome, before): outcome.gate_values[stage] for outcome in judged}
            passed = (o.number for o in outcomes if o.losses)
            gating = Gating(gate, gate_direction(config, gate), values.items())
            self._gates[stage] = gating, deque(passed, maxlen=_RECALLED + config.search.parallel)
        return self._gates[stage]

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._say(text)
