"""Finds, before anything is queued, what would keep a sweep from running."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from snaketune.backends.backend import Rejected, Unavailable
from snaketune.backends.local import LocalBackend
from snaketune.backends.registry import all_backends
from snaketune.cli.named_files import NamedFile, named_files
from snaketune.cli.sample_commands import Shell, after_setup, sample_draw
from snaketune.config import base_file
from snaketune.errors import SnaketuneError, nearest
from snaketune.model import templates
from snaketune.model.config import Config
from snaketune.model.resources import Resources
from snaketune.model.searching import advice, new_proposer
from snaketune.model.stages import Flows, Stage
from snaketune.params import Params, flatten
from snaketune.prepare.script_checks import refuse_unworkable
from snaketune.prepare.scripts import LAUNCHER, stage_script
from snaketune.store.records import listing
from snaketune.sweeps.warm_start import read_earlier

_IMPORT_SECONDS = 120
_PROJECT = "/PROJECT_DIR"
_FIND_MODULE = "import sys, importlib.util as u; sys.exit(not u.find_spec(sys.argv[1]))"


class Finding(NamedTuple):
    level: Literal["ok", "warning", "error"]
    subject: str
    message: str


def sample_trials(config: Config, count: int) -> list[Params]:
    """The settings that a new sweep would start with."""
    proposer = new_proposer(config)
    samples = []
    for number in range(0, config.total, config.search.repeats)[:count]:
        if proposal := proposer.propose(number, []):
            proposer.tell(*proposal)
            samples.append(proposal.params)
    return samples


def folders(config: Config) -> Iterator[Finding]:
    for key in ("tune_dir", "results_dir"):
        path = Path(getattr(config, key)).absolute()
        there = next(folder for folder in (path, *path.parents) if os.path.lexists(folder))
        if not there.is_dir() or not os.access(there, os.W_OK | os.X_OK):
            yield Finding(
                "error", key, f"{there} is no folder that you can write in. Name another."
            )
    for name in config.snapshot.paths if config.snapshot else ():
        if not os.path.lexists(name):
            yield Finding("error", "snapshot", f"there is no {name}. Remove it from 'paths'.")


def search(config: Config) -> Iterator[Finding]:
    lines = list(advice(config))
    try:
        read_earlier(config, lines.append)
    except SnaketuneError as error:
        yield Finding("error", "search", str(error))
    yield from (Finding("ok", "search", line) for line in lines)


def sources(config: Config, jobs: int | None) -> Iterator[Finding]:
    """Of results, of progress and of `{params_file}`."""
    try:
        refuse_unworkable(config, min(config.search.parallel, jobs or sys.maxsize))
        if not config.params_base:
            return
        base = Path(config.params_base)
        samples = sample_trials(config, 4)
        for params in samples:
            base_file.merged_text(base, params)
    except SnaketuneError as error:
        yield Finding("error", "config", str(error))
        return
    document = base_file.read(base)
    known = [name[1:] for name in templates.dotted_values(document, "")]
    for name in dict.fromkeys(name for params in samples for name in flatten(params)):
        if base_file.anchored(document, name):
            alone = f"'{name}' is set alone: its aliases in {base} keep the file's value."
            yield Finding("warning", "params_base", f"{alone} Set them in extra_params.")
        elif name not in known:
            near = f" Did you mean '{guess}'?" if (guess := nearest(name, known, 0.75)) else ""
            yield Finding(
                "warning", "params_base", f"{base} has no '{name}', so it is added.{near}"
            )


def commands(config: Config) -> Iterator[Finding]:
    """Each setup is run, and no command. A flows function is imported, and not called."""
    params = next(iter(sample_trials(config, 1)), {})
    for name, stage in config.stages.by_name.items():
        draw, places = sample_draw(config, name, params)
        script = stage_script(config, name, draw, 1, places)
        if fault := _complaint(["bash", "-O", "extglob", "-n", "-c", script], first=True):
            said = fault.rpartition(": line ")[2].partition(": ")[2] or fault
            yield Finding("error", name, f"bash cannot read it: {said}. Mend its quotes or syntax.")
            continue
        shell = Shell(dict(os.environ))
        is_sure = not (stage.conda or stage.container)
        if stage.setup and is_sure:
            shell = after_setup(config, name, params)
            # It may want what the trial's folder will hold, or what a rule has yet to make.
            looks = stage.cwd == "trial" or re.search("(?i)trial_dir|params_file", stage.setup)
            is_early = looks and ("params" in shell.fault or config.stages.before(name))
            if not shell.fault:
                yield Finding("ok", name, "its setup ran")
            elif is_early or not all(map(os.path.exists, stage.input)):
                yield Finding("warning", name, f"its setup fails before any trial: {shell.fault}")
                is_sure = False
            else:
                yield Finding("error", name, f"its setup fails: {shell.fault}")
                continue
        yield from _named(name, stage, shell, is_sure and not stage.input)
        if isinstance(stage, Flows) and stage.function:
            yield _function(name, stage.function, shell, is_sure and not stage.input)


def _named(name: str, stage: Stage, shell: Shell, is_sure: bool) -> Iterator[Finding]:
    found = []
    in_trial = stage.cwd == "trial"
    command = re.sub(r"\{project_dir\}(?=/)", _PROJECT, stage.command or "")
    here = os.path.relpath(shell.env["PWD"]) if stage.setup and "PWD" in shell.env else "."
    for named in dict.fromkeys(named_files(command, "" if here == "." or in_trial else here)):
        in_project = named.name.startswith(_PROJECT)
        if in_project:
            named = named._replace(name=named.name.replace(_PROJECT, "."), folder="")
        is_path = named.kind == "script" or "/" in named.name
        if in_trial and is_path and not in_project and not named.name.startswith(("/", "~")):
            if os.path.exists(named.name) and not stage.setup:
                fix = f"Write {{project_dir}}/{os.path.normpath(named.name)}."
                yield Finding("error", name, f"{named.name} is not in the trial's folder. {fix}")
        elif named.name in shell.functions:
            continue
        elif not (fault := _missing(named, shell)):
            found.append(named.name.removeprefix("./") if in_project else named.name)
        elif named.certain and is_sure:
            yield Finding("error", name, fault)
        else:
            yield Finding("warning", name, f"{fault} (Earlier lines may see to that.)")
    if found:
        yield Finding("ok", name, f"found {', '.join(dict.fromkeys(found))}")


def schedulers(resources: Mapping[str, Resources]) -> Iterator[Finding]:
    local = LocalBackend()
    backends = all_backends(local)
    for stage, needs in resources.items():
        try:
            backends[needs.backend].check(needs)
        except Rejected as error:
            yield Finding("error", stage, str(error))
        except Unavailable as error:
            silent = f"{needs.backend} does not answer, so try again later: {error}"
            yield Finding("error", stage, silent)
        else:
            if doubt := backends[needs.backend].why_pending(needs):
                yield Finding("warning", stage, f"its jobs would wait, since {doubt}")
            elif needs.capabilities.is_cluster:
                yield Finding("ok", stage, f"{needs.backend} would take its jobs")
            elif needs.gpus and local.gpus:
                has = f"it needs {needs.gpus:g} of this machine's {len(local.gpus)} GPU(s)"
                yield Finding("ok", stage, has)
            elif needs.gpus:
                yield Finding("warning", stage, "no GPU was found, so 'gpus' would be ignored.")


def _missing(named: NamedFile, shell: Shell) -> str | None:
    name = named.name
    if named.kind == "module":
        if _complaint([sys.executable, "-B", "-c", _FIND_MODULE, name], named.folder, shell.env):
            return f"Python finds no module '{name}'. Install it, or mend its name."
        return None
    if named.kind == "program" and "/" not in name:
        if shutil.which(name, path=shell.env.get("PATH")):
            return None
        beside = os.path.isfile(os.path.join(named.folder, name))
        fix = f"Write ./{name}." if beside else "Install it, or load it in 'setup'."
        return f"'{name}' is not on PATH. {fix}"
    path = os.path.normpath(os.path.join(named.folder, os.path.expanduser(name)))
    if not os.path.exists(path):
        parent, base = os.path.split(path)
        if guess := nearest(base, listing(parent or "."), cutoff=0.75):
            return f"there is no {path}. Did you mean {os.path.join(parent, guess)}?"
        return f"there is no {path}. Paths start from {os.getcwd()}."
    if named.kind == "program" and not (os.path.isfile(path) and os.access(path, os.X_OK)):
        return f"{path} is not executable. Run chmod +x on it, or name its interpreter first."
    return None


def _function(stage: str, reference: str, shell: Shell, certain: bool) -> Finding:
    """The real worker, given no flows to do."""
    own = shutil.which("python3", path=shell.env.get("PATH"))
    python = own if own and own != shutil.which("python3") else sys.executable
    worker = [python, "-B", LAUNCHER, "function_worker", reference]
    fault = _complaint(
        ["bash", "-c", 'exec "$@" 7</dev/null 8>/dev/null', "bash", *worker], "", shell.env
    )
    if not fault:
        return Finding("ok", stage, f"imported {reference}")
    message = f"{reference} cannot be imported: {fault}."
    if "TRIAL_DIR" in fault:
        return Finding("warning", stage, f"{reference} needs a trial. Try it with 'check --run'.")
    if certain:
        return Finding("error", stage, f"{message} Mend 'function', or install what it needs.")
    return Finding("warning", stage, f"{message} (Its environment or its input may see to that.)")


def _complaint(
    argv: list[str], folder: str = "", env: Mapping[str, str] | None = None, first: bool = False
) -> str | None:
    """The last line of a failed command's errors, or else the `first`."""
    try:
        result = subprocess.run(
            argv,
            cwd=folder or None,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_IMPORT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"it did not end in {_IMPORT_SECONDS} s"
    except OSError as error:
        return str(error)
    if not result.returncode:
        return None
    said = result.stderr.strip().splitlines() or [f"exit code {result.returncode}"]
    return said[0 if first else -1]
