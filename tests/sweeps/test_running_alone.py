"""A trial that runs a shared stage by itself shows it more than its `uses`, so the user is told."""

import re

import pytest
from support.fake_cluster import FakeCluster

from snaketune.model.ends import TaskEnd

FAILED = TaskEnd("failed", "exit code", "exit code 1")
STAGE = {"command": "true"}
SHARED = {**STAGE, "uses": []}
PLAIN = {"prepare": SHARED, "train": SHARED, "score": STAGE}
AUGMENTED = {"prepare": SHARED, "augment": SHARED, "train": SHARED, "score": STAGE}


def finished(folder, stages):
    cluster = FakeCluster(folder, dict(stages), trials=2)
    cluster.run()
    return cluster


def told(cluster):
    """Return the count, the stage that runs alone and the stage to force, of each warning."""
    pattern = r"(\d+) trial\(s\) run (\w+) by themselves.*--forcerun (\w+)"
    return re.findall(pattern, "\n".join(cluster.said))


def told_in_a_run(cluster, stages, forced=()):
    cluster.raw["stages"] = dict(stages)
    cluster.said.clear()
    cluster.restart(forced)
    assert cluster.run() == ["done"] * 2
    return told(cluster)


@pytest.mark.parametrize(
    ("before", "after", "to_force"),
    [
        (PLAIN, AUGMENTED, "augment"),
        (AUGMENTED, {"augment": SHARED, "train": SHARED, "score": STAGE}, "augment"),
        (PLAIN, PLAIN | {"prepare": {**STAGE, "uses": ["x"]}}, "prepare"),
    ],
    ids=["inserted", "removed", "other uses"],
)
def test_it_is_said_until_the_advice_is_taken(tmp_path, before, after, to_force):
    cluster = finished(tmp_path, before)
    assert told_in_a_run(cluster, after) == []
    assert told_in_a_run(cluster, after, ["train"]) == [("2", "train", to_force)]
    assert told_in_a_run(cluster, after, ["score"]) == [("2", "train", to_force)]
    assert told_in_a_run(cluster, after, [to_force]) == told_in_a_run(cluster, after) == []


def test_it_is_still_said_once_the_edit_is_undone(tmp_path):
    cluster = finished(tmp_path, PLAIN)
    told_in_a_run(cluster, AUGMENTED, ["train"])
    assert told_in_a_run(cluster, PLAIN) == [("2", "train", "train")]
    assert told_in_a_run(cluster, PLAIN, ["train"]) == told_in_a_run(cluster, PLAIN) == []


def test_it_is_said_before_a_retried_trial_gets_there(tmp_path):
    cluster = FakeCluster(tmp_path, dict(PLAIN), trials=2)
    cluster.run(lambda task: FAILED if task.stage == "train" else cluster.succeed(task))
    cluster.raw["stages"] = dict(AUGMENTED)
    cluster.restart()
    assert told(cluster) == []
    cluster.send("retry", [0, 1])
    assert cluster.run() == ["done"] * 2
    assert told(cluster) == [("2", "train", "augment")]


def test_a_stage_that_gains_uses_has_one_warning(tmp_path):
    cluster = finished(tmp_path, PLAIN | {"train": STAGE})
    assert told_in_a_run(cluster, PLAIN) == []
    (warning,) = [line for line in cluster.said if line.startswith("Warning")]
    assert "'--forcerun train'" in warning
