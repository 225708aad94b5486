"""What jobs wrote in one snapshot is found in the next."""

import os
import shutil
from itertools import count

import pytest

from snaketune.store.snapshots import freeze


class Code:
    def __init__(self, path):
        self.path, self._versions, self._times = path, count(), count(2_000_000_000)
        self.write(path / "pkg/model.py", "model")

    def write(self, file, text):
        """Each file is newer than the last, however coarse the file system's clock."""
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        os.utime(file, (time := next(self._times), time))

    def frozen(self, version=None, ignore=()):
        """Return the snapshot after an edit, or after going back to an earlier version."""
        self.write(self.path / "train.py", str(version or next(self._versions)))
        tune = self.path / "tune"
        tune.mkdir(exist_ok=True)
        return freeze(self.path, ["."], ignore, tune / "snapshots", [tune])


@pytest.fixture
def code(tmp_path):
    return Code(tmp_path / "project")


@pytest.mark.parametrize("name", ["model.pt", "runs/abc/model", "pkg/cache/model", "pkg/model.py"])
def test_an_output_is_found_after_any_number_of_edits(code, name):
    code.write(code.frozen() / name, "weights")
    for _ in range(45):  # more than the kernel's limit on a chain of links
        snapshot = code.frozen()
    assert (snapshot / name).read_text() == "weights"


def test_code_that_was_edited_or_removed_does_not_come_back(code):
    code.write(code.path / "gone/old.py", "old")
    first = code.frozen()
    code.write(first / "pkg/model.py", "model")  # as cp -r leaves it: the same, but newer
    shutil.rmtree(code.path / "gone")
    (code.path / "pkg/model.py").write_text("edited")
    second = code.frozen()
    assert not (second / "gone").exists() and (second / "pkg/model.py").read_text() == "edited"


def test_an_output_that_a_job_removed_does_not_come_back(code):
    code.write(code.frozen() / "last.ckpt", "weights")
    (code.frozen("same") / "last.ckpt").unlink()
    assert not (code.frozen("same") / "last.ckpt").exists()
    assert not (code.frozen() / "last.ckpt").exists()


def test_the_newer_output_is_seen_after_an_edit_is_undone(code):
    code.write(code.frozen("good") / "model.pt", "first")
    edited = code.frozen("bad")
    (edited / "model.pt").unlink()
    code.write(edited / "model.pt", "second")
    assert (code.frozen("good") / "model.pt").read_text() == "second"


@pytest.mark.parametrize("ignore", [[], ["runs"]])
def test_outputs_join_a_folder_that_the_project_has_by_now(code, ignore):
    code.write(code.path / "runs/both", "the user's")
    code.path.joinpath("runs").rename(code.path.with_name("runs"))
    first = code.frozen()
    code.write(first / "runs/abc/model", "weights")
    code.write(first / "runs/both", "a job's")
    code.path.with_name("runs").rename(code.path / "runs")
    assert (code.frozen(ignore=ignore) / "runs/abc/model").read_text() == "weights"
    assert (code.path / "runs/both").read_text() == "the user's"


def test_outputs_are_found_after_a_move(code):
    code.write(code.frozen() / "runs/abc/model", "weights")
    code.frozen()
    code.path = code.path.rename(code.path.with_name("moved"))
    assert (code.frozen() / "runs/abc/model").read_text() == "weights"
