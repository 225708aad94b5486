"""A stage starts with what the standing earlier stages left, and on a retry with its own too."""

import json
import shutil

import pytest
from support.project import BLOCK

from snaketune.config.load import load
from snaketune.store.curves import reader_of
from snaketune.store.folder import TrialFolder

TOLD = "cannot start again from"
GIVE = """echo '{"loss": '$loss'}' > results.json"""
RESUME = f"echo . >> out/deep/model.ckpt; loss=$(wc -l < out/deep/model.ckpt); {GIVE}"


def chain(project, **stages):
    """One trial, whose commands run in its own folder."""
    given = {
        name: {"command": own} if isinstance(own, str) else own for name, own in stages.items()
    }
    in_trial = {name: {"cwd": "trial", **keys} for name, keys in given.items()}
    return project.configure("", stages=in_trial, trials=1, file_timeout="0.1s")


def loss(project):
    (row,) = project.rows()
    assert row["status"] == "done", row["reason"]
    return float(row["loss"])


def set_aside(project, name):
    return [path.read_text() for path in sorted(project.trial(0).glob(f"previous/*/{name}"))]


def curve(project, stage):
    spec = load([project / "config/config.yaml"]).config.stages.by_name[stage]
    points = reader_of(TrialFolder(str(project.trial(0))), spec, None).update(final=True)
    return [(step, values["loss"]) for step, values in points]


@pytest.mark.parametrize("sharing", [{}, {"uses": []}], ids=["private", "shared"])
def test_a_redo_moves_aside_what_the_stage_wrote_at_any_depth(project, sharing):
    prepare = {"command": "mkdir -p out/deep; echo data > out/deep/data", **sharing}
    chain(project, prepare=prepare, train=f"cat out/deep/data || exit 1; {RESUME}").run()
    said = project.run("--forcerun", "train")
    assert loss(project) == 1 and TOLD not in said
    assert set_aside(project, "out/deep/model.ckpt") == [".\n"]


def test_a_redo_also_moves_aside_what_a_killed_attempt_wrote(project):
    die = "[ -e {project_dir}/died ] || { touch {project_dir}/died; kill -9 $PPID; exit; }"
    chain(project, prepare="mkdir -p out/deep", train=f"{RESUME}; {die}").run()
    assert loss(project) == 2
    assert "out/deep/model.ckpt" in project.record(0, "train.1.end")["wrote"]["made"]
    project.run("--forcerun", "train")
    assert loss(project) == 1


def test_a_redo_takes_back_what_it_and_later_stages_appended(project):
    chain(
        project,
        prepare="mkdir out; echo 1 > out/sum",
        train="echo 10 >> out/sum",
        evaluate=f"echo 100 >> out/sum; loss=$(($(paste -sd+ out/sum))); {GIVE}",
    ).run()
    assert project.record(0, "train.1.end")["wrote"]["appended"] == {"out/sum": 2}
    # A copy has other times, which say nothing of who wrote a file.
    copy = project.path.with_name("copy")
    project.path = shutil.copytree(project.path, copy, symlinks=True, copy_function=shutil.copy)
    for stage in ("evaluate", "train"):
        assert TOLD not in project.run("--forcerun", stage)
        assert loss(project) == 111
    assert set_aside(project, "out/sum") == ["100\n", "10\n100\n"]


def test_every_run_of_a_stage_reads_the_results_of_the_one_before(project):
    fail_once = "[ -e {project_dir}/failed ] || { touch {project_dir}/failed; exit 1; }"
    add = f"loss=$(($(tr -dc 0-9 < results.json) + 1)); {GIVE}; {fail_once}"
    chain(project, train=f"loss=5; {GIVE}", evaluate={"command": add, "retries": 1}).run()
    assert loss(project) == 6 and project.record(0, "evaluate.1.end")["outcome"] == "failed"
    for stage in ("evaluate", "train"):
        assert TOLD not in project.run("--forcerun", stage)
        assert loss(project) == 6


def test_a_retry_by_hand_finds_the_results_that_the_first_try_found(project):
    evaluate = "[ -e {project_dir}/mended ] && cp results.json copy && cp copy results.json"
    chain(project, train=f"loss=5; {GIVE}", evaluate=evaluate).run(code=1)
    project.write("mended", "")
    project.snaketune("retry")
    project.run()
    assert loss(project) == 5


def test_the_user_is_told_if_an_earlier_stages_file_cannot_be_put_back(project):
    train = f"loss=$(($(cat model) * 2)) || exit 1; echo $loss > model; {GIVE}"
    chain(project, pretrain="echo 3 > model", train=train).run()
    said = project.run("--forcerun", "train", code=1)
    assert TOLD in said and "changed or removed model" in said and "'--forcerun pretrain'" in said
    assert project.statuses() == ["failed"] and set_aside(project, "model") == ["6\n"]
    assert TOLD not in project.run("--forcerun", "pretrain")
    assert loss(project) == 6


@pytest.mark.parametrize("large", ["out/deep", "out"])
def test_the_user_is_told_of_a_change_in_a_large_folder(project, large):
    prepare = f"mkdir -p out/deep data; seq -f {large}/%g 1001 | xargs touch"
    untouched = "seq -f data/%g 1001 | xargs touch"
    chain(project, prepare=f"{prepare}; {untouched}", train=f"sleep 0.1; {RESUME}").run()
    assert f"changed or removed {large}. " in project.run("--forcerun", "train")


def test_a_link_to_a_shared_file_comes_back(project):
    train = f"loss=$(($(cat model) * 2)); echo $loss > new; mv -f new model; {GIVE}"
    chain(project, pretrain={"command": "echo 3 > model", "uses": []}, train=train).run()
    assert TOLD not in project.run("--forcerun", "train")
    assert loss(project) == 6


def test_a_redo_follows_the_names_where_the_records_have_no_stock(project):
    train = f"echo . >> model; loss=$(wc -l < model); {GIVE}"
    chain(project, prepare="touch data", train=f"ls data || exit 1; {train}").run()
    for path in project.trial(0).glob("records/*.[je]*.json"):
        record = json.loads(path.read_text())
        path.write_text(
            json.dumps({k: v for k, v in record.items() if k not in ("stock", "wrote")})
        )
    for _ in range(2):
        project.run("--forcerun", "train")
        assert loss(project) == 1


@pytest.mark.parametrize("mode", [">>", ">"])
def test_each_stage_keeps_its_own_curve(project, mode):
    def log(*losses):
        rows = [json.dumps({"step": n, "loss": own}) for n, own in enumerate(losses, 1)]
        return f"printf '%s\\n' {' '.join(map(repr, rows))} {mode} progress.jsonl"

    chain(project, pretrain=log(9, 8, 7), train=log(2, 1), evaluate=f"loss=1; {GIVE}").run()
    for forced in ((), ("--forcerun", "train")):
        project.run(*forced)
        assert curve(project, "pretrain") == [(1, 9), (2, 8), (3, 7)]
        assert curve(project, "train") == [(1, 2), (2, 1)]
        assert curve(project, "evaluate") == []


def test_take_best_spans_a_kill_and_a_retry(project):
    first = f"printf 'loss=%s\\n' 5 1 4; {BLOCK}"
    command = f"if [ -e started.0 ]; then printf 'loss=%s\\n' 6 7; else {first}; fi"
    results = {"regex": r"loss=(?P<loss>\d+)", "take": "best"}
    driver = project.configure({"command": command, "results": results}, trials=1).start()
    project.wait_for("started.0")
    project.snaketune("kill", "0")
    driver.wait(100)
    assert project.statuses() == ["pruned"]
    project.snaketune("retry", "0")
    project.run()
    assert loss(project) == 1


def test_clean_knows_which_stage_made_a_file(project):
    stages = {
        "prepare": "mkdir {trial_dir}/out; touch {trial_dir}/out/data",
        "train": "touch {trial_dir}/out/model.ckpt",
        "evaluate": f"cd {{trial_dir}}; loss={{params.x}}; {GIVE}",
    }
    project.configure("", stages=stages).run()
    project.snaketune("clean", "--keep-top", "1", "--delete", "*.ckpt", "--yes")
    assert "Run 'train' again first" in project.run("--forcerun", "evaluate", code=1)
    project.run("--forcerun", "train")
    assert project.statuses() == ["done", "done"]


def test_trials_that_share_a_results_file_are_not_set_side_by_side(project):
    table = r"printf 'loss\n%s\n' {params.x} > "
    train = {"command": f"{table} metrics.csv; {BLOCK}", "results": {"csv": "metrics.csv"}}
    driver = project.configure(train, search={"parallel": 1}).start()
    project.wait_for("started.0")
    said = project.snaketune("set", "parallel=2", code=1)
    assert "stages.train.results.csv" in said and "cwd: trial" in said
    assert project.record(0, "train.1.job")["must_run_alone"]
    project.write("go", "")
    project.finish(driver)
    assert [row["loss"] for row in project.rows()] == ["0", "1"]


def test_a_script_that_runs_in_its_trials_folder_may_still_write_in_the_project(project):
    command = r"printf 'loss\n1\n' > {project_dir}/metrics.csv"
    train = {"command": command, "cwd": "trial", "results": {"csv": "metrics.csv"}}
    project.configure(train, search={"parallel": 1}).run()
    assert "metrics.csv in the project" in project.snaketune("set", "parallel=2", code=1)
    assert "in the project" in project.snaketune("set", "parallel=2", "-d", "tune", code=1)
    (project / "metrics.csv").unlink()
    assert "Set parallel=2" in project.snaketune("set", "parallel=2")


def test_trials_that_write_in_their_own_folders_may_be_set_side_by_side(project):
    command = r"printf 'loss\n1\n' > {trial_dir}/metrics.csv"
    train = {"command": command, "results": {"csv": "metrics.csv"}}
    project.configure(train, search={"parallel": 1}).run()
    assert "parallel" in project.snaketune("set", "parallel=2")
