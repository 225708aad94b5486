"""A redo undoes an imported stage as it would any other, or says what it cannot undo."""

from pathlib import Path

import pytest
from support.fake_cluster import FakeCluster

from snaketune.config.load import from_mapping
from snaketune.model.ends import TaskEnd
from snaketune.sweeps.archive import archive_all
from snaketune.sweeps.importing import import_trials

STAGES = {name: {"command": "true"} for name in ("prepare", "train", "score")}
PREPARED = {"out/data": "rows\n", "out/cache.lock": "", "notes": "prepared\n"}
DONE = TaskEnd("done").measuring(metrics={"loss": 1})
LOST = TaskEnd("interrupted", "lost", "its node went down")


def write(folder, files, mode="w"):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        with open(folder / name, mode) as file:
            file.write(text)


def contents(folder):
    """Return the text of the files that these tests' stages write."""
    paths = [*folder.glob("out/*"), *folder.glob("ckpt/*"), *folder.glob("notes")]
    return {str(path.relative_to(folder)): path.read_text() for path in paths}


def forced_after_an_import(tmp_path, trainings, scoring=lambda folder: None, imports=1):
    """Return what a forced `train` finds, and the warnings. Each training but the last is lost."""
    cluster = FakeCluster(tmp_path, STAGES, trials=1)
    waiting = list(trainings)

    def script(task):
        folder = Path(task.files.folder.path)
        if task.stage == "prepare":
            write(folder, PREPARED)
        elif task.stage == "train":
            waiting.pop(0)(folder)
        else:
            scoring(folder)
        return LOST if task.stage == "train" and waiting else DONE

    cluster.run(script)
    for number in range(imports):
        archive_all(cluster.tree)
        archive = (tmp_path / "tune/old").rename(tmp_path / f"archive{number}")
        import_trials(archive, from_mapping(cluster.raw), print)
    cluster.said.clear()
    cluster.restart(["train"])
    cluster.tick()
    (folder,) = tmp_path.glob("tune/trials/*")
    return contents(folder), [line for line in cluster.said if "Warning" in line]


def saves(text):
    return lambda folder: write(folder, {"ckpt/last": text})


def appends(text):
    return lambda folder: write(folder, {"notes": text, "out/cache.lock": text}, "a")


@pytest.mark.parametrize("imports", [1, 2])
def test_a_checkpoint_that_was_saved_again_is_no_loss(tmp_path, imports):
    found = forced_after_an_import(tmp_path, [saves("1"), saves("20")], saves("300"), imports)
    assert found == (PREPARED, [])


@pytest.mark.parametrize("imports", [1, 2])
def test_what_was_appended_is_moved_aside(tmp_path, imports):
    found = forced_after_an_import(tmp_path, [appends("a"), appends("b")], appends("c"), imports)
    assert found == (PREPARED, [])
    (aside,) = tmp_path.glob("tune/trials/*/previous/train.*/notes")
    assert aside.read_text() == "abc"


def test_a_file_that_was_appended_to_and_then_overwritten_is_told_of(tmp_path):
    def overwrite(folder):
        write(folder, {"notes": "something else entirely"})

    found, (warning,) = forced_after_an_import(tmp_path, [appends("a")], overwrite)
    assert "changed or removed notes." in warning and "'--forcerun prepare'" in warning
    assert found["notes"] == "something else entirely"


def test_a_file_that_was_removed_is_told_of(tmp_path):
    _, (warning,) = forced_after_an_import(tmp_path, [lambda folder: (folder / "notes").unlink()])
    assert "changed or removed notes." in warning and "'--forcerun prepare'" in warning


@pytest.mark.parametrize("place", ["out", "."])
def test_many_files_among_an_earlier_stages_are_told_of(tmp_path, place):
    def save_many(folder):
        write(folder, {f"{place}/{step}.ckpt": "" for step in range(150)})

    found, (warning,) = forced_after_an_import(tmp_path, [save_many])
    assert f"changed or removed {place}." in warning and "'--forcerun prepare'" in warning
    assert found.items() >= PREPARED.items()
