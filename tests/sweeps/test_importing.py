"""Trials from tables, and from other sweeps' trees."""

import shutil
from pathlib import Path

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage
from support.fake_cluster import FakeCluster

from snaketune.config.load import from_mapping, load
from snaketune.errors import SnaketuneError
from snaketune.model.ends import TaskEnd
from snaketune.report.optuna_journal import write_journal
from snaketune.report.table import columns_and_rows, csv_text
from snaketune.sweeps.importing import import_trials

STAGES = {"train": {"command": "true"}, "metric": {"command": "true"}}
SHARING = {"prepare": {"command": "true", "uses": []}, "fit": {"command": "true"}}


@pytest.fixture
def old(tmp_path):
    """Done, failed, pruned and still running. Each has left a results file with a fine loss."""
    cluster = FakeCluster(tmp_path / "old", STAGES, parallel=4)
    ends = {
        1: TaskEnd("failed", "exit code", "exit code 3"),
        2: TaskEnd("pruned", "pruned", "slow"),
    }

    def script(task):
        x = cluster.params(task)["x"]
        if task.stage == "train":
            return ends[x] if x == 2 else cluster.succeed(task)
        return None if x == 3 else ends.get(x) or cluster.succeed(task)

    with pytest.raises(AssertionError, match="does not end"):
        cluster.run(script, rounds=30)
    for x, outcome in cluster.sweep.outcomes.items():
        (tmp_path / "old/tune/trials" / outcome.draw.hash / "results.json").write_text(
            f'{{"loss": {-x}}}'
        )
    return cluster


def import_into(cluster, source):
    import_trials(source, from_mapping(cluster.raw), cluster.said.append)
    cluster.restart()
    return {o.draw.params["x"]: o for o in cluster.sweep.outcomes.values()}


def test_trials_of_a_tree_keep_their_status(old, tmp_path):
    new = FakeCluster(tmp_path / "new", STAGES)
    found = import_into(new, tmp_path / "old")
    assert [found[x].status for x in range(4)] == ["done", "failed", "pruned", "pending"]
    assert (found[1].stage, found[1].reason, found[2].reason) == ("metric", "exit code 3", "slow")
    assert sorted(new.run()) == ["done", "done", "failed", "pruned"]
    assert [task.stage for task in new.scheduler.tasks("ended")] == ["metric"]
    assert new.tuner.ranking.best.params == {"x": 0}


def test_rows_of_a_table_become_history_and_do_not_run(old, tmp_path):
    table = tmp_path / "trials.csv"
    table.write_text(csv_text(*columns_and_rows(old.sweep.fresh_view())))
    new = FakeCluster(tmp_path / "new", STAGES, trials=5)
    found = import_into(new, table)
    assert [found[x].metrics for x in range(3)] == [{"loss": 0}, {}, {}]
    assert (found[1].stage, found[1].reason) == ("metric", "exit code 3")
    assert found[0].draw.hash == old.sweep.outcomes[0].draw.hash
    assert "1 row(s) that have not ended" in new.said[-1]
    assert new.run() == ["done", "failed", "pruned", "done", "done"]
    assert {new.params(task)["x"] for task in new.scheduler.tasks("ended")} == {3, 4}
    assert len(import_into(new, table)) == 5 and "3 row(s) that repeat" in new.said[-2]


def test_a_table_with_a_bad_row_changes_nothing(project, monkeypatch):
    monkeypatch.chdir(project.configure().path)
    with pytest.raises(SnaketuneError, match="line 3"):
        import_trials(project.write("old.csv", "x,loss\n1,2\n2,low\n"), load([]), print)
    assert not (project / "tune").exists()


def run_with_a_shared_table(folder):
    old = FakeCluster(folder, SHARING, trials=2)

    def script(task):
        if task.stage == "prepare":
            Path(task.files.folder.path, "table").write_text("rows")
            return TaskEnd("done").measuring(metrics={"rows": 5})
        return old.succeed(task)

    old.run(script)
    for results in Path(old.tree.trials).glob("*/results.json"):
        results.write_text('{"loss": 1}')


def test_a_tree_with_a_shared_stage_is_imported_with_its_files(tmp_path):
    run_with_a_shared_table(tmp_path / "old")
    found = import_into(new := FakeCluster(tmp_path / "new", SHARING, trials=2), tmp_path / "old")
    shutil.rmtree(tmp_path / "old")
    assert [path.read_text() for path in Path(new.tree.trials).glob("*/table")] == ["rows"] * 2
    assert found[0].metrics["rows"] == 5 and found[0].passed == 2
    new.run()
    assert not new.scheduler.jobs


def test_no_stage_of_an_imported_trial_runs_without_its_deleted_shared_run(tmp_path):
    run_with_a_shared_table(tmp_path / "old")
    shutil.rmtree(tmp_path / "old/tune/shared")
    new = FakeCluster(tmp_path / "new", SHARING, trials=2)
    import_into(new, tmp_path / "old")
    assert new.run() == ["done"] * 2 and not new.scheduler.jobs
    with pytest.raises(SnaketuneError, match=r"shared run of prepare.*--forcerun prepare"):
        new.restart(["fit"])
    new.restart(["prepare"])
    assert new.run() == ["done"] * 2
    assert [task.stage for task in new.scheduler.tasks("ended")] == ["prepare", "fit", "fit"]


def test_rows_are_done_in_a_chain_with_a_shared_stage(tmp_path):
    (tmp_path / "old.csv").write_text("x,loss\n0,0.5\n")
    import_into(new := FakeCluster(tmp_path, SHARING, trials=2), tmp_path / "old.csv")
    new.run(lambda task: TaskEnd("done").measuring(metrics={"loss": 1}))
    assert new.statuses() == ["done"] * 2 and len(new.scheduler.jobs) == 2
    with pytest.raises(SnaketuneError, match="imported from a table"):
        new.restart(["fit"])


def test_an_import_does_not_take_over_another_sweeps_tree(old, tmp_path):
    (tmp_path / "a.csv").write_text("x,loss\n9,1\n")
    other = {**old.raw, "name": "other", "stages": {"train": {"command": "else"}}}
    with pytest.raises(SnaketuneError, match="another sweep"):
        import_trials(tmp_path / "a.csv", from_mapping(other), print)
    assert len(old.tree.scan().draws) == 4


CONFIRMING = {"trials": 2, "confirm": {"top": 1, "repeats": 2}}


def table_of(cluster):
    path = cluster.folder / "trials.csv"
    path.write_text(csv_text(*columns_and_rows(cluster.sweep.fresh_view())))
    return path


@pytest.mark.parametrize("kind", ["ours", "optuna"])
def test_a_baseline_from_a_table_still_comes_on_top_of_the_search(tmp_path, kind):
    keys = {"trials": 2, "baseline": {"x": 50}}
    old = FakeCluster(tmp_path / "old", **keys)
    old.run()
    table = table_of(old)
    if kind == "optuna":
        write_journal(old.sweep.fresh_view(), tmp_path / "study.log")
        storage = JournalStorage(JournalFileBackend(str(tmp_path / "study.log")))
        optuna.load_study(study_name=None, storage=storage).trials_dataframe().to_csv(table)
    new = FakeCluster(tmp_path / "new", **keys | {"trials": 3})
    import_into(new, table)
    assert new.run() == ["done"] * 4
    assert [new.params(task)["x"] for task in new.scheduler.tasks("ended")] == [2]


def test_a_dotted_seed_comes_back_from_a_table_as_the_seed(tmp_path):
    keys = CONFIRMING | {"search": {"seed_param": "trainer.seed"}}
    old = FakeCluster(tmp_path / "old", **keys)
    old.run()
    new = FakeCluster(tmp_path / "new", **keys)
    import_into(new, table_of(old))
    assert new.run() == ["done"] * 4 and not new.scheduler.jobs
    assert not any("outside the space" in line for line in new.said)


def test_a_dotted_seed_keeps_its_repeats_together_in_a_sweep_without_repeats(tmp_path):
    search = {"seed_param": "trainer.seed"}
    old = FakeCluster(tmp_path / "old", trials=2, search=search | {"repeats": 2})
    old.run()
    new = FakeCluster(tmp_path / "new", trials=2, search=search)
    import_into(new, table_of(old))
    new.run()
    assert [len(setting.trials) for setting in new.tuner.ranking.settings] == [2]


def test_a_confirm_run_and_a_search_trial_with_its_seed_are_both_imported(tmp_path):
    old = FakeCluster(tmp_path / "old", **CONFIRMING)
    old.run()
    old.raw["search"] |= {"repeats": [1001, 7], "trials": 4}
    old.restart()
    old.run()
    new = FakeCluster(tmp_path / "new", search=old.raw["search"], **CONFIRMING)
    import_into(new, table_of(old))

    def hashes(cluster):
        return {outcome.draw.hash for outcome in cluster.sweep.outcomes.values()}

    assert hashes(new) == hashes(old)
