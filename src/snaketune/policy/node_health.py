"""Which nodes and GPUs fail stages that succeed elsewhere."""

from collections import Counter, defaultdict
from typing import NamedTuple

from snaketune.model import records
from snaketune.model.capabilities import capabilities_of
from snaketune.model.ends import End

_FEWEST = 3
_CHANCE = 0.02
_COULD_BE_THE_PLACE = {
    *("exit code", "signal", "missing file", "bad results", "flows failed"),
    *(records.TIMEOUT, records.SILENCE, records.NOT_STARTED),
}


def place_of(end: End) -> str:
    """As `Resources.avoid` names it. Of several GPUs, the first stands for them all."""
    where = end.where
    if where.gpus:
        return where.gpus[0]
    return where.node or where.host if capabilities_of(where.backend).is_cluster else ""


class _Failure(NamedTuple):
    number: int
    order: int


class Places:
    """Told of each attempt's end, in order. A place is judged for each stage by itself."""

    def __init__(self) -> None:
        self.set_aside: dict[str, str] = {}
        """The reason, by place."""
        self._stages: defaultdict[str, _Stage] = defaultdict(_Stage)
        self._order = 0
        self._rerun: defaultdict[str, set[tuple[int, str]]] = defaultdict(set)
        """By place, the trials and stages that failed there, and not yet anywhere else."""
        self.changed: set[str] = set()
        """The stages that are to be judged again."""

    def add(self, number: int, stage: str, end: End) -> None:
        if place := place_of(end):
            self._order += 1
            self.changed.add(stage)
            if end.outcome == "done":
                self._stages[stage].succeeded(place, self._order)
            elif end.cause in _COULD_BE_THE_PLACE:
                self._stages[stage].failed(place, _Failure(number, self._order))
                self._acquit(place, (number, stage))

    def judge(self, stage: str) -> list[str]:
        """The places that are set aside as of now."""
        own = self._stages[stage]
        found = [p for p in own.streaks if p not in self.set_aside and own.is_guilty(p)]
        for place in found:
            failed = len({failure.number for failure in own.streaks[place]})
            self.set_aside[place] = (
                f"{failed} trials in a row failed {stage} there, and not elsewhere"
            )
        return found

    def to_avoid(self, stage: str) -> list[str]:
        """Also those under suspicion, until the stage has been tried elsewhere."""
        own = self._stages[stage]
        return list({**self.set_aside, **dict.fromkeys(filter(own.is_suspect, own.streaks))})

    def victims(self, stage: str) -> set[int]:
        """The trials that failed in a place which is now set aside."""
        streaks = self._stages[stage].streaks
        return {failure.number for p in self.set_aside for failure in streaks.get(p, ())}

    def pardon(self, number: int, stage: str) -> None:
        for place, streak in self._stages[stage].streaks.items():
            if place in self.set_aside and any(failure.number == number for failure in streak):
                streak[:] = [failure for failure in streak if failure.number != number]
                self._rerun[place].add((number, stage))

    def _acquit(self, where: str, failure: tuple[int, str]) -> None:
        """A place whose failures have all recurred elsewhere was not at fault."""
        for place, rerun in self._rerun.items():
            if place != where and failure in rerun:
                rerun.remove(failure)
                if not rerun:
                    self.set_aside.pop(place, None)


class _Stage:
    def __init__(self) -> None:
        self.streaks: dict[str, list[_Failure]] = {}
        """By place, its failures since its last success."""
        self._successes: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        self._last_success = 0

    def succeeded(self, place: str, order: int) -> None:
        self._successes[place] += 1
        self._last_success = order
        self.streaks.pop(place, None)

    def failed(self, place: str, failure: _Failure) -> None:
        self._failures[place] += 1
        self.streaks.setdefault(place, []).append(failure)

    def is_suspect(self, place: str) -> bool:
        streak = self._evidence(place)
        return len(streak) >= _FEWEST and self._last_success < streak[_FEWEST - 1].order

    def is_guilty(self, place: str) -> bool:
        """Successes before the streak prove nothing: the script may have been broken since."""
        streak = self._evidence(place)
        if len(streak) < _FEWEST or self._last_success < streak[_FEWEST - 1].order:
            return False
        others = [p for p in self._failures if p != place and len(self._evidence(p)) < _FEWEST]
        failures = sum(self._failures[other] for other in others)
        successes = self._successes.total() - self._successes[place]
        return ((failures + 0.5) / (failures + successes + 1)) ** len(streak) < _CHANCE

    def _evidence(self, place: str) -> list[_Failure]:
        """One failure for each trial, less the trials that have failed elsewhere too."""
        streak = self.streaks.get(place, [])
        if len(streak) < _FEWEST:
            return []
        others = (f for other, own in self.streaks.items() if other != place for f in own)
        elsewhere = {failure.number for failure in others}
        firsts = {f.number: f for f in reversed(streak) if f.number not in elsewhere}
        return sorted(firsts.values(), key=lambda failure: failure.order)
