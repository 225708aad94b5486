"""Finds paths in a submit file that lead into another copy of its trial's folder."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from snaketune.decoding import decode
from snaketune.store.folder import TrialFolder

_START = re.compile(r"""(?:^|(?<=[\s=,;:"'(]))/""")


def why_misdirected(file: Path, folder: TrialFolder, scripts: Iterable[str] = ()) -> str | None:
    """`scripts` are some of its queue items, with their macros filled in."""
    name = re.compile(rf"/{re.escape(os.path.basename(folder.path))}(?![\w.-])")
    for line in "\n".join([decode(file.read_bytes()), *scripts]).splitlines():
        for match in () if line.lstrip().startswith("#") else name.finditer(line):
            # A path may hold spaces, so it could start at any of these.
            paths = [line[s.start() : match.end()] for s in _START.finditer(line, 0, match.end())]
            there = [path for path in paths if os.path.isdir(path)]
            if any(os.path.samefile(path, folder.path) for path in there):
                continue
            copies = [path for path in there if os.path.exists(f"{path}/params.json")]
            gone = [path for path in paths if not there and path.endswith(f"/trials{match[0]}")]
            if old := copies or gone:
                return (
                    f"{file} names {old[-1]}, which is another copy of this trial's folder. "
                    f"Replace that with {folder.path}, or with a relative path"
                )
    return None
