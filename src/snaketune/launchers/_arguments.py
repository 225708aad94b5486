"""Forms of argument that several launchers accept."""

import os
import shlex
from collections.abc import Iterable
from typing import Any

from snaketune.errors import SnaketuneError

StrPath = str | os.PathLike[str]


def words(given: Iterable[Any] | str | None) -> list[str]:
    """Return a word for each item, or split a single string as a shell would."""
    if not isinstance(given, str):
        return [str(word) for word in given or ()]
    try:
        return shlex.split(given)
    except ValueError as error:
        raise SnaketuneError(f"Cannot split {given!r}: {error}. Give a list of words.") from None
