"""How train and metric are run and judged."""

import json
import os
import subprocess
import sys

import pytest
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf
from support.project import RESULT
from support.waiting import until

from snaketune.prepare.scripts import LAUNCHER, _hydra
from snaketune.processes import identify, is_alive

ARGUMENTS = '{python} -c \'import json, sys; json.dump(sys.argv[1:], open("argv", "w"))\''


def test_placeholders(run_trial, project):
    space = {"x": 7, "on": True, "opt": {"name": "a b", "betas": [0.9, 1e-8]}, "none": None}
    words = "{trial_dir} {params_file} {hash} {number} {attempt} {process} {params.opt.betas}"
    command = f"{ARGUMENTS} {words} \"$TRIAL_DIR\" '{{print}}' {{flags}} {{overrides}}; {RESULT}"
    run_trial(command, space=space, params_format="yaml")
    trial = project.trial(0)
    assert json.loads((project / "argv").read_text()) == [
        *(str(trial), f"{trial}/params.yaml", trial.name, "0", "1", "0", "[0.9, 1e-08]"),
        *(str(trial), "{print}"),
        *("--x", "7", "--on", "true", "--opt.name", "a b", "--opt.betas", "[0.9, 1e-08]"),
        *("--none", "null"),
        *("x=7", "on=true", "opt.name='a b'", "opt.betas=[0.9,1e-08]", "none=null"),
    ]
    assert yaml.safe_load((trial / "params.yaml").read_text()) == {**space, "hash": trial.name}


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(" \\'\"${}a1,=é[:"),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=4,
)


@given(VALUES)
def test_hydra_reads_an_override_as_the_value_that_was_drawn(value):
    spelt = _hydra(value)
    parsed = OverridesParser.create().parse_override(f"x={spelt}").value()
    found = OmegaConf.to_container(OmegaConf.create({"x": parsed}), resolve=True)["x"]
    assert json.dumps(found) == json.dumps(value)


def test_setup_runs_first_in_the_same_shell(run_trial, project):
    train = {"setup": ["export A=1", "greet() { echo hi $A; }"], "command": f"greet; {RESULT}"}
    assert run_trial(train).status == "done"
    assert (project.trial(0) / "train.out").read_text() == "hi 1\n"


def test_a_failed_setup_fails_the_stage(run_trial, project):
    outcome = run_trial({"setup": ["ls /no/such", "true"], "command": f"touch ran; {RESULT}"})
    assert outcome.reason.startswith("exit code 2: ls:") and not (project / "ran").exists()


def test_module_and_conda_work_in_a_shell_that_never_defined_them(run_trial, project, monkeypatch):
    """Both are shell functions, so this checks that the programs' own hooks are loaded."""
    project.write("modules/init/bash", 'module() { export LOADED="$2"; }')
    hook = """[ "$*" = "shell.bash hook" ] && echo 'conda() { false; export ACTIVE="$2"; }'"""
    project.wrap("conda", hook, monkeypatch)
    monkeypatch.setenv("MODULESHOME", str(project / "modules"))
    for name in ("CONDA_EXE", "BASH_FUNC_module%%"):
        monkeypatch.delenv(name, raising=False)
    setup = "module load cuda\nconda activate lab"
    run_trial({"setup": setup, "command": f"echo $LOADED $ACTIVE; {RESULT}"})
    assert (project.trial(0) / "train.out").read_text() == "cuda lab\n"


def test_a_failure_inside_a_pipe_counts(run_trial):
    assert run_trial(f"{RESULT}; (exit 3) | tee log").reason == "exit code 3"


def test_a_timeout_ends_children_and_those_that_left_the_group(run_trial, project):
    command = "sleep 300 & echo $! >> pids; setsid sleep 300 & echo $! >> pids; wait"
    assert run_trial({"command": command, "timeout": "1s"}).reason == "timeout after 1s"
    children = [identify(int(pid)) for pid in (project / "pids").read_text().split()]
    assert len(children) == 2 and until(lambda: not any(map(is_alive, children)))


@pytest.mark.parametrize(("retries", "status"), [(1, "failed"), (2, "done")])
def test_retries_keep_checkpoints_and_drop_stale_results(run_trial, project, retries, status):
    look = "ls {trial_dir} | grep -c -e checkpoint -e results >> saw; touch {trial_dir}/checkpoint"
    command = f"{look}; {RESULT}; [ {{attempt}} = 3 ]"
    assert run_trial({"command": command, "retries": retries}).status == status
    assert (project / "saw").read_text().split() == ["0", *["1"] * retries]


@pytest.mark.parametrize(
    ("command", "reason"),
    [("touch {trial_dir}/training_done; exit 9", ""), ("true", "missing file: training_done")],
)
def test_a_required_flag_alone_decides(run_trial, command, reason):
    outcome = run_trial({"command": f"{RESULT}; {command}", "require_flag": True})
    assert outcome.reason.startswith(reason) and (outcome.status == "done") == (not reason)


def test_a_regex_takes_the_last_match(run_trial):
    command = r"printf 'loss=9 n=1\r\033[1mloss=2.5e-1\033[0m n=2\n' >&2"
    results = {"regex": r"loss=(?P<loss>\S+) n=(?P<n>\d+)"}
    assert run_trial({"command": command, "results": results}).metrics == {"loss": 0.25, "n": 2}


@pytest.mark.parametrize(
    "table",
    [
        b"epoch,loss\n0,\n0,0.5\n1,\n",
        "\ufeffepoch;loss\r\n0;\r\n0;0,5\r\n1;\r\n".encode(),
        "epoch\tloss\n0\t\n0\t5E-1\n1\t\n".encode("utf-16"),
    ],
)
def test_a_table_gives_each_columns_last_value(run_trial, project, table):
    (project / "table").write_bytes(table)
    command = "mkdir -p {trial_dir}/version_0; cp table {trial_dir}/version_0/metrics.csv"
    outcome = run_trial({"command": command, "results": {"csv": "version_*/metrics.csv"}})
    assert outcome.metrics == {"epoch": 1, "loss": 0.5}


@pytest.mark.parametrize("results", [{"regex": "(?P<loss>x)"}, {"csv": "none.csv"}])
def test_nothing_to_scrape_is_a_failure_that_says_where_it_looked(run_trial, project, results):
    outcome = run_trial({"command": "true", "results": results})
    assert str(project.trial(0)) in outcome.reason


def test_the_runner_imports_nothing_heavy():
    """-IS leaves it no site-packages. These are the standard library's slow imports."""
    modules = "task", "single", "shard"
    code = f"import sys; sys.path[0:0] = [{os.path.dirname(LAUNCHER) + '/../..'!r}]; "
    code += "".join(f"import snaketune.runner.{name}; " for name in modules) + "print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-IS", "-c", code], text=True).split()
    assert not {"subprocess", "dataclasses", "pathlib", "logging", "inspect"} & set(loaded)
