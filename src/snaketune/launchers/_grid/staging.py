"""Collects the code once, so that all runs of a launch get the same copy of it."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from snaketune.errors import SnaketuneError
from snaketune.store.snapshots import copy_code


def stage_code(
    script: str,
    sync: Sequence[str],
    ignores: Sequence[str],
    outputs: Sequence[Path],
    code: Path,
    remote: bool,
) -> str:
    """Copy `sync` into the new folder `code`, and return the path by which a run finds `script`.

    What matches `ignores` is left out, and so are the folders in `outputs`.
    """
    relative = not os.path.isabs(script) and not script.startswith("..")
    if len(sync) == 1 and relative and Path(sync[0], script).expanduser().exists():
        sync = [f"{sync[0]}/"]
    code.mkdir()
    _gather(sync, ignores, outputs, code)
    if relative and (code / script).exists():
        return script
    if not os.path.exists(script):
        if remote and os.path.isabs(script):
            return script
        raise SnaketuneError(
            f"There is no script {script}, neither in the copy of 'sync' nor in {os.getcwd()}. "
            "Check its path, and that 'ignores' does not match it."
        )
    script = os.path.abspath(script)
    for entry in sync:  # the copy is the one to run, by whatever path the script was named
        base = entry if _means_contents(entry) else os.path.dirname(entry)
        inside = os.path.relpath(script, os.path.expanduser(base) or ".")
        if not inside.startswith("..") and (code / inside).exists():
            return inside
    return os.path.basename(shutil.copy2(script, code)) if remote else script


def _means_contents(entry: str) -> bool:
    """Return whether an entry of `sync` stands for a folder's contents, as `src/` does."""
    return os.path.basename(entry) in ("", ".", "..")


def _gather(
    sync: Sequence[str], ignores: Sequence[str], outputs: Sequence[Path], target: Path
) -> None:
    """Lay out `sync` in `target` as rsync would: `src` as that folder, `src/` as its contents."""
    left_out = {path.resolve() for path in outputs}
    for entry in sync:
        source = Path(entry).expanduser()
        if not source.exists():
            raise SnaketuneError(f"sync: there is no {source.absolute()}. Check the path.")
        top = "" if _means_contents(entry) else source.name
        try:
            if source.is_dir():
                patterns = [p for ignore in ignores for p in _patterns(ignore, top)]
                copy_code(source.resolve(), target / top, patterns, left_out)
            else:
                shutil.copy2(source, target)
        except OSError as error:
            raise SnaketuneError(
                f"sync: cannot copy {error.filename}: {error.strerror}. Put it under 'ignores'."
            ) from None


def _patterns(ignore: str, top: str) -> list[str]:
    """Translate an rsync pattern into patterns for the inside of the folder `top`."""
    pattern = ignore.removeprefix("**/")
    if pattern.startswith("./"):
        pattern = pattern[1:]
    patterns = [pattern] if pattern.startswith("/") else [pattern, f"*/{pattern}"]
    if top and pattern.lstrip("/").startswith(f"{top}/"):
        patterns.append(pattern.lstrip("/").removeprefix(top))
    return patterns
