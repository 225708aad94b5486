"""Leases within leases: a job that was given GPUs shares them out among its own children."""

import os

from snaketune.devices.gpus import Gpu
from snaketune.devices.leases import Lease, lease_gpus

LEASED = "SNAKETUNE_LEASED_GPUS"
"""Names a GPU once for each ancestor of this process that has a lease on it."""


def take_gpus(gpus: list[Gpu], amount: float) -> Lease | None:
    """Lease GPUs like `lease_gpus`, but also those that this process's ancestors have leased.

    Those would never come free. So each level of nesting leases a GPU under a name of its own,
    which has a "+" for each ancestor that holds it.
    """
    held = os.environ.get(LEASED, "").split(",")
    # NVML knows no such name, so the memory that an ancestor fills does not make the GPU busy.
    lease = lease_gpus([Gpu(gpu.id + "+" * held.count(gpu.id)) for gpu in gpus], amount)
    if lease is None:
        return None
    return Lease(lease.descriptors, tuple(name.rstrip("+") for name in lease.gpus))


def lease_environment(lease: Lease) -> dict[str, str]:
    """Return the environment variables to set for the child that inherits `lease`."""
    if not lease.gpus:
        return {}
    held = filter(None, (os.environ.get(LEASED), *lease.gpus))
    return {"CUDA_VISIBLE_DEVICES": ",".join(lease.gpus), LEASED: ",".join(held)}
