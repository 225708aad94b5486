import os

import pytest

from snaketune import SnaketuneError
from snaketune.store import snapshots
from snaketune.store.snapshot_outputs import MANIFEST
from snaketune.store.snapshots import copy_code, freeze

CODE = {"train.py", "pkg/model.py", "pkg/top"}
IGNORE = ["data/", "*.log", "/top"]


@pytest.fixture
def project(tmp_path):
    others = ["data/big", "pkg/a.log", "top", ".git/HEAD", "env/pyvenv.cfg", "pkg/__pycache__/m"]
    for name in [*CODE, *others, "tune/trials/x"]:
        path = tmp_path / "project" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    return tmp_path / "project"


def copies(folder):
    paths = (os.path.join(root, name) for root, _, names in os.walk(folder) for name in names)
    return {os.path.relpath(path, folder) for path in paths if not os.path.islink(path)}


def frozen(project, paths=(".",)):
    return freeze(project, paths, IGNORE, project / "tune/snapshots", [project / "tune"])


def test_code_is_copied_and_the_rest_is_linked(project):
    snapshot = frozen(project)
    (project / "train.py").write_text("edited")
    assert copies(snapshot) == {*CODE, MANIFEST}
    assert (snapshot / "train.py").read_text() == "train.py"
    assert (snapshot / "data").readlink() == project / "data"


def test_only_the_named_paths_are_copied(project):
    snapshot = frozen(project, ["pkg/model.py"])
    assert copies(snapshot) == {"pkg/model.py", MANIFEST}
    assert (snapshot / "train.py").is_symlink()


def test_a_snapshot_is_named_for_its_code(project):
    first = frozen(project)
    (project / "data/big").write_text("other data")
    os.utime(project / "train.py", (0, 0))
    assert frozen(project) == first
    (project / "train.py").chmod(0o755)
    second = frozen(project)
    (project / "train.py").write_text("edited")
    assert len({first, second, frozen(project)}) == len(os.listdir(first.parent)) == 3


@pytest.mark.parametrize(
    ("folder", "names"),
    [
        ("sweeps/b", ["draws/0.json", "trials/a/model", "old/b/model", "snapshots/c/train.py"]),
        ("queued", ["submitted/submission.json"]),
        ("results/b", [".snaketune.json", "trials.csv"]),
        ("first_results", ["trials.csv", "condor_tune_2026-01-01_00-00-00.pkl"]),
        ("kept/abc", ["records/draw.json", "model"]),
    ],
)
def test_no_other_sweeps_folders_are_copied(project, folder, names):
    for name in names:
        (project / folder / name).parent.mkdir(parents=True, exist_ok=True)
        (project / folder / name).touch()
    snapshot = frozen(project)
    assert copies(snapshot) == {*CODE, MANIFEST}
    assert (snapshot / folder).readlink() == project / folder


def test_code_that_is_named_is_copied_though_results_lie_beside_it(project):
    (project / "pkg/.snaketune.json").touch()
    assert "pkg/model.py" in copies(frozen(project, ["pkg"]))


@pytest.mark.parametrize("path", ["missing", "../project", "/etc"])
def test_a_path_outside_the_project_is_refused(project, path):
    with pytest.raises(SnaketuneError, match="Name a path inside it"):
        frozen(project, [path])


def test_too_much_is_refused(project, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_BYTES", 5)
    with pytest.raises(SnaketuneError, match="under 'ignore'"):
        frozen(project)


def test_a_copy_has_the_same_code_and_nothing_that_is_ignored(project, tmp_path):
    copy_code(project, tmp_path / "copy", IGNORE, [project / "tune"])
    assert copies(tmp_path / "copy") == CODE
    assert sorted(os.listdir(tmp_path / "copy")) == ["pkg", "train.py"]


def test_a_copy_keeps_empty_folders_and_links_that_still_lead_somewhere(project, tmp_path):
    (tmp_path / "datasets").mkdir()
    (project / "empty").mkdir()
    (project / "outside").symlink_to("../datasets")
    (project / "inside").symlink_to(project / "pkg")
    (project / "to_ignored").symlink_to("data")
    os.mkfifo(project / "pipe")
    copy = tmp_path / "deep/copy"
    copy_code(project, copy, IGNORE)
    assert (copy / "empty").is_dir() and not (copy / "pipe").exists()
    assert (copy / "outside").resolve() == tmp_path / "datasets"
    assert (copy / "inside").resolve() == copy / "pkg"
    assert (copy / "to_ignored").resolve() == project / "data"
