"""Finds work that counts again after an edit of the stages, although its files are gone.

A stage's attempt is void while an earlier stage has a newer one. If that earlier stage is taken
out, the attempt seems to stand again. But its files went to previous/ when the newer one began.
"""

from collections.abc import Collection, Iterator

from snaketune.model.ends import End
from snaketune.policy.position import Position, StageRecords


def displaced_stages(trial: StageRecords, names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield each such stage, with the one that it made way for. `names` is the folder's listing.

    The records alone cannot tell, since the other stage may have been stopped before it began.
    """
    earlier: set[str] = set()
    for stage, end in _last_ends(trial.position):
        earlier.add(stage)
        # Each job leaves a log, and cases have a folder. Both go when the stage's files do.
        witness = stage if end.measured.cases else f"{stage}.log"
        if witness in names or not _has_left_files(end):
            continue
        for other in trial.every_attempt:
            if other.stage not in earlier and other.end and _overtook(other.end, stage, end):
                yield stage, other.stage
                break


def _last_ends(position: Position) -> Iterator[tuple[str, End]]:
    """Yield the end of each finished stage, and the next stage's last end that left files."""
    yield from position.done.items()
    if position.state != "done":
        yield from [(position.stage, end) for end in position.ends if _has_left_files(end)][-1:]


def _has_left_files(end: End) -> bool:
    return bool(end.times.submitted or end.stands_for.shared or end.wrote or end.had_job)


def _overtook(other: End, stage: str, end: End) -> bool:
    """Return whether the `other` attempt came after the stage's `end`, and did not build on it."""
    is_without = other.upstream is not None and not other.upstream.get(stage)
    return is_without and other.times.ended > end.times.ended
