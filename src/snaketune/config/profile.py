"""A profile's keys, and the resources that they give each rule."""

import ast
import os
import re
import shlex
import signal
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from snaketune.errors import SnaketuneError, alternatives, nearest
from snaketune.model.resources import Resources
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


class Profile(NamedTuple):
    defaults: Mapping[str, Any] = {}
    by_rule: Mapping[str, Mapping[str, Any]] = {}
    """From `set-threads` and `set-resources`."""

    def for_rule(
        self, rule: str, needs: Mapping[str, Any] = {}, declared: Mapping[str, Any] = {}
    ) -> Resources:
        """Each wins over the last: the defaults, a stage's `needs`, the rule, the profile."""
        resources = with_profile(Resources(), self.defaults, "default-resources")._replace(**needs)
        resources = with_profile(resources, declared, f"rule {rule}")
        return with_profile(resources, self.by_rule.get(rule, {}), f"set-resources: {rule}")


def unquoted(value: object) -> str:
    """A profile's value, less the inner quotes that keep Snakemake from evaluating it."""
    text = os.path.expandvars(str(value))
    with suppress(SyntaxError, ValueError):
        if text[:1] in "'\"" and isinstance(inner := ast.literal_eval(text), str):
            return inner
    return text


def with_profile(needs: Resources, settings: Mapping[str, Any], where: str) -> Resources:
    """`needs` with a profile's keys on top. Keys meant for other tools are ignored."""
    for name, value in settings.items():
        try:
            needs = _with(needs, _ALIASES.get(name, name), str(value))
        except ValueError as error:
            raise SnaketuneError(f"The profile's {where}: {name}: {error}") from None
    return needs


def _with(needs: Resources, key: str, text: str) -> Resources:
    change: dict[str, Any] = {}
    if key in SITE_KEYS or key.startswith("classad_"):
        if "\n" in text and key != "htcondor_extra":
            raise ValueError("it holds a line break. Put it on one line.")
        if key == "slurm_extra":
            shlex.split(text)
        change["site"] = {**needs.site, key: text}
    elif key in _DURATIONS:
        change[key] = parse_duration(text)
    elif key == "runtime":  # minutes, as in Snakemake
        change["walltime"] = parse_duration(f"{text}m" if text.isdigit() else text)
    elif key in ("mem", "max_mem", "mem_mb", "mem_mib", "disk_mb"):
        unit = "MiB" if key == "mem_mib" else "MB"
        size = parse_size(text + unit if text.isdigit() and key != "max_mem" else text)
        if key == "disk_mb":
            change["site"] = {**needs.site, "request_disk": f"{-(-size // 1024)}K"}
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
    return needs._replace(**change)


def _warning(text: str) -> tuple[str, float]:
    match = re.fullmatch(r"(?:B:)?(?:SIG)?([A-Z0-9]+)(?:@(\d+(?:\.\d+)?))?", text.upper())
    if not match or f"SIG{match.group(1)}" not in signal.Signals.__members__:
        raise ValueError(f"got {text!r}. Write a signal and its lead in seconds, like USR1@120.")
    return f"SIG{match.group(1)}", float(match.group(2) or 60)
