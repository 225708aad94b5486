"""`snaketune clean` and the config's `clean`: what goes, what stays, and what is refused after."""

import json
from pathlib import Path

import pytest
from support.fake_cluster import FakeCluster
from typer.testing import CliRunner

from snaketune.cli.app import app
from snaketune.errors import SnaketuneError
from snaketune.model.ends import TaskEnd
from snaketune.store import cleaning

STAGES = {
    "train": {"command": "true"},
    "flows": {"function": "a:b"},
    "metric": {"command": "true"},
}
LEFT_BY_TRAIN = ["flows/1.json", "flows/notes.txt", "a.ckpt", "deep/b.ckpt", "progress.jsonl"]


def run(cluster, failing=(), running=()):
    def script(task):
        if task.stage == "train":
            for path in (Path(task.files.folder.path, name) for name in LEFT_BY_TRAIN):
                path.parent.mkdir(exist_ok=True)
                path.write_text("1")
        elif task.stage == "metric" and (x := cluster.params(task)["x"]) in (*failing, *running):
            return TaskEnd("failed", "exit code", "exit code 1") if x in failing else None
        return cluster.succeed(task)

    if not running:
        return cluster.run(script)
    with pytest.raises(AssertionError, match="does not end"):
        cluster.run(script, rounds=40)


def folder(cluster, number):
    return Path(cluster.tree.folder(cluster.sweep.outcomes[number].draw.hash).path)


def files(cluster):
    return {path for path in Path(cluster.tree.trials).rglob("*") if not path.is_dir()}


def whole(cluster):
    return [n for n in cluster.sweep.outcomes if (folder(cluster, n) / "flows/1.json").exists()]


def snaketune(cluster, *words):
    arguments = [*words, "--directory", cluster.tree.path]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).output


@pytest.fixture
def cluster(tmp_path):
    made = FakeCluster(tmp_path, STAGES, trials=4)
    run(made, failing=[2])
    return made


def test_it_shows_first_and_then_deletes_just_that(tmp_path):
    run(cluster := FakeCluster(tmp_path, STAGES, trials=4), failing=[2], running=[3])
    before, words = files(cluster), ["clean", "--keep-top", "1", "--delete", "*.ckpt"]
    shown = snaketune(cluster, *words)
    assert "Trial 1 (done), 4 bytes:\n  2 file(s) of flows\n  a.ckpt\n  deep/b.ckpt\n" in shown
    assert "Nothing was deleted" in shown and files(cluster) == before
    assert "Deleted 8 file(s), 8 bytes, of 2 trial(s)." in snaketune(cluster, *words, "--yes")
    gone = ["flows/1.json", "flows/results/1.json", "a.ckpt", "deep/b.ckpt"]
    assert before - files(cluster) == {folder(cluster, n) / name for n in (1, 2) for name in gone}
    assert "nothing to clean" in snaketune(cluster, *words, "--yes")


def test_a_trial_stays_done_whatever_the_pattern_and_no_link_is_followed(cluster, tmp_path):
    (outside := tmp_path / "data/results").mkdir(parents=True)
    (outside / "1.json").touch()
    (folder(cluster, 1) / "link").symlink_to(outside.parent)
    (folder(cluster, 3) / "flows").rename(tmp_path / "theirs")
    (folder(cluster, 3) / "flows").symlink_to(outside.parent)
    snaketune(cluster, "clean", "--keep-top", "0", "--delete", "*", "--yes")
    left = {path.name for path in folder(cluster, 1).iterdir() if path.suffix != ".log"}
    ours = {"records", "params.json", "training_done", "run_flow.cmd", cleaning.CLEANED}
    assert left == {*ours, "results.json", "progress.jsonl"} and (outside / "1.json").exists()
    jobs = len(cluster.scheduler.jobs)
    cluster.restart()
    assert (
        run(cluster) == ["done", "done", "failed", "done"] and len(cluster.scheduler.jobs) == jobs
    )


@pytest.mark.parametrize("pattern", ["../*", "/tmp/*", "{trial_dir}/*.ckpt"])
def test_a_pattern_outside_the_trial_is_refused(cluster, pattern):
    with pytest.raises(SnaketuneError, match="inside a trial's folder"):
        snaketune(cluster, "clean", "--keep-top", "1", "--delete", pattern, "--yes")
    assert whole(cluster) == [0, 1, 2, 3]


def test_a_stage_whose_inputs_are_gone_cannot_run_until_they_are_made_again(cluster):
    snaketune(cluster, "clean", "--keep-top", "1", "--yes")
    for stage in ("flows", "metric"):
        with pytest.raises(SnaketuneError, match=f"1 cannot run '{stage}' again: its inputs were"):
            cluster.restart([stage])
    with pytest.raises(SnaketuneError, match="--forcerun train"):
        snaketune(cluster, "retry", "2")
    assert "cleaned" in snaketune(cluster, "retry")
    for stage in ("train", "metric"):
        cluster.restart([stage])
        assert run(cluster) == ["done"] * 4 and whole(cluster) == [0, 1, 2, 3]


def test_a_damaged_record_counts_as_cleaned_from_the_first_stage(cluster):
    snaketune(cluster, "clean", "--keep-top", "1", "--yes")
    (folder(cluster, 1) / cleaning.CLEANED).write_text('{"stage": "tr')
    with pytest.raises(SnaketuneError, match=r"1 cannot run 'flows'.*damaged.*--forcerun train"):
        cluster.restart(["flows"])
    for stage in ("train", "flows"):
        cluster.restart([stage])
        assert run(cluster) == ["done"] * 4


def test_a_kill_half_way_leaves_it_on_record(cluster, monkeypatch):
    monkeypatch.setattr(cleaning, "delete", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        snaketune(cluster, "clean", "--keep-top", "1", "--yes")
    record = json.loads((folder(cluster, 1) / cleaning.CLEANED).read_text())
    assert record["deleted"] == ["2 file(s) of flows"]


def test_the_key_cleans_as_trials_end_and_as_they_drop_out_of_the_top(tmp_path):
    objective, rule = {"metric": "loss", "mode": "max"}, {"keep_top": 2, "delete": "*.ckpt"}
    cluster = FakeCluster(tmp_path, STAGES, trials=6, objective=objective, clean=rule)
    assert run(cluster, failing=[1, 5]) == ["done", "failed", "done", "done", "done", "failed"]
    assert whole(cluster) == [3, 4, 5]  # nothing has succeeded since 5, so its script may be broken
    assert not (folder(cluster, 0) / "a.ckpt").exists()


def test_a_misspelt_objective_or_a_narrower_space_costs_no_good_trial(cluster):
    cluster.raw.update(clean={"keep_top": 1}, objective={"metric": "los", "mode": "min"})
    cluster.restart()
    run(cluster)
    assert whole(cluster) == [0, 1, 2, 3]
    cluster.raw.update(
        objective={"metric": "loss", "mode": "min"}, space={"x": {"randint": [3, 9]}}
    )
    cluster.restart()
    run(cluster)
    assert whole(cluster) == [0, 3]


def test_shared_files_stay_and_their_stages_can_be_forced(tmp_path):
    stages = {name: {**STAGES[name], "uses": []} for name in ("train", "flows")}
    run(cluster := FakeCluster(tmp_path, {**STAGES, **stages}, trials=2))
    shared = set(Path(cluster.tree.shared).rglob("*"))
    snaketune(cluster, "clean", "--keep-top", "1", "--delete", "*.ckpt", "--yes")
    assert whole(cluster) == [0] and set(Path(cluster.tree.shared).rglob("*")) == shared
    assert (folder(cluster, 1) / "deep/b.ckpt").read_text() == "1"
    with pytest.raises(SnaketuneError, match="--forcerun flows"):
        cluster.restart(["metric"])
    for stage in ("flows", "metric"):
        cluster.restart([stage])
        assert run(cluster) == ["done"] * 2 and whole(cluster) == [0, 1]


def test_a_stage_that_is_added_does_not_run_on_cleaned_trials(tmp_path):
    cluster = FakeCluster(tmp_path, STAGES, clean={"keep_top": 1, "delete": ["*.ckpt"]})
    run(cluster)
    cluster.raw["stages"] = {**STAGES, "total": {"command": "true"}}
    before = files(cluster)
    with pytest.raises(SnaketuneError, match=r"cannot run 'total'.*2 more. Nothing was changed"):
        cluster.restart()
    assert files(cluster) == before
    cluster.restart(["train"])
    assert run(cluster) == ["done"] * 4
