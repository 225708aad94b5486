"""Whole sweeps under plain `snakemake`: what they leave, and how they fail."""

import hashlib
import json
import pickle
import re
import shutil

import pytest
from support.project import ALONE, BLOCK, FLOW, ONCE, REPO, RESULT, Project


def test_a_sweep_leaves_the_documented_files(project):
    output = project.configure(flows={"command": FLOW, "shards": 2}).run()
    assert project.ran() == ONCE
    trial = project.trial(1)
    assert trial.name == hashlib.md5(b'{"x": 1}').hexdigest()
    assert json.loads((trial / "params.json").read_text()) == {"x": 1, "hash": trial.name}
    logs = [f"{stage}.{kind}" for stage in ("train", "metric") for kind in ("log", "out", "err")]
    for name in [*logs, "training_done"]:
        assert (trial / name).is_file()
    assert (trial / "run_flow.cmd").read_text().startswith("# Written by snaketune")
    assert json.loads((trial / "flows/results/3.json").read_text()) == {"i": 3}
    best = {"number": 0, "hash": project.trial(0).name, "params": {"x": 0}, "metrics": {"loss": 0}}
    assert project.best() == best
    row = project.rows()[1]
    assert list(row)[:7] == [
        "number",
        "hash",
        "status",
        "failed_stage",
        "reason",
        "loss",
        "config.x",
    ]
    assert float(row["train_run_seconds"]) > 0 <= float(row["flows_queue_seconds"])
    (table,) = project.path.glob("results/condor_tune_*.pkl")
    assert list(pickle.loads(table.read_bytes())["loss"]) == [0, 1]
    assert len(re.findall(r"(?m)^\[\d/2\] trial \d done .* best ", output)) == 2
    assert "rule train" not in output and "x: 0" in output and "results/trials.csv" in output
    assert str(project.path) not in "".join(p.read_text() for p in trial.glob("records/*"))


def test_the_table_and_the_best_trial_are_there_during_the_run(project):
    driver = project.configure(f"[ {{number}} = 0 ] || {{ {BLOCK}; }}; {RESULT}").start()
    project.wait_for("results/best.json")
    assert project.statuses() == ["done", "running"] and not list(
        project.path.glob("results/*.pkl")
    )
    (project / "go").touch()
    project.finish(driver)
    assert "Warning" not in project.log()
    assert project.statuses() == ["done"] * 2 and len(list(project.path.glob("results/*.pkl"))) == 1


def test_raising_trials_extends_the_sweep_with_the_same_draws(project, tmp_path):
    search = {"algorithm": "tpe", "parallel": 1}
    project.configure(ALONE, trials=8, search=search).run("--config", "search={trials: 6}")
    assert len(project.rows()) == 6
    project.run()
    unbroken = Project(tmp_path / "unbroken").configure(ALONE, trials=8, search=search)
    unbroken.run()
    assert [r["hash"] for r in project.rows()] == [r["hash"] for r in unbroken.rows()]
    assert project.ran() == [f"train {n}" for n in range(8)]
    assert len(list(project.path.glob("results/*.pkl"))) == 2


def test_deleting_the_flag_or_the_results_redoes_from_there(project):
    project.configure().run()
    (project / "ran").unlink()
    (project.trial(0) / "checkpoint").write_text("old")
    (project.trial(0) / "training_done").unlink()
    (project.trial(1) / "results.json").unlink()
    project.run()
    assert project.ran() == [*ONCE[:3], "metric 0", "metric 1", "train 0"]
    (kept,) = project.trial(0).glob("previous/*/checkpoint")
    assert kept.read_text() == "old" and (kept.parent / "flows/results/1.json").exists()
    assert not (project.trial(0) / "checkpoint").exists()


def test_a_bad_config_is_refused_before_anything_starts(project):
    project.configure(search={"trails": 5})
    output = project.run(code=1)
    assert re.search(r"config/config.yaml:\d+: search.trails: .*Did you mean 'trials'", output)
    assert not (project / "tune").exists()


def test_failures_are_results(project):
    command = """cd {trial_dir}; case {params.x} in
      0) echo '{"loss": 1}' > results.json;;
      1) echo boom >&2; exit 3;;
      2) kill -SEGV $$;;
      3) echo '{"loss": NaN}' > results.json;;
      4) echo '{"loss": -inf}' > results.json;;
      5) echo '{"loss": "low"}' > results.json;;
      6) echo '{"Loss": 0}' > results.json;;
      7) echo 'half a pickle' > results.pkl;;
    esac"""
    project.configure(command, trials=9, file_timeout="0.2s").run()
    reasons = [row["reason"] for row in project.rows()]
    expected = [
        *("exit code 3: boom", "SIGSEGV", "is nan", "is -inf", "is text", "they have 'Loss'"),
        *(f"{project.trial(7)}/results.pkl cannot be read", "missing file"),
    ]
    assert all(part in reason for part, reason in zip(expected, reasons[1:], strict=True))
    assert {(r["status"], r["failed_stage"]) for r in project.rows()[1:]} == {("failed", "train")}
    assert project.best()["number"] == 0
    assert not (project.trial(1) / "training_done").exists()


def test_a_stage_that_outlasts_its_timeout_has_failed(project):
    project.configure({"command": "sleep 300", "timeout": "1s"}, trials=1).run(code=1)
    assert project.rows()[0]["reason"] == "timeout after 1s"


def test_a_broken_script_stops_the_sweep_early(project):
    project.configure("echo no module named torch >&2; false", FLOW, RESULT, 500, {"parallel": 1})
    (project / "Snakefile").write_text(
        (project / "Snakefile").read_text() + '\nonerror:\n    shell("touch mailed")\n'
    )
    output = project.run(code=1)
    assert "The first 5 trials all failed" in output and "  no module named torch" in output
    assert project.statuses() == ["failed"] * 5
    assert not (project / "results/best.json").exists() and (project / "mailed").exists()


SLOW_TABLE_AND_HOOK = """
import time
from snaketune.report import files

prompt = files.data_frame
files.data_frame = lambda *table: time.sleep(3) or prompt(*table)

onerror:
    shell("cp results/trials.csv mailed")
"""


def test_a_failed_sweep_has_its_table_before_snakemake_tidies_up(project):
    project.configure("false", trials=1)
    project.write("Snakefile", (project / "Snakefile").read_text() + SLOW_TABLE_AND_HOOK)
    project.run(code=1)
    assert project.statuses() == ["failed"]
    assert (project / "mailed").read_text() == (project / "results/trials.csv").read_text()


def test_a_failed_sweep_also_says_that_its_table_could_not_be_written(project):
    output = project.configure("rm -rf results; touch results; false", trials=1).run(code=1)
    assert "No trial succeeded" in output and "Warning: Cannot write results" in output


def test_users_text_stays_text(project):
    texts = ["a b; $(touch x) 'q' {y}", "=1+1", "line\nbreak \x1b[31m"]
    command = f"printf %s {{params.t}} > {{trial_dir}}/got; {RESULT}"
    space = {"x": 1, "t": {"choice": texts}}
    output = project.configure(command, trials=3, space=space, name="a $(b)").run()
    assert [(project.trial(n) / "got").read_text() for n in range(3)] == texts
    assert [row["config.t"] for row in project.rows()] == [texts[0], "'=1+1", texts[2]]
    assert not (project / "x").exists() and "\x1b" not in output


@pytest.mark.parametrize("name", ["starter", "quadratic"])
def test_the_small_examples_run(project, name):
    shutil.copytree(REPO / "examples" / name, project.path, dirs_exist_ok=True)
    project.run()
    assert set(project.statuses()) == {"done"}
