"""The worker for flows in function form. Its protocol is described in shard.py."""

import importlib
import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

from snaketune.decoding import parse_json


def main(reference: str) -> int:
    for descriptor in (7, 8):
        os.set_inheritable(descriptor, False)
    function = _load(reference)
    os.write(8, b"ready\n")
    fields = _fields()
    for source, _, target in zip(fields, fields, fields, strict=False):
        try:
            with open(source, "rb") as file:
                text = json.dumps(function(parse_json(file.read())), default=_plain)
            with open(target, "w", encoding="utf-8") as output:
                output.write(text + "\n")
            reply = "0"
        except (Exception, SystemExit) as error:
            print(f"flow {os.fsdecode(os.path.basename(source))}:", file=sys.stderr)
            traceback.print_exc()
            reply = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        os.write(8, f"{reply}\n".encode(errors="replace"))
    return 0


def _fields() -> Iterator[bytes]:
    rest = b""
    while data := os.read(7, 65536):
        *whole, rest = (rest + data).split(b"\0")
        yield from whole


def _load(reference: str) -> Callable[[Any], Any]:
    """Import it as `python FILE` would, so that it finds its neighbours."""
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


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's and torch's arrays and scalars
        return value.tolist()
    raise TypeError(f"JSON cannot hold the {type(value).__name__} that the function returned")
