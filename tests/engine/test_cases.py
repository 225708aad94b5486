"""Stages with `cases`, through the real runner."""

import json
import subprocess
from pathlib import Path

import pytest
from support.local_sweep import LocalSweep

from snaketune.config.load import from_mapping
from snaketune.errors import SnaketuneError
from snaketune.report.conclusion import final_line
from snaketune.report.curve_table import curve_table
from snaketune.report.failures import failures
from snaketune.sweeps.archive import archive_all
from snaketune.sweeps.cleaning import carry_out, plan_cleaning
from snaketune.sweeps.importing import import_trials
from snaketune.sweeps.repeating.script import script_for

LOSS = {"regex": r"loss (?P<loss>\S+)"}
# A case's model is ten times its number, plus x.
FIT = "echo $((10 * {case} + {params.x})) > {trial_dir}/model.ckpt"
SHOW = "echo loss $(cat {trial_dir}/model.ckpt)"
SUM = "echo loss $(($(cat {trial_dir}/fit/*/model.ckpt | paste -sd+)))"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stage(name, command, cases=None, **keys):
    """Return a stage that logs its name, and its case, each time that it runs."""
    log = f"echo {name}{' {case}' if cases else ''} >> {{project_dir}}/ran"
    return {"command": f"{log}; {command}", "results": LOSS, "cases": cases, **keys}


def fit(cases=(1, 2), before="true", **keys):
    return stage("fit", f"{before}; {FIT}; {SHOW}", list(cases), **keys)


def test_each_case_has_its_own_folder_with_what_earlier_stages_left():
    prepare = "cd {trial_dir}; mkdir out; echo 5 > out/small; seq 99999 > large"
    command = 'cd "$TRIAL_DIR"; echo {case} >> out/small; echo loss $(paste -sd "" out/small)'
    sweep = LocalSweep({"prepare": {"command": prepare}, "fit": stage("fit", command, [1, 2, 6])})
    sweep.run()
    assert sweep.metrics() == {"loss": 53, "loss.1": 51, "loss.2": 52, "loss.6": 56}
    assert (sweep.folder() / "out/small").read_text() == "5\n"
    assert (sweep.folder() / "fit/2/large").resolve() == sweep.folder() / "large"
    assert (sweep.folder() / "fit/2/fit.out").read_text() == "loss 52\n"


def test_awkward_cases_reach_the_command_the_files_and_the_paths_as_they_are():
    cases = ["a b/c", "..", "$(touch x)'\"*", "é\n", "%2F", "/", "long" * 99, -1e-05]
    script = (
        "import json, sys; given = json.load(open(sys.argv[2]))['fold'];"
        "json.dump({'loss': 1, 'got': repr([sys.argv[1], given])}, open('r.json', 'w'))"
    )
    keys = {"cases": cases, "cwd": "trial", "extra_params": {"fold": "{case}"}}
    command = f'{{python}} -IS -c "{script}" {{case}} {{params_file}}; mv r.json results.json'
    sweep = LocalSweep({"fit": {"command": command, **keys}})
    sweep.run()
    got = [value for name, value in sweep.metrics().items() if name.startswith("got.")]
    assert got == [*(repr([case, case]) for case in cases[:-1]), repr(["-0.00001", -1e-05])]
    assert len(list((sweep.folder() / "fit").iterdir())) == len(cases)


def test_each_case_leases_a_gpu_of_its_own(gpus):
    cards = gpus.install(2)
    meet = "touch at.{case}; until [ -e at.1 -a -e at.2 ]; do sleep 0.02; done"
    command = f"{meet}; echo $CUDA_VISIBLE_DEVICES >> ran; echo loss 1"
    sweep = LocalSweep({"fit": {"command": command, "cases": [1, 2], "gpus": 1, "results": LOSS}})
    assert sweep.run() == cards


def test_a_retry_runs_only_the_cases_with_no_result():
    broken = "[[ -e mended || {case} != 2 ]] || { echo Error: bad fold >&2; exit 3; }"
    nan = "[[ -e mended || {case} != 3 ]] || { echo loss nan; exit; }"
    sweep = LocalSweep({"fit": fit([1, 2, 3], f"{broken}; {nan}", retries=1)})
    assert sweep.run() == ["fit 1", "fit 2", "fit 2", "fit 3"]
    assert sweep.outcomes[0].reason == "2 of 3 cases failed. 2: exit code 3: Error: bad fold"
    (group,), _ = failures(sweep.view())
    assert "bad fold" in group.examples[0].logs["stderr"]
    Path("mended").touch()
    assert sweep.run(retry=[0]) == ["fit 2", "fit 3"]
    assert sweep.metrics()["loss"] == 21


def test_a_retry_runs_the_case_whose_own_column_is_the_objective_and_has_no_number():
    nan = "[[ -e mended || {case} == 1 ]] || { echo loss nan; exit; }"
    objective = {"metric": "loss.2", "mode": "min"}
    sweep = LocalSweep({"fit": fit([1, 2, 3], nan)}, objective=objective)
    sweep.run()
    assert sweep.outcomes[0].reason == "1 of 3 cases failed. 2: 'loss' is nan"
    Path("mended").touch()
    assert sweep.run(retry=[0]) == ["fit 2"]
    assert sweep.outcomes[0].losses == (21,)


def test_a_case_resumes_from_its_own_files_and_keeps_its_curve():
    steps = (
        "[ -e seen ] && { echo step 3 loss 7; exit; };"
        "echo step 1 loss 9; echo step 2 loss {case}; touch seen; exit $(({case} == 2))"
    )
    source = {"regex": r"step (?P<step>\d) loss (?P<loss>\S+)"}
    keys = {"results": {**source, "take": "best"}, "progress": source, "cwd": "trial", "retries": 1}
    sweep = LocalSweep({"fit": {"command": steps, "cases": [1, 2], **keys}})
    sweep.run()
    assert sweep.metrics()["loss"] == 1.5
    curves = curve_table(sweep.view())[["case", "step", "loss"]].values.tolist()
    assert curves == [[1, 1, 9], [1, 2, 1], [2, 1, 9], [2, 2, 2], [2, 3, 7]]


def test_a_case_appends_to_an_earlier_stages_long_curve_and_has_only_its_own_part():
    line = """echo '{"step": 1, "loss": '%s'}' >> {trial_dir}/progress.jsonl"""
    pretrain = {"command": f"for _ in $(seq 5000); do {line % 9}; done"}
    sweep = LocalSweep({"pretrain": pretrain, "fit": fit(before=line % "{case}")})
    sweep.run()
    curves = curve_table(sweep.view()).query("stage == 'fit'")
    assert curves[["case", "loss"]].values.tolist() == [[1, 1], [2, 2]]


def test_a_file_that_all_cases_read_may_not_be_changed():
    prepare = {"command": "seq 99999 > {trial_dir}/model.ckpt"}
    sweep = LocalSweep({"prepare": prepare, "fit": fit([1])})
    for _ in range(2):
        with pytest.raises(SnaketuneError, match=r"changed \S+model.ckpt.*--forcerun prepare"):
            sweep.run()


def test_an_earlier_stage_may_fill_the_cases_folders_but_not_take_their_place():
    prepare = {"command": "cd {trial_dir}; mkdir -p fit/$NAME; echo 4 > fit/$NAME/model.ckpt"}
    sweep = LocalSweep({"prepare": prepare, "fit": stage("fit", SHOW, ["a"])})
    sweep.edit("prepare", setup="NAME=images")
    with pytest.raises(SnaketuneError, match="Rename the stage, or that folder"):
        sweep.run()
    sweep.edit("prepare", setup="NAME=a")
    sweep.run(forced=["prepare"])
    assert sweep.run(forced=["fit"]) == ["fit a"]
    assert sweep.metrics()["loss"] == 4


def test_cases_that_write_one_file_in_the_project_are_stopped():
    command = "printf 'loss\\n{case}\\n' > metrics.csv"
    sweep = LocalSweep({"fit": {"command": command, "cases": [1, 2], "results": {"csv": "*.csv"}}})
    with pytest.raises(SnaketuneError, match="where other cases write too"):
        sweep.run()


@pytest.mark.parametrize("uses", [None, ["x"]])
def test_edited_cases_give_what_a_fresh_sweep_would_and_run_only_what_is_new(uses):
    sweep = LocalSweep({"fit": fit(uses=uses)})
    sweep.run()
    sweep.edit("fit", cases=[6, 1, 2])
    assert sweep.run() == ["fit 6"]
    assert sweep.metrics() == {"loss": 31, "loss.6": 61, "loss.1": 11, "loss.2": 21}
    assert "1 trial(s) go back to fit for the new case(s) 6." in sweep.said
    sweep.edit("fit", cases=[2, 1], reduce="min")
    assert sweep.run() == [] and "Warning" not in sweep.said
    assert sweep.metrics() == {"loss": 11, "loss.2": 21, "loss.1": 11}
    sweep.edit("fit", cases=[2, 6])
    assert sweep.run() == []
    assert sweep.run(forced=["fit"]) == ["fit 2", "fit 6"]


@pytest.mark.parametrize("uses", [None, ["x"]])
def test_a_later_stage_sees_todays_cases_or_the_user_is_told(uses):
    once = f"[ -e {{trial_dir}}/summed ] && exit 9; touch {{trial_dir}}/summed; {SUM}"
    sweep = LocalSweep({"fit": fit(uses=uses), "sum": stage("sum", once)})
    sweep.run()
    sweep.edit("fit", cases=[1, 2, 3])
    assert sweep.run() == ["fit 3", "sum"]
    assert sweep.metrics()["loss"] == 63
    sweep.edit("fit", cases=[1, 3])
    assert sweep.run() == []
    assert "ran sum beside cases that fit no longer has" in sweep.said
    assert sweep.run(forced=["sum"]) == ["sum"] and "Warning" not in sweep.said
    assert sweep.metrics()["loss"] == 42


@pytest.mark.parametrize("shared", [[], ["fit"], ["fit", "test"]])
def test_a_case_builds_on_its_namesake_so_a_new_one_reruns_no_other(shared):
    both = "echo loss $(($(cat {trial_dir}/model.ckpt {trial_dir}/fit/*/model.ckpt | paste -sd+)))"
    sweep = LocalSweep({"fit": fit(), "test": stage("test", both, [1, 2])})
    sweep.edit(*shared, uses=["x"])
    sweep.run()
    sweep.edit("fit", "test", cases=[1, 2, 3])
    assert sweep.run() == ["fit 3", "test 3"]
    assert sweep.metrics() == {"loss": 42, "loss.1": 22, "loss.2": 42, "loss.3": 62}
    sweep.edit("fit", "test", cases=[1, 4])
    assert sweep.run(forced=["test"]) == ["fit 4", "test 1", "test 4"]
    assert sweep.run(forced=["fit"]) == ["fit 1", "fit 4", "test 1", "test 4"]
    sweep.edit("fit", "test", cases=[1, 4, 5])
    assert sweep.run() == ["fit 5", "test 5"]


def test_a_case_keeps_its_namesake_across_a_stage_that_its_trial_has_not_run():
    sweep = LocalSweep({"fit": fit(), "test": stage("test", SHOW, [1, 2])})
    sweep.run()
    before = sweep.metrics()
    first, last = sweep.raw["stages"].values()
    sweep.raw["stages"] = {"fit": first, "sum": stage("sum", SUM), "test": last}
    assert sweep.run(forced=["test"]) == ["test 1", "test 2"]
    assert "began before sum was added" in sweep.said and sweep.metrics() == before


def test_a_case_has_its_trials_parameters_although_its_namesake_is_shared():
    stages = {"split": {"command": "echo {case}", "cases": [1], "uses": []}}
    stages["fit"] = stage("fit", """echo loss $(grep -c '"x": 1' {trial_dir}/params.json)""", [1])
    sweep = LocalSweep(stages)
    sweep.run()
    assert sweep.metrics()["loss"] == 1


def test_a_case_with_no_namesake_builds_on_all_cases_before_it():
    sweep = LocalSweep({"fit": fit(), "test": stage("test", SUM, ["a"])})
    sweep.run()
    sweep.edit("fit", cases=[1, 2, 3])
    assert sweep.run() == ["fit 3", "test a"]
    assert sweep.metrics()["loss"] == 63


def test_a_case_whose_namesake_has_failed_does_not_run():
    stages = {"fit": fit([1, 2, 3], "(({case} != 2)) || exit"), "test": stage("test", SHOW, [1, 2])}
    sweep = LocalSweep(stages)
    sweep.edit("fit", "test", max_failed=1)
    assert sweep.run() == ["fit 1", "fit 2", "fit 3", "test 1"]
    assert sweep.metrics() == {"loss": 11, "loss.1": 11, "loss.3": 31}


def test_removing_the_case_that_failed_lets_its_trials_go_on():
    broken = fit([1, 2], "(({case} != 2)) || exit", uses=[])
    broken["command"] = broken["command"].replace("{params.x}", "0")
    sweep = LocalSweep({"fit": broken, "sum": stage("sum", SUM)}, xs=[1, 2])
    assert sweep.run() == ["fit 1", "fit 2"]
    sweep.edit("fit", cases=[1])
    assert sweep.run() == ["sum", "sum"]
    assert sweep.metrics(1)["loss"] == 10


def clean(sweep, patterns=("*.ckpt", "*.json")):
    view = sweep.view()
    plan = plan_cleaning(view.trial(view.outcomes[0]), view.config, patterns)
    list(carry_out(plan, view.config))


def test_a_cleaned_trial_gets_a_new_case_unless_a_later_stage_needs_the_old_ones():
    sweep = LocalSweep({"fit": fit(), "test": stage("test", SHOW, [1, 2])})
    sweep.run()
    clean(sweep)
    assert not list(sweep.folder().rglob("*.ckpt"))
    sweep.edit("fit", "test", cases=[1, 2, 3])
    assert sweep.run() == ["fit 3", "test 3"]
    sweep.raw["stages"]["sum"] = stage("sum", SUM)
    with pytest.raises(SnaketuneError, match=r"cleaned.*--forcerun fit"):
        sweep.run()
    sweep.run(forced=["fit"])
    clean(sweep)
    sweep.edit("fit", "test", cases=[1, 2, 3, 4])
    with pytest.raises(SnaketuneError, match=r"cleaned.*--forcerun fit"):
        sweep.run()


def test_a_cleaned_later_stage_can_be_forced_while_a_case_is_added():
    test = stage("test", f"touch {{trial_dir}}/x.pt; {SHOW}", [1])
    sweep = LocalSweep({"fit": fit([1]), "test": test, "sum": stage("sum", SUM)})
    sweep.run()
    clean(sweep, ["*.pt"])
    sweep.edit("fit", "test", cases=[1, 2])
    with pytest.raises(SnaketuneError, match="--forcerun test"):
        sweep.run()
    assert sweep.run(forced=["test"]) == ["fit 2", "sum", "test 1", "test 2"]


@pytest.mark.parametrize("shared", [[], ["prepare", "fit"]])
def test_imported_trials_keep_their_cases(shared):
    prepare = {"command": "seq 99999 > {trial_dir}/large"}
    once = f"[ -e {{trial_dir}}/summed ] && exit 9; touch {{trial_dir}}/summed; {SUM}"
    sweep = LocalSweep({"prepare": prepare, "fit": fit(), "sum": stage("sum", once)})
    sweep.edit(*shared, uses=["x"])
    sweep.run()
    archive_all(sweep.tree)
    sweep.edit("fit", cases=[1, 2, 3])
    import_trials(Path("tune/old"), from_mapping(sweep.raw), print)
    assert sweep.run() == ["fit 3", "sum"]
    assert sweep.metrics()["loss"] == 63
    assert (sweep.folder() / "fit/3/large").resolve() == sweep.folder() / "large"
    assert shared or (sweep.folder() / "fit/1/large").is_symlink()
    assert sweep.run(forced=["fit"]) == ["fit 1", "fit 2", "fit 3", "sum"]


def test_a_table_brings_its_cases_columns():
    Path("old.csv").write_text("x,loss,loss.1,loss.2,loss.7\n1,6,1,3,14\n")
    sweep = LocalSweep({"fit": fit()})
    import_trials(Path("old.csv"), from_mapping(sweep.raw), print)
    assert sweep.run() == []
    assert sweep.metrics() == {"loss": 2, "loss.1": 1, "loss.2": 3}


def test_a_table_of_other_cases_is_not_ranked_in_silence():
    Path("old.csv").write_text("x,loss,loss.7,loss.8\n1,2,1,3\n")
    said = []
    import_trials(Path("old.csv"), from_mapping(LocalSweep({"fit": fit()}).raw), said.append)
    assert any("loss.7, loss.8, but none for the cases of fit" in line for line in said)


def test_a_damaged_end_is_rebuilt_from_the_cases():
    sweep = LocalSweep({"fit": fit()})
    sweep.run()
    (sweep.folder() / "records/fit.1.end.json").write_text("{")
    assert sweep.run() == []
    assert sweep.metrics()["loss"] == 16


def test_a_final_stage_may_have_cases():
    command = "echo loss $(($(cat {best_dir}/fit/{case}/model.ckpt) + $(grep -c 77 params.json)))"
    test = stage("test", command, [1, 2], cwd="trial", extra_params={"x": "77{case}"})
    sweep = LocalSweep({"fit": fit()}, final={"test": test})
    sweep.run()
    assert sweep.metrics(-1) == {"loss": 17, "loss.1": 12, "loss.2": 22}
    assert json.loads((sweep.folder(-1) / "test/2/params.json").read_text())["x"] == "772"
    test["cases"] = [1]
    assert sweep.run() == []
    sweep.edit("fit", cases=[2, 3])
    assert sweep.run() == ["fit 3", "test 1"]


def test_a_final_result_says_that_a_case_has_failed():
    test = stage("test", "(({case} == 1)) && echo loss 1", [1, 2], max_failed=1)
    sweep = LocalSweep({"fit": fit([1])}, final={"test": test})
    sweep.run()
    assert "loss.2 missing (in test, 1 of 2 cases failed. 2: exit" in final_line(sweep.view())


def test_the_script_of_snaketune_command_repeats_each_case():
    cases = [1, "2 "]
    stages = {
        "prepare": {"command": "echo 100 > {trial_dir}/data"},
        "fit": fit(cases),
        "test": stage("test", "cat {trial_dir}/data > {trial_dir}/copy; " + SHOW, cases),
    }
    sweep = LocalSweep(stages)
    sweep.run()
    view = sweep.view()
    for folder, only in (("whole", None), ("part", "test")):
        script = script_for(view, view.outcomes[0], only)
        assert script.notes == []
        subprocess.run(["bash", "-c", script.text, "bash", folder], check=True)
        assert Path(folder, "test/2 /test.out").read_text() == "loss 21\n"
        assert Path(folder, "test/1/copy").read_text() == "100\n"


def test_pruning_stops_a_trial_in_its_second_case_and_starts_no_third():
    report = 'echo "step 1 loss $((100 * {case} + {params.x}))"'
    wait = "(({params.x} < 9 || {case} == 1)) || sleep 600"
    progress = {"regex": r"step (?P<step>\d) loss (?P<loss>\S+)"}
    stages = {"fit": stage("fit", f"{report}; {wait}", [1, 2, 3], progress=progress)}
    sweep = LocalSweep(
        stages, xs=[1, 9], search={"prune": {"algorithm": "median", "min_trials": 1}}
    )
    assert sweep.run(cores=1) == ["fit 1", "fit 1", "fit 2", "fit 2", "fit 3"]
    assert sweep.outcomes[1].reason.startswith("in case 1, loss 109 at step 1 is worse")


def test_a_finished_trial_is_not_pruned_in_a_new_case_that_builds_on_a_namesake():
    # The trial that is behind in the old cases leaves time to be judged by those.
    wait = "(({case} < 3 || {params.x} == 1)) || sleep 3"
    report = 'echo "step 1 loss $(({case} < 3 ? {params.x} : 100 - 10 * {params.x}))"'
    progress = {"regex": r"step (?P<step>\d) loss (?P<loss>\S+)"}
    stages = {
        "split": {"command": "echo {case}", "cases": [1, 2]},
        "fit": stage("fit", f"{wait}; {report}", [1, 2], progress=progress),
    }
    sweep = LocalSweep(stages, xs=[1, 9])
    sweep.run()
    sweep.raw["search"]["prune"] = {"algorithm": "median", "min_trials": 1}
    sweep.edit("split", "fit", cases=[1, 2, 3])
    assert sweep.run() == ["fit 3", "fit 3"]
    assert sweep.metrics(1)["loss.3"] == 10


def test_a_race_stops_the_cases_of_a_worse_trial():
    # Each case of the worse trial from its sixteenth on waits to be stopped.
    wait = "(({params.x} == 1 || $(wc -l < ran) < 20 + 16)) || sleep 600"
    keys = {"race": {"key": "loss", "mode": "min"}}
    sweep = LocalSweep({"fit": fit(range(20), wait, **keys)}, xs=[1, 500])
    assert len(sweep.run(cores=1)) <= 20 + 16
    assert sweep.outcomes[1].reason.startswith(
        "race: its loss is worse than trial 0's by 499 a case"
    )
