"""Reads the running trainings' curves, and asks the poor ones to end."""

from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from snaketune.engine.sweep import Sweep
from snaketune.engine.trial import LiveTrial
from snaketune.model.searching import gate_direction
from snaketune.policy.gating import Gating
from snaketune.policy.outcomes import Outcome
from snaketune.policy.pruning import Pruning

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_SECONDS_A_LOOK = 0.03
# How many of an earlier run's trials a new driver compares with: the latest, and the latest done.
_RECALLED, _RECALLED_DONE = 300, 40


def pause_after(age: float) -> float:
    """Short trainings need a prompt look. Long ones spare the file server."""
    return min(max(age / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE)


@dataclass(slots=True)
class _Watch:
    began: float
    due: float


class Pruner:
    def __init__(self, sweep: Sweep, say: Callable[[str], None]) -> None:
        self._sweep, self._say = sweep, say
        self._curves, rule = sweep.adviser.curves, sweep.config.search.prune
        self._pruning = Pruning(sweep.config, rule) if rule else None
        self.due = 0.0
        self._has_begun, self._known = False, len(sweep.outcomes)
        self._in_flight: dict[int, str] = {}
        self._watches: dict[int, _Watch] = {}
        self._unread: deque[int] = deque()
        """Trials whose training is over, and whose curve or result the rule has yet to see."""
        self._gates: dict[str, tuple[Gating, deque[int]]] = {}
        self._said: set[str] = set()

    def look(self, in_flight: Collection[LiveTrial]) -> None:
        now = self._sweep.clock.elapsed()
        if now < self.due:
            return
        self.due = now + _SHORTEST_PAUSE
        if in_flight and not self._has_begun:
            self._begin()
        if not self._pruning:
            self.due = float("inf") if self._has_begun else self.due
            return
        due = self._due_trainings(in_flight, now)
        unreadable = []
        while (self._unread or due) and self._sweep.clock.elapsed() < now + _SECONDS_A_LOOK:
            if self._unread:
                number = self._unread.popleft()
                try:
                    self._read_ended(self._pruning, self._sweep.outcomes[number])
                except OSError:
                    unreadable.append(number)
            else:
                with suppress(OSError):  # its next turn tries again
                    self._judge(self._pruning, due.pop(), now)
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
        gating.see(number, value)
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
        if self._pruning and config.search.prune:
            if not config.search.prune.mode:
                self._say(f"Pruning {self._pruning.direction}.")
            ended = [o for o in self._sweep.outcomes.values() if not o.is_open]
            done = [outcome.number for outcome in ended if outcome.losses]
            recalled = {*(o.number for o in ended[-_RECALLED:]), *done[-_RECALLED_DONE:]}
            self._unread.extend(sorted({*recalled, *self._best()}))

    def _due_trainings(self, in_flight: Collection[LiveTrial], now: float) -> list[LiveTrial]:
        """The longest overdue last. It also notes who has left the training or the sweep."""
        before, stage = self._in_flight, self._curves.stage
        self._in_flight = {trial.number: trial.stage for trial in in_flight}
        # A quick trial may have come and gone since the last look.
        outcomes = self._sweep.outcomes
        new, self._known = islice(reversed(outcomes), len(outcomes) - self._known), len(outcomes)
        for number in sorted({*before, *new} - self._in_flight.keys()):
            self._watches.pop(number, None)
            self._curves.running.pop(number, None)
            self._unread.append(number)
        due = []
        for trial in in_flight:
            if trial.stage == stage and trial.has_started:
                if trial.number not in self._watches:
                    self._watches[trial.number] = _Watch(now - self._age(trial), now)
                if self._watches[trial.number].due <= now:
                    due.append(trial)
            elif trial.stage != before.get(trial.number):
                if self._curves.has_passed(self._sweep.outcomes[trial.number]):
                    self._unread.append(trial.number)
        return sorted(due, key=lambda trial: -self._watches[trial.number].due)

    def _age(self, trial: LiveTrial) -> float:
        """Of a training that an earlier driver started."""
        activity = self._sweep.outcomes[trial.number].activity
        return max(activity.span.seconds, 0) if activity and activity.running else 0

    def _judge(self, pruning: Pruning, trial: LiveTrial, now: float) -> None:
        watch = self._watches[trial.number]
        watch.due = now + pause_after(now - watch.began)
        pruning.see(trial.number, self._curves.read(self._sweep.outcomes[trial.number]))
        self._curves.running[trial.number] = pruning.outlook(trial.number)
        if why := pruning.why_pruned(trial.number, self._best()):
            trial.prune(why)
        if pruning.goes_the_other_way:
            then = "so it has stopped. Give" if pruning.direction.assumed else "so check"
            self._say_once(
                f"Warning: pruning {pruning.direction}, but the curves move the other way, "
                f"{then} search.prune.mode."
            )

    def _read_ended(self, pruning: Pruning, outcome: Outcome) -> None:
        pruning.see(outcome.number, progress := self._curves.read(outcome))
        if outcome.losses:
            pruning.finish(outcome.number, outcome.losses[0])
        if not progress.levels and self._curves.has_passed(outcome):
            folder = self._sweep.tree.folder(outcome.draw.hash).path
            missing = f"Warning: search.prune finds no '{pruning.direction.metric}'"
            self._say_once(f"{missing} in the progress of {folder}.", missing)

    def _best(self) -> list[int]:
        best = self._sweep.ranking.best
        return [outcome.number for outcome in best.succeeded] if best else []

    def _gating(self, stage: str) -> tuple[Gating, deque[int]]:
        """With the latest trials that have passed it."""
        if stage not in self._gates:
            config, outcomes = self._sweep.config, self._sweep.outcomes.values()
            gate = dict(config.stages.gates)[stage]
            values = {o.number: o.gate_values[stage] for o in outcomes if stage in o.gate_values}
            passed = (o.number for o in outcomes if o.losses)
            gating = Gating(gate, gate_direction(config, gate), values.items())
            self._gates[stage] = gating, deque(passed, maxlen=_RECALLED + config.search.parallel)
        return self._gates[stage]

    def _say_once(self, text: str, kind: str = "") -> None:
        if (kind or text) not in self._said:
            self._said.add(kind or text)
            self._say(text)
