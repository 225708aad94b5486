"""Flows that are the lines of one file."""

import json
import os
import signal

import pytest
from support.project import RESULT

from snaketune.errors import SnaketuneError
from snaketune.prepare import fan_out
from snaketune.store import packed

SOLVER = """
import os, signal

def solve(flow):
    open("ran", "a").write(f"{flow['i']}\\n")
    if flow["i"] == 2 and os.path.exists("raise"):
        os.unlink("raise")
        raise ValueError("no convergence")
    if flow["i"] == 2 and os.path.exists("crash"):
        os.write(21, b'{"index": 2, "res')
        os.abort()
    if flow["i"] == 5 and os.path.exists("kill"):
        os.unlink("kill")
        os.write(21, b'{"index": 5, "result": {"twice": {}')
        os.kill(os.getppid(), signal.SIGKILL)
        signal.pause()
    if flow["i"] == 5 and os.path.exists("full"):
        os.unlink("full")
        os.dup2(os.open("/dev/full", os.O_WRONLY), 21)
    return {"twice": 2 * flow["i"]}
"""
INPUTS = {"inputs": "flows/inputs.jsonl"}
FUNCTION = {**INPUTS, "function": "solver:solve"}


def train(count):
    lines = f"""seq -f '{{"i": %g}}' 0 {count - 1}"""
    return f"mkdir -p {{trial_dir}}/flows; {lines} > {{trial_dir}}/flows/inputs.jsonl"


def results(project):
    """As a user's script would read them."""
    paths = project.trial(0).glob("flows/results/*.jsonl")
    lines = [json.loads(line) for path in paths for line in path.read_text().splitlines()]
    return sorted((line["index"], line["result"]) for line in lines)


def twice(indexes):
    return [(index, {"twice": 2 * index}) for index in indexes]


@pytest.fixture(autouse=True)
def solver(project):
    project.write("solver.py", SOLVER)


def test_5000_flows_leave_few_files(run_trial, project):
    outcome = run_trial(train(5000), {**FUNCTION, "shards": 3}, RESULT, file_timeout="10m")
    assert outcome.status == "done" and outcome.flows.succeeded == 5000
    assert results(project) == twice(range(5000))
    assert len(list(project.trial(0).rglob("*"))) <= 40 + 3 * 3


def test_a_command_gets_a_file_and_may_write_json_on_many_lines(run_trial, project):
    command = "cat {input} >> ran; echo >> ran; (echo [; cat {input}; echo ]) > {output}"
    project.write("in", '\ufeff{"i": 0}\r\n\r\n"é $(x)"\r\n \n2')
    flows = {"inputs": "in", "command": command, "shards": 2}
    assert run_trial("cp in {trial_dir}", flows, RESULT).status == "done"
    assert results(project) == [(0, [{"i": 0}]), (1, ["é $(x)"]), (2, [2])]
    assert not any(project.trial(0).glob("flows/partial/*"))


def test_a_command_that_fails_writes_nothing_or_writes_no_json(run_trial, project):
    ways = "*0*) exit 3;; *1*) ;; *2*) echo oops > {output};; *) cp {input} {output};;"
    flows = {**INPUTS, "command": f"case $(<{{input}}) in {ways} esac", "max_failed": 3}
    failed = run_trial(train(4), flows, RESULT).flows.failed
    assert failed["0"] == "exit code 3" and "wrote nothing" in failed["1"]
    assert "is not JSON" in failed["2"] and results(project) == [(3, {"i": 3})]


def test_a_kill_in_the_middle_of_a_line_loses_and_repeats_no_finished_flow(run_trial, project):
    (project / "kill").touch()
    assert run_trial(train(9), {**FUNCTION, "shards": 2}, RESULT).status == "done"
    assert project.record(0, "flows.1.end")["outcome"] == "interrupted"
    assert results(project) == twice(range(9))
    assert project.ran() == sorted(map(str, [*range(9), 5]))


def test_a_flow_that_takes_its_worker_down_tears_no_other_line(run_trial, project):
    (project / "crash").touch()
    outcome = run_trial(train(5), {**FUNCTION, "max_failed": 1}, RESULT)
    assert signal.SIGABRT.name in outcome.flows.failed["2"]
    assert results(project) == twice([0, 1, 3, 4])


def test_a_retry_runs_only_the_failed_flow_even_with_other_shards(run_trial, project):
    (project / "raise").touch()
    outcome = run_trial(train(6), {**FUNCTION, "shards": 2}, RESULT)
    assert outcome.reason == "1 of 6 flows failed, and 0 may. 2: ValueError: no convergence"
    project.snaketune("retry")
    assert run_trial(train(6), {**FUNCTION, "shards": 5}, RESULT).flows.succeeded == 6
    assert results(project) == twice(range(6))
    assert project.ran() == sorted(map(str, [*range(6), 2]))


def test_a_full_disk_stops_the_sweep_and_fails_no_flow(run_trial, project):
    (project / "full").touch()
    with pytest.raises(SnaketuneError, match="No space left"):
        run_trial(train(9), FUNCTION, RESULT)
    assert run_trial(train(9), FUNCTION, RESULT).status == "done"
    assert results(project) == twice(range(9))


def test_a_run_that_was_given_up_for_dead_cannot_write_to_its_successors_file(tmp_path):
    for name in ("results", "partial"):
        (tmp_path / name).mkdir()
    path = f"{tmp_path}/results/0-of-1.jsonl"
    old, _ = packed.take_over(path, 3, ())
    os.write(old, packed.result_line(0, "0") + b'{"index": 2, "result": \0\0}\n')
    new, finished = packed.take_over(path, 3, ())
    for descriptor in (old, new):
        os.write(descriptor, packed.result_line(1, "1"))
        os.close(descriptor)
    assert list(finished) == [1, 0, 0] and [index for index, _ in packed.lines_of(path)] == [0, 1]


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("true", "did not write"),
        ("echo > {trial_dir}/in", "left no flows"),
        ("echo 1 | iconv -t utf-16 > {trial_dir}/in", "not UTF-8"),
        ("seq 9 > {trial_dir}/in", "more than 5 flows"),
    ],
)
def test_inputs_that_cannot_run(run_trial, monkeypatch, command, reason):
    monkeypatch.setattr(fan_out, "MAX_FLOWS", 5)
    assert reason in run_trial(command, {**FUNCTION, "inputs": "in"}, RESULT).reason
