"""Turns the jobs of a submit file into bash scripts, which a shard runs as its flows."""

import json
import os
import shlex
from itertools import islice
from pathlib import Path
from shlex import quote

from snaketune.submit_files.items import Item, items

# Stored scripts name this path, so a move of that file must leave a stub behind.
_SANDBOX = str(Path(__file__).with_name("sandbox.py"))


def item_scripts(file: Path, folder: Path, most: int) -> list[str]:
    """Return a bash script for each of the first `most` queue items, to be run in `folder`."""
    return [_script(item) for item in islice(items(file, folder), most)]


def _script(item: Item) -> str:
    base = "" if os.path.isabs(item.executable) else '"$TRIAL_DIR"/'
    steps = [
        f"_st_program={base}{quote(item.executable)}",
        'cd "$TRIAL_DIR"',
        f"cd -- {quote(item.folder or '.')}",
        *(f"export {quote(assignment)}" for assignment in item.environment),
        # HTCondor makes the executable that it transfers executable.
        '{ [[ -x $_st_program ]] || chmod u+x "$_st_program"; }',
        _command(item),
    ]
    return " && ".join(steps)


def _command(item: Item) -> str:
    words = ["exec"]
    if item.transfer:
        words += ['"$SNAKETUNE_PYTHON"', shlex.join(["-IS", _SANDBOX, json.dumps(item.transfer)])]
    words += ['"$_st_program"', *map(quote, item.arguments)]
    redirects = {"<": item.input, ">": item.output, "2>": item.error}
    words += [sign + quote(path) for sign, path in redirects.items() if path]
    if item.error and item.error == item.output:
        words.append("2>&1")
    return " ".join(words)
