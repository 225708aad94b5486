"""A flow or a case that the end of its job cuts short leaves no wrong result."""

import json
import subprocess

import pytest
from support.project import BLOCK, RESULT

pytestmark = pytest.mark.cluster("htcondor")

HERE = {"backend": "local"}
WARNED = {"warn_signal": "USR1@2", "checkpoint_interval": "4s"}
LEAVES_AT_THE_WARNING = """
import os, signal, sys, time
os.chdir(os.environ["TRIAL_DIR"])
signal.signal(signal.SIGUSR1, lambda *_: (open("saved", "w"), sys.exit({code})))
if not os.path.exists("saved"):
    {at_first}
    time.sleep(600)
open("finished", "w")
print(1)
"""
RETURNS_EARLY = """
import asyncio, os, signal
saved = os.environ["TRIAL_DIR"] + "/saved"
has_resumed = os.path.exists(saved)
heard = []

def hear(*_):
    heard.append(open(saved, "w"))

async def wait():
    loop = asyncio.get_running_loop()
    {install}(signal.{name}, hear)
    while not heard:
        await asyncio.sleep(0.05)

def solve(flow):
    if flow == 1 and not has_resumed:
        asyncio.run(wait())
    return "cut short" if heard else "whole"
"""


def run_flows(project, pool, flows, resources):
    inputs = "cd {trial_dir}; mkdir flows; for i in 0 1 2; do echo $i | tee flows/$i.json; done"
    flows = {**flows, "shards": 1, "timeout": "10m"}
    project.configure(f"{inputs} > in.jsonl", flows, RESULT, trials=1)
    project.run(*pool(train=HERE, metric=HERE, flows=resources))
    assert (project.trial(0) / "saved").exists()


@pytest.mark.parametrize(
    ("redirect", "at_first", "code"),
    [
        ("", "pass", 0),
        ("> {output}", "pass", 0),
        ("", "open('flows/results/0-1.json', 'w').write('[1,')", 1),
    ],
    ids=["no output", "empty output", "half a result"],
)
def test_a_flow_that_leaves_at_the_warning_runs_again(project, pool, redirect, at_first, code):
    project.write("flow.py", LEAVES_AT_THE_WARNING.format(at_first=at_first, code=code))
    flows = {"range": 1, "command": f"{{python}} flow.py {{start}} {redirect}"}
    run_flows(project, pool, flows, WARNED)
    assert (project.trial(0) / "finished").exists()
    result = json.loads((project.trial(0) / "flows/results/0-1.json").read_text())
    assert result == (1 if redirect else None)


@pytest.mark.parametrize(
    ("name", "install", "layout"),
    [
        ("SIGTERM", "signal.signal", {}),
        ("SIGTERM", "loop.add_signal_handler", {"inputs": "in.jsonl"}),
        ("SIGUSR1", "signal.signal", {"inputs": "in.jsonl"}),
    ],
)
def test_a_function_that_returns_early_at_a_signal_is_called_again(
    project, pool, name, install, layout
):
    project.write("solver.py", RETURNS_EARLY.format(name=name, install=install))
    resources = WARNED if name == "SIGUSR1" else {"checkpoint_interval": "4s"}
    run_flows(project, pool, {"function": "solver:solve", **layout}, resources)
    results = "".join(path.read_text() for path in project.trial(0).glob("flows/results/*"))
    assert (results.count("whole"), results.count("cut short")) == (3, 0)


def test_a_cases_best_step_outlasts_an_eviction_that_kills_its_runner(project):
    log = "{trial_dir}/log.csv"
    command = rf""": {{case}}; if [ -e {log} ]; then printf 'step,loss\n3,6\n' > {log}
        else printf 'step,loss\n1,7\n2,4\n' > {log}; {BLOCK}; fi"""
    results = {"csv": "log.csv", "take": "best"}
    project.configure({"command": command, "results": results, "cases": ["a"]}, trials=1)
    driver = project.start(*project.profile("htcondor"))
    project.wait_for("started.0")
    subprocess.run(["condor_vacate_job", "-fast", project.job_id(0)], check=True)
    project.finish(driver)
    assert project.best()["metrics"]["loss"] == 4
