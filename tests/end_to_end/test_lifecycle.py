"""retry, archive, import, snapshots, and sweeps whose config has changed."""

import json
import pickle
import shutil

from support.project import ALONE, BLOCK, FLOW, METRIC, REPO, RESULT, TRAIN, Project

import snaketune


def test_retry_reopens_at_the_stage_that_failed(project):
    flow = f"[ -e mended ] || [ {{number}}$(basename {{input}}) != 12.json ] || exit 4; {FLOW}"
    project.configure(TRAIN, flow, METRIC).run()
    assert project.rows()[1]["failed_stage"] == "flows"
    assert "1 of 3 flows failed, and 0 may. 2.json: exit code 4" in project.rows()[1]["reason"]
    (project / "mended").touch()
    (project / "ran").unlink()
    project.run()
    assert project.ran() == []
    assert "is done" in project.snaketune("retry", "0", code=1)
    assert "no trial '7'" in project.snaketune("retry", "7", code=1)
    project.snaketune("retry", project.trial(1).name[:8])
    project.run()
    assert project.ran() == ["flow 1 2.json", "metric 1"]


def test_archive_never_overwrites(project):
    project.configure(ALONE, trials=1)
    for round_ in "ab":
        project.run()
        name = project.trial(0).name
        (project.trial(0) / "mark").write_text(round_)
        project.snaketune("archive")
    assert [(project / f"tune/old/{n}/mark").read_text() for n in (name, f"{name}-2")] == ["a", "b"]
    assert not list(project.path.glob("tune/trials/*"))


def test_an_imported_tree_becomes_history(project):
    for name, x in (("finished", 0.0), ("trained", 1), ("outside", 5000), ("drawn", 2)):
        project.write(f"old/trials/{name}/params.json", json.dumps({"x": x, "hash": name}))
    project.write("old/trials/broken/params.json", "{")
    for name in ("finished", "trained", "outside"):
        project.write(f"old/trials/{name}/training_done", "")
    for name in ("finished", "outside"):
        (project / f"old/trials/{name}/results.pkl").write_bytes(pickle.dumps({"loss": -1.0}))
    for name in ("1.json", "2.json", "results/1.json"):
        project.write(f"old/trials/trained/flows/{name}", "{}")
    output = project.configure(trials=5).snaketune("import", "old")
    assert "Imported 4" in output and "broken/params.json" in output and "outside the" in output
    assert "Imported 0" in project.snaketune("import", "old")
    assert "1 earlier setting(s) do not fit" in project.run()
    rows = {row["hash"]: row for row in project.rows()}
    assert {row["status"] for row in rows.values()} == {"done"}
    assert sorted(float(row["config.x"]) for row in rows.values()) == [0, 1, 2, 3, 5000]
    trained = rows["trained"]["number"]
    own = [
        line for line in project.ran() if line.split()[1] in (trained, rows["finished"]["number"])
    ]
    assert own == [f"flow {trained} 2.json", f"metric {trained}"]


def test_a_tree_in_place_is_pointed_out_and_adopted(project):
    project.write("tune/trials/theirs/params.json", '{"x": 0}')
    project.write("tune/trials/theirs/results.json", '{"loss": -1}')
    assert "snaketune import tune" in project.configure(ALONE).run(code=1)
    project.snaketune("import", "tune")
    project.run()
    assert project.ran() == ["train 1"] and project.best()["hash"] == "theirs"


def test_a_snapshot_keeps_edits_out_of_a_running_sweep(project):
    project.write("src/value", "old")
    project.write("data/table", "shared")
    command = f"cat src/value data/table > {{trial_dir}}/saw; (cd data/..; cd -P data/..; {BLOCK})"
    project.configure(f"{command}; {RESULT}", search={"parallel": 1}, snapshot={"paths": ["src"]})
    driver = project.start()
    project.wait_for("started.0")
    project.write("src/value", "new")
    (project / "go").touch()
    project.finish(driver)
    project.run("--config", "search={trials: 3}")
    saw = [(project.trial(number) / "saw").read_text() for number in range(3)]
    assert saw == ["oldshared", "oldshared", "newshared"]


def test_a_new_objective_ranks_old_trials_again(project):
    command = """echo '{"loss": {params.x}, "size{number}": 1}' > {trial_dir}/results.json"""
    project.configure(command).run()
    output = project.run("--config", "objective={mode: max}")
    assert "2 finished trial(s) are ranked" in output and project.best()["number"] == 1
    assert "1 lack it" in project.run("--config", "objective={metric: size0}")
    assert project.statuses() == ["done", "failed"]
    project.run()
    assert project.statuses() == ["done", "done"]


def test_a_tree_of_format_1_opens_whole(project):
    """tests/fixtures/format-1 was written by the first release. Never regenerate it."""
    shutil.copytree(REPO / "tests/fixtures/format-1", project.path, dirs_exist_ok=True)
    (project / "stored").rename(project / "tune")
    (project / "go").touch()
    project.run()
    rows = project.rows()
    assert [row["status"] for row in rows] == ["done", "failed", "pruned", "done", "done"]
    assert [row["loss"] for row in rows] == ["0", "", "", "3", "4"]
    assert rows[1]["reason"] == "exit code 3" and float(rows[0]["train_run_seconds"]) > 0
    assert [line for line in project.ran() if line.split()[1] != "4"] == [
        "flow 3 3.json",
        "metric 3",
    ]


def test_an_import_keeps_the_curves_that_progress_has_read(project):
    source = {"regex": r"step (?P<step>\d) loss (?P<loss>\d)"}
    command = "echo step 1 loss 9; echo step 2 loss {params.x}"
    train = {"command": command, "progress": source, "results": source}
    project.configure(train).run()
    curves = snaketune.load(project.path).curves
    assert len(curves) == 4
    for name in ("copy", "copy of the copy"):
        other = Project(project.path.with_name(name)).configure(train)
        other.snaketune("import", project / "tune")
        assert snaketune.load(other.path).curves.equals(curves)
        project = other
