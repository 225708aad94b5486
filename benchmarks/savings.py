"""The CPU time that pruning and gates save on the power flow example, and the best result.

Every sweep is a real one, run by Snakemake in a copy of the project. Linux only.
"""

import argparse
import csv
import ctypes
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import fmean, geometric_mean, median
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[1]
PROJECT = ["workflow", "profiles", "examples/power_flow"]
# Chosen from the learning curves of seed 0, which is therefore not among the default seeds.
PRUNE = {"metric": "val_loss", "grace_steps": 20, "reduction_factor": 4, "min_trials": 2}
GATE = {"metric": "val_loss", "best_fraction": 0.25, "min_trials": 2}
VARIANTS = {
    "plain": (None, None),
    "prune": (PRUNE, None),
    "gate": (None, GATE),
    "both": (PRUNE, GATE),
}
PR_SET_CHILD_SUBREAPER = 36


def make_project(folder: Path, variant: str, seed: int, trials: int) -> None:
    for part in PROJECT:
        shutil.copytree(ROOT / part, folder / part, symlinks=True)
    shutil.copy(ROOT / "Snakefile", folder)
    config = yaml.safe_load((ROOT / "config/config.yaml").read_text())
    config["search"] |= {"seed": seed, "trials": trials}
    prune, gate = VARIANTS[variant]
    if prune:
        config["search"]["prune"] = prune
    if gate:
        config["stages"]["flows"]["only_if"] = gate
    (folder / "config").mkdir()
    (folder / "config/config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


def cpu_seconds(command: list[str], folder: Path) -> float:
    """Of the command and all that it starts."""
    # A pruned training can outlive its shell. Unless this process adopts it, its time is lost.
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise SystemExit("Cannot adopt orphaned processes, so cannot count their CPU time.")
    log_path = folder / "snakemake.log"
    with log_path.open("w") as log:
        driver = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    total = 0.0
    while True:
        try:
            pid, status, usage = os.wait4(-1, 0)
        except ChildProcessError:
            return total
        total += usage.ru_utime + usage.ru_stime
        if pid == driver.pid and status:
            raise SystemExit(f"The sweep failed:\n{log_path.read_text()[-2000:]}")


def measure(folder: Path, variant: str, seed: int, trials: int, cores: int) -> dict[str, Any]:
    """A sweep that `folder` already holds whole is not run again."""
    record = folder / "measured.json"
    if not record.exists():
        if folder.exists():
            raise SystemExit(f"{folder} holds an unfinished sweep of unknown cost. Remove it.")
        make_project(folder, variant, seed, trials)
        seconds = cpu_seconds([sys.executable, "-m", "snakemake", "--cores", str(cores)], folder)
        with (folder / "results/trials.csv").open() as file:
            rows = list(csv.DictReader(file))
        losses = [float(row["weighted"]) for row in rows if row["status"] == "done"]
        first_half = [float(r["weighted"]) for r in rows[: trials // 2] if r["status"] == "done"]
        result = {
            "cpu": seconds,
            "best": min(losses),
            "best_at_half": min(first_half),
            "median": median(losses),
            "statuses": Counter(row["status"] for row in rows),
        }
        record.write_text(json.dumps(result))
    return json.loads(record.read_text())


def summary(results: dict[str, list[dict[str, Any]]]) -> str:
    """Each ratio is to the plain sweep of the same seed."""
    lines = [
        "| sweep | ran to the end | CPU seconds | ratio | best, by seed | ratio |",
        "| --- | --- | --- | --- | --- | --- |",
    ]
    for variant, runs in results.items():
        pairs = list(zip(runs, results["plain"], strict=True))
        cells = [
            variant,
            f"{fmean(run['statuses']['done'] for run in runs):.1f}",
            ", ".join(f"{run['cpu']:.0f}" for run in runs),
            f"{geometric_mean(run['cpu'] / plain['cpu'] for run, plain in pairs):.2f}",
            ", ".join(f"{run['best']:.3f}" for run in runs),
            f"{geometric_mean(run['best'] / plain['best'] for run, plain in pairs):.2f}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    halves = ", ".join(f"{run['best_at_half']:.3f}" for run in results["plain"])
    ratio = geometric_mean(run["best_at_half"] / run["best"] for run in results["plain"])
    lines.append(f"| plain, its first half | | | | {halves} | {ratio:.2f} |")
    return "\n".join(lines)


def main() -> None:
    others = list(VARIANTS)[1:]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--trials", type=int, default=24)
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--variants", nargs="*", choices=others, default=others)
    parser.add_argument("--keep", type=Path, help="keep the sweeps here, and reuse those found")
    args = parser.parse_args()
    results: dict[str, list[dict[str, Any]]] = {name: [] for name in ["plain", *args.variants]}
    with tempfile.TemporaryDirectory() as scratch:
        for seed in args.seeds:
            for variant, runs in results.items():
                folder = (args.keep or Path(scratch)) / f"{variant}-{args.trials}-{seed}"
                runs.append(measure(folder, variant, seed, args.trials, args.cores))
                print(variant, seed, json.dumps(runs[-1]), file=sys.stderr, flush=True)
    print(summary(results))


if __name__ == "__main__":
    main()
