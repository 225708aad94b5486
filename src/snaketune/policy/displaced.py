"""Finds work that counts again after an edit of the stages, although its files are gone.

A stage's attempt is void while an earlier stage has a newer one. If that earlier stage is taken
out, the attempt seems to stand again. But its files went to previous/ when the newer one began.
"""

from collections.abc import Callable, Collection, Iterator

from snaketune.model.cases import folder_name
from snaketune.model.ends import End
from snaketune.model.records import GATE
from snaketune.policy.position import Attempt, Position, StageRecords


def displaced_stages(trial: StageRecords, has: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    """Yield each such stage, with the one that it made way for. `has` looks in the trial's folder.

    The records alone cannot tell, since the other stage may have been stopped before it began.
    Nor can a missing log alone, since the user may have deleted it.
    """
    earlier: set[str] = set()
    for stage, end in _last_ends(trial.position):
        earlier.add(stage)
        if not end.attempt or end.cause == GATE:
            continue
        overtakers = _overtakers(trial, stage, end, earlier)
        if not overtakers or any(map(has, _witnesses(stage, end))):
            continue
        for other in overtakers:
            if _has_cleared(other, end) or has(f"previous/{other.stage}.{other.number}"):
                yield stage, other.stage
                break


def _last_ends(position: Position) -> Iterator[tuple[str, End]]:
    """Yield the end of each finished stage, and the next stage's last end that left files."""
    yield from position.done.items()
    if position.state != "done":
        yield from [(position.stage, end) for end in position.ends if _has_left_files(end)][-1:]


def _overtakers(
    trial: StageRecords, stage: str, end: End, earlier: Collection[str]
) -> list[Attempt]:
    """Return the attempts that came after the stage's `end`, and did not build on it."""
    # A shared end has its run's time, which may be long before the redo that linked it again.
    until_then = (one.end for one in trial.attempts[stage] if one.number <= end.attempt)
    since = max(one.times.ended for one in (end, *until_then) if one)
    return [
        other
        for other in trial.every_attempt
        if other.stage not in earlier and other.end and _came_without(other.end, stage, since)
    ]


def _came_without(other: End, stage: str, since: float) -> bool:
    is_without = other.upstream is not None and not other.upstream.get(stage)
    return is_without and other.times.ended > since


def _witnesses(stage: str, end: End) -> list[str]:
    """Return paths that go when the stage's files do: its cases' folders, or else its log."""
    return [f"{stage}/{folder_name(case.name)}" for case in end.measured.cases] or [f"{stage}.log"]


def _has_cleared(other: Attempt, end: End) -> bool:
    """Return whether the records explain why the files of `end` are gone."""
    if end.stands_for.shared:
        return True  # links go with no trace in previous/, even if the other stage is held back
    return other.end is not None and _has_left_files(other.end) and _has_left_files(end)


def _has_left_files(end: End) -> bool:
    return bool(end.is_own or end.stands_for.shared or end.wrote or end.had_job)
