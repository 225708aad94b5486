"""Where a trial stands, as a pure function of its records."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from snaketune.params import Params
from snaketune.processes import hostname
from snaketune.store import records
from snaketune.store.folder import FLAG, STAGES, TrialFolder, results_among
from snaketune.store.records import Record

_RECORD = re.compile(r"(train|flows|metric)\.(\d+)\.(.+)\.json")
DAMAGED = "damaged record"


class Draw(NamedTuple):
    number: int
    hash: str
    params: Params
    origin: str


@dataclass
class Attempt:
    stage: str
    number: int
    kinds: set[str] = field(default_factory=set)
    end: Record | None = None
    """None while it is live."""

    @property
    def outcome(self) -> str | None:
        return self.end["outcome"] if self.end else None


class Position(NamedTuple):
    state: Literal["open", "done", "failed", "pruned"]
    stage: str
    """The first stage that is not done; the last one if all are."""
    round: list[Attempt]
    """That stage's attempts since it was last started afresh."""
    done: dict[str, Record]
    """The end record of each stage that is done."""

    @property
    def upstream(self) -> dict[str, int]:
        return {stage: end["attempt"] for stage, end in self.done.items()}


def locate(stages: Sequence[str], attempts: Mapping[str, list[Attempt]]) -> Position:
    done: dict[str, Record] = {}
    current: list[Attempt] = []
    for stage in stages:
        current = []
        for attempt in attempts[stage]:
            built_on = attempt.end and attempt.end["upstream"]
            if built_on is not None and any(built_on.get(s) != done[s]["attempt"] for s in done):
                current = []
            elif attempt.outcome == "redo":
                current = [attempt]
            else:
                current.append(attempt)
        end = current[-1].end if current else None
        if end and end["outcome"] == "done":
            done[stage] = end
        elif end and end["outcome"] in ("failed", "pruned") and not end.get("retry"):
            return Position(end["outcome"], stage, current, done)
        else:
            return Position("open", stage, current, done)
    return Position("done", stages[-1], current, done)


@dataclass(frozen=True)
class Trial:
    draw: Draw
    folder: TrialFolder
    stages: Sequence[str]
    attempts: dict[str, list[Attempt]]
    position: Position

    @classmethod
    def read(cls, draw: Draw, folder: TrialFolder, stages: Sequence[str]) -> "Trial":
        attempts = read_attempts(folder)
        return cls(draw, folder, stages, attempts, locate(stages, attempts))

    def reread(self) -> "Trial":
        return Trial.read(self.draw, self.folder, self.stages)

    @property
    def every_attempt(self) -> list[Attempt]:
        return [attempt for stage in STAGES for attempt in self.attempts[stage]]

    @property
    def live(self) -> list[Attempt]:
        return [attempt for attempt in self.every_attempt if attempt.end is None]

    def next_number(self, stage: str) -> int:
        return self.attempts[stage][-1].number + 1 if self.attempts[stage] else 1

    def reopen(self, stage: str, how: Literal["retry", "redo"]) -> None:
        """A retry keeps the stage's files; a redo has them moved aside when it starts."""
        self.close(stage, self.next_number(stage), {"outcome": how})

    def close(self, stage: str, number: int, end: Record, replace: bool = False) -> None:
        """Write an end record that no job stands behind."""
        done = self.position.upstream
        upstream = {name: done[name] for name in STAGES[: STAGES.index(stage)] if name in done}
        known = {"attempt": number, "upstream": upstream, "ended": time.time(), "host": hostname()}
        self.folder.attempt(stage, number).write("end", {**known, **end}, replace=replace)

    def emptied_stage(self, file_timeout: float) -> str | None:
        """The first finished stage whose flag or results file has been deleted."""
        names = records.listing(self.folder.path)
        gives_results = "metric" if "metric" in self.stages else "train"
        for stage, end in self.position.done.items():
            no_flag = stage == "train" and FLAG not in names
            no_results = stage == gives_results and "metrics" in end and not results_among(names)
            # A file that another host wrote a moment ago may only be late.
            late = end.get("host") != hostname() and time.time() - end["ended"] < file_timeout
            if (no_flag or no_results) and not late:
                return stage
        return None


def read_attempts(folder: TrialFolder) -> dict[str, list[Attempt]]:
    found: dict[tuple[int, str], Attempt] = {}
    for name in records.listing(folder.records):
        if match := _RECORD.fullmatch(name):
            stage, number, kind = match.group(1), int(match.group(2)), match.group(3)
            if (number, stage) not in found:
                found[number, stage] = Attempt(stage, number)
            found[number, stage].kinds.add(kind)
    attempts: dict[str, list[Attempt]] = {stage: [] for stage in STAGES}
    for (number, stage), attempt in sorted(found.items()):
        if "end" in attempt.kinds:
            attempt.end = _read_end(folder, stage, number)
        if attempt.end or "job" in attempt.kinds:
            attempts[stage].append(attempt)
    return attempts


def _read_end(folder: TrialFolder, stage: str, number: int) -> Record | None:
    try:
        return folder.attempt(stage, number).read("end", "attempt", "outcome", "upstream", "ended")
    except records.Damaged as error:
        reason = f"{error}. Running the sweep again repairs it"
        return {
            **{"attempt": number, "outcome": "failed", "upstream": None, "ended": 0},
            **{"cause": DAMAGED, "reason": reason},
        }
