"""Names and creates each run's own folder."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from shlex import quote

from snaketune.backends.hosts import Host

OWN_FOLDER = ".snaketune"
"""In a run's folder, for the backend's files."""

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
  mkdir -m 700 -- "$folder/{OWN_FOLDER}"
  printf '%s\\0' "$folder"
}}"""


def folder_name(name: str) -> str:
    safe = os.fsencode(re.sub(r"[/>|:& \x00-\x1f]", "%", name))
    if len(safe) <= _LONGEST_NAME:
        return os.fsdecode(safe)
    start = safe[: _LONGEST_NAME - 9].decode(errors="ignore")
    return f"{start}-{hashlib.sha256(safe).hexdigest()[:8]}"


def make_folders(host: Host, root: Path | None, names: Sequence[str]) -> list[Path]:
    """A new folder for each name, with +2, +3 and so on where one exists."""
    prepare = _DEFAULT_ROOT if root is None else f'root={quote(str(root))}\nmkdir -p -- "$root"'
    script = ["set -e", prepare, _CLAIM, *(f"claim {quote(name)}" for name in names)]
    made = host.output("\n".join(script), "create the runs' folders")
    return [Path(folder) for folder in made.split("\0")[:-1]]


def usual_root() -> Path:
    """What make_folders chooses without a root, on a host that is like this one."""
    return Path(os.environ.get("TMPDIR") or "/tmp", f"snaketune-{os.getuid()}")
