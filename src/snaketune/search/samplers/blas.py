"""Holds linear algebra to one thread: the matrices are small, and a login node is shared."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

# The controller sees only libraries that are loaded, and SciPy brings a BLAS of its own.
import scipy.linalg  # noqa: F401
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped, unused-ignore]


def one_thread() -> AbstractContextManager[Any]:
    limit: AbstractContextManager[Any] = _controller().limit(limits=1, user_api="blas")
    return limit


@cache
def _controller() -> Any:
    return ThreadpoolController()
