"""Which commit of the project a job starts from."""

import re
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path


class GitState:
    """Call it for the commit, with a + if tracked files differ from it. Empty outside git."""

    def __init__(self, outputs: Sequence[str]) -> None:
        here = Path.cwd()
        inside = [path for path in outputs if Path(path).resolve().is_relative_to(here)]
        self._paths = [":/", *(f":(exclude,literal){path}" for path in inside)]
        is_tracked = any((folder / ".git").exists() for folder in (here, *here.parents))
        self._state, self._good_until = "", 0 if is_tracked else float("inf")

    def __call__(self) -> str:
        if (began := time.monotonic()) >= self._good_until:
            status = ["status", "--porcelain=v2", "--branch", "--untracked-files=no", "--"]
            try:
                argv = ["git", "--no-optional-locks", *status, *self._paths]
                said = subprocess.run(argv, capture_output=True, timeout=60).stdout
            except (OSError, subprocess.TimeoutExpired):
                said = b""
            commit = re.search(rb"branch\.oid ([0-9a-f]+)", said)
            dirty = "+" * bool(re.search(rb"(?m)^[12u] ", said))
            self._state = commit[1].decode() + dirty if commit else ""
            # In a large repository, asking must not take much of the driver's time.
            self._good_until = began + 30 * (time.monotonic() - began)
        return self._state
