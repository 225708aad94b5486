"""slurm_cfg and condor_cfg, as what the backends take."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from snaketune.errors import SnaketuneError
from snaketune.model.resources import Resources

_LETTERS = {
    **{"a": "array", "c": "cpus-per-task", "D": "chdir", "e": "error", "J": "job-name"},
    **{"K": "kill-on-bad-exit", "l": "label", "M": "clusters", "o": "output", "u": "unbuffered"},
    **{"X": "disable-status", "E": "preserve-env"},
}
# sbatch either lacks these, or would apply them to the wrapper script and not to the call.
_FOR_SRUN = (
    *("accel-bind", "cpu-bind", "disable-status", "epilog", "error", "exact", "kill-on-bad-exit"),
    *("label", "mpi", "output", "overlap", "preserve-env", "prolog", "quit-on-interrupt"),
    *("task-epilog", "task-prolog", "unbuffered"),
)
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
    options = {}
    for key, value in cfg.items():
        name = key.lstrip("-").replace("_", "-")
        name = _LETTERS.get(name, name)
        if value is None or value is False or name == "pty":  # a batch job has no terminal
            continue
        if name in _NOT_FOR_SLURM:
            raise SnaketuneError(f"slurm_cfg: '{key}' is the executor's own to set. Remove it.")
        options[name] = ",".join(map(str, value)) if isinstance(value, list | tuple) else value
    job_name = options.pop("job-name", "snaketune")
    cwd = options.pop("chdir", None)
    site = {"clusters": str(options.pop("clusters"))} if "clusters" in options else {}
    step = {name: options.pop(name) for name in _FOR_SRUN if name in options}
    site["slurm_extra"] = shlex.join(_flags(options))
    prefix: tuple[str, ...] = ()
    if step:
        cpus = {key: value for key, value in options.items() if key == "cpus-per-task"}
        prefix = ("srun", "--ntasks=1", "--nodes=1", *_flags({**cpus, **step}))
    # As in srun, `output` takes stderr too unless `error` is given.
    captured = () if "output" in step else ("out",) if "error" in step else ("out", "err")
    return Settings(Resources("slurm", site=site), str(job_name), _folder(cwd), prefix, captured)


def _flags(options: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in options.items():
        if len(name) == 1:
            words += [f"-{name}"] if value is True else [f"-{name}", str(value)]
        else:
            words.append(f"--{name}" if value is True else f"--{name}={value}")
    return words


def condor_settings(cfg: Mapping[str, Any]) -> Settings:
    own: dict[str, str] = {}
    lines = []
    for key, value in cfg.items():
        if value is None:
            continue
        if key.lower() in _NOT_FOR_CONDOR:
            raise SnaketuneError(f"condor_cfg: '{key}' is the executor's own to set. Remove it.")
        line = f"{key} = {value}"
        if len(line.splitlines()) > 1 or line.rstrip().endswith("\\"):
            raise SnaketuneError(f"condor_cfg: {key!r} runs over a line's end. Put it on one line.")
        if key.lower() in ("getenv", "initialdir"):
            own[key.lower()] = str(value)
        else:
            lines.append(line)
    site = {"getenv": own.get("getenv", "true"), "htcondor_extra": "\n".join(lines)}
    return Settings(Resources("htcondor", site=site), cwd=_folder(own.get("initialdir")))


def _folder(path: Any) -> Path | None:
    return None if path is None else Path(path).absolute()
