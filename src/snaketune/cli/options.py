"""The options by which a command finds its sweep."""

from pathlib import Path
from typing import Annotated

import typer

Directory = Annotated[
    Path, typer.Option("--directory", "-d", help="The project's folder, or a tune folder.")
]
ConfigFiles = Annotated[
    list[Path] | None,
    typer.Option("--configfile", help="As given to snakemake, if not config/config.yaml."),
]
