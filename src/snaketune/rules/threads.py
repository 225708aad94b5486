"""The `threads` of a stage's rule."""

from collections.abc import Callable
from typing import Any


class Threads:
    """A function for `threads`, whose class tells it from one that a user has put in its place."""

    def __init__(self, count: Callable[[str], int]) -> None:
        self._count = count

    def __call__(self, wildcards: Any) -> int:
        return self._count(wildcards.run)
