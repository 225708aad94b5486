"""Names and creates each run's own folder."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from shlex import quote

from snaketune.backends.hosts import Host

BACKEND_FOLDER = ".snaketune"
"""The folder for the backend's files, inside a run's folder."""

_LONGEST_NAME = 200  # bytes; file systems allow 255, and a config file's name adds to it

# Another user could have made a folder of that name, and would then control the code that runs.
_DEFAULT_ROOT = """\
root=${TMPDIR:-/tmp}/snaketune-$UID
mkdir -p -m 700 "$root"
[ -O "$root" ] || { echo "$root is another user's. Give an experiment_root." >&2; exit 1; }"""
_CLAIM = f"""\
claim() {{
  folder=$root/$1 count=1
  until error=$(mkdir -- "$folder" 2>&1); do
    [ -e "$folder" ] || [ -L "$folder" ] || {{ echo "$error" >&2; exit 1; }}
    folder=$root/$1+$((++count))
  done
  mkdir -m 700 -- "$folder/{BACKEND_FOLDER}"
  printf '%s\\0' "$folder"
}}"""


def folder_name(name: str) -> str:
    """Return a name that is safe for a folder. A long one is cut, and ends in a hash."""
    safe = os.fsencode(re.sub(r"[/>|:& \x00-\x1f]", "%", name))
    if len(safe) <= _LONGEST_NAME:
        return os.fsdecode(safe)
    suffix = f"-{hashlib.sha256(safe).hexdigest()[:8]}"
    return safe[: _LONGEST_NAME - len(suffix)].decode(errors="ignore") + suffix


def make_folders(host: Host, root: Path | None, names: Sequence[str]) -> list[Path]:
    """Make and return a new folder for each name, adding +2, +3 and so on where one exists."""
    prepare = _DEFAULT_ROOT if root is None else f'root={quote(str(root))}\nmkdir -p -- "$root"'
    script = ["set -e", prepare, _CLAIM, *(f"claim {quote(name)}" for name in names)]
    made = host.output("\n".join(script), "create the runs' folders")
    return [Path(folder) for folder in made.split("\0")[:-1]]


def usual_root() -> Path:
    """Return the root that `make_folders` chooses by default, on a host like this one."""
    return Path(os.environ.get("TMPDIR") or "/tmp", f"snaketune-{os.getuid()}")
