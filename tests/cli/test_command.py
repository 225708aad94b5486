"""`snaketune command`: its script runs where snaketune is not installed, and gives the same."""

import json
import os
import shutil
import subprocess
import sys
import venv

import pytest
from support.project import BIN, RESULT, Project

TEXT = """a 'b' "c" $(touch x) `touch x` \\ é\nEND\n_st_0=1\n"""
PREPARE = """\
cd {trial_dir}; cp params.json shown; mkdir each called; seq {params.n} > lines; echo >> lines
for i in 1 2 3; do echo $i > each/$i.json; echo $i > called/$i.json; done; echo {hash} > key"""
TRAIN = """\
printf '%s\\n' {flags} "$FROM_SETUP" {params.text} "x{params.text}" > arguments
cp {params_file} given; echo trained {params.x}; mkdir -p out; echo {params.x} > out/model
printf 'executable = /bin/cp\\ninitialdir = %s\\n' "$PWD" > jobs.sub
printf 'arguments = out/model item$(Process)\\nqueue 2\\n' >> jobs.sub"""
SCORE = f"""cd {{trial_dir}}; test -e training_done && cat train.out out/model > seen && {RESULT}"""
SOLVER = "def solve(flow):\n    return {'inverse': 1 / (flow - 2)}\n"
ALL_BUT_2 = "[[ $(< {input}) != 2 ]] && cp {input} {output}"
STAGES = {
    "prepare": {"command": PREPARE, "uses": ["n"]},
    "train": {
        "command": TRAIN,
        "cwd": "trial",
        "setup": "export FROM_SETUP=yes",
        "extra_params": {"out": "{trial_dir}/out"},
    },
    "each": {"command": ALL_BUT_2, "max_failed": 1},
    "called": {"function": "solver.py:solve", "max_failed": 1},
    "packed": {"command": ALL_BUT_2, "inputs": "lines", "max_failed": 1},
    "packed_calls": {"function": "solver:solve", "inputs": "lines", "max_failed": 1},
    "pieces": {"command": "echo {start} {end} > {output}", "range": 7, "shards": 2},
    "numbers": {"command": "touch {trial_dir}/number{start}", "range": 2},
    "items": {"submit_file": "jobs.sub"},
    "score": {"command": SCORE},
}
FINAL = {
    "refit": {"command": "cd {trial_dir}; cp params.json refitted", "extra_params": {"n": 200}},
    "test": {"command": "cat {best_dir}/out/model {params_file} > {trial_dir}/tested"},
}
SPACE = {"x": {"choice": [5, 3]}, "n": 3, "text": TEXT}


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    """A finished sweep with every kind of stage, which has been moved since."""
    base = tmp_path_factory.mktemp("command")
    project = Project(base / "before")
    project.write("solver.py", SOLVER)
    project.configure(stages=STAGES, space=SPACE, final=FINAL).run()
    return Project(project.path.rename(base / "my projé"))


def repeat(project, folder, *arguments, code=0):
    """Run the script with a Python that lacks snaketune. Return it, and its notes."""
    printed = subprocess.run(
        [BIN / "snaketune", "command", *arguments], cwd=project.path, capture_output=True, text=True
    )
    assert printed.returncode == 0, printed.stderr
    venv.create(bare := folder.with_name("bare"), symlinks=True)
    assert (
        subprocess.run([bare / "bin/python", "-m", "snaketune"], capture_output=True).returncode
        == 1
    )
    script = folder.with_suffix(".sh")
    script.write_text(printed.stdout.replace(sys.executable, str(bare / "bin/python")))
    ran = subprocess.run(["sh", script, folder.name], cwd=folder.parent, capture_output=True)
    assert ran.returncode == code, ran.stderr.decode()
    return printed.stdout, printed.stderr


def contents(folder, *former_paths):
    """Return what the stages left in a folder, with its own path as HERE."""
    found = {}
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = set(folders) - {"records", "partial", "finished"}
        for name in names:
            if not name.endswith((".log", ".err", ".out")):
                path = folder / parent / name
                text = path.read_text()
                for own in map(str, (folder, *former_paths)):
                    text = text.replace(own, "HERE")
                found[str(path.relative_to(folder))] = text
    return found


def as_it_ran(chain, number):
    trial = chain.trial(number)
    return contents(trial, chain.path.with_name("before") / trial.relative_to(chain.path))


def test_the_script_leaves_the_files_that_the_best_trial_left(chain, tmp_path):
    before = chain.files()
    script, _ = repeat(chain, tmp_path / "new folder")
    repeated = contents(tmp_path / "new folder")
    assert repeated == as_it_ran(chain, 1)
    assert repeated["results.json"] == '{"loss": 3}\n' and TEXT in repeated["arguments"]
    assert "x" not in json.loads(repeated["shown"]) and "x" not in repeated
    assert "--x 3 --n 3" in script and "launch.py" not in script
    assert chain.files() == before


def test_one_stage_runs_alone_on_a_copy_of_what_it_found(chain, tmp_path):
    script, notes = repeat(chain, tmp_path / "new", "0", "score")
    assert "trained" not in script and not notes
    assert (tmp_path / "new/seen").read_text() == "trained 5\n5\n"
    assert not any(path.is_symlink() for path in (tmp_path / "new").rglob("*"))


def test_the_final_run_is_repeated_on_the_best_trials_files(chain, tmp_path):
    script, _ = repeat(chain, tmp_path / "new", "final")
    (original,) = chain.path.glob("tune/final/*/tested")
    assert (tmp_path / "new/tested").read_text() == original.read_text()
    assert original.read_text().startswith("3\n") and "the final run for trial 1 " in script
    assert json.loads((tmp_path / "new/refitted").read_text())["n"] == 200


def test_the_script_refuses_a_folder_that_is_not_empty(chain, tmp_path):
    (tmp_path / "new").mkdir()
    (tmp_path / "new/params.json").write_text("mine")
    repeat(chain, tmp_path / "new", "train", code=1)
    assert contents(tmp_path / "new") == {"params.json": "mine"}


def test_it_repeats_what_ran_and_says_what_differs_today(project, tmp_path):
    project.write("value", "7")
    project.write("data", "old")
    first = {"command": "cp value {trial_dir}/model", "input": "data"}
    second = {"command": f"echo more >> {{trial_dir}}/model; [[ {{number}} = 0 ]] && {RESULT}"}
    stages = {"first": first, "second": second, "third": RESULT}
    project.configure(stages=stages, snapshot={"paths": ["value"]}).run()
    project.write("value", "8")
    project.write("data", "new")
    project.configure(stages={**stages, "first": "false"})

    script, notes = repeat(project, tmp_path / "best", "best", "second")
    assert (tmp_path / "best/model").read_text() == "7more\n"
    for words in ("runs first with another command", "data has changed", "earlier stages run too"):
        assert words in notes and words in script
    assert "second is given the same hash or number" in notes

    script, notes = repeat(project, tmp_path / "failed", "1", code=1)
    assert "It failed in second" in script and "has not run third" in notes
    assert "has not run third here" in project.snaketune("command", "1", "third", code=1)
    assert "no stage 'thrid'" in project.snaketune("command", "1", "thrid", code=1)


def test_it_stops_where_only_htcondor_can_go_on(project, tmp_path):
    jobs = "executable = /bin/true\\nshould_transfer_files = YES\\nqueue\\n"
    project.configure(f"printf '{jobs}' > {{trial_dir}}/j", {"submit_file": "j"}, RESULT, trials=1)
    assert "no best trial" in project.snaketune("command", code=1)
    project.run()
    _, notes = repeat(project, tmp_path / "new", code=1)
    assert "flows cannot be repeated" in notes
    assert (tmp_path / "new/j").exists() and not (tmp_path / "new/results.json").exists()


def test_a_deleted_shared_run_is_named(chain, tmp_path):
    shutil.copytree(chain.path, tmp_path / "copy", True, shutil.ignore_patterns("shared"))
    assert "no record of what prepare ran" in Project(tmp_path / "copy").snaketune(
        "command", code=1
    )


@pytest.mark.parametrize("source", [".", "results/trials.csv"])
@pytest.mark.parametrize(("train", "code"), [(RESULT, 0), ("false", 1)])
def test_it_says_that_a_trial_was_imported(project, tmp_path, source, train, code):
    config = {"stages": {"train": train}, "space": {"x": {"choice": [1, 2]}}, "baseline": {"x": 1}}
    project.configure(**config).run(code=code)
    new = Project(tmp_path / "new").configure(**config)
    new.snaketune("import", str(project.path / source))
    for number in ("0", "1"):
        assert f"Trial {number} was imported" in new.snaketune("command", number, code=1)
