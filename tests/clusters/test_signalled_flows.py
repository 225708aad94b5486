"""A flow that SLURM's own signal cuts short leaves no result, and runs again."""

import pytest
from support.project import RESULT
from support.schedulers import requeue, scheduler

pytestmark = pytest.mark.cluster("slurm")

INPUTS = "cd {trial_dir}; mkdir flows; for i in 0 1 2; do echo $i | tee flows/$i.json; done"
FUNCTION = {"function": "solver:solve"}
PACKED = {**FUNCTION, "inputs": "in.jsonl"}
SOLVER = """
import asyncio, os, signal
job = os.environ["TRIAL_DIR"] + "/job"
is_first_job = not os.path.exists(job)

async def search(flow):
    heard = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.{name}, heard.set)
    if not (flow and is_first_job):
        return "whole"
    if flow == 1:
        print(os.environ["SLURM_JOB_ID"], file=open(job + ".new", "w"), flush=True)
        os.rename(job + ".new", job)
    await heard.wait()
    await asyncio.sleep({saving})
    return "cut short"

def solve(flow):
    return asyncio.run(search(flow))
"""
COMMAND = {"command": "{python} flow.py {input} > {output}"}
LEAVES_WITH_NO_RESULT = """
import json, sys, solver
if (result := solver.solve(json.load(open(sys.argv[1])))) == "whole":
    print(json.dumps(result))
"""


def results_after(project, flows, disturb):
    flows = {**flows, "shards": 1, "timeout": "1h"}
    project.configure(f"{INPUTS} > in.jsonl", flows, RESULT, trials=1)
    here = {"backend": "local"}
    warned = {"walltime": "10m", "warn_signal": "USR1@60"}
    driver = project.start(*project.profile("slurm", train=here, metric=here, flows=warned))
    project.wait_for("tune/trials/*/job")
    disturb((project.trial(0) / "job").read_text().strip())
    project.finish(driver)
    results = "".join(path.read_text() for path in project.trial(0).glob("flows/results/*"))
    return results.count("whole"), results.count("cut short")


@pytest.mark.parametrize("flows", [PACKED, COMMAND], ids=["function", "command"])
def test_a_warning_that_slurm_sends(project, flows):
    def warn(job):
        scheduler("scancel", "--batch", "--signal=USR1", job)

    project.write("solver.py", SOLVER.format(name="SIGUSR1", saving=0))
    project.write("flow.py", LEAVES_WITH_NO_RESULT)
    assert results_after(project, flows, warn) == (3, 0)
    log = (project.trial(0) / "flows.log").read_text()
    assert "the job was sent SIGUSR1" in log and "the warning may have cut it short" in log


@pytest.mark.parametrize(("flows", "saving"), [(FUNCTION, 0), (PACKED, 0), (PACKED, 1)])
def test_a_requeue_of_a_function_that_handles_sigterm_through_asyncio(project, flows, saving):
    project.write("solver.py", SOLVER.format(name="SIGTERM", saving=saving))
    assert results_after(project, flows, lambda job: requeue("slurm", job)) == (3, 0)


def test_a_stage_with_no_next_job_may_take_the_signal_and_finish(project):
    command = f"trap 'heard=1' USR1; touch began; until [ $heard ]; do sleep 0.1; done; {RESULT}"
    project.configure(f"heard=; {command}", trials=1)
    warned = {"walltime": "10m", "warn_signal": "USR1@60"}
    driver = project.start(*project.profile("slurm", warned))
    project.wait_for("began")
    scheduler("scancel", "--batch", "--signal=USR1", project.job_id(0))
    project.finish(driver)
    assert project.statuses() == ["done"]
