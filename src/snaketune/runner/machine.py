"""What the machine can tell a runner of its own job, under any backend."""

import os

from snaketune.processes import hostname


def leased_gpus(count: float) -> list[str]:
    ours = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    leased = os.environ.get("SNAKETUNE_LEASED_GPUS", "").split(",") if count else ()
    return [f"{hostname()}:{gpu}" for gpu in ours if gpu and gpu in leased]


def mig_slices() -> int:
    return os.environ.get("CUDA_VISIBLE_DEVICES", "").count("MIG-")


def oom_kills() -> int:
    """How often the kernel has killed for memory in this job's cgroup, where there is one."""
    total = 0
    try:
        with open("/proc/self/cgroup") as file:
            groups = [line.rstrip("\n").split(":", 2) for line in file]
        for _, controllers, path in groups:
            if path != "/" and controllers in ("", "memory"):
                name = "memory.oom_control" if controllers else "memory.events"
                if os.path.exists(counters := f"/sys/fs/cgroup/{controllers}{path}/{name}"):
                    with open(counters) as file:
                        total += sum(int(n[9:]) for n in file if n.startswith("oom_kill "))
    except (OSError, ValueError):
        pass
    return total
