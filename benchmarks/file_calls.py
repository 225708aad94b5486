"""Counts, by strace, the system calls that name a file in the project or a descriptor of one."""

import re
import subprocess
import time
from pathlib import Path

from projects import BIN, RESULT, Figure, measure, project, scratch, sweep

_SETTLING_SECONDS = 150
_WINDOW_SECONDS = 60
_TRAINING = """while echo '{"loss": 1}' >> {trial_dir}/progress.jsonl; do sleep 5; done"""


def traced(log: Path, *argv: str | Path) -> list[str | Path]:
    return ["strace", "-f", "-qq", "-ttt", "-y", "-e", "trace=%file,%desc", "-o", log, *argv]


def calls(log: Path, folder: Path, since: float = 0, until: float = float("inf")) -> int:
    """Return how many calls in strace's log touched `folder` between the two times."""
    lines = (line for line in log.read_text(errors="replace").splitlines() if str(folder) in line)
    # strace shows the working folder beside every path, even an absolute one.
    ours = (line for line in lines if str(folder) in re.sub(r'AT_FDCWD<[^>]*>, (?="/)', "", line))
    return sum(since <= float(line.split()[1]) < until for line in ours if "resumed>" not in line)


def beside_50_jobs(name: str, profile: str, **search: str) -> list[Figure]:
    """Measure the calls per second of a driver and of `status --watch`, as 50 jobs run."""
    with project({"train": _TRAINING}, 50, 50, **search) as folder, scratch() as logs:
        commands = {
            "a driver": [BIN / "snakemake", "--profile", profile],
            "status --watch": [BIN / "snaketune", "status", "--watch"],
        }
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        running = [
            subprocess.Popen(traced(logs / who, *argv), cwd=folder, **quiet)
            for who, argv in commands.items()
        ]
        time.sleep(_SETTLING_SECONDS + _WINDOW_SECONDS)
        until = time.time()
        measure([BIN / "snaketune", "stop"], folder)
        subprocess.run(["pkill", "--parent", str(running[1].pid)], check=False)
        for process in running:
            process.wait()
        counts = {
            who: calls(logs / who, folder, until - _WINDOW_SECONDS, until) for who in commands
        }
    return [
        Figure(f"{who}, {name}", count / _WINDOW_SECONDS, unit="calls/s")
        for who, count in counts.items()
    ]


def file_calls() -> list[Figure]:
    counts = []
    for trials in (5, 205):
        with project({"train": RESULT}, trials, 8) as folder, scratch() as logs:
            sweep(folder)
            measure(traced(logs / "status", BIN / "snaketune", "status"), folder)
            counts.append(calls(logs / "status", folder))
    return [
        Figure("status, for each ended trial", (counts[1] - counts[0]) / 200, unit="calls"),
        *beside_50_jobs("50 SLURM jobs", "profiles/slurm"),
        *beside_50_jobs("50 HTCondor jobs, pruning", "profiles/htcondor", prune="asha"),
    ]
