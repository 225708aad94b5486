"""Pruning, gates, repeats, several objectives and stopping rules."""

import json

import pytest
from support.project import ALONE, FLOW, METRIC, TRAIN
from support.schedulers import BACKENDS

REPORT = """echo '{"step": 1, "val": {params.x}}' >> {trial_dir}/progress.jsonl"""


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_poor_training_is_pruned_and_skips_its_later_stages(project, backend):
    half = """printf '{"step": 2, "va' >> {trial_dir}/progress.jsonl"""
    train = f"{REPORT}; {half}; [ {{params.x}} -lt 9 ] || sleep 300; {TRAIN}"
    prune = {
        "algorithm": "asha" if backend == "local" else "median",
        "metric": "val",
        "min_trials": 2,
    }
    space = {"x": {"choice": [2, 3, 9, 1]}}
    project.configure(train, None, METRIC, 4, {"prune": prune, "parallel": 1}, space=space)
    profile = project.profile(backend, metric={"backend": "local"})
    project.run(*profile, "--config", "search={trials: 2}")
    project.run(*profile)
    assert project.statuses() == ["done", "done", "pruned", "done"]
    assert "val 9 at step 1" in project.rows()[2]["reason"]
    assert "metric 2" not in project.ran()


@pytest.mark.parametrize("rule", [{"below": 4}, {"best_fraction": 0.5, "min_trials": 1}])
def test_a_gate_skips_the_flows_of_poor_trainings(project, rule):
    flows = {"command": FLOW, "only_if": {"metric": "val", **rule}}
    space = {"x": {"choice": [3, 9, 1]}}
    project.configure(f"{REPORT}; {TRAIN}", flows, METRIC, 3, {"parallel": 1}, space=space).run()
    assert project.statuses() == ["done", "pruned", "done"]
    assert [line for line in project.ran() if line.split()[1] == "1"] == ["train 1"]
    project.snaketune("retry", "1")
    project.run()
    assert project.statuses() == ["done"] * 3 and project.ran().count("train 1") == 1


def test_repeats_are_ranked_by_their_mean(project):
    # x=0 holds the best single trial, x=1 the best mean, and x=2 fails twice in three.
    losses = (
        "case {params.x}{params.seed} in 00) l=0;; 0?) l=9;; 10) exit 1;; 1?) l={params.seed};; "
    )
    losses += "20) l=-5;; *) exit 1;; esac"
    command = f"""{losses}; echo "{{\\"loss\\": $l}}" > {{trial_dir}}/results.json"""
    project.configure(command, trials=8, search={"repeats": 3}).run(
        "--config", "search={trials: 3}"
    )
    assert "± 0.71" in project.run()
    assert [(r["config.x"], r["config.seed"]) for r in project.rows()] == [
        (x, seed) for x in "012" for seed in "012"
    ]
    best = project.best()
    assert (best["params"], best["metrics"], best["trials"]) == ({"x": 1}, {"loss": 1.5}, [3, 4, 5])
    assert best["std"]["loss"] == pytest.approx(0.5**0.5)
    assert [row["loss.mean"] for row in project.rows()[::3]] == ["6.0", "1.5", ""]


def test_several_objectives_give_a_pareto_front(project):
    command = """echo '{"loss": {params.x}, "speed": {params.y}}' > {trial_dir}/results.json"""
    objective = [{"metric": "loss", "mode": "min"}, {"metric": "speed", "mode": "max"}]
    space = {"x": {"choice": [1, 2, 3]}, "y": {"choice": [5, 9, 7]}}
    project.configure(
        command, trials=3, search={"zip": ["x", "y"]}, space=space, objective=objective
    )
    project.run()
    assert [row["pareto"] for row in project.rows()] == ["True", "True", "False"]
    front = json.loads((project / "results/pareto.json").read_text())
    assert [entry["number"] for entry in front] == [0, 1]


@pytest.mark.parametrize(
    ("stop", "count", "words"),
    [
        ({"target": 5}, 2, "reached the target"),
        ({"patience": 2}, 4, "patience"),
        ({"gpu_hours": 2 / 3600}, 1, "GPU-hours"),
        ({"time": "3s"}, 1, "time budget"),
    ],
)
def test_stopping_rules_hold_across_a_resume(project, gpus, stop, count, words):
    gpus.install(1)
    command = f"sleep 3; {ALONE}" if count == 1 else ALONE
    space = {"x": {"choice": [7, 5, 6, 8, *range(10, 300)]}}
    project.configure(
        {"command": command, "gpus": 1}, None, None, 200, {"parallel": 1, "stop": stop}, space=space
    )
    for _ in range(2):
        assert words in project.run()
        assert len(project.rows()) == len(project.ran()) == count
