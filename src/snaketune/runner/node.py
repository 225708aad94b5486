"""What the machine and the scheduler can tell a runner of its own job."""

import os
import re
import time

from snaketune.processes import hostname


def name(backend: str) -> str:
    """The scheduler's for this machine, by which a job can be kept away from it."""
    if backend == "htcondor" and (ad := os.environ.get("_CONDOR_MACHINE_AD")):
        try:
            with open(ad, errors="replace") as file:
                return "".join(re.findall(r'(?m)^Machine = "(.*)"', file.read()))
        except OSError:
            return ""
    return os.environ.get("SLURMD_NODENAME", "") if backend == "slurm" else ""


def leased_gpus(count: float) -> list[str]:
    ours = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    leased = os.environ.get("SNAKETUNE_LEASED_GPUS", "").split(",") if count else ()
    return [f"{hostname()}:{gpu}" for gpu in ours if gpu and gpu in leased]


def mig_slices() -> int:
    return os.environ.get("CUDA_VISIBLE_DEVICES", "").count("MIG-")


def is_preempted() -> bool:
    """In its `GraceTime`, SLURM signals a job's steps, and not the job's own shell."""
    return bool(re.search(r"\bPreemptTime=\d", _slurm("scontrol", "show", "job")))


def signal_steps() -> None:
    """srun would answer a SIGTERM of its own by killing its tasks."""
    _slurm("scancel", "--signal=TERM")


def seconds_left() -> float | None:
    """Of this SLURM job, whose clock also ran during the prolog."""
    if (end := os.environ.get("SLURM_JOB_END_TIME", "")).isdigit():
        return int(end) - time.time()
    found = re.search(r"\bEndTime=(\d+)\b", _slurm("scontrol", "show", "job"))
    return int(found[1]) - time.time() if found else None


def _slurm(*argv: str) -> str:
    import subprocess

    if not (job := os.environ.get("SLURM_JOB_ID")):
        return ""
    # The first task of an array has the id of the whole.
    if task := os.environ.get("SLURM_ARRAY_TASK_ID"):
        job = f"{os.environ.get('SLURM_ARRAY_JOB_ID')}_{task}"
    env = {**os.environ, "SLURM_TIME_FORMAT": "%s"}
    try:
        result = subprocess.run([*argv, job], env=env, capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return result.stdout.decode(errors="replace")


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
