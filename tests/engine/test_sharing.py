"""A stage with `uses` runs once for all the trials that agree on those parameters."""

import os
import shutil
from collections import Counter
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

import pytest
from support.fake_cluster import FakeCluster

from snaketune.errors import SnaketuneError
from snaketune.model.ends import TaskEnd

FAILED = TaskEnd("failed", "exit code", "exit code 3")
SPACE = {"a": {"choice": [1, 2]}, "b": {"choice": [1, 2]}, "x": {"randint": [0, 1]}}


def chain(tmp_path, trials=8, parallel=8, space=SPACE, **changes):
    stages = {"prepare": {"uses": ["a"]}, "fit": {"uses": ["b"], "gpus": 1}, "score": {}}
    stages = {k: {"command": k, **v, **changes.get(k, {})} for k, v in stages.items()}
    return FakeCluster(tmp_path, stages, trials, parallel, space=space)


def jobs(cluster):
    return Counter(tasks[0].stage for tasks in cluster.scheduler.jobs.values())


def test_fifty_trials_that_arrive_at_once_submit_it_once_across_a_kill(tmp_path):
    space = {"a": 1, "b": 2, "x": {"randint": [0, 99]}}
    cluster = chain(tmp_path, 50, 50, space)
    cluster.tick()
    cluster.restart()
    cluster.tick()
    (task,) = cluster.scheduler.tasks("queued")
    assert cluster.params(task) == {"a": 1}
    assert cluster.run() == ["done"] * 50 and jobs(cluster) == {"prepare": 1, "fit": 1, "score": 50}
    outcomes = cluster.sweep.outcomes.values()
    assert sum(span.gpu_seconds for own in outcomes for span in own.spans) == 5
    assert sum(span.gpu_seconds for own in outcomes for span in own.saved) == 49 * 5


@pytest.mark.parametrize("parallel", [1, 8])
def test_a_failure_is_each_trials_and_one_retry_reopens_them_all(tmp_path, parallel):
    cluster = chain(tmp_path, parallel=parallel)

    def script(task):
        return FAILED if cluster.params(task) == {"a": 2} else cluster.succeed(task)

    assert cluster.run(script) == ["done"] * 4 + ["failed"] * 4 and jobs(cluster)["prepare"] == 2
    assert cluster.sweep.outcomes[7].reason == "exit code 3"
    cluster.send("retry", [5])
    cluster.restart()
    assert cluster.run() == ["done"] * 8 and jobs(cluster) == {"prepare": 3, "fit": 4, "score": 8}


def test_it_is_cancelled_only_when_no_trial_needs_it(tmp_path):
    cluster = chain(tmp_path, 2)
    cluster.tick()
    (task,) = cluster.scheduler.tasks("queued")
    for number, state in ((0, "queued"), (1, "ended")):
        cluster.send("kill", [number])
        for _ in range(5):
            cluster.tick(3)
        assert task.status.state == state
    assert cluster.statuses() == ["pruned"] * 2
    cluster.send("retry", [1])
    cluster.restart()
    assert cluster.run() == ["pruned", "done"]


@pytest.mark.parametrize(("forced", "again"), [("prepare", (2, 4, 8)), ("fit", (0, 4, 8))])
def test_forcing_it_runs_each_once_more(tmp_path, forced, again):
    (cluster := chain(tmp_path, parallel=3)).run()
    before = jobs(cluster)
    cluster.restart([forced])
    cluster.tick()
    cluster.restart()
    assert cluster.run() == ["done"] * 8
    assert tuple((jobs(cluster) - before)[stage] for stage in before) == again


def test_a_deleted_run_is_made_again_for_new_trials_only(tmp_path):
    (cluster := chain(tmp_path, 1)).run()
    os.rename(f"{cluster.tree.shared}/prepare", tmp_path / "deleted")
    cluster.raw["search"]["trials"] = 2
    cluster.restart()
    assert cluster.run() == ["done"] * 2 and jobs(cluster) == {"prepare": 2, "fit": 2, "score": 2}


def test_a_gate_judges_a_shared_training_once_for_all_its_trials(tmp_path):
    gate = {"only_if": {"metric": "loss", "best_fraction": 0.5, "min_trials": 1}}
    cluster = chain(tmp_path, parallel=1, score=gate)

    def script(task):
        return TaskEnd("done").measuring(metrics={"loss": cluster.params(task).get("b", 0)})

    statuses = cluster.run(script)
    assert statuses[::2] == statuses[1::2] and {"done", "pruned"} == set(statuses)


def test_editing_uses_or_adding_a_stage_reruns_no_finished_trial(tmp_path):
    (cluster := chain(tmp_path, 2)).run()
    stages = cluster.raw["stages"]
    stages["prepare"]["uses"] = ["a", "x"]
    cluster.raw["stages"] = {"fetch": {"command": "fetch", "uses": []}, **stages}
    cluster.raw["search"]["trials"] = 4
    cluster.restart()
    assert "2 trial(s) began before fetch was added" in cluster.said[-1]
    assert cluster.run() == ["done"] * 4
    assert jobs(cluster) == {"fetch": 1, "prepare": 1 + 2, "fit": 1 + 2, "score": 4}


def test_a_trial_under_way_when_uses_is_edited_goes_on_with_its_own_files(tmp_path):
    cluster = chain(tmp_path, 1)
    cluster.tick()
    (task,) = cluster.scheduler.tasks("queued")
    task.start()
    task.finish(cluster.succeed(task))
    cluster.tick(5)
    cluster.raw["stages"]["prepare"]["uses"] = ["a", "x"]
    cluster.restart()
    for _ in range(3):
        cluster.tick()
    assert cluster.run() == ["done"] and list(cluster.sweep.outcomes[0].keys) == ["prepare"]
    assert [task.status.cause for task in cluster.scheduler.tasks("ended")].count("cancelled") == 1


def test_new_trials_are_said_to_reuse_the_runs_of_an_old_command(tmp_path):
    (cluster := chain(tmp_path, 2)).run()
    cluster.raw["stages"]["prepare"]["command"] = "edited"
    cluster.restart()
    assert "New trials reuse those runs too" in cluster.said[-1]


def until_running(cluster, stage):
    for _ in range(50):
        for task in cluster.scheduler.tasks("queued"):
            task.start()
        for task in cluster.scheduler.tasks("running"):
            if task.stage == stage:
                return task
            task.finish(cluster.succeed(task))
        cluster.tick(5)
    raise AssertionError(cluster.said)


def test_a_superseded_job_leaves_no_checkpoint_for_its_successor(tmp_path):
    cluster, found = chain(tmp_path, 1), []
    old = until_running(cluster, "fit")
    checkpoint = Path(old.files.folder.path, "model.ckpt")
    cluster.restart(["prepare"])

    def script(task):
        if task is old and "halt" not in task.files.kinds():
            return None
        if task is old:
            checkpoint.write_text("saved on SIGTERM, and trained on the old data")
        elif task.stage == "fit":
            found.append(checkpoint.exists())
        return cluster.succeed(task)

    assert cluster.run(script) == ["done"] and found == [False]


def test_no_job_starts_on_the_links_to_a_run_that_was_deleted_meanwhile(tmp_path):
    cluster = chain(tmp_path, 1, fit={"uses": None})
    prepare = until_running(cluster, "prepare")
    until_running(cluster, "fit")
    shutil.rmtree(prepare.files.folder.path)
    assert cluster.run() == ["done"] and jobs(cluster) == {"prepare": 2, "fit": 2, "score": 1}


def test_a_run_whose_trials_are_all_killed_is_not_delegated_again(tmp_path):
    cluster, delegated = chain(tmp_path, 8, 1, prepare={"uses": ["x"]}), []
    cluster.run()
    cluster.restart(["prepare"])

    def delegate(number, stage):
        delegated.append((number, Future()))
        return delegated[-1][1]

    cluster.engine.work.context = replace(cluster.engine.context, delegate=delegate)
    cluster.tick()
    cluster.send("kill", [0])
    delegated[0][1].set_result(True)  # its job found the trial killed, and did nothing
    for _ in range(50):
        cluster.tick(5)
    assert [number for number, _ in delegated] == [0, 1]


def test_a_retry_that_reopens_another_settings_trial_reopens_its_repeats_too(tmp_path):
    stages = {"fit": {"command": "a", "uses": ["seed"]}, "score": {"command": "b"}}
    cluster = FakeCluster(tmp_path, stages, 4, 4, {"repeats": 2}, space={"x": {"choice": [0, 1]}})
    task = until_running(cluster, "fit")
    cluster.tick(5)
    task.finish(TaskEnd("pruned", "pruned", "behind"))
    assert cluster.run(lambda task: None) == ["pruned"] * 4
    cluster.send("retry", [0])
    cluster.restart()
    assert cluster.run() == ["done"] * 4


def test_a_new_driver_does_not_ask_the_gate_again_of_a_stage_that_is_running(tmp_path):
    gate = {"only_if": {"metric": "loss", "best_fraction": 0.25, "min_trials": 1}}
    space = {"a": {"choice": [4, 3, 2, 1]}, "b": 1, "x": 0}
    cluster = chain(tmp_path, 4, 4, space, fit=gate)
    cluster.tick()
    for task in cluster.scheduler.tasks("queued"):
        task.start()
        task.finish(TaskEnd("done").measuring(metrics={"loss": cluster.params(task)["a"]}))
        cluster.tick(5)
    assert jobs(cluster)["fit"] == 4
    cluster.restart()
    assert cluster.run() == ["done"] * 4


def test_a_stage_that_stops_sharing_is_redone_without_the_shared_runs_files(tmp_path):
    cluster, found = chain(tmp_path, 1), []

    def script(task):
        out = Path(task.files.folder.path, "out")
        found.append(sorted(path.name for path in out.glob("*")))
        out.mkdir(exist_ok=True)
        (out / task.stage).touch()
        return cluster.succeed(task)

    cluster.run(script)
    del cluster.raw["stages"]["fit"]["uses"]
    cluster.restart(["fit"])
    cluster.run(script)
    assert found[3:] == found[1:3] == [["prepare"], ["fit", "prepare"]]
    assert all(path.exists() for path in tmp_path.glob("tune/trials/*/previous/**/*"))


def test_a_force_reaches_a_run_that_no_trial_builds_on_at_present(tmp_path):
    (cluster := chain(tmp_path, 1)).run()
    for uses in (["b", "x"], ["b"]):
        cluster.raw["stages"]["fit"]["uses"] = uses
        cluster.restart(["fit"])
        cluster.run()
    assert jobs(cluster) == {"prepare": 1, "fit": 3, "score": 3}


def test_a_large_folder_with_a_later_stages_name_is_one_link(tmp_path):
    stages = {"prepare": {"command": "a", "uses": []}, "train": {"command": "b"}}
    cluster = FakeCluster(tmp_path, stages, trials=1)
    data = Path(until_running(cluster, "prepare").files.folder.path, "train")
    data.mkdir()
    for number in range(600):
        (data / str(number)).touch()
    cluster.run()
    assert sum(path.is_symlink() for path in (tmp_path / "tune/trials").rglob("*")) < 10


def test_trials_that_retry_a_failed_run_by_themselves_have_logs_of_their_own(tmp_path):
    cluster, links = chain(tmp_path, 2, fit={"uses": None}), []

    def fail(task):
        Path(task.files.folder.log(task.stage, "out")).write_text("a shared run's output")
        return FAILED

    def script(task):
        links.extend(path for path in Path(task.files.folder.path).iterdir() if path.is_symlink())
        return cluster.succeed(task)

    cluster.run(fail)
    del cluster.raw["stages"]["prepare"]["uses"]
    cluster.restart()
    cluster.send("retry", [0, 1])
    cluster.restart()
    assert cluster.run(script) == ["done"] * 2 and not links


def test_a_forced_trial_that_ends_before_it_is_redone_keeps_no_link_to_the_cleared_run(tmp_path):
    cluster = chain(tmp_path, 2, parallel=1)

    def leaves_a_file_of_its_attempt(task):
        Path(task.files.folder.path, f"{task.stage}-{task.record.attempt}.ckpt").touch()
        return cluster.succeed(task)

    cluster.run(leaves_a_file_of_its_attempt)
    cluster.restart(["prepare"])
    cluster.send("kill", [0])
    assert cluster.run(leaves_a_file_of_its_attempt) == ["pruned", "done"]
    links = [path for path in (tmp_path / "tune/trials").rglob("*") if path.is_symlink()]
    assert links and [link.name for link in links if not link.exists()] == []


@pytest.mark.parametrize("has_finished", [True, False])
def test_a_shared_stage_that_takes_anothers_place_leaves_none_of_its_files(tmp_path, has_finished):
    cluster = FakeCluster(tmp_path, {"old": {"command": "1"}, "score": {"command": "2"}}, trials=1)
    cluster.tick()
    (task,) = cluster.scheduler.tasks("queued")
    task.start()
    (stale := Path(task.files.folder.path, "old.ckpt")).touch()
    task.finish(TaskEnd("done") if has_finished else FAILED)
    cluster.raw["stages"] = {"new": {"command": "3", "uses": []}, "score": {"command": "2"}}
    cluster.restart(["new"])
    assert cluster.run() == ["done"]
    assert not stale.exists() and list(stale.parent.glob("previous/*/old.ckpt"))


def test_a_stage_that_is_put_back_does_not_count_as_done_without_its_files(tmp_path):
    stages = {"old": {"command": "1"}, "score": {"command": "2"}}
    cluster = FakeCluster(tmp_path, stages, trials=1)
    cluster.tick()
    (task,) = cluster.scheduler.tasks("queued")
    task.start()
    task.finish(TaskEnd("done"))
    cluster.raw["stages"] = {"new": {"command": "3", "uses": []}, "score": stages["score"]}
    cluster.restart(["new"])
    assert cluster.run(lambda task: FAILED) == ["failed"]
    cluster.raw["stages"] = stages
    with pytest.raises(SnaketuneError, match="--forcerun old"):
        cluster.restart()


def test_nor_does_one_whose_files_were_moved_aside_as_its_trial_was_pruned(tmp_path):
    with_new = {"new": {"command": "3", "uses": []}, "score": {"command": "2"}}
    with_old = {"old": {"command": "1"}, "score": with_new["score"]}
    cluster = FakeCluster(tmp_path, with_new, trials=1)
    cluster.run()
    cluster.raw["stages"] = with_old
    cluster.restart(["old"])
    cluster.run()
    cluster.raw["stages"] = with_new
    cluster.restart(["new"])
    cluster.send("kill", [0])
    assert cluster.run() == ["pruned"]
    cluster.raw["stages"] = with_old
    cluster.send("retry", [0])
    with pytest.raises(SnaketuneError, match="--forcerun old"):
        cluster.restart()
