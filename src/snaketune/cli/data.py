"""The commands that bring results in, take them out and clear them away."""

import os
from pathlib import Path
from typing import Annotated

import typer

from snaketune.cli.options import ConfigFiles, Directory, say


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
    adopted = import_trials(source, load(files), say)
    unfinished = sum(trial.position.state == "open" for trial in adopted)
    say(f"Imported {len(adopted)} trial(s); {unfinished} of them go on at the next snakemake.")


def register(app: typer.Typer) -> None:
    app.command("import")(import_)
