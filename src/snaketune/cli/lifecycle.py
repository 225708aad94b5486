"""The commands that change something: stop, retry and archive."""

from pathlib import Path
from typing import Annotated

import typer

from snaketune.cli.options import ConfigFiles, Directory, say


def stop(directory: Directory = Path(), configfile: ConfigFiles = None) -> None:
    """End the driver and cancel this sweep's jobs. Run snakemake again to go on."""
    from snaketune.engine import lifecycle
    from snaketune.report.view import open_view

    jobs = lifecycle.stop(open_view(directory, configfile or ()), say)
    say(f"Cancelled {jobs} job(s)." if jobs else "No job is queued or running.")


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
        say(f"Reopened trial {outcome.number} at {outcome.stage}.")
    when = " once the present driver has ended" if view.tree.driver_lock.holder() else ""
    say(f"Run snakemake{when}." if reopened else "No trial has failed.")


def archive(directory: Directory = Path(), configfile: ConfigFiles = None) -> None:
    """Move all trials to tune/old/, so that the next run starts afresh. Nothing is deleted."""
    from snaketune.report.view import open_view

    view = open_view(directory, configfile or ())
    moved = view.tree.archive_all()
    say(f"Moved {len(moved)} trial(s) to {view.tree.path}/old." if moved else "There is no trial.")
