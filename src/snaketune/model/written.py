"""What an attempt found in its folder, and what it did there. Paths are from that folder."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

Stamp = Sequence[int]
"""A file's size, its time in nanoseconds, and perhaps a checksum of its two ends."""


class Stock(NamedTuple):
    """What the folder held before the attempt's command started."""

    earlier: Sequence[int]
    """The attempts whose work this one goes on from: those with a job since the last redo."""
    files: Mapping[str, Stamp] = {}
    links: Mapping[str, str] = {}
    """Each link's target. Links are never followed."""
    folders: Sequence[str] = ()
    """The folders whose entries are listed here too."""
    large: Mapping[str, int] = {}
    """The time of each folder that stands as one entry."""
    logs: Mapping[str, Stamp] = {}
    """The files that the stage's numbers may be read from, also in a large folder or outside."""


class Wrote(NamedTuple):
    """How the folder differed from the stock when the attempt had ended."""

    made: Sequence[str]
    """A folder stands for all in it, if it is new or has gained many entries."""
    appended: Mapping[str, int] = {}
    """For each file that it appended to, the offset at which the attempt began."""
    replaced: Sequence[str] = ()
    """Also a large folder that has gained or lost an entry."""
    removed: Sequence[str] = ()

    @property
    def changed(self) -> list[str]:
        """What was there before, and is no longer as it was."""
        return [*self.appended, *self.replaced, *self.removed]


class Trace(NamedTuple):
    """What it takes to undo one attempt."""

    stage: str
    attempt: int
    upstream: Mapping[str, int] | None
    stock: Stock | None
    """None unless the attempt took stock, and went on from no other."""
    changed: Sequence[str]
    copies: str
    """How the names in records/ begin that hold the results files which it found."""
    not_before: int = 0
    """When the stages before had ended, in nanoseconds, if the stock has a large folder."""


class ImportedTraces(NamedTuple):
    """The traces of the attempts that ran before a trial was imported, the earliest first."""

    traces: Sequence[Trace]
