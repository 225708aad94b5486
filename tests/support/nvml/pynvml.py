"""Stands in for NVML. The cards are those in the JSON file that FAKE_GPUS names."""

import json
import os
from pathlib import Path
from types import SimpleNamespace


class NVMLError(Exception):
    pass


def _cards():
    return json.loads(Path(os.environ["FAKE_GPUS"]).read_text())


def nvmlInit():
    if "FAKE_GPUS" not in os.environ:
        raise NVMLError("Driver Not Loaded")


def nvmlShutdown():
    pass


def nvmlDeviceGetCount():
    return len(_cards())


def nvmlDeviceGetHandleByIndex(index):
    return _cards()[index]


def nvmlDeviceGetHandleByUUID(uuid):
    for card in _cards():
        for device in [card, *card.get("mig", [])]:
            if device["uuid"] == uuid:
                return device
    raise NVMLError("Not Found")


def nvmlDeviceGetUUID(device):
    return device["uuid"]


def nvmlDeviceGetName(device):
    return device.get("name", "Mock 16GB")


def nvmlDeviceGetMemoryInfo(device):
    total = 16 * 2**30
    used = int(total * device.get("used", 0))
    return SimpleNamespace(total=total, used=used, free=total - used)


def nvmlDeviceGetMigMode(device):
    if "mig" not in device:
        raise NVMLError("Not Supported")
    return 1, 1


def nvmlDeviceGetMaxMigDeviceCount(device):
    return 7


def nvmlDeviceGetMigDeviceHandleByIndex(device, index):
    if index >= len(device["mig"]):
        raise NVMLError("Not Found")
    return device["mig"][index]
