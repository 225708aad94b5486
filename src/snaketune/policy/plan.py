"""Which stage of a trial runs next, and whether it has run before."""

from collections.abc import Collection
from typing import NamedTuple

from snaketune.policy.position import Position


class Start(NamedTuple):
    stage: str
    redo: bool
    forced: bool = False
    """Then a shared run is redone too. Otherwise the trial only takes its files again."""


def start_of(position: Position, forced: Collection[str], emptied: Collection[str]) -> Start | None:
    """Return where the trial starts in this run, or None if it has ended.

    `emptied` stages have had a file of theirs deleted or replaced.
    """
    begun = [*position.done, position.stage] if position.round else position.done
    for stage in begun:
        if stage in forced or stage in emptied:
            return Start(stage, redo=True, forced=stage in forced)
    return Start(position.stage, redo=False) if position.state == "open" else None
