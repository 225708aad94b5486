"""This machine, or one that ssh reaches: runs scripts there and copies files to it."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from snaketune.backends import commands
from snaketune.backends.backend import Rejected, Unavailable

_SSH = ("ssh", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20")
_START = "snaketune-output-follows"
"""Marks where a script's output begins, after any greeting from the login scripts."""
_EXIT_SSH_FAILED = 255


@dataclass(frozen=True)
class Host:
    """The machine that ssh reaches as `server`, or this one if that is None."""

    server: str | None = None

    def __str__(self) -> str:
        return self.server or "this machine"

    def run(self, script: str) -> subprocess.CompletedProcess[str]:
        """Run a bash script. It travels on stdin, so the login shell's quoting plays no part."""
        argv = [*_SSH, "--", self.server, "bash -s"] if self.server else ["bash", "-s"]
        result = commands.run(
            argv,
            install=f"Install {'openssh-client' if self.server else 'bash'}.",
            stdin=f"{{\necho {_START}\n{script}\n}} </dev/null\n",
            env=os.environ,
        )
        _, started, result.stdout = result.stdout.partition(f"{_START}\n")
        if self.server and (result.returncode == _EXIT_SSH_FAILED or not started):
            raise Unavailable(
                f"Cannot reach {self}: {commands.words(result)} "
                f"Check that 'ssh {self}' logs in without a prompt."
            )
        return result

    def output(self, script: str, doing: str) -> str:
        """Return what `script` prints. `doing` completes "Cannot ..." if it fails."""
        result = self.run(script)
        if result.returncode:
            raise Rejected(f"Cannot {doing} on {self}: {commands.words(result)}")
        return result.stdout

    def copy(self, sources: Sequence[str], folder: Path) -> None:
        """rsync absolute `sources` into a folder that exists."""
        argv = ["rsync", "--recursive", "--links", "--perms", "--times", "--ignore-times"]
        target = f"{folder}/"
        if self.server:
            # rsync would take a * or a [ in a remote path for a wildcard.
            enter = f"cd {shlex.quote(str(folder))} && rsync"
            argv += ["--rsh", " ".join(_SSH), "--rsync-path", enter]
            user, at, name = self.server.rpartition("@")
            target = f"{user}{at}[{name}]:." if ":" in name else f"{self.server}:."
        install = "Install it, for example with 'apt install rsync'."
        result = commands.run(
            [*argv, "--", *sources, target], install=install, env=os.environ, limited=False
        )
        if result.returncode:
            missing = f" Install rsync on {self}." if "not found" in result.stderr else ""
            raise Rejected(f"Cannot copy to {folder} on {self}: {commands.words(result)}{missing}")
