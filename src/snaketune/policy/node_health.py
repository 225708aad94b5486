"""Which nodes fail stages that succeed elsewhere. A leased GPU counts as a node of its own."""

from collections import Counter, defaultdict
from typing import NamedTuple

from snaketune.model import records
from snaketune.model.capabilities import capabilities_of
from snaketune.model.ends import End

# A node is set aside after this many trials in a row, if luck would give that so seldom.
_FEWEST_FAILURES = 3
_CHANCE = 0.02
_COULD_BE_THE_NODE = {
    *("exit code", "signal", "missing file", "bad results", "flows failed"),
    *(records.TIMEOUT, records.SILENCE, records.NOT_STARTED),
}


def node_of_end(end: End) -> str:
    """Return where the attempt ran, as `Resources.avoid` names it, or "" if there is no choice."""
    where = end.where
    if where.gpus:
        return where.gpus[0]  # the first stands for them all
    if capabilities_of(where.backend).is_cluster:
        return where.node or where.host
    return ""


class _Failure(NamedTuple):
    number: int
    order: int


class NodeHealth:
    """Judges whether a node is at fault, for each stage by itself.

    It is told of each attempt's end, in order.
    """

    def __init__(self) -> None:
        self.set_aside: dict[str, str] = {}
        """The reason, by node."""
        self.changed: set[str] = set()
        """The stages that are to be judged again."""
        self._stages: defaultdict[str, _Tally] = defaultdict(_Tally)
        self._order = 0
        self._rerun: defaultdict[str, set[tuple[int, str]]] = defaultdict(set)
        """By node, the trials and stages that failed there, and not yet anywhere else."""

    def add(self, number: int, stage: str, end: End) -> None:
        node = node_of_end(end)
        if not node:
            return
        self._order += 1
        self.changed.add(stage)
        if end.outcome == "done":
            self._stages[stage].succeeded(node, self._order)
        elif end.cause in _COULD_BE_THE_NODE:
            self._stages[stage].failed(node, _Failure(number, self._order))
            self._acquit_others(node, (number, stage))

    def judge(self, stage: str) -> list[str]:
        """Set aside the nodes that are at fault in this stage, and return the new ones."""
        tally = self._stages[stage]
        guilty = [n for n in tally.streaks if n not in self.set_aside and tally.is_guilty(n)]
        for node in guilty:
            count = len({failure.number for failure in tally.streaks[node]})
            reason = f"{count} trials in a row failed {stage} there, and not elsewhere"
            self.set_aside[node] = reason
        return guilty

    def to_avoid(self, stage: str) -> list[str]:
        """Return those set aside, and those under suspicion until the stage has run elsewhere."""
        tally = self._stages[stage]
        suspects = filter(tally.is_suspect, tally.streaks)
        return list(dict.fromkeys([*self.set_aside, *suspects]))

    def victims(self, stage: str) -> set[int]:
        """Return the trials that failed on a node which is now set aside."""
        streaks = self._stages[stage].streaks
        return {failure.number for node in self.set_aside for failure in streaks.get(node, ())}

    def pardon(self, number: int, stage: str) -> None:
        """Stop counting this trial as a victim, since it has been dealt with."""
        for node, streak in self._stages[stage].streaks.items():
            if node in self.set_aside and any(failure.number == number for failure in streak):
                streak[:] = [failure for failure in streak if failure.number != number]
                self._rerun[node].add((number, stage))

    def _acquit_others(self, failed_on: str, failure: tuple[int, str]) -> None:
        """Take back each node whose failures have all recurred elsewhere."""
        for node, rerun in self._rerun.items():
            if node != failed_on and failure in rerun:
                rerun.remove(failure)
                if not rerun:
                    self.set_aside.pop(node, None)


class _Tally:
    """How one stage has fared on each node."""

    def __init__(self) -> None:
        self.streaks: dict[str, list[_Failure]] = {}
        """By node, its failures since its last success."""
        self._successes: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        self._last_success = 0

    def succeeded(self, node: str, order: int) -> None:
        self._successes[node] += 1
        self._last_success = order
        self.streaks.pop(node, None)

    def failed(self, node: str, failure: _Failure) -> None:
        self._failures[node] += 1
        self.streaks.setdefault(node, []).append(failure)

    def is_suspect(self, node: str) -> bool:
        """Return whether it has a streak, and nothing has succeeded anywhere since."""
        evidence = self._evidence(node)
        if len(evidence) < _FEWEST_FAILURES:
            return False
        return self._last_success < evidence[_FEWEST_FAILURES - 1].order

    def is_guilty(self, node: str) -> bool:
        """Return whether its streak is too long for the other nodes' rate of failure."""
        evidence = self._evidence(node)
        # Successes before the streak prove nothing: the script may have been broken since.
        if len(evidence) < _FEWEST_FAILURES or self.is_suspect(node):
            return False
        failures = sum(
            count
            for other, count in self._failures.items()
            if other != node and len(self._evidence(other)) < _FEWEST_FAILURES
        )
        successes = self._successes.total() - self._successes[node]
        rate_elsewhere = (failures + 0.5) / (failures + successes + 1)
        return rate_elsewhere ** len(evidence) < _CHANCE

    def _evidence(self, node: str) -> list[_Failure]:
        """Return each trial's first failure there, less the trials that failed elsewhere too."""
        streak = self.streaks.get(node, [])
        if len(streak) < _FEWEST_FAILURES:
            return []
        other_streaks = (failures for other, failures in self.streaks.items() if other != node)
        failed_elsewhere = {failure.number for failures in other_streaks for failure in failures}
        firsts: dict[int, _Failure] = {}
        for failure in streak:
            if failure.number not in failed_elsewhere:
                firsts.setdefault(failure.number, failure)
        return list(firsts.values())
