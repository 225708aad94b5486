"""The commands that end a sweep's run or put its trials away: stop and archive."""

from pathlib import Path
from typing import Annotated

import typer

from snaketune.cli.options import ConfigFiles, Directory, say


def stop(
    keep_jobs: Annotated[
        bool, typer.Option("--keep-jobs", help="Leave the jobs running, for the next driver.")
    ] = False,
    directory: Directory = Path(),
    configfile: ConfigFiles = None,
) -> None:
    """End the driver and cancel this sweep's jobs. Run snakemake again to go on."""
    from snaketune.driver import lifecycle
    from snaketune.sweeps.view import open_view

    jobs = lifecycle.stop(open_view(directory, configfile or ()), say, keep_jobs)
    if not jobs:
        say("No job is queued or running.")
    elif keep_jobs:
        say(f"{jobs} job(s) run on, for the next driver.")
    else:
        say(f"Cancelled {jobs} job(s).")


def archive(directory: Directory = Path(), configfile: ConfigFiles = None) -> None:
    """Move all trials to tune/old/, so that the next run starts afresh. Nothing is deleted."""
    from snaketune.sweeps.archive import archive_all
    from snaketune.sweeps.view import open_view

    view = open_view(directory, configfile or ())
    moved = archive_all(view.tree)
    say(f"Moved {len(moved)} trial(s) to {view.tree.path}/old." if moved else "There is no trial.")
