"""The worker for flows in function form. Its protocol is described in shard.py."""

import errno
import importlib
import json
import os
import select
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial, reduce
from typing import Any, BinaryIO

from snaketune.decoding import parse_json
from snaketune.faults import is_disk_full, is_passing, patiently
from snaketune.runner.shard_flows import (
    PACKED_INPUTS,
    PACKED_RESULTS,
    REPLIES,
    REQUESTS,
    read_bytes,
)
from snaketune.store.packed import result_line


def main(reference: str) -> int:
    """Call the function that `reference` names once for each requested flow."""
    for descriptor in (REQUESTS, REPLIES, PACKED_INPUTS, PACKED_RESULTS):
        with suppress(OSError):  # only packed flows have the last two
            os.set_inheritable(descriptor, False)
    sigterm = _Sigterm()
    function = _load(reference)
    os.write(REPLIES, b"ready\n")
    fields = _fields()
    # A packed flow has its index as `source`, the offset of its input as `start`, and no `target`.
    for source, start, target in zip(fields, fields, fields, strict=False):
        try:
            text = _call(function, patiently(partial(_read, source, start)), source)
            if sigterm.has_come():  # it may have returned early with what it had
                return 128 + signal.SIGTERM
            if target:
                patiently(partial(_write, target, text))
            else:
                _packed_results().write(result_line(int(source), text))
                _packed_results().flush()
            reply = "0"
        except _FlowFailed as error:
            reply = _on_one_line(error)
        except OSError as error:
            if not target or is_passing(error) or is_disk_full(error):
                os.write(REPLIES, b"!%d\n" % (error.errno or errno.EIO))
                return 1
            reply = _on_one_line(error)
        os.write(REPLIES, f"{reply}\n".encode(errors="replace"))
    return 0


class _Sigterm:
    """Hears SIGTERM although the user's code handles it. A scheduler may tell the runner later."""

    def __init__(self) -> None:
        self._signals, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._pid = os.getpid()
        self._poll = select.poll()
        self._poll.register(self._signals, select.POLLIN)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        # A pool ends its processes with SIGTERM, which says nothing about this one.
        # A child may be ended before its first line, so the pipe is put away before the fork.
        os.register_at_fork(
            before=partial(self._swap, writer, -1),
            after_in_parent=partial(self._swap, -1, writer),
            after_in_child=partial(signal.set_wakeup_fd, -1),
        )

    def has_come(self) -> bool:
        return bool(self._poll.poll(0)) and signal.SIGTERM in os.read(self._signals, 65536)

    def _swap(self, old: int, new: int) -> None:
        """Have signals written to `new` in place of `old`, unless the user's code has them."""
        if os.getpid() != self._pid:  # a child inherits the hooks
            return
        with suppress(ValueError):  # only the main thread may
            found = signal.set_wakeup_fd(new, warn_on_full_buffer=False)
            if found != old:
                signal.set_wakeup_fd(found)


class _FlowFailed(Exception):
    """The user's function raised an error, or its input or result is not JSON."""


def _on_one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:200]


def _call(function: Callable[[Any], Any], data: bytes, source: bytes) -> str:
    try:
        return _encode(function(parse_json(data)))
    except (Exception, SystemExit) as error:
        print(f"flow {os.fsdecode(os.path.basename(source))}:", file=sys.stderr)
        traceback.print_exc()
        raise _FlowFailed(f"{type(error).__name__}: {error}") from None


def _read(source: bytes, start: bytes) -> bytes:
    if start:
        _packed_inputs().seek(int(start))
        return _packed_inputs().readline()
    return read_bytes(source)


def _write(target: bytes, text: str) -> None:
    with open(target, "w", encoding="utf-8") as output:
        output.write(text + "\n")


@cache
def _packed_inputs() -> BinaryIO:
    return open(PACKED_INPUTS, "rb")


@cache
def _packed_results() -> BinaryIO:
    return open(PACKED_RESULTS, "wb")


def _fields() -> Iterator[bytes]:
    """Yield the NUL-ended fields of the requests, as they arrive."""
    rest = b""
    while data := os.read(REQUESTS, 65536):
        *whole, rest = (rest + data).split(b"\0")
        yield from whole


def _load(reference: str) -> Callable[[Any], Any]:
    """Import the function as `python FILE` would, so that it finds its neighbours."""
    module, _, name = reference.rpartition(":")
    sys.path.insert(0, os.getcwd())
    if module.endswith(".py"):
        folder, module = os.path.split(os.path.abspath(module.removesuffix(".py")))
        sys.path.insert(0, folder)
    elif "." in module:
        sys.path.append(os.path.abspath(os.path.join(*module.split(".")[:-1])))
    function: Any = reduce(getattr, name.split("."), importlib.import_module(module))
    if not callable(function):
        raise TypeError(f"{reference} is not a function")
    return function  # type: ignore[no-any-return]


def _as_json_value(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's and torch's arrays and scalars
        return value.tolist()
    raise TypeError(f"JSON cannot hold the {type(value).__name__} that the function returned")


_encode = json.JSONEncoder(default=_as_json_value).encode
