"""Runs a submit file's job in a scratch folder, and moves its files in and out as HTCondor does.

It is run by path, in the job's `initialdir`, and needs only the standard library.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any


def main(plan: Mapping[str, Any], argv: Sequence[str]) -> int:
    signal.signal(signal.SIGTERM, lambda *_: None)  # the job gets it too, and then we clean up
    with tempfile.TemporaryDirectory(prefix="snaketune-") as box:
        for path in plan["inputs"]:
            _copy(path, os.path.join(box, _name(path, plan["keep_paths"])))
        # With IF_NEEDED, the job may equally count on running in place.
        for name in set(os.listdir()) - set(os.listdir(box)) if plan["in_place"] else ():
            if name not in plan["remaps"]:
                os.symlink(os.path.abspath(name), os.path.join(box, name))
        before = _files(box)
        code = subprocess.call(argv, cwd=box, env={**os.environ, "_CONDOR_SCRATCH_DIR": box})
        changed = [name for name, stamp in _files(box).items() if stamp != before.get(name)]
        for path in changed if plan["outputs"] is None else plan["outputs"]:
            name = _name(path, plan["keep_paths"])
            if not code or os.path.exists(os.path.join(box, path)):
                _copy(os.path.join(box, path), plan["remaps"].get(name, name or "."))
    return code if code >= 0 else 128 - code


def _name(path: str, keep_paths: bool) -> str:
    """Empty for `folder/`, which stands for what the folder holds."""
    return path if keep_paths and not os.path.isabs(path) else os.path.basename(path)


def _files(box: str) -> dict[str, tuple[int, int]]:
    files = (entry for entry in os.scandir(box) if entry.is_file(follow_symlinks=False))
    return {file.name: (file.stat().st_size, file.stat().st_mtime_ns) for file in files}


def _copy(source: str, target: str) -> None:
    if os.path.exists(target) and os.path.samefile(source, target):
        return
    os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
    if os.path.isdir(source):
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        shutil.copy2(source, target)


if __name__ == "__main__":
    try:
        sys.exit(main(json.loads(sys.argv[1]), sys.argv[2:]))
    except OSError as error:
        sys.exit(f"Error: the job's files cannot be transferred: {error}")
