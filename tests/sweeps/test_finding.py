"""Which sweep a command means, beside a Snakefile with modules."""

import json
from pathlib import Path

import pytest
from support.project import Project

from snaketune.errors import SnaketuneError
from snaketune.model.records import SavedConfig
from snaketune.store.tree import Tree
from snaketune.sweeps.finding import config_files_of, find_sweep

INCLUDE = "include: snaketune.snakefile()\n"
LOOP = """
for size in SIZES:
    module:
        name: size
        snakefile: snaketune.snakefile()
        config: {**snaketune.read_config("config/config.yaml"), "tune_dir": f"runs/{size}"}
"""


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    (tmp_path / "project/config").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    configure("config", "tune")


def configure(name, tune_dir, has_run=False):
    raw = {
        "name": name,
        "tune_dir": tune_dir,
        "objective": {"metric": "loss", "mode": "min"},
        "space": {"x": {"randint": [0, 9]}},
        "search": {"trials": 2},
        "stages": {"train": {"command": "true"}},
    }
    Path(f"config/{name}.yaml").write_text(json.dumps(raw))
    if has_run:
        Tree(tune_dir).create()
        Tree(tune_dir).save_config(SavedConfig(raw))


def module(name, has_run=True):
    configure(name, f"tune/{name}", has_run)
    return f"""
module {name}:  # a remark
    snakefile:
        snaketune.snakefile()
    config:
        snaketune.read_config("config/{name}.yaml")
use rule * from {name} as {name}_*
"""


def listing(find=find_sweep):
    with pytest.raises(SnaketuneError) as caught:
        find(Path())
    return [line.strip() for line in str(caught.value).splitlines()[1:]]


@pytest.mark.parametrize("find", [find_sweep, config_files_of])
def test_several_are_listed_whether_or_not_they_have_run(find):
    Path("Snakefile").write_text(INCLUDE + module("a") + 'include: "more.smk"\n')
    Path("more.smk").write_text(module("b", has_run=False))
    assert listing(find) == [
        "--configfile config/config.yaml  (no trials yet)",
        "--configfile config/a.yaml  (a, 0 trial(s))",
        "--configfile config/b.yaml  (no trials yet)",
    ]
    assert find_sweep(Path(), [Path("config/b.yaml")])[0].name == "b"
    assert find_sweep(Path("tune/a"))[0].name == "a"


@pytest.mark.parametrize("has_run", [True, False])
def test_the_only_module_is_meant_and_not_a_config_that_nothing_reads(has_run):
    disabled = module("b").replace("\n", "\n# ")
    Path("Snakefile").write_text(module("a", has_run) + disabled)
    assert find_sweep(Path())[0].name == "a"
    assert config_files_of(Path()) == [Path("config/a.yaml")]


def test_a_module_of_another_workflow_is_no_sweep():
    configure("old", "tune.old", has_run=True)
    Path("Snakefile").write_text(INCLUDE + 'module qc:\n    snakefile: "qc/Snakefile"\n')
    assert find_sweep(Path())[0].name == "config" and config_files_of(Path()) == []


def test_sweeps_with_computed_configs_are_found_by_their_folders(tmp_path):
    Path("Snakefile").write_text(LOOP)
    configure("small", "runs/small", has_run=True)
    configure("far", str(tmp_path / "scratch"), has_run=True)
    Path("results").mkdir()
    Path("results/.snaketune.json").write_text('{"tune_dir": "../../scratch", "format": 1}')
    configure("other", "example/tune", has_run=True)
    Path("example/Snakefile").touch()
    expected = [f"-d {tmp_path}/scratch  (far, 0 trial(s))", "-d runs/small  (small, 0 trial(s))"]
    assert listing() == listing(config_files_of) == expected


def test_a_config_that_is_being_edited_does_not_hide_its_sweep():
    Path("Snakefile").write_text(module("a"))
    Path("config/a.yaml").write_text("space: [")
    assert find_sweep(Path())[0].name == "a"


def test_clean_minds_an_edit_of_the_only_modules_config_and_of_no_other():
    Path("Snakefile").write_text(module("a"))
    project, file = Project(Path.cwd()), Path("config/a.yaml")
    project.snaketune("clean", "--keep-top", "1", "--yes")
    file.write_text(file.read_text().replace('"min"', '"max"'))
    said = project.snaketune("clean", "--keep-top", "1", "--yes", code=1)
    assert "config/a.yaml differs from the config that last ran" in said
