"""The errors that a user can mend, and so sees without a traceback."""

import sys
from collections.abc import Iterable

KeyPath = tuple[str | int, ...]


class SnaketuneError(Exception):
    """A fault in the input or the surroundings. Its message names the cause and the fix."""


class BadKey(SnaketuneError):
    """A fault at one place in the config. The loader adds the file and the line."""

    def __init__(self, path: KeyPath, message: str) -> None:
        super().__init__(message)
        self.path = path


class exiting_on_error:
    """Ends the program with an error's message and no traceback.

    It is a class because contextlib is slow to import.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, SnaketuneError | OSError):
            from snaketune.decoding import printable

            print("Error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
            raise SystemExit(1) from None


def dotted(path: KeyPath) -> str:
    """Spell a path as in `search.skip[0].lr`."""
    text = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
    return text.removeprefix(".")


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the known word that `word` most likely misspells, if any is close."""
    import difflib

    by_lower = {name.lower(): name for name in known}
    found = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=cutoff)
    return by_lower[found[0]] if found else None


def alternatives(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known word, or else all of them."""
    names = list(known)
    if guess := nearest(word, names):
        return f"Did you mean '{guess}'?"
    return f"Use one of: {', '.join(names[:30])}." if names else "Remove it."
