"""Where the launchers keep their own files, away from the user's working folder."""

import os
from pathlib import Path

from snaketune.errors import SnaketuneError

VARIABLE = "SNAKETUNE_SCRATCH"


def scratch_path(*parts: str) -> Path:
    # Not under TMPDIR or XDG_CACHE_HOME, which clusters tend to keep apart for each node.
    root = os.environ.get(VARIABLE) or "~/.cache/snaketune"
    return Path(root, *parts).expanduser().absolute()


def make_scratch(*parts: str) -> Path:
    """Make a folder that only this user can read, since job scripts hold the environment."""
    path = scratch_path(*parts)
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SnaketuneError(
            f"Cannot create {path}: {error.strerror}. Point {VARIABLE} at a folder that you can "
            "write to and that the nodes see."
        ) from None
    return path
