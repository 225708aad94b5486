"""The forms of flows, and how many may fail."""

import json

import pytest
from support.project import FLOW, RESULT, TRAIN

from snaketune.prepare import fan_out as planning

SOLVER = """
import os, numpy
open("ran", "a").write("import\\n")

def solve(flow):
    if flow["i"] == 2 and os.path.exists("raise"):
        raise ValueError("no\\nconvergence")
    if flow["i"] == 2 and os.path.exists("crash"):
        os.abort()
    return {"twice": numpy.float32(2 * flow["i"])}
"""


def results(project):
    return {p.name: json.loads(p.read_text()) for p in project.trial(0).glob("flows/results/*")}


@pytest.mark.parametrize("name", ["solvers.ac:solve", "solvers/ac.py:solve"])
def test_a_function_is_imported_once_for_each_shard(run_trial, project, name):
    project.write("solvers/ac.py", SOLVER)
    assert run_trial(TRAIN, {"function": name, "shards": 2}, RESULT).status == "done"
    assert results(project) == {f"{i}.json": {"twice": 2 * i} for i in (1, 2, 3)}
    assert project.ran().count("import") == 2


@pytest.mark.parametrize(("fault", "why"), [("raise", "ValueError: no conv"), ("crash", "SIGABRT")])
def test_one_bad_flow_spoils_no_other(run_trial, project, fault, why):
    project.write("ac.py", SOLVER)
    (project / fault).touch()
    outcome = run_trial(TRAIN, {"function": "ac:solve"}, RESULT)
    assert outcome.reason.startswith("1 of 3 flows failed, and 0 may. 2.json: ")
    assert why in outcome.reason and sorted(results(project)) == ["1.json", "3.json"]


def test_a_function_that_cannot_be_imported_blames_no_flow(run_trial):
    reason = run_trial(TRAIN, {"function": "nowhere:solve"}, RESULT).reason
    assert "before any flow: ModuleNotFoundError: No module named 'nowhere'" in reason


@pytest.mark.parametrize(
    ("allowed", "status"), [(0, "failed"), (1, "done"), ("33%", "failed"), ("34%", "done")]
)
def test_max_failed(run_trial, project, allowed, status):
    command = "cp {input} {output}; [[ {input} != */2.json ]]"
    assert run_trial(TRAIN, {"command": command, "max_failed": allowed}, RESULT).status == status
    assert sorted(results(project)) == ["1.json", "3.json"]


def test_a_retry_runs_only_the_flows_without_a_result(run_trial, project):
    command = f"{FLOW}; [[ {{attempt}}{{input}} != 1*/2.json ]]"
    assert run_trial(TRAIN, {"command": command, "retries": 1}, RESULT).status == "done"
    assert [line.split()[2] for line in project.ran()[:-1]] == ["1.json", *["2.json"] * 2, "3.json"]


def test_a_hung_flow_that_may_fail_does_not_cost_the_others(run_trial, project):
    flows = {"command": f"[[ {{input}} != */2.json ]] || sleep 300; {FLOW}", "timeout": "2s"}
    assert run_trial(TRAIN, {**flows, "max_failed": 1}, RESULT).status == "done"
    assert sorted(results(project)) == ["1.json", "3.json"]


def test_stopping_a_shard_repeats_at_most_the_flow_that_it_was_in(run_trial, project):
    train = "mkdir {trial_dir}/flows; touch {trial_dir}/flows/{1..400}.json"
    stop = "[[ {input} != */20.json || -e stopped ]] || { : > stopped; kill $PPID; }"
    flow = f"{stop}; echo {{input}} >> ran; : > {{output}}"
    assert run_trial(train, flow, RESULT).status == "done"
    assert project.record(0, "flows.1.end")["outcome"] == "interrupted"
    assert len(project.ran()) in (400, 401)


def test_a_flow_that_reads_stdin_or_writes_nothing(run_trial):
    outcome = run_trial(TRAIN, "cat; : {input} {output}", RESULT)
    assert outcome.reason.startswith("3 of 3 flows failed") and "wrote nothing" in outcome.reason


def test_ranges_cover_everything_once(run_trial, project):
    flows = {"command": "echo [{start}, {end}] > {output}", "range": 10, "shards": 3}
    run_trial("true", flows, RESULT)
    assert sorted(results(project).values()) == [[0, 4], [4, 7], [7, 10]]


def test_a_command_with_no_end_runs_for_every_number(run_trial, project):
    run_trial("true", {"command": "echo {start} > {output}", "range": 5, "shards": 2}, RESULT)
    assert sorted(results(project).values()) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_inputs_as_people_save_them(run_trial, project, encoding):
    project.write("same.py", "def same(flow): return flow")
    project.write("flows/notes.txt", "")
    (project / "flows/é $(x).JSON").write_bytes('{"bus": "é",\r\n"v": 1.E0}'.encode(encoding))
    run_trial("cp -r flows {trial_dir}", {"function": "same:same"}, RESULT)
    assert results(project) == {"é $(x).JSON": {"bus": "é", "v": 1.0}}


def test_a_training_that_leaves_no_flows_fails_its_trial(run_trial):
    assert "the training left no flows" in run_trial("true", FLOW, RESULT).reason


def test_too_many_flows_are_refused(run_trial, monkeypatch):
    monkeypatch.setattr(planning, "MAX_FLOWS", 2)
    assert "more than 2 flows" in run_trial(TRAIN, FLOW, RESULT).reason


def test_a_function_may_use_signals_and_end_processes_of_its_own(run_trial, project):
    project.write(
        "solver.py",
        "import multiprocessing, signal, sys, time\n"
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit())\n"
        "signal.signal(signal.SIGALRM, lambda *_: None)\n"
        "signal.signal(signal.SIGINT, lambda *_: None)\n"
        "def wait(ready):\n"
        "    ready.set()\n"
        "    time.sleep(60)\n"
        "def solve(flow):\n"
        "    signal.raise_signal(signal.SIGALRM), signal.raise_signal(signal.SIGINT)\n"
        "    context = multiprocessing.get_context('fork')\n"
        "    child = context.Process(target=wait, args=[ready := context.Event()])\n"
        "    child.start(), ready.wait(), child.terminate(), child.join()\n"
        "    return flow['i']\n",
    )
    assert run_trial(TRAIN, {"function": "solver:solve"}, RESULT).status == "done"
    assert all(name == f"{value}.json" for name, value in results(project).items())


def test_a_function_that_hears_sigterm_before_its_runner_has_no_result(run_trial, project):
    project.write(
        "solver.py",
        "import signal\n"
        "signal.signal(signal.SIGTERM, lambda *_: None)\n"
        "def solve(flow):\n"
        "    if flow['i'] == 2:\n"
        "        signal.raise_signal(signal.SIGTERM)\n"
        "    return flow['i']\n",
    )
    outcome = run_trial(TRAIN, {"function": "solver:solve"}, RESULT)
    assert "2.json: killed by signal 15" in outcome.reason
    assert "1.json" in results(project) and "2.json" not in results(project)


def test_a_signal_to_a_process_that_has_forked_does_not_stop_its_function(run_trial, project):
    project.write(
        "solver.py",
        "import os, signal\n"
        "signal.signal(signal.SIGTERM, lambda *_: None)\n"
        "def solve(flow):\n"
        "    if not os.fork():\n"
        "        os.fork() and signal.raise_signal(signal.SIGTERM)\n"
        "        os._exit(0)\n"
        "    os.wait()\n"
        "    return flow['i']\n",
    )
    assert run_trial(TRAIN, {"function": "solver:solve"}, RESULT).status == "done"


def test_a_process_that_is_ended_as_it_starts_does_not_stop_its_function(run_trial, project):
    project.write(
        "solver.py",
        "import os, signal\n"
        "signal.signal(signal.SIGTERM, lambda *_: None)\n"
        "def solve(flow):\n"
        "    for _ in range(20):\n"
        "        child = os.fork() or os._exit(0)\n"
        "        os.kill(child, signal.SIGTERM), os.waitpid(child, 0)\n"
        "    return flow['i']\n",
    )
    assert run_trial(TRAIN, {"function": "solver:solve"}, RESULT).status == "done"
