"""A change to a shared run is noticed, and refused until its stage is forced."""

import os
import shutil

import pytest
from support.sharing import ShellCluster, shared

from snaketune.store import links
from snaketune.store.folder import TrialFolder
from snaketune.store.seals import why_changed

PREPARE = "echo 1 > data; mkdir big; touch big/{1..600}"


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """Its runs have been looked at once, and are open to change as they are for root."""
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    made = ShellCluster(tmp_path / "a", prepare=shared(PREPARE), fit=shared("true"), score="true")
    made.run()
    assert refusal(made.trial(0)) is None
    links.unseal_folders(made.tree.shared)
    for name in ("data", "big/7"):
        (made.shared_run("prepare") / name).chmod(0o644)
    return made


def refusal(trial, attempt=1):
    return why_changed(
        TrialFolder(str(trial)), {"prepare": attempt, "fit": attempt}, "../../shared"
    )


CHANGES = {
    "the same size": ("data", lambda trial: (trial / "data").write_text("2\n")),
    "in a large folder": ("big/7", lambda trial: (trial / "big/7").write_text("x")),
    "an addition": ("big", lambda trial: (trial / "big/mine").touch()),
    "a deletion": ("big", lambda trial: (trial / "big/7").unlink()),
}


@pytest.mark.parametrize("kind", CHANGES)
def test_it_is_refused_for_every_trial_until_it_is_forced(cluster, kind):
    name, change = CHANGES[kind]
    change(cluster.trial(0))
    for number in (0, 1, 0):
        reason = refusal(cluster.trial(number))
        assert f"{cluster.shared_run('prepare') / name} was changed" in reason
        assert "--forcerun prepare" in reason
    cluster.restart(["prepare"])
    assert cluster.run() == ["done"] * 2
    assert refusal(cluster.trial(0), attempt=3) is None
    change_again = cluster.shared_run("prepare") / "data"
    change_again.unlink()
    assert "data was changed" in refusal(cluster.trial(0), attempt=3)


def test_what_a_reader_leaves_is_no_change(cluster):
    (cluster.trial(0) / "big/reader.lock").touch()
    (cluster.trial(0) / "big/__pycache__").mkdir()
    (cluster.trial(0) / "mine").touch()
    assert refusal(cluster.trial(0)) is None


@pytest.mark.parametrize("copy", [shutil.copy, shutil.copy2])
def test_a_copy_of_the_project_is_no_change_and_is_watched_too(cluster, tmp_path, copy):
    shutil.copytree(tmp_path / "a", tmp_path / "b", symlinks=True, copy_function=copy)
    trial = tmp_path / "b" / cluster.trial(0).relative_to(tmp_path / "a")
    assert refusal(trial) is None
    os.utime(trial / "data", (1, 1))
    assert "data was changed" in refusal(trial)
    assert refusal(cluster.trial(0)) is None


def test_hard_links_to_the_users_data_are_watched_for_any_user(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    (data := tmp_path / "data").mkdir()
    for number in range(600):
        (data / str(number)).touch()
    prepare = shared('cp -al "$PROJECT/data" .')
    cluster = ShellCluster(tmp_path, prepare=prepare, fit=shared("true"), score="true")
    cluster.run()
    assert refusal(cluster.trial(0)) is None
    last = os.listdir(cluster.shared_run("prepare") / "data")[-1]
    (data / last).write_text("edited")
    assert f"data/{last} was changed" in refusal(cluster.trial(0))


def test_a_run_that_is_made_anew_is_not_recorded_for_the_old_ones_trials(cluster, tmp_path):
    os.rename(f"{cluster.tree.shared}/prepare", tmp_path / "deleted")
    assert refusal(cluster.trial(0)) is None
    cluster.raw["search"]["trials"] = 3
    cluster.restart()
    cluster.tick()
    assert refusal(cluster.trial(0)) is None
    assert not list(cluster.shared_run("prepare").glob("records/*.seal.json"))
