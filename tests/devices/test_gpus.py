import ctypes
import subprocess
import sys
import uuid
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

import pytest

from snaketune.devices import gpus as discovery
from snaketune.devices.gpus import Gpu, memory_in_use, visible_gpus

SPLIT = [
    {"uuid": "GPU-whole"},
    {"uuid": "GPU-split", "mig": [{"uuid": "MIG-one"}, {"uuid": "MIG-two", "used": 0.5}]},
]


def ids():
    return [gpu.id for gpu in visible_gpus()]


@pytest.fixture(autouse=True)
def fresh_order():
    discovery._in_cuda_order.cache_clear()


@pytest.mark.parametrize(
    ("text", "indices"),
    [
        *[("2,3", [2, 3]), ("3, 0", [3, 0]), ("1,1", [1]), ("1,", [1])],
        *[("GPU-2aaaaaaa,GPU-0", [2, 0]), ("GPU-1AAA", [1]), ("GPU-", []), ("GPU-9", [])],
        *[("", []), ("-1", []), ("NoDevFiles", []), ("0,-1,1", [0]), ("1,7,2", [1])],
    ],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(gpus, monkeypatch, text, indices):
    cards = gpus.install(4)
    assert ids() == cards
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", text)
    assert ids() == [cards[index] for index in indices]


def test_a_split_card_is_its_instances(gpus):
    gpus.install(cards=SPLIT)
    assert memory_in_use(visible_gpus()) == {"GPU-whole": 0, "MIG-one": 0, "MIG-two": 0.5}


@pytest.mark.parametrize(
    ("text", "expected"),
    [("MIG-two", "MIG-two"), ("1", "MIG-one"), ("MIG-GPU-split/1/0", "MIG-GPU-split/1/0")],
)
def test_mig_ids(gpus, monkeypatch, text, expected):
    gpus.install(cards=SPLIT)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", text)
    assert ids() == [expected]


def test_without_a_driver_the_users_text_is_all_there_is(monkeypatch):
    monkeypatch.delenv("FAKE_GPUS")
    assert ids() == []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,GPU-x")
    assert memory_in_use(visible_gpus()) == {"2": 0, "GPU-x": 0}


@pytest.mark.parametrize(
    ("order", "answer", "expected"),
    [
        ("FASTEST_FIRST", "print('GPU-fast GPU-slow')", "GPU-fast"),
        ("PCI_BUS_ID", "print('GPU-fast GPU-slow')", "GPU-slow"),
        ("FASTEST_FIRST", "raise OSError('no libcuda')", "GPU-slow"),
    ],
)
def test_an_index_counts_in_cudas_order(gpus, monkeypatch, order, answer, expected):
    gpus.install(cards=[{"uuid": "GPU-slow", "name": "T4"}, {"uuid": "GPU-fast", "name": "H100"}])
    monkeypatch.setattr(discovery, "_ASK_CUDA", answer)
    monkeypatch.setenv("CUDA_DEVICE_ORDER", order)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert ids() == [expected]


class Library:
    """Stands in for libnvidia-ml below the installed pynvml: a card, a lost one, a split one."""

    UUIDS = {1: b"GPU-whole", 3: b"GPU-split", 4: b"MIG-one"}  # noqa: RUF012
    NOT_SUPPORTED, NOT_FOUND, LOST = 3, 6, 15

    def __init__(self):
        self.failing = set()

    def __call__(self, symbol):
        name = symbol.removeprefix("nvmlDeviceGet").partition("_")[0]
        if name in self.failing:
            return lambda *_: self.NOT_SUPPORTED
        return getattr(self, name, lambda *_: 0)

    def Count(self, count):
        count._obj.value = 3
        return 0

    def HandleByIndex(self, index, handle):
        return self.LOST if index.value == 1 else self._give(handle, index.value + 1)

    def HandleByUUID(self, text, handle):
        return self._give(handle, {v: k for k, v in self.UUIDS.items()}[text.value])

    def UUID(self, handle, buffer, _):
        buffer.value = self.UUIDS[self._number(handle)]
        return 0

    def Name(self, handle, buffer, _):
        buffer.value = b"A100" if self._number(handle) == 1 else b"\xf8\x95"
        return 0

    def MemoryInfo(self, _, memory):
        memory._obj.total, memory._obj.used = 80, 20
        return 0

    def MigMode(self, handle, current, _):
        current._obj.value = 1
        return 0 if self._number(handle) == 3 else self.NOT_SUPPORTED

    def MaxMigDeviceCount(self, _, count):
        count._obj.value = 7
        return 0

    def MigDeviceHandleByIndex(self, _, index, handle):
        return self._give(handle, 4) if index.value == 2 else self.NOT_FOUND

    def _give(self, handle, number):
        ctypes.c_void_p.from_buffer(handle._obj).value = number
        return 0

    def _number(self, handle):
        return ctypes.cast(handle, ctypes.c_void_p).value


@pytest.fixture
def library(monkeypatch):
    spec = PathFinder.find_spec("pynvml", [p for p in sys.path if Path(p).name != "nvml"])
    installed = sys.modules["pynvml"] = module_from_spec(spec)
    spec.loader.exec_module(installed)
    monkeypatch.setattr(installed, "_LoadNvmlLibrary", lambda: None)
    monkeypatch.setattr(installed, "_nvmlGetFunctionPointer", Library())
    return installed._nvmlGetFunctionPointer


def test_discovery_works_through_the_installed_pynvml(library):
    assert visible_gpus() == [Gpu("GPU-whole", "A100"), Gpu("MIG-one", "")]
    assert memory_in_use(visible_gpus()) == {"GPU-whole": 0.25, "MIG-one": 0.25}


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("nvmlInitWithFlags", {}),
        ("Count", {}),
        ("MemoryInfo", {"GPU-whole": 0, "MIG-one": 0}),
        ("Name", {"GPU-whole": 0.25, "MIG-one": 0.25}),
        ("nvmlShutdown", {"GPU-whole": 0.25, "MIG-one": 0.25}),
    ],
)
def test_a_failing_nvml_call_is_survived(library, call, expected):
    library.failing.add(call)
    assert memory_in_use(visible_gpus()) == expected


@pytest.mark.gpu
def test_real_cards_have_the_uuids_that_cuda_knows(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    cards = [gpu for gpu in visible_gpus() if gpu.id.startswith("GPU-")]
    if not cards:
        pytest.skip("there is no GPU")
    for card in cards:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", card.id)
        seen = subprocess.check_output([sys.executable, "-c", discovery._ASK_CUDA], text=True)
        assert seen.split() == [f"GPU-{uuid.UUID(card.id[4:])}"]
        assert 0 <= memory_in_use([card])[card.id] <= 1
