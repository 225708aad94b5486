"""A trial that is imported under other stages goes on as if its own config had been edited."""

import os
import shutil
from pathlib import Path

import pytest
from support.fake_cluster import FakeCluster

from snaketune.config.load import from_mapping
from snaketune.model.ends import TaskEnd
from snaketune.store.links import copy_whole
from snaketune.sweeps.archive import archive_all
from snaketune.sweeps.importing import import_trials

STAGE = {"command": "true"}
STAGES = ["prepare", "train", "score"]
LOSSES = {"prepare": 9, "extra": 7, "train": 5, "score": 1}
ENDINGS = {
    "failed": TaskEnd("failed", "exit code", "exit code 1"),
    "stopped": TaskEnd("interrupted", "terminated", "it was sent SIGTERM"),
}
EDITS = {
    "none": dict.fromkeys(STAGES, STAGE),
    "insert": dict.fromkeys(["prepare", "extra", "train", "score"], STAGE),
    "append": dict.fromkeys([*STAGES, "extra"], STAGE),
    "drop the middle": dict.fromkeys(["prepare", "score"], STAGE),
    "drop the last": dict.fromkeys(["prepare", "train"], STAGE),
    "commands": {"prepare": STAGE, "train": {"command": ": 1"}, "score": {"command": ": 2"}},
}


def work(task):
    """Leave a checkpoint. Return the ones that were there, and a success."""
    folder = Path(task.files.folder.path)
    found = {path.name: path.read_text() for path in folder.glob("*.ckpt")}
    with open(folder / f"{task.stage}.ckpt", "a") as file:
        file.write("+")
    return found, TaskEnd("done").measuring(metrics={"loss": LOSSES[task.stage]})


def run_until(cluster, stage, ending):
    """Run the trial until this stage ends so, and start nothing after it."""
    while True:
        cluster.tick()
        (task,) = cluster.scheduler.tasks("queued")
        task.start()
        _, end = work(task)
        if task.stage == stage:
            Path(task.files.folder.path, "results.json").write_text('{"loss": 0.001}')
            return task.finish(ending)
        task.finish(end)


def reimport(cluster, archive):
    archive_all(cluster.tree)
    Path(cluster.tree.path, "old").rename(archive)
    import_trials(archive, from_mapping(cluster.raw), lambda line: None)


def rest_of(cluster, forced=()):
    """Run to the end. Return what each stage found, the result, and whether an edit was named."""
    seen = []

    def script(task):
        found, end = work(task)
        seen.append((task.stage, found))
        return end

    cluster.said.clear()
    cluster.restart(forced)
    cluster.run(script)
    (outcome,) = cluster.sweep.fresh_view().outcomes
    warned = [
        text for text in ("another command", "began before") if text in " ".join(cluster.said)
    ]
    return seen, outcome.status, outcome.metrics, warned


def history(path, stage, ending, edit, imports):
    path.mkdir()
    cluster = FakeCluster(path, dict.fromkeys(STAGES, STAGE), trials=1)
    run_until(cluster, stage, ENDINGS[ending])
    cluster.raw["stages"] = EDITS[edit]
    for number in range(imports):
        reimport(cluster, path / f"archive{number}")
    first = rest_of(cluster)
    (outcome,) = cluster.sweep.outcomes.values()
    if outcome.status == "failed":
        trial = cluster.sweep.trial(outcome.draw)
        trial.reopen(trial.state.position.stage, "retry", 0)
    return first, rest_of(cluster), rest_of(cluster, list(EDITS[edit])[-1:])


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("stage", ["train", "score"])
def test_an_unfinished_trial_goes_on_alike(tmp_path, stage, ending, edit):
    edited, once, twice = (history(tmp_path / str(n), stage, ending, edit, n) for n in range(3))
    assert once == edited and twice == edited


def test_a_flag_that_was_deleted_before_the_import_asks_for_a_redo(tmp_path):
    cluster = FakeCluster(tmp_path, EDITS["none"], trials=1)
    rest_of(cluster)
    (flag,) = tmp_path.glob("tune/trials/*/training_done")
    flag.unlink()
    reimport(cluster, tmp_path / "archive")
    seen, *_ = rest_of(cluster)
    assert seen[0] == ("train", {"prepare.ckpt": "+"}) and len(seen) == 2


@pytest.mark.parametrize("made_in", ["old/trials/3fa9", "before the move/trials/3fa9"])
def test_an_absolute_link_into_the_old_folder_leads_into_the_copy(tmp_path, made_in):
    old = tmp_path / "old/trials/3fa9"
    (old / "out/run1").mkdir(parents=True)
    links = {"latest": "out/run1", "out/latest": "out/run1", "out/top": ""}
    for name, target in links.items():
        (old / name).symlink_to(tmp_path / made_in / target)
    elsewhere = tmp_path / "scratch/trials/3fa9"
    elsewhere.mkdir(parents=True)
    (old / "data").symlink_to(elsewhere)
    copy = tmp_path / "copy"
    copy_whole(str(old), str(copy))
    assert {name: (copy / name).resolve() for name in links} == {
        name: copy / target for name, target in links.items()
    }
    assert os.readlink(copy / "data") == str(elsewhere)


def test_a_redo_puts_such_a_link_back_into_the_copy(tmp_path):
    def link(task):
        latest = Path(task.files.folder.path, "latest").absolute()
        latest.unlink(missing_ok=True)
        latest.symlink_to(latest.with_name(f"{task.stage}.ckpt"))
        return work(task)[1]

    cluster = FakeCluster(tmp_path, EDITS["none"], trials=1)
    cluster.run(link)
    reimport(cluster, tmp_path / "archive")
    rest_of(cluster, ["score"])
    (latest,) = tmp_path.glob("tune/trials/*/latest")
    assert os.readlink(latest) == "train.ckpt"


@pytest.mark.parametrize(
    ("edit", "forced", "found"),
    [(["train", "score"], "train", {}), (["prepare", "extra", "train"], "extra", {"prepare.ckpt"})],
    ids=["dropped", "inserted before"],
)
def test_a_shared_stage_from_an_archive_is_undone_after_an_edit(tmp_path, edit, forced, found):
    shared = {**STAGE, "uses": []}
    stages = {"prepare": shared, "train": shared if "extra" in edit else STAGE, "score": STAGE}
    cluster = FakeCluster(tmp_path, stages, trials=1)
    rest_of(cluster)
    archive_all(cluster.tree)
    import_trials(tmp_path / "tune/old", from_mapping(cluster.raw), lambda line: None)
    cluster.raw["stages"] = dict.fromkeys(edit, STAGE)
    ((stage, files), *_), *_ = rest_of(cluster, [forced])
    assert (stage, set(files)) == (forced, set(found))


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_stage_that_is_dropped_after_the_import_is_named(tmp_path, ending):
    cluster = FakeCluster(tmp_path, EDITS["none"], trials=1)
    run_until(cluster, "score", ENDINGS[ending])
    reimport(cluster, tmp_path / "archive")
    cluster.restart()
    (outcome,) = cluster.sweep.outcomes.values()
    cluster.sweep.trial(outcome.draw).reopen("score", "retry", 0)
    cluster.raw["stages"] = EDITS["drop the middle"]
    rest_of(cluster)
    assert "1 trial(s) ran train before score" in " ".join(cluster.said)


def test_a_stage_that_is_put_back_after_the_import_reruns_nothing_until_it_is_forced(tmp_path):
    cluster = FakeCluster(tmp_path, EDITS["none"], trials=1)
    rest_of(cluster)
    cluster.raw["stages"] = EDITS["drop the middle"]
    reimport(cluster, tmp_path / "archive")
    cluster.raw["stages"] = EDITS["none"]
    assert rest_of(cluster) == ([], "done", {"loss": 1}, ["began before"])
    seen, *_ = rest_of(cluster, ["train"])
    assert seen[0] == ("train", {"prepare.ckpt": "+"})


def test_the_logs_of_a_failed_shared_run_that_was_deleted_are_not_in_a_retrys_way(tmp_path):
    cluster = FakeCluster(tmp_path, {"train": {**STAGE, "uses": []}, "score": STAGE}, trials=1)
    cluster.run(lambda task: ENDINGS["failed"])
    (log,) = tmp_path.glob("tune/trials/*/train.log")
    assert log.is_symlink()
    (own := log.with_name("train.ckpt")).symlink_to(tmp_path / "unmounted/train/run/train.ckpt")
    shutil.rmtree(tmp_path / "tune/shared")
    reimport(cluster, tmp_path / "archive")
    assert not log.is_symlink() and own.is_symlink()


def shared_chain(folder):
    shared = {**STAGE, "uses": []}
    return FakeCluster(folder, {"prepare": shared, "train": shared, "score": STAGE}, trials=1)


def warnings_of_a_run(cluster, forced=()):
    cluster.said.clear()
    cluster.restart(forced)
    assert cluster.run() == ["done"]
    return [line for line in cluster.said if line.startswith("Warning")]


def test_it_is_said_while_a_trial_has_run_a_shared_stage_by_itself(tmp_path):
    (cluster := shared_chain(tmp_path)).run()
    reimport(cluster, tmp_path / "first")
    assert warnings_of_a_run(cluster) == []
    (warning,) = warnings_of_a_run(cluster, ["train"])
    assert "run train by themselves" in warning and "'--forcerun prepare'" in warning
    assert warnings_of_a_run(cluster) == [warning]
    for archive in ("second", "third"):
        reimport(cluster, tmp_path / archive)
        assert warnings_of_a_run(cluster) == [warning]
    assert warnings_of_a_run(cluster, ["prepare"]) == warnings_of_a_run(cluster) == []


def test_it_is_said_when_a_retry_during_the_run_has_a_trial_do_so(tmp_path):
    cluster = shared_chain(tmp_path)
    cluster.run(lambda task: ENDINGS["failed"] if task.stage == "train" else cluster.succeed(task))
    reimport(cluster, tmp_path / "archive")
    cluster.restart()
    cluster.send("retry", [0])
    assert cluster.run() == ["done"]
    assert sum("run train by themselves" in line for line in cluster.said) == 1
