"""Which GPUs this process may use, and how full each is."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

# Run in a process of its own, because CUDA cannot be initialised before a fork.
_ASK_CUDA = """
import ctypes, uuid
cuda, count, raw = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16)
assert not cuda.cuInit(0) and not cuda.cuDeviceGetCount(ctypes.byref(count))
for index in range(count.value):
    assert not cuda.cuDeviceGetUuid(raw, index)
    print("GPU-%s" % uuid.UUID(bytes=raw.raw))
"""


class Gpu(NamedTuple):
    id: str
    """For CUDA_VISIBLE_DEVICES and for leases: the UUID, or the user's text if NVML has none."""
    name: str = ""


def visible_gpus() -> list[Gpu]:
    """As CUDA would list them: an entry that is negative or unknown hides those after it."""
    text = os.environ.get("CUDA_VISIBLE_DEVICES")
    found = _installed()
    if text is None:
        return [part for gpu, parts in found or [] for part in parts or [gpu]]
    gpus: list[Gpu] = []
    for entry in map(str.strip, text.split(",")):
        gpu = _resolve(entry, found)
        if gpu is None:
            break
        if gpu not in gpus:
            gpus.append(gpu)
    return gpus


def memory_in_use(gpus: list[Gpu]) -> dict[str, float]:
    """The share of each GPU's memory that is taken, by anyone. 0 where NVML cannot say."""
    shares = {gpu.id: 0.0 for gpu in gpus}
    with _nvml() as nvml:
        for gpu in gpus if nvml else []:
            with suppress(nvml.NVMLError, ZeroDivisionError):
                memory = nvml.nvmlDeviceGetMemoryInfo(nvml.nvmlDeviceGetHandleByUUID(gpu.id))
                shares[gpu.id] = memory.used / memory.total
    return shares


def _resolve(entry: str, found: list[tuple[Gpu, list[Gpu]]] | None) -> Gpu | None:
    if not entry.isdecimal() and not entry.startswith(("GPU-", "MIG-")):
        return None
    if found is None:
        return Gpu(entry)
    cards = [gpu for gpu, _ in found]
    if entry.isdecimal():
        matches = _in_cuda_order(tuple(cards))[int(entry) :][:1]
    else:
        everything = [*cards, *(part for _, parts in found for part in parts)]
        matches = [gpu for gpu in everything if gpu.id.lower().startswith(entry.lower())]
    if len(matches) == 1:
        # A card that is split stands for its first instance, and must be leased as that.
        return (dict(found).get(matches[0]) or matches)[0]
    return Gpu(entry) if entry.startswith("MIG-") else None


@cache
def _in_cuda_order(cards: tuple[Gpu, ...]) -> list[Gpu]:
    """NVML counts by bus; CUDA puts the fastest first unless told otherwise."""
    if os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID" and len({g.name for g in cards}) > 1:
        env = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
        with suppress(OSError, subprocess.SubprocessError, ValueError):
            argv = [sys.executable, "-I", "-c", _ASK_CUDA]
            order = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=60)
            return sorted(cards, key=lambda gpu: order.stdout.split().index(gpu.id))
    return list(cards)


def _installed() -> list[tuple[Gpu, list[Gpu]]] | None:
    """Each card with its MIG instances, or None without a driver."""
    with _nvml() as nvml:
        if nvml is None:
            return None
        cards = []
        try:
            count = nvml.nvmlDeviceGetCount()
        except nvml.NVMLError:
            return None
        for index in range(count):
            with suppress(nvml.NVMLError):  # a card that has fallen off the bus, or is fenced off
                handle = nvml.nvmlDeviceGetHandleByIndex(index)
                cards.append((_gpu(nvml, handle), _instances(nvml, handle)))
        return cards


def _instances(nvml: Any, card: Any) -> list[Gpu]:
    parts = []
    with suppress(nvml.NVMLError, AttributeError):
        if nvml.nvmlDeviceGetMigMode(card)[0]:
            for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(card)):
                with suppress(nvml.NVMLError):
                    parts.append(_gpu(nvml, nvml.nvmlDeviceGetMigDeviceHandleByIndex(card, index)))
    return parts


def _gpu(nvml: Any, handle: Any) -> Gpu:
    name = ""
    with suppress(nvml.NVMLError, UnicodeDecodeError):  # a card without a readable name still works
        name = os.fsdecode(nvml.nvmlDeviceGetName(handle))
    return Gpu(os.fsdecode(nvml.nvmlDeviceGetUUID(handle)), name)


@contextmanager
def _nvml() -> Iterator[Any]:
    try:
        import pynvml

        pynvml.nvmlInit()
    except Exception:  # no module, no library or no driver: each means no NVML
        yield None
        return
    try:
        yield pynvml
    finally:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()
