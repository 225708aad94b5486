"""A chain of stages with other names, some of them shared, through Snakemake."""

import json
import os
import re
import shutil

import pytest
from support.project import RESULT, Project

NOTE = 'echo "%s" >> {project_dir}/ran; '
PREPARE = """mkdir -p data/big cases; echo {flags} > data/made; cp params.json seen.json
    touch data/big/{1..10001}; echo 1 > cases/1.json; echo '{"rows": 5}' > results.json"""
SCORE = f"""cat data/made model cases/results/1.json > saw && echo {{number}} > data/mine
    [ $UID = 0 ] || ! echo spoilt > model && {RESULT}"""
STAGES = {
    "prepare": {"command": NOTE % "prepare" + PREPARE, "uses": ["a"], "cwd": "trial"},
    "fine-tune": {"command": NOTE % "tune" + "echo {flags} > model", "uses": "b", "cwd": "trial"},
    "cases": {"command": NOTE % "case" + "cp {input} {output}"},
    "score": {"command": NOTE % "score" + SCORE, "cwd": "trial"},
}
SPACE = {"a": {"choice": [1, 2]}, "b": {"choice": [3]}, "x": {"choice": [0, 1]}}


def listed(output):
    return {
        rule: int(n) for rule, n in re.findall(r"(?m)^([\w-]+) +(\d+)$", output) if rule in STAGES
    }


def counts(project):
    ran = project.ran()
    (project / "ran").unlink()
    return [ran.count(word) for word in ("prepare", "tune", "case", "score")]


@pytest.mark.oldest
def test_shared_stages_run_once_and_are_listed_and_forced_so(project):
    project.configure(stages=STAGES, space=SPACE, trials=4)
    assert listed(project.run("-n")) == dict(zip(STAGES, (2, 2, 4, 4), strict=True))
    project.run("--until", "prepare")
    assert counts(project) == [2, 0, 0, 0]
    assert listed(project.run("-n")) == {"fine-tune": 2, "cases": 4, "score": 4}
    project.run()
    assert counts(project) == [0, 2, 4, 4] and project.best()["metrics"] == {"rows": 5, "loss": 0}
    trial = project.trial(3)
    assert (trial / "saw").read_text() == "--a 2\n--b 3\n1\n" and (trial / "data/big").is_symlink()
    assert list(json.loads((trial / "seen.json").read_text())) == ["a", "hash"]
    assert not list(project.path.glob("tune/shared/*/*/data/mine"))
    assert [bool(row["prepare_run_seconds"]) for row in project.rows()].count(True) == 2
    assert "attempt 1 done" in project.snaketune("logs", "3", "fine-tune")

    forced = "--forcerun", "fine-tune"
    assert listed(project.run("-n", *forced)) == {"fine-tune": 2, "cases": 4, "score": 4}
    project.run(*forced)
    assert counts(project) == [0, 2, 4, 4] and (trial / "data/mine").read_text() == "3\n"
    assert len(list(project.path.glob("tune/shared/fine-tune/*/previous/*/model"))) == 2


def test_links_stay_whole_through_a_copy_and_an_archive(project, tmp_path):
    prepare = {**STAGES["prepare"], "command": STAGES["prepare"]["command"].replace("10001", "2")}
    project.configure(stages={**STAGES, "prepare": prepare}, space=SPACE, trials=1).run()
    copy = Project(shutil.copytree(project.path, tmp_path / "copy", symlinks=True))
    shutil.rmtree(project / "tune")
    copy.run("--config", "search={trials: 2}")
    assert counts(copy) == [1, 1, 2, 2]
    copy.snaketune("archive")
    assert [path.read_text() for path in copy.path.glob("tune/old/*/data/made")] == ["--a 1\n"] * 2
    copy.run()
    assert counts(copy) == [1, 1, 1, 1]


@pytest.mark.root
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can write to a read-only file")
def test_root_cannot_change_a_shared_file_without_a_word(project):
    stages = {
        "prepare": {"command": "echo 1 > data", "uses": [], "cwd": "trial"},
        "score": {"command": f"echo 2 >> data; {RESULT}", "cwd": "trial"},
    }
    said = project.configure(stages=stages, space=SPACE, trials=2).run(code=1)
    assert re.search(r"the shared .+/data was changed.*--forcerun prepare", said)
    assert "done" not in {row["status"] for row in project.rows()}

    stages["score"]["command"] = f"cp data saw; {RESULT}"
    said = project.configure(stages=stages, space=SPACE, trials=2).run(code=1)
    assert re.search(r"the shared .+/data was changed.*--forcerun prepare", said)
    assert not list(project.path.glob("tune/trials/*/saw"))
    project.run("--forcerun", "prepare")
    assert [path.read_text() for path in project.path.glob("tune/trials/*/saw")] == ["1\n"] * 2


def test_the_table_says_which_commit_started_each_trial(project):
    git = "git", "-c", "user.name=t", "-c", "user.email=t@example.org"
    project.configure(RESULT, trials=1)
    for words in ("init -q", "add config", "commit -qm first"):
        project.command(*git, *words.split())
    project.run()
    project.configure(RESULT, trials=2).run()
    commit = project.command(*git, "rev-parse", "HEAD").strip()
    found = [(row["git_commit"], row["git_dirty"]) for row in project.rows()]
    assert found == [(commit, "False"), (commit, "True")]
