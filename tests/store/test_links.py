"""Later stages find a shared stage's files through few links, and cannot spoil them."""

import os
import shutil

import pytest
from filelock import FileLock
from support.sharing import ShellCluster, is_writable, links_in, shared

from snaketune.store import cleaning
from snaketune.store.folder import TrialFolder

FLOWS = "mkdir cases; touch cases/{1..%d}.json"
CASES = "cp {input} {output}"


@pytest.mark.parametrize("top", [".", "out", "out/a/b"])
def test_forty_large_folders_are_tens_of_links_and_out_can_be_added_to(tmp_path, top):
    prepare = f"""mkdir -p out; echo made > out/made; mkdir -p {top}/d{{1..40}}; cd {top}
        for d in d*; do touch $d/{{1..1000}}; done; echo deep > d7/5"""
    score = f"cat out/made {top}/d7/5 > out/mine"
    cluster = ShellCluster(tmp_path, prepare=shared(prepare), score=score)
    assert cluster.run() == ["done"] * 2
    for trial in map(cluster.trial, (0, 1)):
        assert (trial / "out/mine").read_text() == "made\ndeep\n"
        assert 40 < len(links_in(trial)) < 50
        assert not is_writable(trial / top / "d7") and not is_writable(trial / top / "d7/5")
    assert not (cluster.shared_run("prepare") / "out/mine").exists()


def test_one_folder_of_some_hundred_files_can_be_added_to(tmp_path):
    prepare = shared("mkdir out; touch out/{1..400}")
    cluster = ShellCluster(tmp_path, prepare=prepare, score="touch out/mine")
    assert cluster.run() == ["done"] * 2
    assert len(os.listdir(cluster.trial(1) / "out")) == 401
    assert len(os.listdir(cluster.shared_run("prepare") / "out")) == 400


def test_five_thousand_shared_flows_are_a_few_links(tmp_path):
    score = "ls cases/results | wc -l > count; ls cases/*.json | wc -l >> count"
    cluster = ShellCluster(tmp_path, prepare=shared(FLOWS % 5000), cases=shared(CASES), score=score)
    assert cluster.run() == ["done"] * 2
    assert (cluster.trial(1) / "count").read_text().split() == ["5000"] * 2
    assert len(links_in(cluster.trial(1))) < 10
    assert not (cluster.shared_run("prepare") / "cases/results").exists()


def test_shared_flows_that_were_linked_whole_can_be_forced(tmp_path):
    cluster = ShellCluster(tmp_path, prepare=shared(FLOWS % 600), cases=shared(CASES), score="true")
    cluster.run()
    run = cluster.shared_run("cases")
    assert not is_writable(run / "cases")
    cluster.restart(["cases"])
    cluster.tick()
    assert is_writable(run / "cases") and not (run / "cases/results").exists()
    assert cluster.run() == ["done"] * 2
    assert len(os.listdir(cluster.trial(0) / "cases/results")) == 600


@pytest.mark.parametrize("was_shared", [False, True])
def test_private_flows_write_beside_shared_inputs_however_many(tmp_path, was_shared):
    cases = shared(CASES) if was_shared else CASES
    stages = {"prepare": shared(FLOWS % 600), "between": shared("true"), "cases": cases}
    cluster = ShellCluster(tmp_path, **stages, score="true")
    assert cluster.run() == ["done"] * 2
    if was_shared:
        del cluster.raw["stages"]["cases"]["uses"]
        cluster.restart(["cases"])
        assert cluster.run() == ["done"] * 2
        assert len(os.listdir(cluster.shared_run("cases") / "cases/results")) == 600
    results = cluster.trial(1) / "cases/results"
    assert results.resolve() == results and len(os.listdir(results)) == 600
    assert not (cluster.shared_run("prepare") / "cases/results").exists()


def test_a_trial_has_what_the_last_shared_stage_left_of_the_first(tmp_path):
    prepare = shared("mkdir out; touch out/first scrap")
    fit = shared("touch out/{1..600}; rm scrap")
    cluster = ShellCluster(tmp_path, prepare=prepare, fit=fit, score="cat out/first out/600")
    assert cluster.run() == ["done"] * 2
    assert (cluster.trial(0) / "out").is_symlink() and not (cluster.trial(0) / "scrap").exists()


@pytest.mark.parametrize("files", [3, 600])
def test_a_cache_can_be_locked_by_its_readers(tmp_path, files):
    prepare = f"""mkdir -p cache/json; touch cache/json/{{1..{files}}}.arrow
        touch top.lock cache/a.lock cache/json/builder.lock; echo pinned > uv.lock"""
    cluster = ShellCluster(tmp_path, prepare=shared(prepare), fit=shared("true"), score="true")
    assert cluster.run() == ["done"] * 2
    for folder in (cluster.shared_run("fit"), cluster.trial(0)):
        for name in ("top.lock", "cache/a.lock", "cache/new.lock", "cache/json/builder.lock"):
            with FileLock(folder / name, timeout=0):
                assert is_writable(folder / name)
        assert (folder / "uv.lock").read_text() == "pinned\n"
    assert not (cluster.shared_run("prepare") / "cache/new.lock").exists()


@pytest.mark.parametrize("files", [3, 600])
@pytest.mark.parametrize("how", ["cp -al", "ln -s"])
def test_the_users_own_data_is_left_writable(tmp_path, how, files):
    (data := tmp_path / "data").mkdir()
    for number in range(files):
        (data / str(number)).touch()
    prepare = shared(f'{how} "$PROJECT/data" .; touch last; ln last best')
    cluster = ShellCluster(tmp_path, prepare=prepare, score="cat data/2")
    assert cluster.run() == ["done"] * 2
    assert all(map(is_writable, [data, *data.iterdir()]))
    assert not is_writable(cluster.trial(0) / "best")


@pytest.mark.parametrize("name", ["tune", "tune/trials", "tune/shared"])
def test_links_hold_where_a_folder_is_on_scratch_and_after_a_move(tmp_path, name):
    (scratch := tmp_path / "scratch/me/sweep").mkdir(parents=True)
    (link := tmp_path / "project" / name).parent.mkdir(parents=True)
    link.symlink_to(scratch)
    stages = {"prepare": shared("mkdir out; echo 1 > out/a"), "fit": shared("echo 2 > model")}
    cluster = ShellCluster(tmp_path / "project", **stages, score="cat out/a model > saw")
    assert cluster.run() == ["done"] * 2
    assert set(os.listdir(tmp_path / "scratch")) == {"me"}
    assert os.listdir(tmp_path / "scratch/me") == ["sweep"]

    (tmp_path / "deeper").mkdir()
    moved = shutil.move(tmp_path / "project", tmp_path / "deeper/project")
    cluster = ShellCluster(moved, **stages, score="cat out/a model model > saw")
    cluster.tree.take_lock()
    cluster.restart(["score"])
    assert cluster.run() == ["done"] * 2
    assert (cluster.trial(0) / "saw").read_text() == "1\n2\n2\n"
    folder = TrialFolder(str(cluster.trial(0)))
    doomed = cleaning.doomed_in(folder, cluster.sweep.config.stages, ["model", "out"])
    assert doomed.matches == []


def test_private_flows_leave_the_users_linked_inputs_alone(tmp_path):
    (tmp_path / "cases/more").mkdir(parents=True)
    (tmp_path / "cases/1.json").touch()
    prepare = shared('ln -s "$PROJECT/cases" .')
    cluster = ShellCluster(tmp_path, prepare=prepare, cases=CASES, score="cat cases/results/1.json")
    assert cluster.run() == ["done"] * 2
    assert sorted(os.listdir(tmp_path / "cases")) == ["1.json", "more"]
    assert is_writable(tmp_path / "cases/more")
