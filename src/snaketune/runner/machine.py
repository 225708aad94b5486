"""What the machine can tell a runner of its own job, under any backend."""

import os

from snaketune.processes import hostname


def leased_gpus(count: float) -> list[str]:
    """Return the GPUs that a job which asked for `count` has leased, each as HOST:ID."""
    if not count:
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    leased = os.environ.get("SNAKETUNE_LEASED_GPUS", "").split(",")
    return [f"{hostname()}:{gpu}" for gpu in visible if gpu and gpu in leased]


def mig_slices() -> int:
    return os.environ.get("CUDA_VISIBLE_DEVICES", "").count("MIG-")


def oom_kills() -> int:
    """Return how often the kernel has killed for memory in this job's cgroup, if it has one."""
    total = 0
    try:
        with open("/proc/self/cgroup") as file:
            groups = [line.rstrip("\n").split(":", 2) for line in file]
        for _, controllers, path in groups:
            if path != "/" and controllers in ("", "memory"):
                # Version 1 of cgroups names its controllers, and version 2 does not.
                name = "memory.oom_control" if controllers else "memory.events"
                total += _oom_kills_in(f"/sys/fs/cgroup/{controllers}{path}/{name}")
    except (OSError, ValueError):
        pass
    return total


def _oom_kills_in(path: str) -> int:
    if not os.path.exists(path):
        return 0
    with open(path) as file:
        counters = (line.partition(" ") for line in file)
        return sum(int(count) for name, _, count in counters if name == "oom_kill")
