"""The scratch folder of one run of the driver, and what jobs under other executors find there."""

import math
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snaketune.params import params_hash
from snaketune.store import records
from snaketune.units import mebibytes

if TYPE_CHECKING:
    from snaketune.model.config import Config

ROOT = ".snakemake/snaketune"
VARIABLE = "SNAKETUNE_RUN"
_MOST_SHARDS_AT_ONCE = 8


def new_run(tune_dir: str) -> str:
    """Named for the sweep first, since several may be driven from one folder."""
    return f"{params_hash({'tune_dir': os.path.normpath(tune_dir)})[:6]}-{os.urandom(3).hex()}"


def marker(run: str, step: str, number: int | str) -> str:
    return f"{ROOT}/{run}/{step}/{number}"


def run_file(run: str) -> str:
    return os.path.abspath(f"{ROOT}/{run}/run.json")


def remove(run: str) -> None:
    shutil.rmtree(f"{ROOT}/{run}", ignore_errors=True)


def clear(run: str) -> None:
    """Remove every run of this one's sweep."""
    for folder in Path(ROOT).glob(f"{run.partition('-')[0]}-*"):
        remove(folder.name)


def freeze(run: str, config: "Config", raw: dict[str, Any], **details: str) -> None:
    cpus = {name: job_resources(config, name)["cpus_per_task"] for name in config.stages.by_name}
    for step in ("suggest", *cpus):
        records.make_folder(f"{ROOT}/{run}/{step}")
    records.write(run_file(run), {"cpus": cpus, "config": raw, **details})
    os.environ[VARIABLE] = run_file(run)


def job_resources(config: "Config", name: str) -> dict[str, Any]:
    """For one job that runs the whole stage: its shards, a few at a time, and its retries."""
    stage = config.stages.by_name.get(name)
    if stage is None:
        return {}
    shards = getattr(stage, "shards", 1)
    at_once = 1 if stage.gpus else min(shards, _MOST_SHARDS_AT_ONCE)
    resources: dict[str, Any] = {"cpus_per_task": stage.cpus * at_once}
    if stage.gpus:
        resources["gpu"] = resources["request_gpus"] = math.ceil(stage.gpus)
    if stage.mem:
        resources["mem_mb"] = mebibytes(stage.mem * at_once)
        resources["request_memory"] = f"{resources['mem_mb']}MB"
    if stage.timeout:
        seconds = stage.timeout * math.ceil(shards / at_once) * (stage.retries + 1)
        resources["runtime"] = math.ceil(seconds / 60) + 1  # Snakemake starts again in the job
    return resources
