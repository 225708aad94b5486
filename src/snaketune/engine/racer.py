"""Compares the running fan-outs with the best trial's, flow by flow, and ends the beaten ones."""

from collections.abc import Callable, Collection, Mapping
from functools import lru_cache

from snaketune.engine.pruner import pause_after
from snaketune.engine.sweep import Sweep
from snaketune.engine.trial import LiveTrial
from snaketune.model.ends import TaskEnd
from snaketune.model.records import FlowCounts, Todo
from snaketune.model.stages import Flows
from snaketune.policy.outcomes import Outcome
from snaketune.store import packed
from snaketune.store.flow_losses import FlowLosses
from snaketune.store.folder import AttemptFiles, TrialFolder
from snaketune.tuning.racing import FAILED, RACED, Race, Rival, Turns, first_cases, why_beaten

_MOST_RIVALS_TRIED = 20


class Racer:
    def __init__(self, sweep: Sweep, say: Callable[[str], None]) -> None:
        self._sweep, self._say = sweep, say
        self._raced = {n: spec for n, spec in sweep.config.stages.fan_outs.items() if spec.race}
        self.due = 0.0 if self._raced else float("inf")
        self._contenders: dict[tuple[str, str], _Contender] = {}
        self._finishers: dict[tuple[int, str], _Finisher] = {}
        self._warned: set[str] = set()

    def look(self, in_flight: Collection[LiveTrial]) -> None:
        began = self._sweep.clock.elapsed()
        if began < self.due:
            return
        self.due = began + pause_after(0)
        tree, outcomes = self._sweep.tree, self._sweep.outcomes
        # Trials that share the stage are one contender.
        trials = {
            (tree.folder_of(outcomes[own.number], own.stage).path, own.stage): own
            for own in in_flight
            if own.stage in self._raced
        }
        self._contenders = {key: own for key, own in self._contenders.items() if key in trials}
        rivals = {stage: self._rivals(stage) for stage in {stage for _, stage in trials}}
        for (_, stage), trial in trials.items():
            if trial.has_started and (why := self._why_beaten(trial.number, stage, rivals[stage])):
                trial.prune(why)
        readers = [own.losses for own in (*self._contenders.values(), *self._finishers.values())]
        if trials and not any(reader.behind for reader in readers):
            age = began - max(trial.since for trial in trials.values())
            self.due = began + max(pause_after(age), 10 * (self._sweep.clock.elapsed() - began))

    def _why_beaten(self, number: int, stage: str, rivals: Mapping[int, Rival]) -> str | None:
        sweep, spec = self._sweep, self._raced[stage]
        # Repeats stand or fall together, or a setting's mean would be that of its luckier seeds.
        repeats = sweep.ranking.setting_of(sweep.outcomes[number]).trials
        if any(other.passed > sweep.stages.index(stage) for other in repeats):
            return None
        if other := next((own for own in repeats if own.reason.startswith(RACED)), None):
            return f"{RACED} trial {other.number}, a repeat of it, was beaten"
        if not rivals:
            return None
        stored = sweep.trial(sweep.outcomes[number].draw)
        stored = sweep.shared.awaited_by(stored) or stored
        key = stored.folder.path, stage
        live = next((own for own in stored.state.live if own.stage == stage), None)
        if not live:
            return None
        files = stored.folder.attempt(stage, live.number)
        if key not in self._contenders:
            if not (job := files.job_if_whole()) or not job.flows:
                return None
            self._contenders[key] = _Contender(stored.folder, stage, spec, job.flows)
        races = self._contenders[key].run(files, live.kinds, rivals)
        if not all(race.is_lost for race in races.values()):
            return None
        return why_beaten(spec.race.key if spec.race else "", *next(iter(races.items())))

    def _rivals(self, stage: str) -> dict[int, Rival]:
        """The trials of the best setting that has flows to compare. Empty while they are read."""
        used: dict[tuple[int, str], _Finisher] = {}
        found: dict[int, Rival] = {}
        for setting in self._sweep.ranking.ranked()[:_MOST_RIVALS_TRIED]:
            own = {trial.number: self._finisher(trial, stage) for trial in setting.succeeded}
            used.update({(number, stage): finisher for number, finisher in own.items()})
            if not all(finisher.read() for finisher in own.values()):
                break
            if found := {number: one.rival for number, one in own.items() if one.rival}:
                break
            if stage not in self._warned and any(one.has_results for one in own.values()):
                self._warned.add(stage)
                self._say(
                    f"Warning: stages.{stage}.race finds no number under its key in the results "
                    f"of trial {setting.first.number}'s flows, and cannot race against it."
                )
        self._finishers = {k: v for k, v in self._finishers.items() if k[1] != stage} | used
        return found

    def _finisher(self, outcome: Outcome, stage: str) -> "_Finisher":
        known = self._finishers.get((outcome.number, stage))
        if known and known.outcome.spans == outcome.spans:
            return known
        trial = self._sweep.trial(outcome.draw)
        end = trial.state.position.done.get(stage)
        counts = end.measured.flows if end and end.measured.flows else FlowCounts(0)
        folder = self._sweep.tree.folder_of(outcome, stage)
        return _Finisher(outcome, folder, stage, self._raced[stage], counts)


class _Flows:
    def __init__(self, folder: TrialFolder, stage: str, spec: Flows, counts: FlowCounts) -> None:
        assert spec.race
        own = folder.flows(stage)
        self.order = _first_lines(counts.total) if spec.inputs else first_cases(own.inputs())
        self.losses = FlowLosses(own.results, spec.race, set(self.order) if spec.inputs else None)
        self._counts = counts


class _Finisher(_Flows):
    def __init__(
        self, outcome: Outcome, folder: TrialFolder, stage: str, spec: Flows, counts: FlowCounts
    ) -> None:
        super().__init__(folder, stage, spec, counts)
        self.outcome, self.has_results = outcome, False
        self.rival: Rival | None = None
        self._unread = self.order[::-1]
        self._found = {name: FAILED for name in self.order if name in counts.failed}

    def read(self) -> bool:
        """True once all is read."""
        if self._unread:
            self.losses.refresh()
        while self._unread:
            loss = self.losses.of(self._unread[-1])
            if loss is None and self.losses.behind:
                return False
            name = self._unread.pop()
            if loss is not None:
                self._found[name], self.has_results = loss, True
        self.losses.behind = False
        if not self.rival and any(loss != FAILED for loss in self._found.values()):
            self.rival = Rival(self._found, self._counts.total)
        return True


class _Contender(_Flows):
    def __init__(self, folder: TrialFolder, stage: str, spec: Flows, counts: FlowCounts) -> None:
        super().__init__(folder, stage, spec, counts)
        self._turns, self._attempt = Turns(self.order), 0
        self._taken: list[tuple[str, float]] = []
        self._races: dict[Rival, Race] = {}
        self._queued: dict[str, set[str]] = {}
        self._failed: set[str] = set()
        self._ended: set[str] = set()

    def run(
        self, files: AttemptFiles, kinds: Collection[str], rivals: Mapping[int, Rival]
    ) -> dict[int, Race]:
        """A race with each rival, on all the flows whose turn has come."""
        self.losses.behind = False
        if self._turns:
            self._read_shards(files, kinds)
            self.losses.refresh()
        for rival in set(rivals.values()) - self._races.keys():
            self._races[rival] = Race(rival)
            for name, loss in self._taken:
                self._races[rival].add(name, loss)
        self._races = {rival: self._races[rival] for rival in rivals.values()}
        for name, loss in self._turns.take(self._loss_of, set[str]().union(*self._queued.values())):
            self._taken.append((name, loss))
            for race in self._races.values():
                race.add(name, loss)
        return {number: self._races[rival] for number, rival in rivals.items()}

    def _loss_of(self, name: str) -> float | None:
        return FAILED if name in self._failed else self.losses.of(name)

    def _read_shards(self, files: AttemptFiles, kinds: Collection[str]) -> None:
        if files.number != self._attempt and (job := files.job_if_whole()) and job.flows:
            self._failed, self._ended, self._queued = set(job.flows.failed), set(), {}
            for task in range(job.tasks):
                if f"start-{task}" not in kinds and (
                    todo := files.read_if_whole(f"todo-{task}", Todo)
                ):
                    names = packed.from_text(todo.lines["indexes"]) if todo.lines else todo.flows
                    self._queued[f"start-{task}"] = set(self.order).intersection(map(str, names))
            self._attempt = files.number
        self._queued = {start: own for start, own in self._queued.items() if start not in kinds}
        for kind in (kind for kind in kinds if kind.startswith(("failed-", "part-"))):
            if kind not in self._ended and (end := files.read_if_whole(kind, TaskEnd)):
                self._failed.update(end.failed_flows)
                self._ended.update([kind] * kind.startswith("part-"))


@lru_cache(maxsize=4)
def _first_lines(total: int) -> list[str]:
    return first_cases(range(total))
