"""What is valid in a config, but probably not what was meant."""

import re
from collections.abc import Iterator
from typing import Any

from snaketune.errors import BadKey, KeyPath
from snaketune.model.config import Config
from snaketune.params import flatten
from snaketune.search.entries import idle_skips
from snaketune.search.syntax import ARGUMENTS

_CALL = re.compile(rf"(?:\w+\.)?({'|'.join(ARGUMENTS)}) ?[(\[].*[)\]]")
_BOUNDS = ({"min", "max"}, {"low", "high"}, {"lower", "upper"})
_BESIDE_BOUNDS = {"distribution", "type", "log", "scale", "step", "q"}


def hints(config: Config) -> Iterator[BadKey]:
    space = config.search_space
    if not space.axes:
        for name, value in flatten(config.space).items():
            if isinstance(value, list):
                fix = "To search it, write {choice: [...]}."
                yield BadKey(("space", name), f"a plain list is one constant. {fix}")
    for key, value in config.space.items():
        yield from _other_syntax(value, ("space", key))
    for index, entry in enumerate(config.search.skip):
        yield from idle_skips(space, entry, ("search", "skip", index))


def _other_syntax(value: Any, path: KeyPath) -> Iterator[BadKey]:
    """Other tools' ways to write a distribution, which are constants here."""
    if isinstance(value, str):
        if call := _CALL.fullmatch(value):
            fix = f"To search it, write {{{call[1]}: {ARGUMENTS[call[1]]}}}."
            yield BadKey(path, f"it is constant text. {fix}")
        elif re.fullmatch(r"-?0,\d\d+", value):
            yield BadKey(path, f"it is text. For a number, write {value.replace(',', '.')}.")
    elif isinstance(value, dict):
        keys = value.keys() - _BESIDE_BOUNDS
        constant = not any(isinstance(member, dict) for member in value.values())
        if constant and keys in _BOUNDS:
            yield BadKey(path, "these are constants. To search it, write {uniform: [low, high]}.")
        elif constant and keys in ({"values"}, {"options"}, {"grid"}):
            yield BadKey(path, "this is one constant. To search it, write {choice: [...]}.")
        for key, member in value.items():
            yield from _other_syntax(member, (*path, key))
