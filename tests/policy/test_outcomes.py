"""Metrics fold in the order of the stages, so an earlier value never hides a later one."""

import math
from pathlib import Path

import pytest
from support.fake_cluster import FakeCluster

from snaketune.config.load import from_mapping
from snaketune.model.ends import TaskEnd
from snaketune.readers.metrics import as_values
from snaketune.sweeps.importing import import_trials

STAGES = {name: {"command": "true"} for name in ("first", "second", "third")}


def swept(folder, *results, **config):
    cluster = FakeCluster(folder, STAGES, trials=1, **config)
    by_stage = dict(zip(STAGES, map(as_values, results), strict=True))
    cluster.run(lambda task: TaskEnd("done").measuring(**by_stage[task.stage]._asdict()))
    return cluster


@pytest.mark.parametrize(
    ("later", "reason"),
    [
        (math.nan, "non-finite objective: 'loss' is nan"),
        (-math.inf, "non-finite objective: 'loss' is -inf"),
        (None, "the objective 'loss' is null"),
    ],
)
def test_a_later_unusable_objective_fails_the_trial(tmp_path, later, reason):
    outcome = swept(tmp_path, {"loss": 0.5}, {"loss": later}, {"size": 3}).sweep.outcomes[0]
    assert (outcome.status, outcome.reason, outcome.metrics) == ("failed", reason, {"size": 3})


def test_so_does_a_constraint(tmp_path):
    constraints = [{"metric": "size", "below": 5}]
    cluster = swept(tmp_path, {"size": 1}, {"size": math.inf}, {"loss": 1}, constraints=constraints)
    assert cluster.sweep.outcomes[0].reason == "non-finite constraint: 'size' is inf"


def test_a_later_number_replaces_an_earlier_nan(tmp_path):
    outcome = swept(tmp_path, {"loss": math.nan}, {"loss": 0.5}, {"size": 3}).sweep.outcomes[0]
    assert (outcome.status, outcome.metrics) == ("done", {"loss": 0.5, "size": 3})


def test_an_import_keeps_the_nan(tmp_path):
    swept(tmp_path / "old", {"loss": 0.5}, {"loss": math.nan}, {"size": 3})
    new = FakeCluster(tmp_path / "new", STAGES, trials=1)
    import_trials(tmp_path / "old", from_mapping(new.raw), new.said.append)
    new.restart()
    assert new.sweep.outcomes[0].cause == "non-finite objective"


@pytest.mark.parametrize(("last", "status"), [({"size": 3}, "failed"), ({"loss": 1}, "done")])
def test_a_repair_does_not_bring_an_earlier_value_back(tmp_path, last, status):
    cluster = swept(tmp_path, {"loss": 0.5}, {"loss": math.nan}, last)
    (path,) = Path(cluster.tree.trials).glob("*/records/second.1.end.json")
    path.write_text("")
    cluster.restart()
    outcome = cluster.sweep.outcomes[0]
    assert outcome.status == status
    assert ("--forcerun second" in outcome.reason) == (status == "failed")
