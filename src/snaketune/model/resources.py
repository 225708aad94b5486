"""What a job asks of a backend."""

import re
import shlex
import signal
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from snaketune.errors import SnaketuneError, alternatives, nearest
from snaketune.units import parse_duration, parse_size

SITE_KEYS = (
    *("slurm_account", "slurm_partition", "slurm_qos", "qos", "constraint", "reservation"),
    *("clusters", "gpu_model", "gres", "gpu_flag", "nodes", "tasks", "tasks_per_node"),
    *("mem_mb_per_cpu", "slurm_extra"),
    *("requirements", "rank", "request_disk", "require_gpus", "gpus_minimum_capability"),
    *("gpus_minimum_memory", "getenv", "htcondor_extra", "must_have_gpu"),
)
"""Keys that backends read from `Resources.site`. So is each `classad_NAME`."""

_DURATIONS = ("walltime", "timeout", "queue_timeout", "hold_grace", "poll_interval")
_ALIASES = {
    **dict.fromkeys(["cpus_per_task", "request_cpus", "threads"], "cpus"),
    **dict.fromkeys(["gpu", "request_gpus"], "gpus"),
    "request_memory": "mem",
    "cluster": "clusters",
    "slurm_cluster": "clusters",
}
_OWN_KEYS = (
    *("backend", "cpus", "gpus", "mem", "mem_mb", "mem_mib", "max_mem", "runtime", "warn_signal"),
    *("disk_mb", *_DURATIONS),
)
KNOWN_KEYS = frozenset({*SITE_KEYS, *_ALIASES, *_OWN_KEYS})


@dataclass(frozen=True)
class Resources:
    """For one task. Sizes are bytes and times are seconds."""

    backend: str = "local"
    cpus: int = 1
    gpus: float = 0
    mem: int | None = None
    max_mem: int | None = None
    timeout: float | None = None
    walltime: float | None = None
    warn_signal: tuple[str, float] | None = None
    queue_timeout: float | None = None
    hold_grace: float = 300
    poll_interval: float = 30
    site: Mapping[str, str] = field(default_factory=dict)

    @property
    def time_limit(self) -> float | None:
        """How long one job may run."""
        return min(filter(None, (self.timeout, self.walltime)), default=None)

    def with_profile(self, settings: Mapping[str, Any], where: str) -> "Resources":
        """These resources with a profile's keys on top. Keys meant for other tools are ignored."""
        result = self
        for name, value in settings.items():
            try:
                result = result._with(_ALIASES.get(name, name), str(value))
            except ValueError as error:
                raise SnaketuneError(f"The profile's {where}: {name}: {error}") from None
        return result

    def _with(self, key: str, text: str) -> "Resources":
        change: dict[str, Any] = {}
        if key in SITE_KEYS or key.startswith("classad_"):
            if "\n" in text and key != "htcondor_extra":
                raise ValueError("it holds a line break. Put it on one line.")
            if key == "slurm_extra":
                shlex.split(text)
            change["site"] = {**self.site, key: text}
        elif key in _DURATIONS:
            change[key] = parse_duration(text)
        elif key == "runtime":  # minutes, as in Snakemake
            change["walltime"] = parse_duration(f"{text}m" if text.isdigit() else text)
        elif key in ("mem", "max_mem", "mem_mb", "mem_mib", "disk_mb"):
            unit = "MiB" if key == "mem_mib" else "MB"
            size = parse_size(text + unit if text.isdigit() and key != "max_mem" else text)
            if key == "disk_mb":
                change["site"] = {**self.site, "request_disk": f"{-(-size // 1024)}K"}
            else:
                change["max_mem" if key == "max_mem" else "mem"] = size
        elif key == "cpus":
            if not text.isdigit() or not int(text):
                raise ValueError(f"got {text!r}. Write a whole number of at least 1.")
            change[key] = int(text)
        elif key == "gpus":
            if not re.fullmatch(r"\d+(\.0)?|0?\.\d+", text):
                raise ValueError(f"got {text!r}. Write a whole number, or a fraction below 1.")
            change[key] = float(text)
        elif key == "warn_signal":
            change[key] = _warning(text)
        elif key == "backend":
            if text.lower() not in (known := ("local", "slurm", "htcondor")):
                raise ValueError(f"there is no backend '{text}'. {alternatives(text, known)}")
            change[key] = text.lower()
        elif guess := nearest(key, KNOWN_KEYS, cutoff=0.88):
            raise ValueError(f"unknown resource. Did you mean '{guess}'?")
        elif f"slurm_{key}" in SITE_KEYS:
            raise ValueError(f"unknown resource. Did you mean 'slurm_{key}'?")
        return replace(self, **change)


def _warning(text: str) -> tuple[str, float]:
    match = re.fullmatch(r"(?:B:)?(?:SIG)?([A-Z0-9]+)(?:@(\d+(?:\.\d+)?))?", text.upper())
    if not match or f"SIG{match.group(1)}" not in signal.Signals.__members__:
        raise ValueError(f"got {text!r}. Write a signal and its lead in seconds, like USR1@120.")
    return f"SIG{match.group(1)}", float(match.group(2) or 60)
