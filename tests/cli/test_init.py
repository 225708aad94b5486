"""`init --command`, in repositories as people have them."""

import os

import pytest
from support.project import BIN, Project

SCRIPT = """import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--tied", action="store_true")
parser.add_argument("--learning-rate", type=float, default=0.01)
print("valid loss:", parser.parse_args().learning_rate)
"""


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(BIN), prepend=os.pathsep)
    (tmp_path / "repo").mkdir()
    made = Project(tmp_path / "repo")
    made.write("train.py", SCRIPT)
    yield made
    made.clean_up()


@pytest.mark.parametrize(
    "theirs",
    [
        ["config/config.yaml", ".gitignore", "results/trials.csv", "slurm/job.sh"],
        ["Snakefile", "config/config.yaml", "tune/notes"],
    ],
)
def test_the_steps_that_it_prints_work_and_nothing_is_overwritten(repository, theirs):
    for name in theirs:
        repository.write(name, "theirs")
    said = repository.snaketune("init", ".", "--command", "python train.py {flags}")
    check, run = (line.split(": ")[1].split() for line in said.splitlines()[-2:])
    assert "results: loss 0.0" in repository.snaketune(*check[1:])
    assert "learning-rate: 0.0" in repository.run(*run[1:], "--config", "search={trials: 1}")
    assert "1 done" in repository.snaketune("status", *check[3:])
    assert [(repository / name).read_text() for name in theirs] == ["theirs"] * len(theirs)
    assert "holds a sweep already" in repository.snaketune("init", ".", "--command", "x", code=1)


def test_a_bad_command_leaves_nothing(repository):
    said = repository.snaketune("init", ".", "--command", "python train.py {flgas}", code=1)
    assert "Did you mean {flags}?" in said
    assert [path.name for path in repository.path.iterdir()] == ["train.py"]
