"""`for_each`, on the real engine and store with a fake scheduler."""

import csv
import json
from collections import Counter

import pytest
from support.studies import FOR_EACH, FakeStudy

from snaketune.errors import SnaketuneError
from snaketune.model.ends import TaskEnd
from snaketune.report import console
from snaketune.report.comparison_grid import grid_of
from snaketune.sweeps.usage import read_evidence

FINAL = {"test": {"command": "true"}}
SHARED = {"prepare": {"command": "true", "uses": ["dataset"]}, "train": {"command": "true"}}


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_each_search_has_its_own_trials_baseline_confirmation_and_final_run(tmp_path):
    baseline = {"x": 50, "momentum": 1, "method": {"adam": {"x": 60}}}
    study = FakeStudy(tmp_path, baseline=baseline, confirm={"top": 2, "repeats": 3}, final=FINAL)
    study.run()
    results = study.write_results()

    assert study.counts() == [1 + 3 + 9] * 4
    assert [outcome.number for outcome in study.view.outcomes] == list(range(52))
    assert [trials[0] for trials in study.by_search().values()][:2] == [
        {"dataset": "a", "method": "sgd", "x": 50, "momentum": 1},
        {"dataset": "a", "method": "adam", "x": 60},
    ]
    assert not (results / "best.json").exists()
    assert len(rows_of(results / "trials.csv")) == 52
    rows = rows_of(results / "comparison.csv")
    assert [round(float(row["loss"])) for row in rows] == [1, 0, 10, 10]
    for row in rows:
        folder = results / f"searches/dataset={row['config.dataset']},method={row['config.method']}"
        best = json.loads((folder / "best.json").read_text())
        assert (str(best["number"]), best["hash"]) == (row["number"], row["hash"])
        assert [best["confirmed"][key] for key in ("mean", "low", "high")] == [
            float(row[key]) for key in ("loss", "low", "high")
        ]
        assert best["final"] == {"score": 100 - best["metrics"]["loss"]}
        assert (row["trials"], row["confirm_trials"], row["state"]) == ("4", "9", "ended")
        assert len(rows_of(folder / "confirmed.csv")) == 3
    assert study.again() == []


def test_the_slots_are_shared_fairly_however_slow_one_search_is(tmp_path):
    study = FakeStudy(tmp_path, {"method": ["slow", "quick"]}, trials=30, parallel=6)

    def script(task):
        return study.succeed(task) if study.params(task)["method"] == "quick" else None

    for _ in range(6):
        with pytest.raises(AssertionError, match="does not end"):
            study.run(script, rounds=1)
        tasks = study.scheduler.tasks("running", "queued")
        assert Counter(study.params(task)["method"] for task in tasks) == {"slow": 3, "quick": 3}
    with pytest.raises(AssertionError, match="does not end"):
        study.run(script, rounds=40)
    assert len(study.scheduler.tasks("running")) == 6  # the quick one has ended


def test_searches_take_turns_at_fewer_slots(tmp_path):
    study = FakeStudy(tmp_path, {"n": [0, 1, 2]}, parallel=1)
    study.run()
    assert [params["n"] for _, params in study.jobs_run] == [0, 1, 2] * 3


def test_fifty_searches_ask_the_scheduler_no_more_often_than_one(tmp_path):
    one = FakeStudy(tmp_path / "one", None, trials=100, parallel=50)
    fifty = FakeStudy(tmp_path / "fifty", {"n": list(range(50))}, trials=2, parallel=50)
    assert one.run() == fifty.run() == ["done"] * 100
    assert fifty.scheduler.calls <= one.scheduler.calls


def test_a_shared_stage_runs_once_for_all_methods_and_a_new_value_redoes_nothing(tmp_path):
    study = FakeStudy(tmp_path, stages=SHARED, confirm={"top": 1, "repeats": 2})
    study.run()
    assert [p["dataset"] for stage, p in study.jobs_run if stage == "prepare"] == ["a", "b"]
    before = study.view.best_summary()

    jobs = study.again(for_each={**FOR_EACH, "dataset": ["c", "a", "b"]})
    assert {params["dataset"] for _, params in jobs} == {"c"}
    assert len(jobs) == 1 + 2 * (3 + 2)
    assert before.items() < study.view.best_summary().items()
    assert not [line for line in study.said if line.startswith("Warning")]


def test_a_removed_value_keeps_its_trials_and_loses_its_results(tmp_path):
    study = FakeStudy(tmp_path)
    study.run()
    results = study.write_results()

    assert study.again(for_each={**FOR_EACH, "dataset": ["b"]}, clean={"keep_top": 0}) == []
    assert "6 trial(s) lack a name of for_each" in study.said[0]
    study.write_results()
    assert sorted(path.name for path in (results / "searches").iterdir()) == [
        "dataset=b,method=adam",
        "dataset=b,method=sgd",
    ]
    in_space = {(r["config.dataset"], r["in_space"]) for r in rows_of(results / "trials.csv")}
    assert in_space == {("a", "False"), ("b", "True")}
    assert {o.draw.params["dataset"] for o in study.sweep.study.dispensable_meanwhile(0)} == {"b"}
    assert study.again(for_each=FOR_EACH) == []


def test_for_each_keeps_the_fitting_trials_of_a_finished_sweep_and_can_be_taken_out(tmp_path):
    space = {"x": {"randint": [0, 9]}}
    sweep = FakeStudy(tmp_path, None, space={**space, "dataset": "a"})
    sweep.run()
    results = sweep.write_results()
    best = (results / "best.json").read_text()

    jobs = sweep.again(for_each={"dataset": ["a", "b"]})
    assert [params for _, params in jobs] == [{"dataset": "b", "x": x} for x in range(3)]
    sweep.write_results()
    assert (results / "searches/dataset=a/best.json").read_text() == best
    assert not (results / "best.json").exists()

    with pytest.raises(SnaketuneError, match=r"ran for each 'dataset'.*ranked together"):
        sweep.again(for_each=None, space=space)
    assert sweep.again(space={**space, "dataset": "a"}) == []
    sweep.write_results()
    assert (results / "best.json").read_text() == best
    assert not (results / "comparison.csv").exists()
    assert not list(results.glob("searches/*"))


def test_a_comparison_of_the_users_own_stays(tmp_path):
    sweep = FakeStudy(tmp_path, None)
    sweep.run()
    results = sweep.write_results()
    (results / "comparison.csv").write_text("config.x,number\n")
    sweep.write_results()
    assert (results / "comparison.csv").exists()


def test_a_broken_search_does_not_stop_the_others(tmp_path):
    study = FakeStudy(tmp_path, trials=12, parallel=4, final=FINAL)
    study.fails = lambda params: (params["dataset"], params["method"]) == ("a", "adam")
    study.run()

    assert study.counts() == [12, 5, 12, 12]
    assert sum(stage == "test" for stage, _ in study.jobs_run) == 3
    assert sum("[dataset=a,method=adam] The first 5 trials failed" in s for s in study.said) == 1
    with pytest.raises(SnaketuneError, match=r"^\[dataset=a,method=adam\] The first 5 trials all"):
        console.require_success(study.sweep)
    assert "Failures stopped [dataset=a,method=adam]" in console.summary(study.view)

    study.fails = lambda params: False
    study.send("retry", [o.number for o in study.view.outcomes if o.status == "failed"])
    study.again()
    assert study.counts() == [12] * 4
    console.require_success(study.sweep)


def test_each_search_has_its_own_stopping_rules(tmp_path):
    study = FakeStudy(tmp_path, {"dataset": ["a", "b"]}, trials=6, parallel=1)
    study.again(search={"stop": {"target": 5}})
    assert study.counts() == [1, 6]
    words = console.last_words(study.sweep.fresh_view())
    assert "[dataset=a] No more trials are drawn: loss has reached the target" in words
    assert "The budgets were unequal: 1 trial in [dataset=a]; 6 trials in [dataset=b]." in words


def test_the_time_that_a_search_waits_for_a_slot_is_not_its_own(tmp_path):
    search = {"stop": {"time": "30s"}}
    study = FakeStudy(tmp_path, {"n": [0, 1, 2]}, trials=50, parallel=1, search=search)
    study.run()
    spans = [span for outcome in study.view.outcomes for span in outcome.spans]
    assert {span.ended - span.submitted for span in spans} == {5}
    assert study.counts() == [6, 6, 6]


def test_no_search_gates_another(tmp_path):
    gate = {"metric": "loss", "best_fraction": 0.5, "min_trials": 1}
    stages = {"train": {"command": "true"}, "score": {"command": "true", "only_if": gate}}
    study = FakeStudy(tmp_path, {"dataset": ["a", "b"]}, trials=4, parallel=1, stages=stages)
    study.run()
    of_a, of_b = study.by_search(lambda outcome: outcome.status).values()
    assert of_a == of_b == ["done", "pruned", "pruned", "pruned"]


def test_commands_steer_the_searches_that_they_name(tmp_path):
    study = FakeStudy(tmp_path, parallel=1)
    study.send("pause", only=[{"method": "adam"}])
    study.send("set", values={"trials": 5}, bases={"trials": [3]}, only=[{"dataset": "b"}])
    study.send("add", values={"x": 77}, only=[{"dataset": "a", "method": "sgd"}])
    with pytest.raises(AssertionError, match="does not end"):
        study.run(rounds=60)
    assert study.counts() == [4, 0, 5, 0]

    study.restart()
    study.send("unpause")
    study.run()
    assert study.counts() == [4, 3, 5, 5]
    assert [77 in [p["x"] for p in own] for own in study.by_search().values()].count(True) == 1


def test_an_added_setting_that_one_search_cannot_take_is_dropped_for_that_one(tmp_path):
    study = FakeStudy(tmp_path, {"method": FOR_EACH["method"]})
    study.send("add", values={"x": 77, "momentum": 1})
    study.run()
    assert study.counts() == [4, 3]
    assert sum("[method=adam] the added setting" in line for line in study.said) == 1


def test_a_search_learns_from_the_most_alike_searches_of_an_earlier_study(tmp_path):
    FakeStudy(tmp_path / "old").run()
    search = {"algorithm": "tpe", "learn_from": str(tmp_path / "old/tune")}
    study = FakeStudy(tmp_path / "new", {"dataset": ["b", "c"], "method": ["adam"]}, search=search)
    study.run()
    learnt = [line.replace(str(tmp_path), "") for line in study.said if "Learning" in line]
    assert learnt == [
        f"[dataset={ours},method=adam] Learning from 3 results in /old/tune "
        f"(dataset={theirs},method=adam)."
        for ours, theirs in ("bb", "ca", "cb")
    ]


def test_a_final_run_is_told_that_others_may_write_in_the_project_meanwhile(tmp_path):
    def shares_project(sweep):
        sweep.run()
        tasks = sweep.scheduler.tasks("ended")
        return {task.record.folders.shares_project for task in tasks if task.stage == "test"}

    assert shares_project(FakeStudy(tmp_path / "study", trials=1, final=FINAL)) == {True}
    assert shares_project(FakeStudy(tmp_path / "one", None, final=FINAL)) == {False}


def test_a_failed_run_that_serves_several_searches_counts_once_in_the_streak_of_each(tmp_path):
    stages = {"prepare": {"command": "true", "uses": ["x"]}, "train": {"command": "true"}}
    keys = {"stages": stages, "space": {"x": {"randint": [0, 4]}, "y": {"choice": [0, 1]}}}
    search = {"max_initial_failures": 0, "max_failure_streak": 2}
    study = FakeStudy(tmp_path, {"n": [0, 1]}, trials=10, parallel=1, search=search, **keys)
    study.fails = lambda params: True
    study.run()
    assert study.counts() == [3, 3]


def test_a_new_search_does_not_inherit_the_pruning_of_a_run_that_it_shares(tmp_path):
    stages = {"train": {"command": "true", "uses": ["x"]}, "score": {"command": "true"}}
    space = {"x": {"choice": [0, 1]}, "dataset": "a"}
    sweep = FakeStudy(tmp_path, None, trials=2, stages=stages, space=space)
    pruned = TaskEnd("pruned", "pruned", "it is behind")
    sweep.run(lambda task: pruned if sweep.params(task)["x"] else sweep.succeed(task))
    assert sweep.statuses() == ["done", "pruned"]

    sweep.again(for_each={"dataset": ["a", "b"]})
    assert sweep.by_search(lambda outcome: outcome.status)["dataset=b"] == ["done", "done"]


def test_a_name_that_only_some_searches_keep_cannot_be_taken_out(tmp_path):
    study = FakeStudy(tmp_path, trials=1)
    study.run()
    with pytest.raises(SnaketuneError, match=r"ran for each 'dataset'.*ranked together"):
        study.again(for_each={"method": {"sgd": {"dataset": "a"}, "adam": {}}})


def test_a_search_that_an_edit_has_left_with_only_its_baseline_is_told_of(tmp_path):
    methods = {"sgd": {"x": {"randint": [0, 9]}}, "adam": {}}
    study = FakeStudy(tmp_path, {"method": methods}, baseline={"x": 50})
    study.run()

    assert study.again(for_each={"method": methods | {"sgd": {"x": {"randint": [10, 19]}}}}) == []
    (warning,) = study.said
    assert warning.startswith("Warning: [method=sgd] None of the 3 trial(s)")
    assert "Raise search.trials above 3" in warning
    assert "[method=sgd] has trials outside today's space" in console.summary(study.view)


def test_a_number_that_confirm_did_not_bear_out_is_not_the_best_of_its_column(tmp_path):
    study = FakeStudy(tmp_path, {"method": ["lucky", "sound"]}, confirm={"top": 1, "repeats": 2})
    study.loss_of = lambda params: params["x"] + (params["method"] == "sound")
    study.fails = lambda params: params["method"] == "lucky" and "seed" in params
    study.run()
    grid = grid_of(study.view)
    assert [cell.mark for cell in grid.cells] == ["", "best"]
    assert grid.warnings == [
        "No setting of [method=lucky] held up on the new seeds, so its number is the search's."
    ]


def test_the_comparison_names_a_search_whose_final_run_has_failed(tmp_path):
    study = FakeStudy(tmp_path, {"method": ["frail", "sound"]}, trials=1, final=FINAL)

    def script(task):
        fails = task.stage == "test" and study.params(task)["method"] == "frail"
        return TaskEnd("failed", "exit code", "exit code 1") if fails else study.succeed(task)

    study.run(script)
    (warning,) = grid_of(study.view).warnings
    assert warning.startswith("The final run of [method=frail] has failed or was stopped.")


def test_the_usage_of_some_searches_leaves_out_the_shared_runs_of_the_others(tmp_path):
    study = FakeStudy(tmp_path, stages=SHARED, trials=1)
    study.run()
    views = [study.view, study.view.only([{"dataset": "a"}]), study.view.searches[0]]
    assert [len(read_evidence(view, False)["prepare"].runs) for view in views] == [2, 1, 1]


def test_a_cell_with_other_seeds_than_the_best_is_not_passed_off_as_beaten(tmp_path):
    study = FakeStudy(tmp_path, {"method": ["old"]}, search={"repeats": 3})
    study.run()
    study.again(for_each={"method": ["old", "new"]}, search={"repeats": 2})
    grid = grid_of(study.view)
    (unmarked,) = (cell.search.config.label for cell in grid.cells if not cell.mark)
    assert f"In [{unmarked}] the number of seeds is not the best's" in grid.notes[-1]
