"""Shows what jobs write to their log files."""

import codecs
import os
from contextlib import suppress
from pathlib import Path
from typing import TextIO

_READ_BYTES = 2**20
# How much of the logs an error message quotes.
_TAIL_BYTES = 4000
_TAIL_LINES = 15


class Follower:
    """Copies a growing file to a stream, whatever the two encodings are."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        # A character may be split between two reads.
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def show(self, stream: TextIO) -> None:
        """Write what is new since the last call."""
        # The file may not be there yet, and the stream may be closed.
        with suppress(OSError, ValueError), self._path.open("rb") as file:
            file.seek(self._offset)
            while data := file.read(_READ_BYTES):
                self._offset += len(data)
                encoding = getattr(stream, "encoding", None) or "utf-8"
                text = self._decoder.decode(data)
                stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
                stream.flush()


def last_lines(*paths: Path) -> str:
    """Return the last lines of these files, indented, to append to an error message."""
    lines: list[str] = []
    for path in paths:
        with suppress(OSError), path.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
            lines += file.read().decode(errors="replace").strip().splitlines()
    return "".join(f"\n  {line}" for line in lines[-_TAIL_LINES:])
