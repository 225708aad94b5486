"""What a job's needs are in sbatch's words."""

import math
import re
import shlex

from snaketune.model.resources import Resources
from snaketune.units import mebibytes

_OPTIONS = {
    "slurm_account": "account",
    "slurm_partition": "partition",
    "slurm_qos": "qos",
    "qos": "qos",
    "constraint": "constraint",
    "reservation": "reservation",
    "clusters": "clusters",
    "nodes": "nodes",
    "tasks": "ntasks",
    "tasks_per_node": "ntasks-per-node",
    "mem_mb_per_cpu": "mem-per-cpu",
}


def options(resources: Resources) -> list[str]:
    """The sbatch options for these needs. Those of `slurm_extra` come last, and so win."""
    site = resources.site
    extra = shlex.split(site.get("slurm_extra", ""))
    chosen = {option: site[key] for key, option in _OPTIONS.items() if site.get(key)}
    if not any(word.startswith("--cpus-per-gpu") for word in extra):  # sbatch refuses both
        chosen["cpus-per-task"] = str(resources.cpus)
    # sbatch refuses two kinds of memory request, where for other options the last one wins.
    if resources.mem and not any(word.startswith("--mem-per-") for word in extra):
        if "mem-per-cpu" not in chosen:
            chosen["mem"] = f"{mebibytes(resources.mem)}M"
    if resources.time_limit:
        chosen["time"] = str(math.ceil(resources.time_limit / 60))
    gres = [site["gres"]] if site.get("gres") else []
    if resources.gpus and "gpu" not in site.get("gres", ""):
        count = ":".join(filter(None, (site.get("gpu_model"), str(math.ceil(resources.gpus)))))
        flag = site.get("gpu_flag", "gres").lstrip("-")
        if flag == "gres":
            gres.append(f"gpu:{count}")
        else:
            chosen[flag] = count
            if "ntasks" not in chosen and "ntasks-per-node" not in chosen:
                chosen.setdefault("nodes", "1")  # or SLURM may spread the GPUs over several
    if gres:
        chosen["gres"] = ",".join(gres)
    if resources.avoid:  # the last --exclude wins, so it has to hold the user's too
        theirs = re.findall(r"(?:^| )(?:--exclude[= ]|-x ?)(\S+)", " ".join(extra))[-1:]
        extra.append(f"--exclude={','.join([*theirs, *resources.avoid])}")
    return [*(f"--{option}={value}" for option, value in chosen.items()), *extra]
