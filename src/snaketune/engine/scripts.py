"""The bash script of a stage: its placeholders' values, its setup and its command."""

import glob
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from snaketune.engine.environments import Environment
from snaketune.model import placeholders
from snaketune.model.config import Config
from snaketune.model.records import Draw
from snaketune.model.stages import Flows
from snaketune.params import flatten, spell

LAUNCHER = str(Path(__file__).parent.parent / "runner" / "launch.py")
RUNNER = (sys.executable, "-IS", LAUNCHER)

_AT_RUN_TIME = {
    "python": "SNAKETUNE_PYTHON",
    "trial_dir": "TRIAL_DIR",
    "cluster": "SNAKETUNE_JOB",
    "process": "SNAKETUNE_TASK",
    "input": "_st_first",
    "start": "_st_first",
    "end": "_st_second",
    "output": "_st_output",
}

# These are shell functions, which only an interactive shell's start-up files define.
_HOOKS = {
    r"\bconda\b": 'declare -F conda >/dev/null || eval "$("${CONDA_EXE:-conda}" shell.bash hook)"',
    r"\bmicromamba\b": 'eval "$("${MAMBA_EXE:-micromamba}" shell hook --shell bash)"',
    r"\bmamba\b": 'eval "$("${MAMBA_EXE:-mamba}" shell hook --shell bash 2>/dev/null)"',
    r"\b(module|ml) ": (
        'for _st_init in "${MODULESHOME:-}/init/bash" /etc/profile.d/{lmod,*_lmod,modules}.sh; do\n'
        '  type module &>/dev/null || [[ ! -r $_st_init ]] || source "$_st_init"\ndone'
    ),
}

_EACH_FLOW = """\
echo ready >&8
while IFS= read -r -d '' -u 7 _st_first && IFS= read -r -d '' -u 7 _st_second &&
    IFS= read -r -d '' -u 7 _st_output; do
(
exec 7<&- 8>&-
%s
)
echo $? >&8
done"""


def stage_script(
    config: Config, stage: str, draw: Draw, attempt: int, environment: Environment | None = None
) -> str:
    spec = config.stages.by_name[stage]
    values = _values(draw, attempt)
    inactive = {f"params.{name}" for name in config.search_space.names}
    assignments: dict[str, str] = {}

    def variable(name: str) -> str | None:
        if name in placeholders.FLOW_ONLY and name not in getattr(spec, "placeholders", ()):
            return None
        if name in _AT_RUN_TIME:
            return _AT_RUN_TIME[name]
        if name == "params_file":
            text = f'"$TRIAL_DIR"/params.{config.params_format}'
        elif name in ("flags", "overrides"):
            text = f"({shlex.join(values[name])})"
        elif name in values or name in inactive:
            text = shlex.quote(values.get(name, ""))
        else:
            return None
        own = assignments.setdefault(name, f"_st_{len(assignments)}={text}").partition("=")[0]
        return f"{own}[@]" if name in ("flags", "overrides") else own

    setup = placeholders.substitute(spec.setup, variable)
    body = placeholders.substitute(spec.command or "", variable).strip()
    before = []
    if isinstance(spec, Flows) and spec.function:
        # Use the setup's Python if it put another one first on PATH.
        before.append("_st_python=$(command -v python3)")
        body = (
            '[[ $(command -v python3) == "$_st_python" ]] || SNAKETUNE_PYTHON=python3\n'
            f'exec "$SNAKETUNE_PYTHON" {shlex.join([LAUNCHER, "function_worker", spec.function])}'
        )
    elif isinstance(spec, Flows):
        body = _EACH_FLOW % (body or 'eval "$_st_first"')
    if setup:
        hooks = [hook for word, hook in _HOOKS.items() if re.search(word, setup)]
        # Unlike set -e, the trap does not reach into conda's and module's own functions.
        before += [*(f"{{ {hook}; }} 2>/dev/null" for hook in hooks), "trap exit ERR", setup]
        before.append("trap - ERR")
    script = "\n".join([*assignments.values(), *before, "set -o pipefail", body])
    return environment.around(script) if environment else script


def results_pattern(pattern: str, draw: Draw, attempt: int) -> str:
    """`results.csv` as a glob. NUL stands for the trial's folder, which may yet be moved."""
    values = {**_values(draw, attempt), "trial_dir": "\0"}
    for name in placeholders.names_in(pattern):
        if isinstance(values.get(name), str):
            pattern = pattern.replace(f"{{{name}}}", glob.escape(values[name]))
    return pattern


def _values(draw: Draw, attempt: int) -> dict[str, Any]:
    flat = flatten(draw.params)
    values: dict[str, Any] = {
        "hash": draw.hash,
        "number": str(draw.number),
        "attempt": str(attempt),
        "flags": [word for name, value in flat.items() for word in (f"--{name}", spell(value))],
        "overrides": [f"{name}={_hydra(value)}" for name, value in flat.items()],
    }

    def add(prefix: str, group: dict[str, Any]) -> None:
        for key, value in group.items():
            values[f"{prefix}.{key}"] = spell(value)
            if isinstance(value, dict):
                add(f"{prefix}.{key}", value)

    add("params", draw.params)
    return values


def _hydra(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_hydra, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{_hydra(item)}' for key, item in value.items())}}}"
    if not isinstance(value, str):
        return spell(value)
    keyword = value.lower() in ("null", "true", "false", "inf", "nan")
    if re.fullmatch(r"[A-Za-z_/][A-Za-z0-9_./-]*", value) and not keyword:
        return value
    # Backslashes count only before an interpolation, a quote or the end.
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    text = re.sub(r"(\\*)('|\Z)", lambda m: m[1] * 2 + m[2].replace("'", "\\'"), text)
    return f"'{text}'"
