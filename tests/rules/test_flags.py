"""Snakemake's own flags and rerun triggers, as they apply to a sweep."""

import json
import re
import shutil

import pytest
from support.project import ALONE, FLOW, ONCE, RESULT, Project


def jobs_listed(output):
    return {
        name: int(n) for name, n in re.findall(r"(?m)^(\w+) +(\d+)$", output) if name != "total"
    }


@pytest.mark.oldest
def test_a_dry_run_lists_what_is_left_and_changes_nothing(project):
    project.configure()
    every = dict.fromkeys(["suggest", "train", "flows", "metric"], 2)
    assert jobs_listed(project.run("-n")) == {**every, "collect": 1, "all": 1}
    assert not (project / "tune").exists() and not (project / "results").exists()
    assert "without any results" in project.run("--until", "train")
    assert project.ran() == ["train 0", "train 1"]
    before = project.files()
    assert jobs_listed(project.run("-n")) == {"flows": 2, "metric": 2, "collect": 1, "all": 1}
    assert project.files() == before
    project.run()
    assert project.ran() == ONCE
    assert "Nothing to be done" in project.run("-n")


def test_nothing_reruns_after_edits_touches_and_moves(project, tmp_path):
    project.configure().run()
    before = project.files()
    project.run()
    assert {
        p: v for p, v in project.files().items() if p.name != "sweep.json"
    }.items() <= before.items()
    project.configure(flows=f"{FLOW} # edited")
    for path in project.path.glob("tune/**/*"):
        path.touch()
    shutil.rmtree(project / ".snakemake")
    moved = Project(project.path.rename(tmp_path / "elsewhere"))
    moved.run()
    assert moved.ran() == ONCE
    assert len(list(moved.path.glob("results/*.pkl"))) == 1


def test_forcing_redoes_that_stage_and_later_ones_only(project):
    project.configure().run()
    hashes = [row["hash"] for row in project.rows()]
    project.run("--forcerun", "metric")
    assert project.ran() == sorted([*ONCE, "metric 0", "metric 1"])
    assert list(project.trial(0).glob("previous/*/results.json"))
    (project / "ran").unlink()
    project.run("--forceall")
    assert project.ran() == ONCE
    assert [row["hash"] for row in project.rows()] == hashes


def test_another_config_file_replaces_the_default_one(project, tmp_path):
    project.configure(space={"x": {"choice": [1]}, "leak": 1})
    mine = (
        "objective: {metric: loss, mode: max}\nsearch: {algorithm: grid}\n"
        "space: {x: {choice: [1e-3, 010]}, word: no}\n"
        f"stages: {{train: {{command: {json.dumps(RESULT)}, timeout: 12:00:00}}}}\n"
    )
    work = Project(tmp_path / "work")
    project.run("--configfile", project.write("mine.yaml", mine), "--directory", work.path)
    assert work.best()["params"] == {"x": 10, "word": "no"}
    assert [row["config.x"] for row in work.rows()] == ["0.001", "10"]
    assert not (project / "tune").exists()


def test_a_small_space_is_exhausted_with_no_point_twice(project):
    space = {"x": {"choice": [1, 2, 3]}, "y": {"choice": ["a", "b"]}}
    project.configure(ALONE, trials=20, search={"algorithm": "tpe", "parallel": 4}, space=space)
    assert jobs_listed(project.run("-n"))["train"] == 6
    assert "exhausted" in project.run()
    assert len({row["hash"] for row in project.rows()}) == len(project.ran()) == 6


@pytest.mark.parametrize(
    ("arguments", "most"),
    [
        (["--cores", "1"], 3),
        (["--cores", "8", "--jobs", "2"], 2),
        (["--resources", "gpu=1"], 3),
        (["--profile", "profiles/test", "--jobs", "1"], 1),
    ],
)
def test_trials_in_flight_never_exceed_parallel(project, arguments, most):
    # Draws are counted first, so a trial that ends in between cannot inflate the difference.
    count = "d=$(ls tune/draws | wc -l); e=$(ls tune/trials/*/records/metric.1.end.json | wc -l)"
    full = f"until [ -e tune/draws/{most - 1}.json ]; do sleep 0.05; done"
    train = {"command": f"{full}; {count}; echo $((d - e)) >> flight", "gpus": 1}
    project.configure(train, metric=RESULT, trials=10, search={"parallel": 3}).profile("local")
    project.run(*arguments)
    assert max(map(int, (project / "flight").read_text().split())) == most


def test_stages_use_at_most_the_cores(project):
    count = "ls -d busy.* | wc -l >> counts"
    meet = f"until {count}; grep -qx 2 counts; do sleep 0.05; done"
    busy = f"mkdir busy.$$; {meet}; sleep 0.1; {count}; rmdir busy.$$"
    train = {"command": f"{busy}; {RESULT}", "cpus": 2, "gpus": 1}
    output = project.configure(train, trials=8, search={"parallel": 8}).run("--cores", "5")
    assert max(map(int, (project / "counts").read_text().split())) == 2
    assert output.count("no GPU was found") == 1
