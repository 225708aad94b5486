"""The options of `snaketune check`, apart from check.py so that --help need not import it."""

from pathlib import Path
from typing import Annotated

import typer

from snaketune.cli.options import ConfigFiles, Only


def check(
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="As given to snakemake, such as slurm.")
    ] = None,
    config: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="As given to snakemake."),
    ] = None,
    directory: Annotated[
        Path, typer.Option("--directory", "-d", help="The project's folder.")
    ] = Path(),
    configfile: ConfigFiles = None,
    run: Annotated[
        bool, typer.Option("--run", help="Also run one trial in a scratch folder.")
    ] = False,
    only: Only = None,
) -> None:
    """Find what would go wrong, without queueing anything.

    Validates the config, runs each setup, looks for the programs and scripts that the commands
    name, and asks the scheduler whether it would take each stage. Shows sample trials, the first
    one's commands and each stage's resources. Exits with 1 if there is a problem.

    With --run, it runs one trial, as jobs if there is a --profile, and shows what was read as its
    progress and its results. In a study, that trial is of the first search, or of --only's.
    """
    from snaketune.cli.check import show_check

    show_check(directory, configfile or [], config or [], profile, run, only or [])
