"""Which real schedulers this user can submit to."""

import os
import re
import subprocess
from contextlib import contextmanager, nullcontext
from functools import cache

import pytest

from support.waiting import until

_PROBES = {"slurm": ["sinfo"], "htcondor": ["condor_q"]}


@cache
def is_up(name):
    # Tests kill and hold jobs and fill the queue, so a site's real cluster is never used.
    if "SNAKETUNE_TESTBED" not in os.environ:
        return False
    try:
        return subprocess.run(_PROBES[name], capture_output=True, timeout=60).returncode == 0
    except OSError:
        return False


def on(name):
    """A parameter for tests that run on a scheduler."""
    return pytest.param(name, marks=pytest.mark.cluster(name))


CLUSTERS = [on("slurm"), on("htcondor")]
BACKENDS = ["local", *CLUSTERS]
STEPS = pytest.param("srun", marks=pytest.mark.cluster("slurm"))
"""The backend whose tests need an `allocation` around them."""


@contextmanager
def allocation(monkeypatch, *options):
    """Put this process and its children in a new SLURM allocation, as salloc puts a shell."""
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    argv = ["salloc", "--no-shell", "--time=60", *options]
    said = subprocess.run(argv, check=True, capture_output=True, text=True).stderr
    job_id = re.search(r"Granted job allocation (\d+)", said)[1]
    monkeypatch.setenv("SLURM_JOB_ID", job_id)
    try:
        yield job_id
    finally:
        subprocess.run(["scancel", "--quiet", job_id])


def steps_of(job_id):
    """The id of each running step, by its name."""
    argv = ["squeue", "--noheader", "--steps", f"--jobs={job_id}", "--format=%j %i"]
    return dict(map(str.split, subprocess.check_output(argv, text=True).splitlines()))


def allocation_if_needed(backend, monkeypatch, *options):
    return allocation(monkeypatch, *options) if backend == "srun" else nullcontext()


def scheduler(*argv):
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout


def requeue(backend, job):
    if backend == "slurm":
        scheduler("scontrol", "requeue", job)
        until(lambda: scheduler("squeue", "-h", "-o", "%T", "-j", job).strip() == "PENDING")
        # Restarted within the second of its requeue, SLURM kills it: "Job credential revoked".
        scheduler("scontrol", "update", f"JobId={job}", "StartTime=now+3")
    else:
        scheduler("condor_vacate_job", job)
