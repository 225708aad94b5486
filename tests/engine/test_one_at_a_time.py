"""A job that may read its numbers from the project gets no company when `parallel` is raised."""

import pytest
from support.fake_cluster import FakeCluster


@pytest.mark.parametrize(
    ("cwd", "is_in_the_project", "in_flight"),
    [("project", False, 1), ("trial", True, 1), ("trial", False, 2)],
)
def test_an_edit_starts_no_trial_beside_such_a_job(
    tmp_path, monkeypatch, cwd, is_in_the_project, in_flight
):
    monkeypatch.chdir(tmp_path)
    if is_in_the_project:
        (tmp_path / "metrics.csv").write_text("loss\n1\n")
    train = {"command": "1", "cwd": cwd, "results": {"csv": "metrics.csv"}}
    cluster = FakeCluster(tmp_path, {"train": train}, trials=2, parallel=1)
    cluster.tick()
    cluster.raw["search"]["parallel"] = 2
    cluster.restart()
    for _ in range(3):
        cluster.tick()
    assert len(cluster.scheduler.jobs) == in_flight
