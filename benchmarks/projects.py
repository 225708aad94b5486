"""Throwaway projects, and the cost of one command."""

import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

REPO = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent
RESULT = """echo '{"loss": {params.x}}' > {trial_dir}/results.json"""


class Figure(NamedTuple):
    name: str
    ours: float
    peer: float = 0
    """What it is set against, if anything."""
    unit: str = "s"


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """The peak resident size of the largest process, which is the driver."""


def measure(argv: Sequence[str | Path], cwd: Path) -> Cost:
    with tempfile.TemporaryFile("w+") as log:
        began = time.monotonic()
        process = subprocess.Popen(argv, cwd=cwd, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{argv} failed:\n{log.read()[-3000:]}")
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e6)


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="snaketune-benchmark-") as folder:
        yield Path(folder)


@contextmanager
def project(
    stages: dict[str, Any], trials: int = 1, parallel: int = 1, **search: Any
) -> Iterator[Path]:
    """Make a temporary project. It has the default sampler, as a user's would."""
    config = {
        "objective": {"metric": "loss", "mode": "min"},
        "search": {"trials": trials, "parallel": parallel, **search},
        "space": {"x": {"uniform": [0, 1]}},
        "stages": {k: {"command": v} if isinstance(v, str) else v for k, v in stages.items()},
    }
    with scratch() as folder:
        shutil.copytree(REPO / "profiles", folder / "profiles")
        shutil.copy(REPO / "examples/starter/Snakefile", folder)
        (folder / "config").mkdir()
        (folder / "config/config.yaml").write_text(json.dumps(config))
        yield folder


def sweep(folder: Path, *arguments: str) -> Cost:
    """Run `snakemake` and return its cost. Exit if a trial failed, which measures nothing."""
    cost = measure([BIN / "snakemake", *arguments], folder)
    if {row["status"] for row in rows(folder)} != {"done"}:
        sys.exit(f"Not every trial succeeded: {rows(folder)[:3]}")
    return cost


def rows(folder: Path) -> list[dict[str, str]]:
    with open(folder / "results/trials.csv", newline="") as file:
        return list(csv.DictReader(file))
