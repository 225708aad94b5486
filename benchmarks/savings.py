"""The CPU time that pruning and gates save on the power flow example, and the best result.

Every sweep is a real one, run by Snakemake in a copy of the project. Linux only.
"""

import argparse
import csv
import ctypes
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from bisect import bisect_right
from itertools import accumulate
from pathlib import Path
from statistics import fmean, geometric_mean, median
from typing import NamedTuple

import yaml
from scipy import stats

ROOT = Path(__file__).resolve().parents[1]
PROJECT = ["workflow", "profiles", "examples/power_flow"]
SAVINGS = yaml.safe_load((ROOT / "examples/power_flow/config_savings.yaml").read_text())
PRUNE, GATE = SAVINGS["search"]["prune"], SAVINGS["stages"]["flows"]["only_if"]
VARIANTS = {
    "plain": (None, None),
    "prune": (PRUNE, None),
    "gate": (None, GATE),
    "both": (PRUNE, GATE),
}
STAGES = ["train", "flows", "metric"]
# Not those that the rules were chosen on.
SEEDS = range(43, 55)
PR_SET_CHILD_SUBREAPER = 36


def run_seconds(row: dict[str, str], stage: str) -> float:
    return float(row[f"{stage}_run_seconds"] or 0)


class Sweep(NamedTuple):
    folder: Path
    cpu: float
    rows: list[dict[str, str]]

    @property
    def done(self) -> list[dict[str, str]]:
        return [row for row in self.rows if row["status"] == "done"]

    @property
    def losses(self) -> list[float]:
        return [float(row["weighted"]) for row in self.done]

    def seconds(self, stage: str) -> float:
        return sum(run_seconds(row, stage) for row in self.rows)

    @property
    def start_up(self) -> float:
        """Seconds of train outside its loop. Only finished trials say, so scale their median."""
        each = (run_seconds(row, "train") - float(row["training_time"]) for row in self.done)
        return median(each) * len(self.rows)


def make_project(folder: Path, variant: str, search: dict[str, int]) -> None:
    for part in PROJECT:
        shutil.copytree(ROOT / part, folder / part, symlinks=True)
    shutil.copy(ROOT / "Snakefile", folder)
    config = yaml.safe_load((ROOT / "config/config.yaml").read_text())
    config["search"] |= search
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


def measure(folder: Path, variant: str, search: dict[str, int], cores: int) -> Sweep:
    """A sweep that `folder` already holds whole is not run again."""
    record = folder / "cpu_seconds"
    if not record.exists():
        if folder.exists():
            raise SystemExit(f"{folder} holds an unfinished sweep of unknown cost. Remove it.")
        make_project(folder, variant, search)
        seconds = cpu_seconds([sys.executable, "-m", "snakemake", "--cores", str(cores)], folder)
        record.write_text(str(seconds))
    with (folder / "results/trials.csv").open() as file:
        return Sweep(folder, float(record.read_text()), list(csv.DictReader(file)))


def cut(sweep: Sweep, cpu: float) -> Sweep:
    """The first trials, as many as fit in `cpu` seconds. Each costs its share of the run time."""
    seconds = [sum(run_seconds(row, stage) for stage in STAGES) for row in sweep.rows]
    spent = [sweep.cpu * so_far / sum(seconds) for so_far in accumulate(seconds)]
    count = bisect_right(spent, cpu)
    return Sweep(sweep.folder, spent[count - 1], sweep.rows[:count])


def ratio(ours: list[float], plain: list[float]) -> str:
    """The geometric mean over the seeds, and its 95% confidence interval."""
    logs = [math.log(a / b) for a, b in zip(ours, plain, strict=True)]
    mean = fmean(logs)
    if len(set(logs)) == 1:
        return f"{math.exp(mean):.2f}"
    reach = stats.t.ppf(0.975, len(logs) - 1) * stats.sem(logs)
    return f"{math.exp(mean):.2f} ({math.exp(mean - reach):.2f}-{math.exp(mean + reach):.2f})"


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def summary(results: dict[str, list[Sweep]]) -> str:
    plain = results["plain"]
    halves = {
        f"{variant}, cut at half": [cut(a, b.cpu / 2) for a, b in zip(runs, plain, strict=True)]
        for variant, runs in results.items()
    }
    names = [
        "sweep",
        "trials",
        "ran to the end",
        "CPU seconds",
        "ratio",
        "best `weighted`",
        "ratio",
    ]
    rows = []
    for variant, runs in (results | halves).items():
        cpu, best = [run.cpu for run in runs], [min(run.losses) for run in runs]
        cells = [
            variant,
            f"{fmean(len(run.rows) for run in runs):.0f}",
            f"{fmean(len(run.losses) for run in runs):.0f}",
            f"{geometric_mean(cpu):.0f}",
            ratio(cpu, [run.cpu for run in plain]),
            f"{geometric_mean(best):.3f}",
            ratio(best, [min(run.losses) for run in plain]),
        ]
        rows.append(cells)
    return table(names, rows)


def by_stage(results: dict[str, list[Sweep]]) -> str:
    rows = []
    for variant, runs in results.items():
        seconds = [[*map(run.seconds, STAGES), run.start_up] for run in runs]
        means = (f"{fmean(column):.0f} s" for column in zip(*seconds, strict=True))
        rows.append([variant, *means])
    return table(["sweep", *STAGES, "start-up, within train"], rows)


def agreement(sweeps: list[Sweep]) -> str:
    """How well each figure that a training reports last ranks the trials of the plain sweeps."""
    found: dict[str, list[float]] = {}
    for sweep in sweeps:
        trials = [sweep.folder / "tune/trials" / row["hash"] for row in sweep.done]
        curves = [(trial / "progress.jsonl").read_text().splitlines() for trial in trials]
        reports = [json.loads(curve[-1]) for curve in curves]
        for name in sorted(reports[0].keys() - {"step"}):
            values = [report[name] for report in reports]
            found.setdefault(name, []).append(stats.spearmanr(values, sweep.losses).statistic)
    ranges = (f"{name} {min(each):.3f} to {max(each):.3f}" for name, each in found.items())
    return f"Rank correlation with `weighted`: {', '.join(ranges)}"


def main() -> None:
    others = list(VARIANTS)[1:]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--trials", type=int, default=SAVINGS["search"]["trials"])
    # One at a time, sweeps of one seed draw alike until a rule changes which trials lead.
    parser.add_argument("--parallel", type=int, default=1)
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--variants", nargs="*", choices=others, default=others)
    parser.add_argument(
        "--keep",
        type=Path,
        help="keep the sweeps here, and reuse those found, whatever their rules or --parallel",
    )
    args = parser.parse_args()
    results: dict[str, list[Sweep]] = {name: [] for name in ["plain", *args.variants]}
    with tempfile.TemporaryDirectory() as scratch:
        for seed in args.seeds:
            search = {"seed": seed, "trials": args.trials, "parallel": args.parallel}
            for variant, runs in results.items():
                folder = (args.keep or Path(scratch)) / f"{variant}-{args.trials}-{seed}"
                runs.append(run := measure(folder, variant, search, args.cores))
                found = f"best {min(run.losses):.3f}, median {median(run.losses):.3f}"
                print(f"{variant}, seed {seed}: {run.cpu:.0f} s, {found}", file=sys.stderr)
        print(summary(results), by_stage(results), agreement(results["plain"]), sep="\n\n")


if __name__ == "__main__":
    main()
