"""The three functions that scripts written for condor-tune import."""

import io
import os
import pickle
from collections.abc import Mapping
from typing import Any

from snaketune.errors import SnaketuneError
from snaketune.params import params_hash

# A file from torch.save is a zip archive, or else starts with a pickle of torch's magic number.
_ZIP_MAGIC = b"PK"
_TORCH_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
_NO_TORCH = "The file holds tensors, and torch is not installed. Run 'pip install torch'."


def dict_hash(dictionary: Mapping[str, Any]) -> str:
    """Return the name of the folder of the trial that has these parameters."""
    return params_hash(dictionary)


def torch_unpickle(path: str | os.PathLike[str]) -> Any:
    """Load a file from pickle.dump or torch.save, with every tensor on the CPU.

    Like any pickle, the file can run code.
    """
    with open(path, "rb") as file:
        start = file.read(32)
        file.seek(0)
        if start.startswith(_ZIP_MAGIC) or _TORCH_MAGIC in start:
            return _torch_load(file)
        try:
            return _CpuUnpickler(file).load()
        except ModuleNotFoundError as error:
            if str(error.name).partition(".")[0] == "torch":
                raise SnaketuneError(_NO_TORCH) from None
            raise


def move_trials(tune_dir: str | os.PathLike[str] = "tune") -> None:
    """Move every trial to `tune_dir`/old, overwriting nothing there."""
    # These load pydantic, which a script that only calls the other two functions does not need.
    from snaketune.store.tree import Tree
    from snaketune.sweeps.archive import archive_all

    archive_all(Tree(os.fspath(tune_dir)))


class _CpuUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # A pickled tensor's storage is a torch.save of its own, which names its device.
        if (module, name) == ("torch.storage", "_load_from_bytes"):
            return lambda data: _torch_load(io.BytesIO(data))
        return super().find_class(module, name)


def _torch_load(file: io.BufferedIOBase) -> Any:
    try:
        import torch
    except ImportError:
        raise SnaketuneError(_NO_TORCH) from None
    return torch.load(file, map_location="cpu", weights_only=False)
