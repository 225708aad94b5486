"""An import changes nothing of what a stage finds when it is forced, retried or goes on."""

import json
from pathlib import Path

import pytest
from support.fake_cluster import FakeCluster

from snaketune.config.load import from_mapping
from snaketune.model.ends import TaskEnd
from snaketune.sweeps.archive import archive_all
from snaketune.sweeps.importing import import_trials

STAGE = {"command": "true"}
PREPARED = {"out/data": "rows\n", "out/cache.lock": "", "notes": "prepared\n"}
LOSSES = {"prepare": 9, "train": 5, "augment": 3, "score": 1}
LOST = TaskEnd("interrupted", "lost", "its node went down")
FAILED = TaskEnd("failed", "exit code", "exit code 1")


def write(folder, files, mode="w"):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        with open(folder / name, mode) as file:
            file.write(text)


def saves(files):
    return lambda folder: write(folder, files)


def appends(text):
    return lambda folder: write(folder, {"notes": text, "out/cache.lock": text}, "a")


def removes(name):
    return lambda folder: (folder / name).unlink()


class Trial:
    """A sweep of one trial, whose stages do what they are told to."""

    def __init__(self, tmp_path, imports):
        self.cluster = FakeCluster(tmp_path, dict.fromkeys(LOSSES, STAGE), trials=1)
        self.path = tmp_path
        self._imports = imports

    @property
    def folder(self):
        (folder,) = self.path.glob("tune/trials/*")
        return folder

    def run(self, **plans):
        """Run to the end. A stage's plan has, for each attempt, its deeds and perhaps its end."""
        plans = {"prepare": [[saves(PREPARED)]], **plans}

        def script(task):
            end = TaskEnd("done").measuring(metrics={"loss": LOSSES[task.stage]})
            for step in plans[task.stage].pop(0) if plans.get(task.stage) else ():
                if isinstance(step, TaskEnd):
                    end = step
                else:
                    step(Path(task.files.folder.path))
            return end

        self.cluster.run(script)

    def reimport(self):
        for number in range(self._imports):
            archive_all(self.cluster.tree)
            archive = (self.path / "tune/old").rename(self.path / f"archive{number}")
            import_trials(archive, from_mapping(self.cluster.raw), self.cluster.said.append)

    def reopen(self, stage, how):
        (outcome,) = self.cluster.sweep.outcomes.values()
        self.cluster.sweep.trial(outcome.draw).reopen(stage, how, 0)

    def start(self, *forced):
        """Start the next attempt. Return the stages' files that it finds, and the warnings."""
        self.cluster.said.clear()
        self.cluster.restart(forced)
        self.cluster.tick()
        patterns = ["out/*", "*.ckpt", "ckpt/*", "notes", "scratch"]
        paths = [path for pattern in patterns for path in self.folder.glob(pattern)]
        found = {str(path.relative_to(self.folder)): path.read_text() for path in paths}
        return found, [line for line in self.cluster.said if "cannot start again" in line]


@pytest.fixture(params=[0, 1, 2], ids=["never", "once", "twice"])
def trial(request, tmp_path):
    return Trial(tmp_path, request.param)


def test_a_checkpoint_that_was_saved_again_is_no_loss(trial):
    first, second, third = (saves({"ckpt/last": text}) for text in ("1", "20", "300"))
    trial.run(train=[[first, LOST], [second]], score=[[third]])
    trial.reimport()
    assert trial.start("train") == (PREPARED, [])


def test_what_was_appended_is_moved_aside(trial):
    trial.run(train=[[appends("a"), LOST], [appends("b")]], score=[[appends("c")]])
    trial.reimport()
    assert trial.start("train") == (PREPARED, [])
    (aside,) = trial.folder.glob("previous/train.*/notes")
    assert aside.read_text() == "abc"


@pytest.mark.parametrize("place", ["out", "."])
def test_many_files_among_an_earlier_stages_are_moved_aside(trial, place):
    trial.run(train=[[saves({f"{place}/{step}.ckpt": "" for step in range(150)})]])
    trial.reimport()
    assert trial.start("train") == (PREPARED, [])


def test_an_empty_file_comes_back_in_place_of_a_folder(trial):
    trial.run(train=[[removes("out/cache.lock"), saves({"out/cache.lock/owner": "me"})]])
    trial.reimport()
    assert trial.start("train") == (PREPARED, [])


@pytest.mark.parametrize(
    "train, score",
    [
        ([[removes("notes")]], []),
        ([[appends("a")]], [[saves({"notes": "something else entirely"})]]),
        ([[removes("notes")]], [[saves({"notes": "anew"})]]),
        ([[removes("notes"), LOST], [saves({"notes": "anew"})]], []),
    ],
    ids=["removed", "overwritten", "made by the next stage", "made by the next attempt"],
)
def test_a_file_that_cannot_be_put_back_is_told_of(trial, train, score):
    trial.run(train=list(train), score=list(score))
    trial.reimport()
    found, (warning,) = trial.start("train")
    assert "changed or removed notes." in warning and "'--forcerun prepare'" in warning
    assert "notes" not in found


def test_it_is_told_of_again_when_an_earlier_stage_is_forced(trial):
    overwrites = saves({"notes": "scored"})
    trial.run(score=[[overwrites]])
    trial.reimport()
    trial.start("score")
    trial.run(score=[[overwrites]])
    _, (warning,) = trial.start("train")
    assert "changed or removed notes." in warning


def test_a_name_that_an_earlier_stage_once_used_is_moved_aside(trial):
    trial.run(
        prepare=[[saves({**PREPARED, "scratch": "first"})]],
        train=[[removes("scratch")]],
        score=[[saves({"scratch": "second"})]],
    )
    trial.reimport()
    assert trial.start("score") == (PREPARED, [])


def test_a_stage_that_was_dropped_before_the_import_is_undone(trial):
    trial.run(augment=[[appends("a"), saves({"extra.ckpt": ""})]])
    del trial.cluster.raw["stages"]["augment"]
    trial.reimport()
    assert trial.start("train") == (PREPARED, [])


def test_a_failed_stage_is_undone(trial):
    trial.run(train=[[appends("a"), saves({"model.ckpt": "1"}), FAILED]])
    trial.reimport()
    assert trial.start("train") == (PREPARED, [])


def test_a_retry_keeps_the_checkpoint_and_gets_the_earlier_results_back(trial):
    trial.run(score=[[saves({"model.ckpt": "1", "results.json": '{"loss": 13}'}), FAILED]])
    trial.reimport()
    trial.cluster.restart()
    trial.reopen("score", "retry")
    assert trial.start() == ({**PREPARED, "model.ckpt": "1"}, [])
    assert json.loads((trial.folder / "results.json").read_text()) == {"loss": LOSSES["augment"]}


def test_an_unfinished_stage_goes_on_from_its_files_and_can_be_undone_later(trial):
    trial.run(train=[[appends("a"), saves({"model.ckpt": "1"}), FAILED]])
    trial.reopen("train", "retry")
    trial.reimport()
    found, warnings = trial.start()
    assert (found["model.ckpt"], found["notes"], warnings) == ("1", "prepared\na", [])
    trial.run()
    assert trial.start("train") == (PREPARED, [])


def test_a_redo_that_was_asked_for_before_the_import_starts_afresh(trial):
    trial.run(train=[[appends("a"), saves({"model.ckpt": "1"})]], score=[[appends("b")]])
    trial.reopen("train", "redo")
    trial.reimport()
    assert trial.start() == (PREPARED, [])


def test_a_results_file_that_was_deleted_before_the_import_asks_for_a_redo(tmp_path):
    trial = Trial(tmp_path, imports=1)
    trial.cluster.raw["stages"] = {"prepare": STAGE, "train": STAGE}
    trial.cluster.restart()
    trial.run(train=[[saves({"model.ckpt": "1", "training_done": ""})]])
    (trial.folder / "results.json").unlink()
    trial.reimport()
    assert trial.start() == (PREPARED, [])


def test_an_import_does_not_credit_a_stage_that_was_inserted_before_a_failed_one(tmp_path):
    trial = Trial(tmp_path, imports=1)
    trial.run(train=[[FAILED]])
    trial.cluster.raw["stages"] = dict.fromkeys(["prepare", "extra", "train", "score"], STAGE)
    trial.cluster.restart()
    trial.reimport()
    assert not list(trial.folder.glob("records/extra.*"))
    trial.cluster.restart()
    trial.reopen("train", "retry")
    trial.start()
    assert "'--forcerun extra'" in " ".join(trial.cluster.said)


def test_damaged_traces_are_told_of_until_the_first_stage_is_forced(tmp_path):
    trial = Trial(tmp_path, imports=1)
    trial.run()
    trial.reimport()
    (trial.folder / "records/imported.json").write_text("{")
    trial.start("train")
    (warning,) = [line for line in trial.cluster.said if "imported.json is damaged" in line]
    assert "'--forcerun prepare'" in warning
    for stage in ("prepare", "train"):
        trial.run()
        trial.start(stage)
        assert "damaged" not in " ".join(trial.cluster.said)


def test_an_import_says_that_take_best_forgets_an_unfinished_stages_steps(tmp_path):
    trial = Trial(tmp_path, imports=1)
    trial.run(score=[[FAILED]])
    trial.reopen("score", "retry")
    trial.cluster.raw["stages"]["score"] = {**STAGE, "results": {"csv": "log.csv", "take": "best"}}
    trial.reimport()
    assert "trial 0 goes on with score, but 'take: best'" in " ".join(trial.cluster.said)


@pytest.mark.parametrize("take", ["best", "last"])
def test_each_run_says_that_take_best_lacks_steps_until_the_stage_is_forced(tmp_path, take):
    trial = Trial(tmp_path, imports=1)
    trial.cluster.raw["stages"]["train"] = {**STAGE, "results": {"csv": "log.csv", "take": take}}

    def is_warned(*forced):
        trial.start(*forced)
        return "1 trial(s) were imported part way through train" in " ".join(trial.cluster.said)

    trial.cluster.restart()
    trial.run(train=[[FAILED]])
    trial.reimport()
    assert not is_warned()  # a failed trial has no number to doubt
    trial.reopen("train", "retry")
    for _ in ("as it goes on", "once it is done"):
        assert is_warned() == (take == "best")
        trial.run()
    assert is_warned("score") == (take == "best")
    trial.run()
    assert not is_warned("train")
    trial.run()
    assert not is_warned()


TAKING_BEST = {**STAGE, "results": {"csv": "log.csv", "take": "best"}}
WITH_CASES = {"command": "echo {case}", "cases": [0, 1]}


def test_a_second_import_keeps_the_warning_of_take_best(tmp_path):
    trial = Trial(tmp_path, imports=1)
    trial.cluster.raw["stages"]["train"] = TAKING_BEST
    trial.cluster.restart()
    trial.run(train=[[FAILED]])
    trial.reimport()
    trial.reopen("train", "retry")
    trial.cluster.restart()
    trial.run()
    (trial.path / "archive0").rename(tmp_path / "archive")
    trial.reimport()
    trial.start()
    assert "imported part way through train" in " ".join(trial.cluster.said)


@pytest.mark.parametrize(
    ("files", "cases", "is_warned"),
    [({"ckpt": "2"}, {}, True), ({}, {}, False), ({"ckpt": "2"}, WITH_CASES, False)],
)
def test_take_best_is_told_of_if_another_tools_training_may_resume(
    tmp_path, files, cases, is_warned
):
    cluster = FakeCluster(tmp_path, {"train": TAKING_BEST | cases}, trials=1)
    (tmp_path / "old").mkdir()
    write(tmp_path / "old", {f"abc/{name}": text for name, text in files.items()})
    write(tmp_path / "old", {"abc/params.json": '{"x": 1}'})
    import_trials(tmp_path / "old", from_mapping(cluster.raw), cluster.said.append)
    assert ("'take: best'" in " ".join(cluster.said)) == is_warned
