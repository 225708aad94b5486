"""What the commands share: how they find their sweep, and how they print a line."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from snaketune.decoding import printable

Directory = Annotated[
    Path, typer.Option("--directory", "-d", help="The project's folder, or a tune folder.")
]
ConfigFiles = Annotated[
    list[Path] | None,
    typer.Option("--configfile", help="As given to snakemake, if not config/config.yaml."),
]
Only = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="In a study, only these searches. May be repeated."),
]
_FURTHER_VALUES = {"--configfile": r"[^=-][^=]*\.ya?ml", "--config": r"\w+=.*"}


def with_options_repeated(words: Sequence[str]) -> Iterator[str]:
    """Yield `--configfile a.yaml b.yaml`, as snakemake takes it, with the option before each."""
    option = ""
    for before, word in zip(["", *words], words, strict=False):
        if before in _FURTHER_VALUES:
            option = before
        elif option and re.fullmatch(_FURTHER_VALUES[option], word, re.DOTALL):
            yield option
        else:
            option = ""
        yield word


def say(line: str) -> None:
    typer.echo(printable(line))
