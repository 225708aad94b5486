"""`conda` and `container`, with the real conda and the real Apptainer."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.project import RESULT, TRAIN, Project
from support.schedulers import BACKENDS


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on PATH")


@pytest.fixture
def image(tmp_path):
    """A folder will do for an image, and needs neither root nor a registry."""
    root = tmp_path / "image"
    for program in map(shutil.which, ("bash", "sh", "cat", "cp", "mkdir")):
        libraries = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
        for source in re.findall(r"/\S+", libraries):
            (root / source[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, root / source[1:])
        (root / "bin").mkdir(exist_ok=True)
        shutil.copy(program, root / "bin" / Path(program).name)
    (root / "only-inside").write_text("image")
    return root


@needs("apptainer")
@pytest.mark.parametrize("backend", BACKENDS)
def test_stages_run_in_their_container_with_the_project_visible(project, image, backend):
    text = "a 'b' $(touch x)"
    train = f"printf %s {{params.t}} > got; cat /only-inside >> where; {TRAIN}"
    flow = "cat /only-inside >> where; cp {input} {output}"
    stages = [{"command": command, "container": str(image)} for command in (train, flow)]
    metric = f"[ ! -e /only-inside ] && {RESULT}"
    project.configure(*stages, metric, trials=1, space={"x": 1, "t": text})
    project.run(*project.profile(backend))
    assert project.statuses() == ["done"] and (project / "where").read_text() == "image" * 4
    assert (project / "got").read_text() == text and not (project / "x").exists()


@needs("conda")
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_stage_runs_in_the_environment_of_its_file(tmp_path, monkeypatch, backend):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CONDA_OFFLINE", "true")
    project = Project(tmp_path / "plain")
    project.write("env.yaml", "channels: [nodefaults]\ndependencies: []\nvariables: {MARK: mine}\n")
    train = {"command": f'echo "$MARK $CONDA_PREFIX" >> saw; {RESULT}', "conda": "env.yaml"}
    assert "Creating" in project.configure(train, trials=1).run(*project.profile(backend))
    mark, prefix = (project / "saw").read_text().split()
    assert mark == "mine" and (Path(prefix) / "conda-meta").is_dir()
    if backend == "local":
        assert "Creating" not in project.run("--config", "search={trials: 2}")
        project.configure({**train, "conda": prefix}, trials=3).run()
        assert (project / "saw").read_text() == f"mine {prefix}\n" * 3
        output = project.configure({**train, "conda": "nope"}, trials=4).run(code=1)
        assert "Cannot use nope" in output and project.statuses() == ["done"] * 3


@pytest.mark.parametrize(
    ("key", "words"), [("conda", "'conda' is not on PATH"), ("container", "'apptainer' is not on")]
)
def test_a_missing_program_is_named_before_any_trial(project, monkeypatch, key, words):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.delenv("CONDA_EXE", raising=False)
    assert words in project.configure({"command": RESULT, key: "x"}).run(code=1)
    assert not list(project.path.glob("tune/trials/*"))
