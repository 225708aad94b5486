"""Messages to the user from a driver or a job."""

import sys
from contextlib import suppress

from snaketune.decoding import printable


def say(text: str) -> None:
    with suppress(OSError):  # a closed terminal or a full disk must not end the sweep
        sys.stderr.write("".join(f"{printable(line)}\n" for line in text.split("\n")))
        sys.stderr.flush()
