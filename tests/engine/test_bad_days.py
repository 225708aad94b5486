"""A trial fails only for its own faults, and general trouble stops the sweep early."""

import errno
import os
import time
from collections import Counter

import pytest
from support.fake_cluster import FakeCluster

from snaketune.errors import SnaketuneError
from snaketune.model.ends import TaskEnd
from snaketune.model.records import DISK_FULL
from snaketune.report import console
from snaketune.store import records
from snaketune.sweeps.view import View

FAILED = TaskEnd("failed", "exit code", "exit code 1")


def first_free(cluster, nodes=("bad", "n1", "n2", "n3")):
    cluster.scheduler.nodes = nodes

    def pick(task):
        busy = {other.host for other in cluster.scheduler.tasks("running")}
        allowed = [node for node in nodes if node not in task.job.resources.avoid]
        return next((node for node in allowed if node not in busy), allowed[0])

    return pick


@pytest.mark.parametrize("parallel", [1, 4])
def test_a_node_that_fails_every_job_at_once_costs_no_trial(tmp_path, parallel):
    cluster = FakeCluster(tmp_path, trials=60, parallel=parallel)

    def script(task):
        is_over = cluster.clock.now() - task.started > 100
        return FAILED if task.host == "bad" else cluster.succeed(task) if is_over else None

    assert cluster.run(script, first_free(cluster)) == ["done"] * 60
    assert list(cluster.tree.notices().set_aside) == ["bad"]
    assert Counter(task.host for task in cluster.scheduler.tasks("ended"))["bad"] == 3


def test_settings_that_fail_anywhere_stay_failed_and_cost_no_node(tmp_path):
    cluster = FakeCluster(tmp_path, trials=80, parallel=2, search={"algorithm": "random"})

    def script(task):
        return FAILED if cluster.params(task)["x"] < 45_000 else cluster.succeed(task)

    statuses = cluster.run(script, first_free(cluster, ("a", "b")))
    own_fault = [o.draw.params["x"] < 45_000 for o in cluster.sweep.outcomes.values()]
    assert [status == "failed" for status in statuses] == own_fault and len(statuses) == 80
    assert not cluster.sweep.node_health.set_aside


@pytest.mark.parametrize(("limit", "most"), [("auto", 23), (3, 16), (0, 200)])
def test_a_script_broken_in_mid_sweep_stops_the_drawing(tmp_path, limit, most):
    cluster = FakeCluster(tmp_path, None, 200, 4, {"max_failure_streak": limit})

    def script(task):
        return FAILED if cluster.params(task)["x"] >= 9 else cluster.succeed(task)

    statuses = cluster.run(script, first_free(cluster))
    assert statuses[:9] == ["done"] * 9 and most - 4 <= len(statuses) <= most
    assert not cluster.sweep.node_health.set_aside
    if limit:
        with pytest.raises(SnaketuneError, match="in a row have failed"):
            console.require_success(cluster.sweep)
        cluster.restart()
        assert cluster.run() == statuses
        cluster.send("retry", trials=range(9, len(statuses)))
        cluster.restart()
        assert cluster.run() == ["done"] * 200


def test_a_sweep_in_which_most_settings_fail_is_not_taken_for_broken(tmp_path):
    search = {"algorithm": "random", "max_initial_failures": 0}
    cluster = FakeCluster(tmp_path, None, 200, 8, search)

    def script(task):
        return FAILED if cluster.params(task)["x"] < 75_000 else cluster.succeed(task)

    assert len(cluster.run(script)) == 200


def test_a_full_disk_on_one_node_costs_time_and_on_all_stops_the_sweep(tmp_path):
    full, cluster = TaskEnd("interrupted", DISK_FULL, "the disk is full"), FakeCluster(tmp_path)
    place = first_free(cluster)
    assert (
        cluster.run(lambda t: full if t.host == "bad" else cluster.succeed(t), place)
        == ["done"] * 4
    )
    cluster.raw["search"]["trials"] = 8
    cluster.restart()
    with pytest.raises(SnaketuneError, match="the disk is full"):
        cluster.run(lambda _: full, place)
    assert "failed" not in cluster.statuses()


@pytest.mark.parametrize("jump", [3600, -3600])
def test_a_clock_that_jumps_times_nothing_out(tmp_path, jump):
    cluster = FakeCluster(tmp_path, {"train": {"command": "true", "queue_timeout": "10m"}})
    cluster.tick()
    cluster.clock.offset = jump
    cluster.tick(60)
    cluster.restart()
    cluster.tick(60)
    assert cluster.run() == ["done"] * 4
    assert all(
        s.ended >= s.started >= s.submitted
        for o in cluster.sweep.outcomes.values()
        for s in o.spans
    )


def test_an_outage_of_the_file_system_cancels_nothing(tmp_path, monkeypatch):
    cluster = FakeCluster(tmp_path)
    cluster.tick()
    for task in (first := cluster.scheduler.tasks("queued")):
        task.start()

    def away(*_, **__):
        raise OSError(errno.ESTALE, "Stale file handle")

    with monkeypatch.context() as patch:
        for name in ("listdir", "stat", "link", "replace"):
            patch.setattr(os, name, away)
        for _ in range(20):
            cluster.tick(100)
    assert cluster.scheduler.tasks("running") == first and "Stale file handle" in cluster.said[-1]
    assert cluster.run() == ["done"] * 4 and len(cluster.scheduler.jobs) == 4


def test_a_forced_redo_that_is_killed_half_way_is_finished_by_the_next_run(tmp_path, monkeypatch):
    stages = {"train": {"command": "true"}, "metric": {"command": "true"}}
    (cluster := FakeCluster(tmp_path, stages)).run()
    write, redone = records.write, []

    def die_at_the_third(path, record, **options):
        redone.extend([path] * (getattr(record, "outcome", "") == "redo"))
        if len(redone) == 3:
            raise KeyboardInterrupt
        return write(path, record, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(records, "write", die_at_the_third)
        cluster.restart(["metric"])
    cluster.restart()
    cluster.run(lambda _: TaskEnd("done").measuring(metrics={"loss": -1}))
    assert [o.metrics["loss"] for o in cluster.sweep.outcomes.values()] == [-1] * 4
    cluster.restart()
    cluster.run()
    assert len(cluster.scheduler.jobs) == 4 * 3


def test_status_asks_one_thing_of_each_ended_trial_and_sees_a_change(tmp_path, monkeypatch):
    (cluster := FakeCluster(tmp_path, trials=50)).run(
        lambda t: FAILED if cluster.params(t)["x"] == 7 else cluster.succeed(t)
    )
    calls = []
    with monkeypatch.context() as patch:
        for module, name in ((os, "listdir"), (os, "stat"), (records, "_contents")):
            real = getattr(module, name)
            patch.setattr(module, name, lambda *a, real=real, **k: calls.append(a) or real(*a, **k))
        view = View.read(cluster.sweep.config, cluster.raw, cluster.tree)
    assert list(view.outcomes) == list(cluster.sweep.outcomes.values()) and len(calls) < 60
    view.trial(view.outcomes[7]).reopen("train", "retry", 0)
    assert View.read(view.config, cluster.raw, cluster.tree).outcomes[7].status == "pending"


def test_a_tick_does_not_wait_out_a_failing_file_system(tmp_path, monkeypatch):
    cluster, slept = FakeCluster(tmp_path, trials=20, parallel=20), []
    cluster.tick()

    def away(*_, **__):
        raise OSError(errno.EIO, "Input/output error")

    def sleep(seconds):
        slept.append(seconds)
        assert not seconds

    with monkeypatch.context() as patch:
        patch.setattr(records, "patience", 20.0)  # as the driver sets it
        patch.setattr(time, "sleep", sleep)
        patch.setattr(os, "listdir", away)
        cluster.tick(100)
    assert len(slept) >= 20 and cluster.run() == ["done"] * 20


def test_a_tick_leaves_the_rest_for_the_next_when_each_call_is_slow(tmp_path, monkeypatch):
    cluster, listdir = FakeCluster(tmp_path, trials=50, parallel=50), os.listdir
    cluster.tick()

    def slow(path):
        cluster.clock.seconds += 0.5
        return listdir(path)

    cluster.clock.seconds += 100
    began = cluster.clock.seconds
    with monkeypatch.context() as patch:
        patch.setattr(os, "listdir", slow)
        cluster.engine.tick()
    assert 1 < cluster.clock.seconds - began < 5


@pytest.mark.parametrize("state", ["queued", "running"])
def test_the_time_budget_counts_the_jobs_that_a_new_driver_adopts(tmp_path, state):
    cluster = FakeCluster(tmp_path, trials=22, search={"stop": {"time": "1h"}})
    cluster.tick()
    cluster.clock.seconds += 7200
    for task in cluster.scheduler.tasks("queued") if state == "running" else ():
        task.start()
    cluster.restart()
    assert cluster.run() == ["done"] * 2
