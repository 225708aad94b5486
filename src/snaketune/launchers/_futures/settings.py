"""Turns the executors' `slurm_cfg` and `condor_cfg` into what the backends take."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from snaketune.errors import SnaketuneError
from snaketune.model.resources import Resources

_LONG_NAMES = {
    "a": "array",
    "c": "cpus-per-task",
    "D": "chdir",
    "e": "error",
    "E": "preserve-env",
    "J": "job-name",
    "K": "kill-on-bad-exit",
    "l": "label",
    "M": "clusters",
    "o": "output",
    "u": "unbuffered",
    "X": "disable-status",
}
# sbatch either lacks these, or would apply them to the wrapper script and not to the call.
_FOR_SRUN = (
    "accel-bind",
    "cpu-bind",
    "disable-status",
    "epilog",
    "error",
    "exact",
    "kill-on-bad-exit",
    "label",
    "mpi",
    "output",
    "overlap",
    "preserve-env",
    "prolog",
    "quit-on-interrupt",
    "task-epilog",
    "task-prolog",
    "unbuffered",
)
# The executors set these themselves.
_NOT_FOR_SLURM = ("array", "wrap", "wait", "W", "test-only")
_NOT_FOR_CONDOR = ("executable", "arguments", "queue", "log", "output", "error")


class Settings(NamedTuple):
    resources: Resources
    name: str = "snaketune"
    cwd: Path | None = None
    prefix: tuple[str, ...] = ()
    """A command that starts the task."""
    captured: tuple[str, ...] = ("out", "err")
    """The streams that are shown to the caller."""


def slurm_settings(cfg: Mapping[str, Any]) -> Settings:
    """Share the options out between sbatch and an srun in front of the task."""
    options = _slurm_options(cfg)
    job_name = options.pop("job-name", "snaketune")
    cwd = options.pop("chdir", None)
    site = {"clusters": str(options.pop("clusters"))} if "clusters" in options else {}
    for_srun = {name: options.pop(name) for name in _FOR_SRUN if name in options}
    site["slurm_extra"] = shlex.join(_flags(options))
    prefix: tuple[str, ...] = ()
    if for_srun:
        cpus = {key: value for key, value in options.items() if key == "cpus-per-task"}
        prefix = ("srun", "--ntasks=1", "--nodes=1", *_flags({**cpus, **for_srun}))
    captured: tuple[str, ...] = ("out", "err")
    if "output" in for_srun:  # as in srun, it takes stderr too unless `error` is given
        captured = ()
    elif "error" in for_srun:
        captured = ("out",)
    return Settings(Resources("slurm", site=site), str(job_name), _folder(cwd), prefix, captured)


def _slurm_options(cfg: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that are set, under SLURM's spelling of their names."""
    options = {}
    for key, value in cfg.items():
        name = key.lstrip("-").replace("_", "-")
        name = _LONG_NAMES.get(name, name)
        if value is None or value is False or name == "pty":  # a batch job has no terminal
            continue
        if name in _NOT_FOR_SLURM:
            raise SnaketuneError(f"slurm_cfg: '{key}' is the executor's own to set. Remove it.")
        options[name] = ",".join(map(str, value)) if isinstance(value, list | tuple) else value
    return options


def _flags(options: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in options.items():
        if len(name) == 1:
            words += [f"-{name}"] if value is True else [f"-{name}", str(value)]
        else:
            words.append(f"--{name}" if value is True else f"--{name}={value}")
    return words


def condor_settings(cfg: Mapping[str, Any]) -> Settings:
    """Pass the commands on as lines of the submit file, but for two that the backend writes."""
    getenv = "true"
    cwd = None
    lines = []
    for key, value in cfg.items():
        if value is None:
            continue
        if key.lower() in _NOT_FOR_CONDOR:
            raise SnaketuneError(f"condor_cfg: '{key}' is the executor's own to set. Remove it.")
        line = f"{key} = {value}"
        if len(line.splitlines()) > 1 or line.rstrip().endswith("\\"):
            raise SnaketuneError(f"condor_cfg: {key!r} runs over a line's end. Put it on one line.")
        if key.lower() == "getenv":
            getenv = str(value)
        elif key.lower() == "initialdir":
            cwd = str(value)
        else:
            lines.append(line)
    site = {"getenv": getenv, "htcondor_extra": "\n".join(lines)}
    return Settings(Resources("htcondor", site=site), cwd=_folder(cwd))


def _folder(path: Any) -> Path | None:
    return None if path is None else Path(path).absolute()
