"""Which real schedulers this user can submit to."""

import os
import subprocess
from functools import cache

import pytest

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
