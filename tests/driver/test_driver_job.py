"""Running the driver itself as a job, with `snaketune submit`."""

import json
import os
import signal
import subprocess

import pytest
from support.project import BLOCK, RESULT
from support.schedulers import CLUSTERS
from support.waiting import until

HELD = f'echo "train {{number}}" >> ran; {BLOCK}; {RESULT}'


def driver_log(project):
    path = project / "tune/submitted/driver.log"
    return path.read_text() if path.exists() else ""


@pytest.mark.parametrize("backend", CLUSTERS)
def test_a_submitted_driver_hands_over_is_replaced_and_ends(project, backend):
    profile = project.configure(HELD, trials=3).profile(backend, driver={"walltime": "14s"})
    assert f"The driver is {backend} job" in project.snaketune(
        "submit", *profile, "--config", "name=far"
    )
    project.snaketune("submit", *profile, code=1)
    until(lambda: driver_log(project).count("Handing over") >= 2 and project.ran())
    until(lambda: driver_log(project).count("trial(s) to run") >= 3)
    assert f"{backend} job" in project.snaketune("status")
    lock = project / "tune/driver.json"
    os.kill(until(lambda: lock.exists() and json.loads(lock.read_text())["pid"]), signal.SIGKILL)
    until(lambda: "The driver was killed" in driver_log(project))
    (project / "go").touch()
    until(lambda: "No further job follows: the sweep has ended" in driver_log(project))
    assert project.ran() == ["train 0", "train 1", "train 2"] and project.statuses() == ["done"] * 3
    assert "far: " in project.snaketune("logs") and "already running" not in driver_log(project)
    until(lambda: not is_queued(backend, "far-driver"))


@pytest.mark.parametrize("backend", CLUSTERS)
@pytest.mark.parametrize("end", ["stop", "error"])
def test_no_job_follows_a_stop_or_an_error(project, backend, end):
    project.configure(HELD if end == "stop" else "exit 3", trials=1, name=end)
    project.snaketune("submit", *project.profile(backend))
    if end == "stop":
        project.wait_for("started.0")
        project.snaketune("stop")
    until(lambda: not is_queued(backend, f"{end}-driver"), pause=0.5)
    assert driver_log(project).count("The driver starts") == 1
    assert ("it was stopped" if end == "stop" else "exited with 1") in project.snaketune("status")


def is_queued(backend, name):
    query = {"slurm": ["squeue", "--format=%j"], "htcondor": ["condor_q", "-af", "JobBatchName"]}
    return name in subprocess.run(query[backend], capture_output=True, text=True).stdout
