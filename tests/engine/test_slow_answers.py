"""The engine does what a scheduler's answer calls for, however late that comes."""

from support.fake_cluster import FakeCluster

from snaketune.model.ends import TaskEnd


def test_the_last_trials_on_a_bad_node_run_again_after_a_late_answer(tmp_path, monkeypatch):
    cluster = FakeCluster(tmp_path, trials=12, parallel=1)
    cluster.scheduler.nodes = ["good", "bad"]
    tracker = cluster.engine.context.tracker
    can_avoid, asked_at = tracker.can_avoid, {}

    def late(needs):
        is_last = len(cluster.sweep.outcomes) == 12 and cluster.sweep.node_health.set_aside
        now = cluster.clock.elapsed()
        if is_last and now - asked_at.setdefault("first", now) < 50:
            return None
        return can_avoid(needs) and bool(is_last)

    def host(task):
        is_unlucky = (
            cluster.params(task)["x"] in (8, 9, 10) and "bad" not in task.job.resources.avoid
        )
        return "bad" if is_unlucky else "good"

    def script(task):
        if task.host == "bad":
            return TaskEnd("failed", "exit code", "exit code 1")
        return cluster.succeed(task) if cluster.clock.now() - task.started > 100 else None

    monkeypatch.setattr(tracker, "can_avoid", late)
    assert cluster.run(script, host) == ["done"] * 12 and asked_at


def test_a_late_warning_of_a_long_wait_is_given_once(tmp_path, monkeypatch):
    cluster = FakeCluster(tmp_path, trials=1)

    def why_pending(needs):
        return "no slot matches" if cluster.clock.elapsed() > 50 else None

    monkeypatch.setattr(cluster.engine.context.tracker, "why_pending", why_pending)
    for _ in range(20):
        cluster.tick(5)
    assert cluster.said.count("Warning: the jobs of train will wait, since no slot matches.") == 1
