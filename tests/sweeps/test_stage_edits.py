"""Stages that are added, removed or renamed in a sweep that has run."""

import json
from pathlib import Path

import pytest
from support.fake_cluster import FakeCluster

from snaketune.config.load import from_mapping
from snaketune.errors import SnaketuneError
from snaketune.model.ends import TaskEnd
from snaketune.sweeps.archive import archive_all
from snaketune.sweeps.importing import import_trials
from snaketune.sweeps.view import View

STAGE = {"command": "true"}
GATED = {**STAGE, "only_if": {"metric": "loss", "below": 0.5}}


def gives(**metrics):
    return TaskEnd("done").measuring(metrics=metrics)


def stages_run(cluster):
    return [tasks[0].stage for tasks in cluster.scheduler.jobs.values()]


def edited(cluster, stages, forced=()):
    cluster.raw["stages"] = stages
    cluster.said.clear()
    cluster.restart(forced)
    return " ".join(cluster.said)


@pytest.mark.parametrize("forced", [["train"], ["train", "finetune", "score"]])
def test_a_trial_that_is_redone_runs_a_stage_that_was_inserted(tmp_path, forced):
    (cluster := FakeCluster(tmp_path, {"train": STAGE, "score": STAGE}, trials=1)).run()
    edited(cluster, {"train": STAGE, "finetune": STAGE, "score": STAGE}, forced)
    cluster.run()
    assert stages_run(cluster)[2:] == ["train", "finetune", "score"]


def test_a_stage_that_was_removed_is_told_of_until_the_next_is_forced(tmp_path):
    (cluster := FakeCluster(tmp_path, dict.fromkeys(["prepare", "augment", "fit"], STAGE))).run()
    stages = {"prepare": STAGE, "fit": STAGE}
    for _ in range(2):
        said = edited(cluster, stages)
        assert "4 trial(s) ran augment" in said and "'--forcerun fit'" in said
    edited(cluster, stages, ["fit"])
    cluster.run()
    assert "augment" not in edited(cluster, stages)


def test_a_renamed_stage_that_is_forced_does_not_find_the_old_checkpoint(tmp_path):
    cluster, found = FakeCluster(tmp_path, {"prepare": STAGE, "fit": STAGE}, trials=1), []

    def script(task):
        if task.stage != "prepare":
            checkpoint = Path(task.files.folder.path, "model.ckpt")
            found.append(checkpoint.exists())
            checkpoint.write_text(task.stage)
        return gives(loss=1)

    cluster.run(script)
    edited(cluster, {"prepare": STAGE, "refit": {"command": "other"}}, ["refit"])
    cluster.run(script)
    assert found == [False, False]


def with_a_gated_stage_added(tmp_path, metric, first="fit", added="confirm"):
    """The first stage gives x as the loss. The added one gives x + 10 as `metric`."""
    cluster = FakeCluster(tmp_path, {first: STAGE}, trials=3)

    def script(task):
        x = cluster.params(task)["x"]
        return gives(**{metric: x + 10}) if task.stage == added else gives(loss=x)

    cluster.run(script)
    edited(cluster, {first: STAGE, added: GATED})
    cluster.run(script)
    return cluster, script


def test_trials_that_were_held_back_are_not_ranked_against_a_new_objective(tmp_path):
    cluster, script = with_a_gated_stage_added(tmp_path, "loss")
    for view in (
        cluster.sweep.fresh_view(),
        View.read(cluster.sweep.config, cluster.raw, cluster.tree),
    ):
        assert [outcome.status for outcome in view.outcomes] == ["done", "pruned", "pruned"]
        assert view.ranking.best.losses == (10,)
    assert "trial 1 pruned" in [line for line in cluster.said if "] trial 1 " in line][-1]
    cluster.send("retry", [1])
    cluster.restart()
    assert cluster.run(script) == ["done", "done", "pruned"]
    assert cluster.sweep.outcomes[1].losses == (11,)


def test_once_they_are_redone_the_gate_prunes_them_as_in_a_fresh_sweep(tmp_path):
    cluster, script = with_a_gated_stage_added(tmp_path, "size")
    assert cluster.statuses() == ["done"] * 3
    cluster.restart(["fit"])
    assert cluster.run(script) == ["done", "pruned", "pruned"]


def test_taking_the_gate_away_tells_of_those_that_it_held_back(tmp_path):
    cluster, script = with_a_gated_stage_added(tmp_path, "size")
    stages = {"fit": STAGE, "confirm": STAGE}
    assert "held 2 finished trial(s) back from confirm" in edited(cluster, stages)
    cluster.restart(["confirm"])
    cluster.run(script)
    assert [outcome.metrics["size"] for outcome in cluster.sweep.outcomes.values()] == [10, 11, 12]


def test_a_training_that_was_held_back_is_not_taken_for_deleted(tmp_path):
    cluster, _ = with_a_gated_stage_added(tmp_path, "size", "pretrain", "train")
    cluster.restart()
    assert not cluster.engine.work.waiting


def test_a_stage_that_built_on_one_which_now_follows_it_is_told_of(tmp_path):
    (cluster := FakeCluster(tmp_path, dict.fromkeys("abc", STAGE))).run()
    said = edited(cluster, dict.fromkeys("acb", STAGE), ["b"])
    assert "4 trial(s) ran b before c" in said and "'--forcerun c'" in said


def imported_into(tmp_path, stages):
    old = FakeCluster(tmp_path / "old", {"prepare": STAGE, "fit": STAGE}, trials=1)
    old.run()
    new = FakeCluster(tmp_path / "new", stages, trials=1)
    import_trials(Path(old.tree.path), from_mapping(new.raw), print)
    new.restart()
    return new


def test_an_import_does_not_credit_a_stage_that_never_ran(tmp_path):
    cluster = imported_into(tmp_path, dict.fromkeys(["prepare", "fit", "confirm"], STAGE))
    assert cluster.run() == ["done"] and stages_run(cluster) == ["confirm"]
    cluster = imported_into(tmp_path / "b", dict.fromkeys(["prepare", "augment", "fit"], STAGE))
    assert "1 trial(s) began before augment was added" in " ".join(cluster.said)


def test_an_import_keeps_the_word_of_another_command(tmp_path):
    cluster = imported_into(tmp_path, {"prepare": {"command": "edited"}, "fit": STAGE})
    assert "1 trial(s) ran another command in prepare" in " ".join(cluster.said)


def test_an_import_does_not_hide_an_edit_from_the_next_run(tmp_path):
    (cluster := FakeCluster(tmp_path, {"fit": STAGE, "score": STAGE})).run()
    cluster.raw["stages"] = {"fit": STAGE, "rate": STAGE}
    (table := tmp_path / "more.csv").write_text("x,loss\n50,1\n")
    import_trials(table, from_mapping(cluster.raw), print)
    with pytest.raises(SnaketuneError, match="ran score, which is gone"):
        cluster.restart()


SHARED = {**STAGE, "uses": []}


def files_found(cluster, stages=None, forced=()):
    """Run with these stages. Each leaves a file, and the names that each found are returned."""
    found = {}

    def script(task):
        folder = Path(task.files.folder.path)
        found[task.stage] = sorted(path.stem for path in folder.glob("*.ckpt"))
        (folder / f"{task.stage}.ckpt").touch()
        return gives(loss=1)

    if stages:
        edited(cluster, stages, forced)
    cluster.run(script)
    return found


@pytest.mark.parametrize("first", [STAGE, SHARED], ids=["own", "shared"])
def test_a_removed_stage_leaves_no_files_and_runs_again_if_it_is_put_back(tmp_path, first):
    stages = {"prepare": first, "augment": first, "fit": STAGE}
    files_found(cluster := FakeCluster(tmp_path, stages, trials=1))
    assert files_found(cluster, {"prepare": first, "fit": STAGE}, ["fit"]) == {"fit": ["prepare"]}
    with pytest.raises(SnaketuneError, match="gone on without augment"):
        edited(cluster, stages)
    assert files_found(cluster, stages, ["augment"])["fit"] == ["augment", "prepare"]


def test_a_stage_that_loses_its_uses_to_an_inserted_one_finds_no_shared_checkpoint(tmp_path):
    stages = {"prepare": SHARED, "fit": SHARED, "score": STAGE}
    files_found(cluster := FakeCluster(tmp_path, stages, trials=1))
    stages = {"prepare": SHARED, "augment": STAGE, "fit": STAGE, "score": STAGE}
    assert files_found(cluster, stages, ["augment"])["fit"] == ["augment", "prepare"]


def test_a_stage_that_never_ran_is_not_missed_when_it_is_taken_out(tmp_path):
    (cluster := FakeCluster(tmp_path, dict.fromkeys("ab", STAGE))).run()
    files_found(cluster, dict.fromkeys("anb", STAGE), ["b"])
    assert "Warning" not in edited(cluster, dict.fromkeys("ab", STAGE))


def test_cleaned_files_are_missed_also_when_the_first_stage_is_gone(tmp_path):
    stages = dict.fromkeys(["download", "fit", "score"], STAGE)
    clean = {"keep_top": 1, "delete": ["*.ckpt"]}
    files_found(cluster := FakeCluster(tmp_path, stages, trials=2, clean=clean))
    with pytest.raises(SnaketuneError, match=r"cleaned.*--forcerun fit"):
        edited(cluster, {"fit": STAGE, "score": STAGE}, ["score"])


def test_held_back_trials_count_again_once_the_stage_gives_no_objective(tmp_path):
    cluster, _ = with_a_gated_stage_added(tmp_path, "loss")
    cluster.restart(["confirm"])
    assert cluster.run(lambda _: gives(size=1)) == ["done"] * 3


def write_results(cluster):
    """The fake runner's results files are empty."""
    for outcome in cluster.sweep.outcomes.values():
        folder = cluster.sweep.trial(outcome.draw).folder.path
        Path(folder, "results.json").write_text(json.dumps(dict(outcome.metrics)))


def test_a_trial_that_was_held_back_stays_so_across_an_import(tmp_path):
    cluster, _ = with_a_gated_stage_added(tmp_path, "loss")
    write_results(cluster)
    archive_all(cluster.tree)
    import_trials(tmp_path / "tune/old", from_mapping(cluster.raw), print)
    cluster.restart()
    assert sorted(cluster.run()) == ["done", "pruned", "pruned"]


def test_an_import_credits_no_stage_with_a_later_ones_result(tmp_path):
    old, said = FakeCluster(tmp_path / "old", {"fit": STAGE, "finetune": STAGE}, trials=1), []
    old.run(lambda task: gives(loss=5 if task.stage == "fit" else 1))
    write_results(old)
    new = FakeCluster(tmp_path / "new", {"fit": STAGE}, trials=1)
    import_trials(Path(old.tree.path), from_mapping(new.raw), said.append)
    new.restart()
    assert new.sweep.outcomes[0].losses == (5,) and "ran finetune" in said[-1]


def test_an_import_that_drops_one_stage_does_not_credit_another(tmp_path):
    cluster = imported_into(tmp_path, {"fit": STAGE, "confirm": STAGE})
    assert cluster.run() == ["done"] and stages_run(cluster) == ["confirm"]


def test_a_stage_that_is_removed_while_the_next_runs_is_told_of_on_every_run(tmp_path):
    cluster = FakeCluster(tmp_path, dict.fromkeys(["augment", "fit", "score"], STAGE), trials=1)
    cluster.tick()
    (task,) = cluster.scheduler.tasks("queued")
    task.start()
    task.finish(gives(loss=1))
    cluster.tick(5)
    for _ in range(2):
        assert "ran augment before fit" in edited(cluster, {"fit": STAGE, "score": STAGE})
        cluster.run()
    assert "Warning" not in edited(cluster, dict.fromkeys(["augment", "fit", "score"], STAGE))
    cluster.run()
    assert stages_run(cluster) == ["augment", "fit", "score"]


def test_a_stage_that_is_put_back_after_a_force_from_before_it_is_passed_over(tmp_path):
    stages = dict.fromkeys(["prepare", "augment", "fit"], STAGE)
    files_found(cluster := FakeCluster(tmp_path, stages, trials=1))
    files_found(cluster, {"prepare": STAGE, "fit": STAGE}, ["prepare"])
    assert files_found(cluster, stages) == {}
    assert "began before augment was added" in " ".join(cluster.said)


def test_a_shared_stage_that_is_forced_behind_an_inserted_one_finds_no_old_checkpoint(tmp_path):
    files_found(cluster := FakeCluster(tmp_path, {"fit": SHARED, "score": STAGE}, trials=1))
    stages = {"augment": SHARED, "fit": SHARED, "score": STAGE}
    assert files_found(cluster, stages, ["fit"])["fit"] == []


def test_the_word_of_a_removed_stage_outlasts_an_import(tmp_path):
    cluster = imported_into(tmp_path, {"fit": STAGE})
    assert "ran prepare before fit" in " ".join(cluster.said)


def test_a_force_after_an_import_undoes_a_removed_stage_and_restores_overwritten_results(tmp_path):
    cluster = FakeCluster(tmp_path, dict.fromkeys(["fit", "polish", "score"], STAGE), trials=1)

    def script(task):
        Path(task.files.folder.path, f"{task.stage}.ckpt").touch()
        return gives(loss={"fit": 5, "polish": 3, "score": 1}[task.stage])

    cluster.run(script)
    archive_all(cluster.tree)
    import_trials(tmp_path / "tune/old", from_mapping(cluster.raw), print)
    assert files_found(cluster, {"fit": STAGE, "score": STAGE}, ["score"]) == {"score": ["fit"]}
    assert "Warning" not in " ".join(cluster.said)
    (aside,) = tmp_path.glob("tune/trials/*/previous/score.*/results.json")
    assert json.loads(aside.read_text()) == {"loss": 1}


def test_an_import_keeps_the_results_that_a_second_attempt_overwrote(tmp_path):
    cluster = FakeCluster(tmp_path, {"fit": STAGE, "score": STAGE}, trials=1)
    lost = TaskEnd("interrupted", "lost", "its node went down")
    ends = iter([gives(loss=5), lost, gives(loss=0.25)])
    cluster.run(lambda task: next(ends))
    archive_all(cluster.tree)
    import_trials(tmp_path / "tune/old", from_mapping(cluster.raw), print)
    edited(cluster, cluster.raw["stages"], ["score"])
    cluster.tick()
    assert "Warning" not in " ".join(cluster.said)
    (results,) = tmp_path.glob("tune/trials/*/results.json")
    assert json.loads(results.read_text()) == {"loss": 5}
