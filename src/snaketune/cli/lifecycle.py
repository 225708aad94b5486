"""The commands that change something: init, stop, retry, archive and import."""

import os
import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer

from snaketune.cli.options import ConfigFiles, Directory
from snaketune.decoding import printable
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
            _say(f"{folder / name} exists, so write --profile profiles/{name} in full.")
        else:
            (folder / name).symlink_to(f"profiles/{name}")
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text("".join(f"{name}/\n" for name in _MADE_BY_RUNS))
    _say(f"Made a project in {folder}. Run it with: cd {shlex.quote(str(folder))} && snakemake")


def stop(directory: Directory = Path(), configfile: ConfigFiles = None) -> None:
    """End the driver and cancel this sweep's jobs. Run snakemake again to go on."""
    from snaketune.engine import lifecycle
    from snaketune.report.view import open_view

    jobs = lifecycle.stop(open_view(directory, configfile or ()), _say)
    _say(f"Cancelled {jobs} job(s)." if jobs else "No job is queued or running.")


def retry(
    trials: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TRIAL]...", help="Numbers or hash prefixes. Default: all failed."),
    ] = None,
    directory: Directory = Path(),
    configfile: ConfigFiles = None,
) -> None:
    """Reopen failed trials at the stage that failed. The next snakemake runs them."""
    from snaketune.engine import lifecycle
    from snaketune.report.view import open_view

    view = open_view(directory, configfile or ())
    reopened = lifecycle.retry(view, trials or ())
    for outcome in reopened:
        _say(f"Reopened trial {outcome.number} at {outcome.stage}.")
    when = " once the present driver has ended" if view.tree.driver_lock.holder() else ""
    _say(f"Run snakemake{when}." if reopened else "No trial has failed.")


def archive(directory: Directory = Path(), configfile: ConfigFiles = None) -> None:
    """Move all trials to tune/old/, so that the next run starts afresh. Nothing is deleted."""
    from snaketune.report.view import open_view

    view = open_view(directory, configfile or ())
    moved = view.tree.archive_all()
    _say(f"Moved {len(moved)} trial(s) to {view.tree.path}/old." if moved else "There is no trial.")


def import_(
    source: Annotated[Path, typer.Argument(metavar="DIR", help="A folder with trials/<hash>/.")],
    directory: Directory = Path(),
    configfile: ConfigFiles = None,
) -> None:
    """Adopt existing trial folders as this sweep's history. Half-finished ones go on."""
    from snaketune.config.load import load
    from snaketune.engine.importing import import_trials

    source, files = source.absolute(), [file.absolute() for file in configfile or ()]
    os.chdir(directory)
    adopted = import_trials(source, load(files), _say)
    unfinished = sum(trial.position.state == "open" for trial in adopted)
    _say(f"Imported {len(adopted)} trial(s); {unfinished} of them go on at the next snakemake.")


def _say(line: str) -> None:
    typer.echo(printable(line))
