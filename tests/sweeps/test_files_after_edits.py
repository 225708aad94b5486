"""However the stages were edited, each finds the files of those before it, and no others."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.local_sweep import LocalSweep

from snaketune.config.load import from_mapping
from snaketune.errors import SnaketuneError
from snaketune.store.folder import TrialFolder
from snaketune.sweeps.archive import archive_all
from snaketune.sweeps.importing import import_trials
from snaketune.sweeps.load_sweep import open_sweep, reopen

SHARED = {"uses": []}
FAILS = {"command": "echo failure > {trial_dir}/failure.ckpt; exit 3"}
SCORE = {
    "command": "[ ! -e broken ] || exit 1; "
    "echo score finds $(cat {trial_dir}/*.ckpt) >> ran; "
    """echo '{"loss": 1}' > {trial_dir}/results.json"""
}
EITHER_WAY = pytest.mark.parametrize("sharing", [{}, SHARED], ids=["own", "shared"])


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saves(name, then="true"):
    """Return a stage that appends its name to a checkpoint, so that an old one shows twice."""
    return {"command": f"echo {name} >> ran; echo {name} >> {{trial_dir}}/{name}.ckpt; {then}"}


def with_cases(name):
    """Return a stage with two cases. If it is `check`, a third would fail."""
    command = f"echo {name} {{case}} >> ran; [ {name}{{case}} != check3 ] && echo loss 1"
    return {"command": command, "results": {"regex": r"loss (?P<loss>\d+)"}, "cases": [1, 2]}


def open_only(sweep, *forced):
    """Begin as a driver does, and be killed as soon as the config is saved."""
    return open_sweep(from_mapping(sweep.raw), sweep.tree, forced, lambda line: None)


def force_and_stop(sweep, stage):
    opened, plan = open_only(sweep, stage)
    reopen(opened, plan, opened.config.all_stages)


def archive_and_import(sweep):
    archive_all(sweep.tree)
    import_trials(Path("tune/old").absolute(), from_mapping(sweep.raw), lambda line: None)


@contextmanager
def dying_after_moving(name, monkeypatch):
    move_aside = TrialFolder.move_aside

    def move_and_die(folder, names, label):
        move_aside(folder, names, label)
        if name in names:
            raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(TrialFolder, "move_aside", move_and_die)
        yield


def delete_logs():
    for log in list(Path("tune").rglob("*.log")):
        log.unlink()


def with_a_failed_insertion(extra=FAILS, fit=None):
    """Return a finished sweep in which `extra` was put first, forced, and taken out again."""
    stages = {"fit": fit or saves("fit"), "score": SCORE}
    sweep = LocalSweep(stages)
    sweep.run()
    sweep.raw["stages"] = {"extra": extra, **stages}
    assert sweep.run(forced=["extra"]) == []
    sweep.raw["stages"] = stages
    return sweep


@EITHER_WAY
def test_a_stage_runs_again_if_its_files_made_way_for_one_that_is_gone(sharing):
    sweep = with_a_failed_insertion(FAILS | sharing)
    assert sweep.run() == ["fit", "score finds fit"]
    assert "1 trial(s) run fit again, since its files were moved aside for extra." in sweep.said
    assert sweep.run() == [] and sweep.said == ""


def test_so_it_does_after_a_kill_of_the_driver_that_saw_the_edit():
    sweep = with_a_failed_insertion()
    open_only(sweep)
    assert sweep.run() == ["fit", "score finds fit"]


def test_so_it_does_if_that_stage_has_moved_behind_it():
    sweep = with_a_failed_insertion()
    sweep.raw["stages"] = {"fit": saves("fit"), "extra": saves("extra"), "score": SCORE}
    assert sweep.run() == ["extra", "fit", "score finds extra fit"]


@pytest.mark.parametrize("has_its_config", [True, False])
def test_so_it_does_after_an_import(has_its_config):
    sweep = with_a_failed_insertion()
    if not has_its_config:
        Path("tune/sweep.json").unlink()
    archive_and_import(sweep)
    assert sweep.run() == ["fit", "score finds fit"]


def test_so_it_does_after_another_edit():
    sweep = with_a_failed_insertion()
    stages = sweep.raw["stages"]
    sweep.raw["stages"] = {"other": FAILS, **stages}
    force_and_stop(sweep, "other")
    sweep.raw["stages"] = stages
    assert sweep.run() == ["fit", "score finds fit"]


def test_so_it_does_if_it_had_built_on_the_stage_that_is_gone():
    stages = {"fit": saves("fit"), "score": SCORE}
    sweep = LocalSweep({"first": saves("first"), **stages})
    sweep.run()
    sweep.edit("first", **FAILS)
    sweep.run(forced=["first"])
    sweep.raw["stages"] = stages
    assert sweep.run() == ["fit", "score finds fit"]


def test_a_forced_stage_that_is_taken_out_before_it_starts_costs_no_work():
    stages = {"fit": saves("fit"), "score": SCORE}
    sweep = LocalSweep(stages)
    sweep.run()
    sweep.raw["stages"] = {"extra": FAILS, **stages}
    force_and_stop(sweep, "extra")
    sweep.raw["stages"] = stages
    assert sweep.run() == [] and sweep.metrics() == {"loss": 1}
    assert (sweep.folder() / "fit.ckpt").exists()
    delete_logs()
    assert sweep.run() == [] and sweep.said == ""


@EITHER_WAY
def test_nor_does_one_whose_gate_held_the_trial_back(sharing):
    data = saves("data", then="echo q 5") | sharing | {"results": {"regex": r"q (?P<q>\d+)"}}
    stages = {"data": data, "fit": saves("fit"), "score": SCORE}
    sweep = LocalSweep(stages)
    sweep.run()
    extra = saves("extra") | {"only_if": {"metric": "q", "below": 3}}
    sweep.raw["stages"] = {"data": data, "extra": extra, **stages}
    assert sweep.run(forced=["extra"]) == []
    sweep.raw["stages"] = stages
    assert sweep.run() == [] and sweep.metrics()["loss"] == 1


@EITHER_WAY
def test_deleted_logs_cost_no_work_where_a_stage_was_once_displaced(sharing):
    sweep = with_a_failed_insertion(FAILS | sharing, saves("fit") | sharing)
    assert "score finds fit" in sweep.run()
    delete_logs()
    assert sweep.run() == [] and sweep.said == ""


def test_a_stage_runs_again_if_the_driver_died_between_moving_its_files_and_the_next_job(
    monkeypatch,
):
    stages = {"fit": saves("fit"), "score": SCORE}
    sweep = LocalSweep(stages)
    sweep.run()
    sweep.raw["stages"] = {"extra": FAILS, **stages}
    with dying_after_moving("fit.ckpt", monkeypatch):
        sweep.run(forced=["extra"])
    sweep.raw["stages"] = stages
    assert sweep.run() == ["fit", "score finds fit"]


def test_so_it_does_if_previous_has_been_deleted():
    sweep = with_a_failed_insertion()
    shutil.rmtree(sweep.folder() / "previous")
    assert sweep.run() == ["fit", "score finds fit"]


def test_so_do_cases_whose_folder_an_earlier_stage_makes():
    data = {"command": "mkdir -p {trial_dir}/fit"}
    stages = {"data": data, "fit": with_cases("fit"), "score": SCORE}
    sweep = LocalSweep(stages)
    sweep.run()
    sweep.raw["stages"] = {"data": data, "extra": FAILS, **stages}
    sweep.run(forced=["extra"])
    sweep.raw["stages"] = stages
    assert sweep.run() == ["fit 1", "fit 2", "score finds"]


def test_a_displaced_shared_stage_with_a_failed_case_is_linked_again_only_once():
    failing = with_cases("check") | SHARED | {"cases": [1, 3]}
    sweep = with_a_failed_insertion(FAILS | SHARED, failing)
    assert sweep.run() == [] and "run fit again" in sweep.said
    assert sweep.run() == [] and sweep.said == ""


def test_an_import_does_not_count_a_stage_that_was_voided_while_it_was_out():
    loss = {"results": {"regex": r"loss (?P<loss>\d+)"}}
    fit = saves("fit", then="echo loss 5") | loss
    stages = {"fit": fit, "score": saves("score", then="echo loss 1") | loss}
    sweep = LocalSweep(stages)
    sweep.run()
    sweep.raw["stages"] = {"fit": fit}
    sweep.run(forced=["fit"])
    sweep.raw["stages"] = stages
    archive_and_import(sweep)
    assert sweep.run() == ["score"] and sweep.metrics() == {"loss": 1}


def test_a_case_can_write_its_own_file_after_it_has_swapped_places_with_a_paired_stage():
    def big(name):
        command = f"head -c 200000 /dev/zero > {{trial_dir}}/{name}.ckpt && echo {{case}} loss 1"
        return with_cases(name) | {"command": command}

    sweep = LocalSweep({"a": big("a"), "b": big("b")})
    sweep.run()
    sweep.raw["stages"] = {"b": big("b"), "a": big("a")}
    sweep.run(forced=["a"])
    assert (sweep.folder() / "a/1/a.ckpt").stat().st_size == 200000


def test_paired_cases_stand_if_the_stage_before_them_is_taken_out():
    sweep = LocalSweep({"check": with_cases("check"), "fit": with_cases("fit")})
    sweep.run()
    sweep.edit("check", "fit", cases=[1, 2, 3])
    assert sweep.run() == ["check 3"]
    del sweep.raw["stages"]["check"]
    assert sweep.run() == ["fit 3"]


def test_finished_cases_stand_after_two_imports():
    sweep = LocalSweep({"fit": with_cases("fit")})
    sweep.run()
    sweep.edit("fit", cases=[1, 2, 3])
    archive_and_import(sweep)
    Path("tune/old").rename("first")
    archive_and_import(sweep)
    assert sweep.run() == ["fit 3"]


def test_a_failed_shared_stage_that_is_taken_out_leaves_the_links_of_the_one_before():
    stages = {"data": saves("data") | SHARED, "score": SCORE}
    sweep = LocalSweep(stages)
    Path("broken").touch()
    sweep.run()
    Path("broken").unlink()
    sweep.raw["stages"] = {"data": stages["data"], "extra": FAILS | SHARED, "score": SCORE}
    sweep.run(forced=["extra"])
    sweep.raw["stages"] = stages
    assert sweep.run() == ["score finds data"]


@EITHER_WAY
def test_a_stage_that_is_forced_and_then_replaced_leaves_no_files(sharing):
    sweep = LocalSweep({"old": saves("old", then="exit 3"), "score": SCORE})
    sweep.run()
    force_and_stop(sweep, "old")
    sweep.raw["stages"] = {"new": saves("new") | sharing, "score": SCORE}
    assert sweep.run(forced=["new"]) == ["new", "score finds new"]


@EITHER_WAY
def test_nor_does_one_of_a_trial_that_is_imported_without_its_config(sharing):
    sweep = LocalSweep({"old": saves("old", then="exit 3"), "score": SCORE})
    sweep.run()
    sweep.raw["stages"] = {"new": saves("new") | sharing, "score": SCORE}
    Path("tune/sweep.json").unlink()
    archive_and_import(sweep)
    assert sweep.run(forced=["new"]) == ["new", "score finds new"]


def test_a_shared_stage_that_was_forced_before_an_import_clears_the_later_ones_files():
    stages = {"fit": saves("fit"), "score": SCORE}
    sweep = LocalSweep(stages)
    sweep.run()
    sweep.raw["stages"] = {"data": saves("data") | SHARED, **stages}
    force_and_stop(sweep, "data")
    archive_and_import(sweep)
    assert sweep.run() == ["data", "fit", "score finds data fit"]


def test_a_stage_that_the_import_lacked_does_not_go_on_from_its_old_files():
    stages = {"fit": saves("fit"), "score": SCORE}
    sweep = LocalSweep(stages)
    sweep.run()
    sweep.raw["stages"] = {"other": saves("other"), "score": SCORE}
    force_and_stop(sweep, "other")
    archive_and_import(sweep)
    sweep.raw["stages"] = stages
    assert sweep.run(forced=["fit"]) == ["fit", "score finds fit"]


def test_a_driver_that_dies_as_it_clears_a_removed_stage_has_voided_it(monkeypatch):
    stages = {"old": saves("old"), "score": SCORE}
    sweep = LocalSweep(stages)
    sweep.run()
    sweep.raw["stages"] = {"new": FAILS | SHARED, "score": SCORE}
    with dying_after_moving("old.ckpt", monkeypatch):
        sweep.run(forced=["new"])
    sweep.raw["stages"] = stages
    with pytest.raises(SnaketuneError, match="--forcerun old"):
        sweep.run()


def test_a_retry_of_a_stage_that_never_began_finds_no_files_of_a_removed_one():
    old = saves("old", then="echo q 5") | {"results": {"regex": r"q (?P<q>\d+)"}}
    sweep = LocalSweep({"old": old, "score": SCORE | {"only_if": {"metric": "q", "below": 3}}})
    assert sweep.run() == ["old"]
    sweep.raw["stages"] = {"score": SCORE}
    assert sweep.run(retry=[0]) == ["score finds"]


def test_a_failed_shared_stage_leaves_the_links_of_the_one_before_where_a_stage_was_removed():
    sweep = LocalSweep({"old": saves("old"), "score": SCORE})
    sweep.run()
    sweep.raw["stages"] = {"data": saves("data") | SHARED, "fit": FAILS | SHARED, "score": SCORE}
    assert sweep.run(forced=["data"]) == ["data"]
    assert sweep.run() == [] and sweep.said == ""
    assert (sweep.folder() / "data.ckpt").exists()


def test_a_stage_that_stops_sharing_finds_all_that_the_standing_run_was_built_on():
    plain = {"train": saves("train") | SHARED, "fit": saves("fit") | SHARED, "score": SCORE}
    enriched = {"enrich": saves("enrich") | SHARED} | plain
    sweep = LocalSweep(plain)
    sweep.run()
    sweep.raw["stages"] = enriched
    assert sweep.run(forced=["fit"]) == ["fit", "score finds fit train"]
    sweep.run(forced=["enrich"])
    sweep.raw["stages"] = plain
    assert sweep.run(forced=["fit"]) == ["fit", "score finds enrich fit train"]


@pytest.mark.parametrize("cases", [[2], [1, 2, 3]], ids=["removed", "added"])
@pytest.mark.parametrize("takes_uses_back", [True, False])
def test_edited_cases_of_a_stage_that_lost_uses_do_not_rerun_the_others(cases, takes_uses_back):
    sweep = LocalSweep({"fit": with_cases("fit") | SHARED, "score": SCORE})
    sweep.run()
    sweep.edit("fit", uses=None, cases=cases)
    with pytest.raises(SnaketuneError, match=r"every case of fit again.*--forcerun fit"):
        sweep.run(forced=["score"])
    if takes_uses_back:
        sweep.edit("fit", **SHARED)
    ran = sweep.run(forced=["score" if takes_uses_back else "fit"])
    to_run = [case for case in cases if case == 3 or not takes_uses_back]
    assert ran == [*(f"fit {case}" for case in to_run), "score finds"]


@pytest.mark.parametrize("cases", [[2], [1, 2, 4]], ids=["removed", "added"])
def test_nor_do_they_where_a_paired_stage_lost_uses(cases):
    stages = {name: with_cases(name) | SHARED for name in ("fit", "check")}
    sweep = LocalSweep(stages | {"score": SCORE})
    sweep.run()
    sweep.edit("fit", "check", cases=cases)
    sweep.edit("check", uses=None)
    with pytest.raises(SnaketuneError, match=r"every case of check again.*--forcerun check"):
        sweep.run(forced=["score"])
    force_and_stop(sweep, "check")
    ran = sweep.run()
    assert [line for line in ran if "check" in line] == [f"check {case}" for case in cases]
    assert "fit 2" not in ran
