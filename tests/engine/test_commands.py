"""kill, retry, pause, add and set, as the engine takes them."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.fake_cluster import FakeCluster

from snaketune.model.records import Request
from snaketune.store.tree import Tree


def settle(cluster, ticks=10):
    for _ in range(ticks):
        cluster.tick(4)


def test_a_killed_trial_is_pruned_whether_queued_or_running_and_can_be_retried(tmp_path):
    cluster = FakeCluster(tmp_path)
    cluster.tick()
    cluster.scheduler.tasks("queued")[0].start()
    number = cluster.send("kill", trials=[0, 1])
    cluster.restart()  # before it has taken effect
    settle(cluster, 20)
    assert cluster.statuses()[:2] == ["pruned"] * 2
    assert "Killed trial 1 in train" in cluster.tree.requests.answer_to(number)
    cluster.send("retry", trials=[0])
    assert cluster.run() == ["done", "pruned", "done", "done"]
    cluster.restart()
    assert cluster.run() == ["done", "pruned", "done", "done"]


def test_a_damaged_request_is_named_once_by_each_driver(tmp_path):
    cluster = FakeCluster(tmp_path)
    path = Path(cluster.tree.requests.folder, "1.json")
    path.parent.mkdir(exist_ok=True)
    path.write_text('{"kind": "pau')
    settle(cluster)
    cluster.send("kill", trials=[0])
    settle(cluster, 20)
    assert sum(f"{path} is damaged" in line for line in cluster.said) == 1
    assert cluster.statuses()[0] == "pruned"
    cluster.restart()
    assert sum(f"{path} is damaged" in line for line in cluster.said) == 2


def test_a_damaged_answer_is_named(tmp_path):
    requests = Tree(tmp_path).requests
    number = requests.send(Request("pause"))
    path = Path(requests.folder, f"{number}.answer.json")
    path.touch()
    assert f"{path} is damaged" in requests.answer_to(number)


def test_a_trial_killed_just_as_a_stage_ends_starts_no_other(tmp_path):
    cluster = FakeCluster(tmp_path, {"train": {"command": "a"}, "metric": {"command": "b"}}, 1)
    cluster.tick()
    (task,) = cluster.scheduler.tasks("queued")
    task.start()
    task.finish(cluster.succeed(task))
    cluster.send("kill", trials=[0])
    assert cluster.run() == ["pruned"] and len(cluster.scheduler.jobs) == 1


def test_a_pause_holds_across_a_restart_and_lets_trials_in_flight_end(tmp_path):
    cluster = FakeCluster(tmp_path)
    cluster.tick()
    cluster.send("pause")
    for task in cluster.scheduler.tasks("queued"):
        task.start()
        task.finish(cluster.succeed(task))
    cluster.restart()
    settle(cluster)
    assert cluster.statuses() == ["done"] * 2 and not cluster.engine.is_idle
    cluster.send("unpause")
    assert cluster.run() == ["done"] * 4


def test_an_added_setting_runs_next_once_and_on_top(tmp_path):
    space = {"x": {"randint": [0, 999]}, "y": {"choice": ["a", "b"]}}
    cluster = FakeCluster(tmp_path, None, 4, 1, {"stop": {"target": 0}}, space=space)
    cluster.tick()
    for _ in range(3):
        cluster.send("add", values={"x": 500})
    assert len(cluster.run()) == 3 and any("is dropped" in line for line in cluster.said)
    drawn = [outcome.draw.params for outcome in cluster.sweep.outcomes.values()]
    assert sorted((own["x"], own["y"]) for own in drawn[1:]) == [(500, "a"), (500, "b")]
    del cluster.raw["search"]["stop"]
    cluster.restart()
    assert len(cluster.run()) == 4 + 2


def test_set_holds_until_the_configs_own_value_changes(tmp_path):
    cluster = FakeCluster(tmp_path, trials=2)
    cluster.tick()
    cluster.send("set", values={"trials": 9, "parallel": 5}, bases={"trials": [2], "parallel": [2]})
    assert len(cluster.scheduler.tasks("queued")) == 5
    cluster.restart()
    assert len(cluster.run()) == 9
    for own in (10, 2):  # going back to the old value does not bring the command back
        cluster.raw["search"]["trials"] = own
        cluster.restart()
        assert (cluster.sweep.config.search.trials, cluster.engine.work.slots) == (own, 5)


def test_commands_given_at_once_are_all_kept(tmp_path):
    def send(x):
        return Tree(tmp_path).requests.send(Request("add", values={"x": x}))

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(send, range(40))) == list(range(1, 41))
    (requests := Tree(tmp_path).requests).refresh()
    assert sorted(request.values["x"] for request in requests.all.values()) == list(range(40))


def test_a_kill_and_its_retry_open_no_gate(tmp_path):
    gate = {"metric": "loss", "below": 0.5}
    stages = {"fit": {"command": "a"}, "score": {"command": "b", "only_if": gate}}
    cluster = FakeCluster(tmp_path, stages, trials=2)
    cluster.tick()
    cluster.send("kill", [1])
    cluster.run()
    cluster.send("retry", [1])
    cluster.restart()
    assert cluster.run() == ["done", "pruned"] and cluster.sweep.outcomes[1].cause == "gate"


def test_a_pause_does_not_hold_a_sweep_that_has_reached_its_target(tmp_path):
    cluster = FakeCluster(tmp_path, parallel=1, search={"stop": {"target": 0}})
    cluster.tick()
    cluster.send("pause")
    assert cluster.run(rounds=100) == ["done"]


def test_a_force_that_takes_the_target_away_draws_on_under_a_gpu_budget(tmp_path):
    cluster = FakeCluster(tmp_path, None, 3, 1, {"stop": {"target": 0, "gpu_hours": 99}})
    assert cluster.run() == ["done"]
    cluster.restart(["train"])
    assert cluster.sweep.expected == 3
