"""Reads and changes single options of a shell command, and leaves the rest of its text alone."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from snaketune.errors import SnaketuneError
from snaketune.shell_syntax import Token, tokens


class _Value(NamedTuple):
    """An option's value, and where it stands in the command."""

    start: int
    end: int
    text: str


def value_of(command: str, flag: str) -> str | None:
    """Return the last value given as `--flag VALUE` or `--flag=VALUE`."""
    values = list(_values(command, flag))
    return values[-1].text if values else None


def with_value(command: str, flag: str, value: str) -> str:
    """Return the command with the last value of `flag` replaced, if it has one."""
    values = list(_values(command, flag))
    if not values:
        return command
    last = values[-1]
    return command[: last.start] + shlex.quote(value) + command[last.end :]


def with_words(command: str, words: list[str]) -> str:
    """Return the command with words added to its main program, and not to a `| tee log`.

    The main program is the one with --name or --gpu_ids, or else the one before the first pipe,
    or else the last.
    """
    if not words:
        return command
    found = _tokens(command)
    option_ends = [value.end for flag in ("name", "gpu_ids") for value in _values(command, flag)]
    pipes = [token.start for token in found if token.text == "|"]
    if option_ends:
        in_program = max(option_ends)
    elif pipes:
        in_program = min(pipes)
    else:
        in_program = max((token.end for token in found if token.kind == "word"), default=0)
    others = (token.start for token in found if token.kind != "word" and token.start >= in_program)
    program_end = next(others, len(command))
    end = max((token.end for token in found if token.end <= program_end), default=0)
    return f"{command[:end]} {shlex.join(words)}{command[end:]}"


def gpu_count(command: str) -> int:
    """Return how many GPUs --gpu_ids lists, where -1 means the CPU, or 1 without that option."""
    listed = value_of(command, "gpu_ids")
    if listed is None:
        return 1
    return sum(not entry.startswith("-") for entry in listed.replace(",", " ").split())


def _tokens(command: str) -> list[Token]:
    found = tokens(command)
    if found and found[-1].kind == "unclosed":
        raise SnaketuneError(f"This command has a quote that is never closed: {command}")
    return found


def _values(command: str, flag: str) -> Iterator[_Value]:
    found = _tokens(command)
    prefix = f"--{flag}="
    for token, following in zip(found, [*found[1:], None], strict=False):
        if token.text.startswith(prefix):
            yield _Value(token.start + len(prefix), token.end, _unquoted(token.text[len(prefix) :]))
        elif token.text == f"--{flag}" and following and following.kind == "word":
            yield _Value(following.start, following.end, _unquoted(following.text))


def _unquoted(word: str) -> str:
    return " ".join(shlex.split(word.replace("\\\n", "")))
