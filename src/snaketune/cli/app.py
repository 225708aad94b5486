"""The table of commands. Each imports what it needs when it runs, so that --help is quick."""

import os
import sys
from typing import Annotated

import typer

from snaketune import __version__
from snaketune.cli import (
    check_command,
    command,
    compare,
    data,
    init,
    launchers,
    lifecycle,
    monitoring,
    steering,
    submit,
)
from snaketune.cli.options import with_options_repeated
from snaketune.errors import exiting_on_error
from snaketune.store import records

_PATIENCE_SECONDS = 20
"""How long a command waits out a passing fault of the file system."""
_PASS_THEIR_WORDS_ON = ("submit", "tmux", "shard")

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"snaketune {__version__}")
        raise typer.Exit


@app.callback()
def _top(
    _: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Look after a hyperparameter sweep. To run or resume one, run `snakemake` in its folder."""


app.command()(init.init)
app.command()(check_command.check)
app.command()(monitoring.status)
app.command()(monitoring.best)
app.command()(compare.compare)
app.command()(monitoring.logs)
app.command()(command.command)
app.command()(monitoring.usage)
app.command(context_settings=submit.SETTINGS)(submit.submit)
app.command()(lifecycle.stop)
app.command()(steering.kill)
app.command()(steering.retry)
app.command()(steering.pause)
app.command()(steering.unpause)
app.command()(steering.add)
app.command("set")(steering.set_)
app.command()(lifecycle.archive)
app.command("import")(data.import_)
app.command()(data.export)
app.command()(data.clean)
app.command()(launchers.tmux)
app.command()(launchers.shard)


def run() -> None:
    records.patience = _PATIENCE_SECONDS
    words = sys.argv[1:]
    if words and words[0] not in _PASS_THEIR_WORDS_ON:
        words = list(with_options_repeated(words))
    with exiting_on_error():
        try:
            app(words, prog_name="snaketune")
        except BrokenPipeError:  # piped into head
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
