"""`snaketune init`."""

import os
import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer

from snaketune.cli.options import say
from snaketune.errors import SnaketuneError
from snaketune.shipped import shipped

_PROFILE_LINKS = ("slurm", "htcondor", "local-gpu")
_MADE_BY_RUNS = ("__pycache__", ".snakemake", "tune", "results")


def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="New or existing.")]) -> None:
    """Make a project that runs as it is: a Snakefile, a config, profiles and three scripts."""
    files = {
        folder / place / source.relative_to(root): source
        for root, place in ((shipped("examples/starter"), ""), (shipped("profiles"), "profiles"))
        for source in sorted(root.rglob("*"))
        if source.is_file() and not set(source.relative_to(root).parts) & set(_MADE_BY_RUNS)
    }
    if taken := [str(path) for path in files if os.path.lexists(path)]:
        raise SnaketuneError(
            f"init overwrites nothing, and there is {', '.join(taken[:3])} already. "
            "Name a new folder, and copy what you need from it."
        )
    for target, source in files.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    # Snakemake looks for `--profile NAME` in the working folder, not in profiles/.
    for name in _PROFILE_LINKS:
        if os.path.lexists(folder / name):
            say(f"{folder / name} exists, so write --profile profiles/{name} in full.")
        else:
            (folder / name).symlink_to(f"profiles/{name}")
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text("".join(f"{name}/\n" for name in _MADE_BY_RUNS))
    say(f"Made a project in {folder}. Run it with: cd {shlex.quote(str(folder))} && snakemake")
