"""A command line that is built up step by step."""

import copy
import shlex
from collections.abc import Mapping
from typing import Any, Self


class Options:
    """A command line. `str()` gives its positional words as is, then quoted `--key value` pairs.

    A value of "" or None gives the bare `--key`, and a list gives a word for each item.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args: list[Any] = []
        self.kvs: dict[str, Any] = {"gpu_ids": "0"}
        self.set(*args, **kwargs)

    def set(self, /, *args: Any, **kwargs: Any) -> Self:
        self.args += args
        self.kvs.update(kwargs)
        return self

    def remove(self, *names: Any) -> Self:
        """Drop these positional words and keys. Those that are absent are passed over."""
        self.args = [word for word in self.args if word not in names]
        self.kvs = {key: value for key, value in self.kvs.items() if key not in names}
        return self

    def update(self, other: "Options | Mapping[str, Any]") -> Self:
        if isinstance(other, Options):
            return self.set(*other.args, **other.kvs)
        return self.set(**other)

    def clone(self) -> Self:
        return copy.deepcopy(self)

    def __str__(self) -> str:
        pairs = [word for key, value in self.kvs.items() for word in _option_words(key, value)]
        return " ".join([*map(str, self.args), *map(shlex.quote, pairs)])

    def __repr__(self) -> str:
        return f"<Options {self}>"


def _option_words(key: str, value: Any) -> list[str]:
    flag = f"--{key}"
    if isinstance(value, list | tuple):
        items = [str(item) for item in value]
        if key == "gpu_ids":
            return [flag, ",".join(items) or "-1"]  # -1 means the CPU
        return [flag, *items]
    if value is None or str(value) == "":
        return [flag]
    return [flag, str(value)]
