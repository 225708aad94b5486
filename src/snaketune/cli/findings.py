"""Finds, before anything is queued, what would keep a sweep from running. Writes nothing."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from snaketune.cli.named_files import NamedFile, named_files
from snaketune.engine.scripts import LAUNCHER, Places, stage_script
from snaketune.errors import nearest
from snaketune.jobs.backend import Rejected, Unavailable
from snaketune.jobs.local import LocalBackend
from snaketune.jobs.registry import all_backends
from snaketune.model.config import Config
from snaketune.model.records import Draw
from snaketune.model.resources import Resources
from snaketune.model.searching import new_proposer
from snaketune.model.stages import Flows
from snaketune.params import Params, params_hash
from snaketune.store.records import listing

_IMPORT_SECONDS = 120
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


def commands(config: Config) -> Iterator[Finding]:
    """No setup and no command is run. A flows function is imported, and not called."""
    params = next(iter(sample_trials(config, 1)), {})
    draw = Draw(0, params_hash(params), params, "check")
    for name, stage in config.stages.by_name.items():
        script = stage_script(config, name, draw, 1, Places("", os.getcwd()))
        if fault := _complaint(["bash", "-O", "extglob", "-n", "-c", script], first=True):
            said = fault.rpartition(": line ")[2].partition(": ")[2] or fault
            yield Finding("error", name, f"bash cannot read it: {said}. Mend its quotes or syntax.")
            continue
        found, elsewhere = [], stage.conda or stage.container or stage.input
        for named in dict.fromkeys(named_files(stage.setup, stage.command or "")):
            if not (fault := _missing(named)):
                found.append(named.name)
            elif named.certain and not elsewhere:
                yield Finding("error", name, fault)
            else:
                yield Finding("warning", name, f"{fault} (Earlier lines may see to that.)")
        if found:
            yield Finding("ok", name, f"found {', '.join(dict.fromkeys(found))}")
        if isinstance(stage, Flows) and stage.function:
            yield _function(name, stage.function, certain=not (stage.setup or elsewhere))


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
            if needs.backend != "local":
                yield Finding("ok", stage, f"{needs.backend} would take its jobs")
            elif needs.gpus and local.gpus:
                has = f"it needs {needs.gpus:g} of this machine's {len(local.gpus)} GPU(s)"
                yield Finding("ok", stage, has)
            elif needs.gpus:
                yield Finding("warning", stage, "no GPU was found, so 'gpus' would be ignored.")


def _missing(named: NamedFile) -> str | None:
    name = named.name
    if named.kind == "module":
        if _complaint([sys.executable, "-B", "-c", _FIND_MODULE, name], named.folder):
            return f"Python finds no module '{name}'. Install it, or mend its name."
        return None
    if named.kind == "program" and "/" not in name:
        if shutil.which(name):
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


def _function(stage: str, reference: str, certain: bool) -> Finding:
    """The real worker, given no flows to do."""
    worker = [sys.executable, "-B", LAUNCHER, "function_worker", reference]
    fault = _complaint(["bash", "-c", 'exec "$@" 7</dev/null 8>/dev/null', "bash", *worker])
    if not fault:
        return Finding("ok", stage, f"imported {reference}")
    message = f"{reference} cannot be imported: {fault}."
    if certain:
        return Finding("error", stage, f"{message} Mend 'function', or install what it needs.")
    return Finding("warning", stage, f"{message} (Its setup, which was not run, may see to that.)")


def _complaint(argv: list[str], folder: str = "", first: bool = False) -> str | None:
    """The last line of a failed command's errors, or else the `first`."""
    try:
        result = subprocess.run(
            argv,
            cwd=folder or None,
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
