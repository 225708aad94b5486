"""Steering a sweep from another terminal."""

import os

import pytest
from support.project import ALONE, BIN, BLOCK, RESULT

from snaketune.processes import threads_of_this_user

PROGRESS = """echo '{"step": 7, "loss": 0.25}' > {trial_dir}/progress.jsonl"""
HELD = f'echo "train {{number}}" >> ran; {PROGRESS}; {BLOCK}; {RESULT}'


def test_each_command_with_a_live_driver_and_without_one(project):
    driver = project.configure(HELD, trials=3).start("--cores", "4")
    project.wait_for("started.0", "started.1")
    assert "In flight, and going on: 2 trials" in project.snaketune("pause")
    assert "Killed trial 0 in train" in project.snaketune("kill", "0")
    assert "after 'snaketune unpause'" in project.snaketune("add", "x=500")
    assert "The driver goes by that" in project.snaketune("set", "parallel=3", "stop.time=2d")
    status = project.snaketune("status")
    assert all(w in status for w in ("Paused", "parallel=3", "loss 0.25", os.uname().nodename))
    project.snaketune("unpause")
    project.wait_for("started.2", "started.3")
    assert "3 job(s) run on" in project.snaketune("stop", "--keep-jobs")
    project.finish(driver, code=130)

    assert "Killed trial 1" in project.snaketune("kill", "1")
    assert "Reopened trial 0 at train" in project.snaketune("retry", "0")
    assert "The next run" in project.snaketune("set", "trials=4")
    (project / "go").touch()
    project.run()
    assert project.statuses() == ["done", "pruned", "done", "done", "done"]
    assert (
        project.rows()[2]["config.x"] == "500" and "snaketune kill" in project.rows()[1]["reason"]
    )
    assert project.ran() == [f"train {number}" for number in (0, 0, 1, 2, 3, 4)]


def test_bad_input_is_named_and_changes_nothing(project):
    project.configure(ALONE).run()
    before = project.files()
    for command, words in {
        "kill 7": "There is no trial '7'",
        "kill 0": "Trial 0 is done",
        "add x=1000": "x: 1000 is outside the space",
        "add x=1": "is a trial already",
        "add y=1": "no such parameter",
        "set paralel=2": "Did you mean 'parallel'?",
        "set stop.time=3": "has no unit",
        "set trials": "trials=VALUE",
        "submit --profile local-gpu": "sends no stage to a cluster",
    }.items():
        assert words in project.snaketune(*command.split(), code=1)
    assert project.files() == before


@pytest.mark.skipif(os.geteuid() == 0, reason="root has no limit on processes")
def test_a_low_limit_on_processes_is_kept_to_or_named(project):
    project.configure(f"sleep 0.2; {RESULT}", trials=20, search={"parallel": 50})
    limit = f"ulimit -u {threads_of_this_user() + 250}; exec {BIN}/snakemake --cores 50"
    assert "'ulimit -u' is" in project.command("bash", "-c", limit)
    assert project.statuses() == ["done"] * 20
