"""Prints the one-element tensors of a results file as JSON. Needs torch, and no GPU."""

import collections
import io
import json
import sys
from typing import Any

import torch

from snaketune.readers.pickles import ForeignUnpickler


class _TensorUnpickler(ForeignUnpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("torch.storage", "_load_from_bytes"):
            return _torch_load
        if module == "torch._utils" and name.startswith(("_rebuild_tensor", "_rebuild_parameter")):
            return getattr(torch._utils, name)
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        return super().find_class(module, name)


def _torch_load(data: bytes) -> Any:
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def _numbers(value: Any) -> Any:
    value = getattr(value, "entries", value)
    if isinstance(value, dict):
        return {str(key): _numbers(item) for key, item in value.items()}
    return value.item() if torch.is_tensor(value) and value.numel() == 1 else None


def main(path: str) -> None:
    with open(path, "rb") as file:
        data = file.read()
    zipped = data.startswith(b"PK")
    found = _torch_load(data) if zipped else _TensorUnpickler(io.BytesIO(data)).load()
    print(json.dumps(_numbers(found)))


if __name__ == "__main__":
    main(sys.argv[1])
