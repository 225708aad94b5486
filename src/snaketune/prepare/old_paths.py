"""Finds paths in a submit file that lead into another copy of its trial's folder."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from snaketune.decoding import decode
from snaketune.store.folder import TrialFolder

_PATH_START = re.compile(r"""(?:^|(?<=[\s=,;:"'(]))/""")


def why_misdirected(file: Path, folder: TrialFolder, scripts: Iterable[str] = ()) -> str | None:
    """Return which other copy of the trial's folder a submit file names, with the fix.

    `scripts` are some of its queue items, with their macros filled in.
    """
    name = re.compile(rf"/{re.escape(os.path.basename(folder.path))}(?![\w.-])")
    for line in "\n".join([decode(file.read_bytes()), *scripts]).splitlines():
        if line.lstrip().startswith("#"):
            continue
        for match in name.finditer(line):
            if old := _other_copy(line[: match.end()], folder.path):
                return (
                    f"{file} names {old}, which is another copy of this trial's folder. "
                    f"Replace that with {folder.path}, or with a relative path"
                )
    return None


def _other_copy(text: str, trial: str) -> str | None:
    """Return the path that `text` ends in, if that is or was another copy of the trial's folder."""
    # A path may hold spaces, so it could start at any of these.
    paths = [text[start.start() :] for start in _PATH_START.finditer(text)]
    existing = [path for path in paths if os.path.isdir(path)]
    if any(os.path.samefile(path, trial) for path in existing):
        return None
    if existing:
        copies = [path for path in existing if os.path.exists(f"{path}/params.json")]
    else:
        copies = [path for path in paths if path.endswith(f"/trials/{os.path.basename(trial)}")]
    return copies[-1] if copies else None
