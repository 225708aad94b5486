"""Leases within leases: a job that was given GPUs shares them out among its own children."""

import os

from snaketune.devices.gpus import Gpu
from snaketune.devices.leases import Lease, lease_gpus

LEASED = "SNAKETUNE_LEASED_GPUS"
"""Names a GPU once for each ancestor of this process that has a lease on it."""


def take_gpus(gpus: list[Gpu], amount: float) -> Lease | None:
    """As lease_gpus, which would wait for ever on the leases of this process's ancestors."""
    held = os.environ.get(LEASED, "").split(",")
    # NVML knows no such name, so the memory that an ancestor fills does not make the GPU busy.
    lease = lease_gpus([Gpu(gpu.id + "+" * held.count(gpu.id)) for gpu in gpus], amount)
    return lease and Lease(lease.descriptors, tuple(name.rstrip("+") for name in lease.gpus))


def lease_environment(lease: Lease) -> dict[str, str]:
    """What to set for the child that inherits `lease`."""
    if not lease.gpus:
        return {}
    held = filter(None, (os.environ.get(LEASED), *lease.gpus))
    return {"CUDA_VISIBLE_DEVICES": ",".join(lease.gpus), LEASED: ",".join(held)}
