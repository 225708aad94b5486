"""Reads and changes single options of a shell command, and leaves the rest of its text alone."""

import shlex
from collections.abc import Iterator

from snaketune.errors import SnaketuneError
from snaketune.shell_syntax import Token, tokens


def value_of(command: str, flag: str) -> str | None:
    """The last value given as `--flag VALUE` or `--flag=VALUE`."""
    return next((value for _, _, value in reversed(list(_values(command, flag)))), None)


def with_value(command: str, flag: str, value: str) -> str:
    """Changes the last value of `flag`, if it has one."""
    for start, end, _ in list(_values(command, flag))[-1:]:
        return command[:start] + shlex.quote(value) + command[end:]
    return command


def with_words(command: str, words: list[str]) -> str:
    """Adds to the program that has --name or --gpu_ids, and so not to a `| tee log` after it."""
    if not words:
        return command
    found = _tokens(command)
    spans = [span for flag in ("name", "gpu_ids") for span in _values(command, flag)]
    pipes = [t.start for t in found if t.text == "|"]
    last = max((t.end for t in found if t.kind == "word"), default=0)
    after = max((end for _, end, _ in spans), default=min(pipes, default=last))
    stop = next((t.start for t in found if t.kind != "word" and t.start >= after), len(command))
    end = max((t.end for t in found if t.end <= stop), default=0)
    return f"{command[:end]} {shlex.join(words)}{command[end:]}"


def gpu_count(command: str) -> int:
    """As many as --gpu_ids lists, where -1 means the CPU. Without that option, one."""
    listed = value_of(command, "gpu_ids")
    if listed is None:
        return 1
    return sum(not entry.startswith("-") for entry in listed.replace(",", " ").split())


def _tokens(command: str) -> list[Token]:
    if (found := tokens(command)) and found[-1].kind == "unclosed":
        raise SnaketuneError(f"This command has a quote that is never closed: {command}")
    return found


def _values(command: str, flag: str) -> Iterator[tuple[int, int, str]]:
    found = _tokens(command)
    for token, following in zip(found, [*found[1:], None], strict=False):
        if token.text.startswith(prefix := f"--{flag}="):
            yield token.start + len(prefix), token.end, _unquoted(token.text[len(prefix) :])
        elif token.text == f"--{flag}" and following and following.kind == "word":
            yield following.start, following.end, _unquoted(following.text)


def _unquoted(word: str) -> str:
    return " ".join(shlex.split(word.replace("\\\n", "")))
