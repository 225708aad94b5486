"""Snapshots together with edits, hand-overs and other sweeps."""

import signal

import pytest
from support.project import RESULT
from support.waiting import until

from snaketune.store.snapshot_outputs import MANIFEST

TRAIN = "mkdir -p runs/{hash}; echo {params.x} > runs/{hash}/model"
LOSS = "model=$(cat runs/{hash}/model) || exit; loss=$((model + $(cat offset)))"
METRIC = LOSS + """; echo '{"loss": '$loss'}' > {trial_dir}/results.json"""


def losses(project):
    return [(row["status"], row["loss"]) for row in project.rows()]


@pytest.mark.parametrize("has_manifest", [True, False], ids=["new", "of 0.2.0"])
def test_a_forced_stage_runs_the_new_code_on_the_old_models(project, has_manifest):
    project.write("offset", "10")
    project.write("removed/module.py", "")
    project.configure(TRAIN, None, METRIC, snapshot=True).run()
    (old,) = project.path.glob("tune/snapshots/*")
    if not has_manifest:
        (old / MANIFEST).unlink()
    project.write("offset", "20")
    (project / "removed/module.py").unlink()
    (project / "removed").rmdir()
    project.run("--forcerun", "metric")
    assert losses(project) == [("done", "20"), ("done", "21")]
    assert list(project.path.glob("tune/snapshots/*/removed")) == [old / "removed"]


@pytest.mark.parametrize("uses", [None, []], ids=["own", "shared"])
def test_a_job_that_outlives_an_edit_is_followed_by_the_new_code(project, uses):
    wait = f"(cd '{project.path}'; touch started; until [ -e go ]; do sleep 0.1; done)"
    train = {"command": f"{wait}; echo 5 > model", **({} if uses is None else {"uses": uses})}
    project.write("offset", "10")
    project.configure(train, None, METRIC.replace("runs/{hash}/", ""), trials=1, snapshot=True)
    driver = project.start()
    project.wait_for("started")
    driver.terminate()
    project.finish(driver, code=128 + signal.SIGTERM)
    project.write("offset", "20")
    driver = project.start()
    until(lambda: project.log().count("trial(s) to run") == 2)
    (project / "go").touch()
    project.finish(driver)
    assert losses(project) == [("done", "25")]


def test_two_sweeps_do_not_copy_each_other(project):
    project.configure(f"touch {{trial_dir}}/model; {RESULT}", trials=1, snapshot=True)
    project.run("--config", "tune_dir=sweeps/a", "results_dir=results/a")
    project.run("--config", "tune_dir=sweeps/b", "results_dir=results/b")
    (snapshot,) = project.path.glob("sweeps/b/snapshots/*")
    assert (snapshot / "sweeps/a").is_symlink() and (snapshot / "results/a").is_symlink()
