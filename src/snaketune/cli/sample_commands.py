"""Each stage's command as the first trial would run it, and the shell that its setup leaves."""

import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import NamedTuple

from snaketune.model.config import Config
from snaketune.model.records import Draw
from snaketune.model.stages import Metric
from snaketune.params import Params, params_hash
from snaketune.policy.reasons import telling_line
from snaketune.prepare.scripts import ScriptFolders, command_values, stage_script
from snaketune.shell_syntax import scan

_SETUP_SECONDS = 120
_ESCAPES = {'"': r'([\\"$`])', "<<": r"([\\$`])", "$'": r"([\\'])"}


class Shell(NamedTuple):
    """As a stage's setup leaves it."""

    env: dict[str, str]
    functions: frozenset[str] = frozenset()
    fault: str = ""


def sample_draw(config: Config, stage: str, params: Params) -> tuple[Draw, ScriptFolders]:
    params = {**params, "seed": 0} if config.search.repeats > 1 else params
    name = params_hash(params)
    folder = f"trials/{name}"
    if stage in config.stages.shared:
        name = config.stages.keys_of(params)[stage]
        params = config.stages.params_of(stage, params)
        folder = f"shared/{stage}/{name}"
    trial = os.path.abspath(os.path.join(config.tune_dir, folder))
    return Draw(0, name, params, "check"), ScriptFolders(trial, os.getcwd())


def command_line(config: Config, stage: str, params: Params) -> str:
    """It can be pasted into a shell. What differs from flow to flow stays a placeholder."""
    spec = config.stages.by_name[stage]
    draw, places = sample_draw(config, stage, params)
    values = command_values(config, stage, draw, 1, places)
    if not (spec.conda or spec.container):
        values["python"] = sys.executable
    text = (spec.command or "").strip()
    for name, start, end, context in reversed(scan(text)[0]):
        if name in values or name.startswith("params."):
            value = values.get(name, "")
            words = value if isinstance(value, list) else [value]
            text = text[:start] + _spelt(words, context) + text[end:]
    return text


def _spelt(words: list[str], context: str) -> str:
    if context in _ESCAPES:
        between = " " if context == "<<" else f"{context[-1]} {context}"
        return between.join(re.sub(_ESCAPES[context], r"\\\1", word) for word in words)
    if context == "'":
        return "' '".join(word.replace("'", "'\\''") for word in words)
    return shlex.join(words)


def after_setup(config: Config, stage: str, params: Params) -> Shell:
    """Runs the setup, with an empty scratch folder for the trial's."""
    spec = config.stages.by_name[stage]
    report = '{ compgen -A function; printf "\\0"; env -0; } > "$_ST_REPORT"'
    kept = {key: getattr(spec, key) for key in ("setup", "extra_params", "flag_style")}
    stages = {**config.stages.by_name, stage: Metric.model_construct(command=report, **kept)}
    probe = config.model_copy(update={"stages": config.stages.model_copy(update={"root": stages})})
    with tempfile.TemporaryDirectory(prefix="snaketune-", ignore_cleanup_errors=True) as scratch:
        draw = sample_draw(config, stage, params)[0]
        script = stage_script(probe, stage, draw, 1, ScriptFolders(scratch, os.getcwd()))
        env = {"TRIAL_DIR": scratch, "SNAKETUNE_PROJECT": os.getcwd()}
        env |= {"SNAKETUNE_PYTHON": sys.executable, "_ST_REPORT": f"{scratch}/.report"}
        cwd = scratch if spec.cwd == "trial" else os.getcwd()
        if fault := _run(script, cwd, {**os.environ, **env}):
            return Shell(dict(os.environ), fault=fault)
        try:
            with open(env["_ST_REPORT"], "rb") as file:
                functions, *pairs = os.fsdecode(file.read()).split("\0")
        except FileNotFoundError:
            return Shell(dict(os.environ), fault="it exits, so the command would never run")
    found = {name: value for name, _, value in (pair.partition("=") for pair in pairs) if name}
    return Shell(found, frozenset(functions.split()))


def _run(script: str, cwd: str, env: dict[str, str]) -> str:
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            ["bash", "-c", script],
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            code = process.wait(_SETUP_SECONDS)
        except subprocess.TimeoutExpired:
            return f"it did not end in {_SETUP_SECONDS} s"
        finally:
            with suppress(ProcessLookupError):  # what it left in the background
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(max(log.seek(0, os.SEEK_END) - 65536, 0))
        said = telling_line(log.read().decode(errors="replace"))
    return ": ".join(filter(None, (f"exit code {code}", said))) if code else ""
