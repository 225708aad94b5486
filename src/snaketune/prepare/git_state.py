"""Which commit of the project a job starts from."""

import math
import os
import re
import time
from collections.abc import Sequence
from concurrent import futures
from pathlib import Path

from snaketune.backends import commands
from snaketune.backends.backend import Rejected, Unavailable
from snaketune.backends.worker import Worker

_PROMPT_ANSWER = 0.5
"""How long a new question waits for git, which is ample in most repositories."""
_REST = 30
"""An answer stands this many times as long as it took, so a large repository is seldom asked."""


class GitState:
    """Gives the commit, with a + if tracked files differ from it. It is empty outside git."""

    def __init__(self, outputs: Sequence[str]) -> None:
        here = Path.cwd()
        inside = [path for path in outputs if Path(path).resolve().is_relative_to(here)]
        self._paths = [":/", *(f":(exclude,literal){path}" for path in inside)]
        is_in_git = any((folder / ".git").exists() for folder in (here, *here.parents))
        self._state = ""
        self._good_until = 0 if is_in_git else math.inf
        self._worker = Worker()

    def __call__(self) -> str | None:
        """Return the state, or None while git has yet to answer."""
        if not self._worker.is_busy and time.monotonic() >= self._good_until:
            futures.wait([self._worker.start(self._read)], _PROMPT_ANSWER)
        return None if self._worker.is_busy else self._state

    def _read(self) -> None:
        began = time.monotonic()
        status = ["status", "--porcelain=v2", "--branch", "--untracked-files=no", "--"]
        argv = ["git", "--no-optional-locks", *status, *self._paths]
        try:
            said = commands.run(argv, install="", env=os.environ).stdout
        except (OSError, Rejected, Unavailable):
            said = ""
        commit = re.search(r"branch\.oid ([0-9a-f]+)", said)
        mark = "+" if re.search(r"(?m)^[12u] ", said) else ""
        self._state = commit[1] + mark if commit else ""
        self._good_until = began + _REST * (time.monotonic() - began)
