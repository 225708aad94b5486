"""Trials of uneven length, through snaketune and through the barest loop that could run them."""

import heapq
import math
import random
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from projects import RESULT, project, scratch, sweep


def durations(trials: int) -> list[float]:
    return [random.Random(i).lognormvariate(math.log(3), 0.8) for i in range(trials)]


def ideal(trials: int, parallel: int) -> float:
    """Return the seconds that list scheduling with no overhead would take."""
    slots = [0.0] * parallel
    for seconds in durations(trials):
        heapq.heapreplace(slots, slots[0] + seconds + 1)
    return max(slots)


def with_snaketune(trials: int, parallel: int, flows: int, *arguments: str) -> float:
    table = " ".join(f"{seconds:.4f}" for seconds in durations(trials))
    stages = {
        "train": f"table=({table}); n={{number}}; sleep ${{table[n]}}",
        "flows": {"command": "sleep 1; : {start} {end}", "range": flows, "shards": flows},
        "metric": RESULT,
    }
    with project(stages, trials, parallel) as folder:
        return sweep(folder, *arguments).seconds


def sbatch(script: Path, tasks: int) -> None:
    array = [f"--array=0-{tasks - 1}"] if tasks > 1 else []
    argv = ["sbatch", "--output=/dev/null", *array, script]
    subprocess.run(argv, check=True, capture_output=True)


def condor_submit(script: Path, tasks: int) -> None:
    text = f"executable = {script}\narguments = $(Process)\nshould_transfer_files = NO\n"
    text += f"transfer_executable = false\nqueue {tasks}\n"
    subprocess.run(["condor_submit", "-"], input=text.encode(), check=True, capture_output=True)


def bare_loop(trials: int, parallel: int, flows: int, submit: Callable[[Path, int], None]) -> float:
    """Return the seconds that the trials take with one thread for each slot.

    A thread sees a job's end by a file, every 20 ms, and never asks the scheduler.
    """

    def stage(name: Path, command: str, tasks: int) -> None:
        name.write_text(f"#!/bin/sh\n{command}\ntouch {name}.${{SLURM_ARRAY_TASK_ID:-${{1:-0}}}}\n")
        name.chmod(0o755)
        submit(name, tasks)
        while not all(Path(f"{name}.{task}").exists() for task in range(tasks)):
            time.sleep(0.02)

    def trial(number: int, seconds: float) -> None:
        stage(folder / f"train{number}", f"sleep {seconds:.4f}", 1)
        stage(folder / f"flows{number}", "sleep 1", flows)
        stage(folder / f"metric{number}", "true", 1)

    with scratch() as folder, ThreadPoolExecutor(parallel) as pool:
        began = time.monotonic()
        list(pool.map(trial, range(trials), durations(trials)))
        return time.monotonic() - began
