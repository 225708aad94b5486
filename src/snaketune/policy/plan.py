"""Which stage of a trial runs next, and whether it has run before."""

from collections.abc import Collection
from typing import NamedTuple

from snaketune.policy.position import Position


class Start(NamedTuple):
    stage: str
    redo: bool


def start_of(position: Position, unwanted: Collection[str]) -> Start | None:
    """None if it has ended. `unwanted` stages are forced, or have had their file deleted."""
    for stage in [*position.done, *([position.stage] if position.round else [])]:
        if stage in unwanted:
            return Start(stage, redo=True)
    return Start(position.stage, redo=False) if position.state == "open" else None
