"""The driver hears a stop or a hand-over while a command hangs.

Each command hangs for as long as the test likes, and the tests assert that no time limit passed.
"""

import signal
import subprocess
from functools import partial

import pytest
from support.project import BIN, BLOCK, RESULT
from support.schedulers import CLUSTERS
from support.waiting import until

from snaketune.processes import identify, is_alive

SUBMIT = {"slurm": "sbatch", "htcondor": "condor_submit"}
QUERY = {"slurm": "squeue", "htcondor": "condor_q"}
CANCEL = {"slurm": "scancel", "htcondor": "condor_rm"}
IS_A_TEST = "[[ $* == *-test-only* || $* == *-dry-run* ]]"
HELD = f'echo "train {{number}}" >> ran; {BLOCK}; {RESULT}'
HANG = """if [ ! -e "$HERE/released" ]; then
    echo $$ > "$HERE/hung.new"; mv "$HERE/hung.new" "$HERE/hung"
    until [ -e "$HERE/released" ]; do sleep 0.1; done
fi"""


@pytest.fixture
def wrap(project, monkeypatch):
    yield partial(project.wrap, monkeypatch=monkeypatch)
    (project / "released").touch()


def hanging_process(project):
    project.wait_for("hung")
    return identify(int((project / "hung").read_text()))


def queued(backend, name):
    query = {"slurm": ["squeue", "--format=%j"], "htcondor": ["condor_q", "-af", "JobBatchName"]}
    return subprocess.run(query[backend], capture_output=True, text=True).stdout.count(name)


@pytest.mark.parametrize("backend", CLUSTERS)
@pytest.mark.parametrize("got_through", [False, True])
def test_a_stop_during_a_submission_leaves_no_job(project, wrap, backend, got_through):
    first = '$REAL "$@" >/dev/null' if got_through else ""
    wrap(SUBMIT[backend], f'{IS_A_TEST} && exec $REAL "$@"\n{first}\n{HANG}')
    name = f"hung{int(got_through)}"
    driver = project.configure(HELD, name=name).start(*project.profile(backend))
    command = hanging_process(project)
    project.snaketune("stop")
    project.finish(driver, code=130)
    assert not is_alive(command) and "gave no answer" not in project.log()
    assert project.statuses() == ["pending"] * 2
    until(lambda: not queued(backend, f"{name}-train"), seconds=30)


@pytest.mark.parametrize("backend", CLUSTERS)
@pytest.mark.parametrize("got_through", [False, True])
def test_a_hand_over_during_a_submission_submits_nothing_twice(project, wrap, backend, got_through):
    submit = 'echo >> "$HERE/submissions"; $REAL "$@"'
    steps = [submit, HANG] if got_through else [HANG, submit]
    wrap(SUBMIT[backend], "\n".join([f'{IS_A_TEST} && exec $REAL "$@"', *steps]))
    profile = project.configure(HELD, trials=1).profile(backend)
    driver = project.start(*profile)
    command = hanging_process(project)
    driver.terminate()
    project.finish(driver, code=128 + signal.SIGTERM)
    assert not is_alive(command) and "The jobs run on" in project.log()
    (project / "released").touch()
    driver = project.start(*profile)
    project.job_id(0)
    (project / "go").touch()
    project.finish(driver)
    assert (project / "submissions").read_text() == "\n" and project.ran() == ["train 0"]


@pytest.mark.parametrize("backend", CLUSTERS)
def test_trials_go_on_while_a_query_hangs(project, wrap, backend):
    wrap(QUERY[backend], f'if [ -e "$HERE/started.0" ]; then\n{HANG}\nfi\nexec $REAL "$@"')
    project.configure(HELD, search={"parallel": 1})
    driver = project.start(*project.profile(backend))
    command = hanging_process(project)
    (project / "go").touch()
    project.finish(driver)
    assert project.statuses() == ["done"] * 2
    assert not is_alive(command) and "gave no answer" not in project.log()


@pytest.mark.parametrize("backend", CLUSTERS)
def test_requests_are_answered_while_a_cancellation_hangs(project, wrap, backend):
    wrap(CANCEL[backend], f'{HANG}\nexec $REAL "$@"')
    never = {"slurm": {"slurm_extra": "--begin=now+1hour"}, "htcondor": {"requirements": "false"}}
    driver = project.configure(HELD, trials=1, name="unheard").start(
        *project.profile(backend, never[backend])
    )
    project.wait_for("tune/draws/0.json")
    project.job_id(0)
    killer = project.start("kill", "0", program=[BIN / "snaketune"])
    command = hanging_process(project)
    assert "In flight" in project.snaketune("pause") and is_alive(command)
    (project / "released").touch()
    project.finish(killer)
    project.finish(driver, code=1)
    assert project.statuses() == ["pruned"] and not queued(backend, "unheard-train")


@pytest.mark.parametrize("backend", CLUSTERS)
def test_a_stop_is_heard_while_the_first_check_hangs(project, wrap, backend):
    wrap(SUBMIT[backend], HANG)
    driver = project.configure(HELD).start(*project.profile(backend))
    command = hanging_process(project)
    project.snaketune("stop")
    project.finish(driver, code=130)
    assert not is_alive(command) and not list(project.path.glob("tune/trials/*"))


@pytest.mark.cluster("htcondor")
def test_requests_are_answered_while_the_dry_run_of_a_submit_file_hangs(project, wrap):
    wrap("condor_submit", f'if [[ $* == *-dry-run*-file* ]]; then\n{HANG}\nfi\nexec $REAL "$@"')
    project.write("flows.sub", "executable = /bin/true\nshould_transfer_files = NO\nqueue 2\n")
    project.configure("cp flows.sub {trial_dir}", {"submit_file": "flows.sub"}, RESULT, trials=1)
    driver = project.start(*project.profile("local", flows={"backend": "htcondor"}))
    command = hanging_process(project)
    assert "In flight" in project.snaketune("pause") and is_alive(command)
    (project / "released").touch()
    project.finish(driver)
    assert project.statuses() == ["done"] and project.record(0, "flows.1.end")["outcome"] == "done"


@pytest.mark.cluster("slurm")
def test_a_drivers_job_drives_while_its_successors_submission_hangs(project, wrap):
    wrap("sbatch", f'if [[ $* == *--dependency* ]]; then\n{HANG}\nfi\nexec $REAL "$@"')
    project.configure(RESULT, trials=1, name="heirless")
    project.snaketune("submit", *project.profile("slurm"))
    command = hanging_process(project)
    until(lambda: not queued("slurm", "heirless-driver"), pause=0.5)
    log = (project / "tune/submitted/driver.log").read_text()
    assert "No further job follows: the sweep has ended" in log and "gave no answer" not in log
    assert project.statuses() == ["done"] and not is_alive(command)


def test_requests_are_answered_while_git_hangs(project, wrap):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    project.command("git", "init")
    project.command("git", *identity, "commit", "--allow-empty", "-m", "Begin")
    commit = project.command("git", "rev-parse", "HEAD").strip()
    wrap("git", f'if [ -e "$HERE/go" ]; then\n{HANG}\nfi\nexec $REAL "$@"')
    # An answer stands for a moment, so one of the later trials asks again.
    project.configure(f"{HELD}; [ -e released ] || sleep 1", trials=30, search={"parallel": 1})
    driver = project.start()
    project.wait_for("started.0")
    (project / "go").touch()
    command = hanging_process(project)
    assert "In flight" in project.snaketune("pause") and is_alive(command)
    (project / "released").touch()
    project.snaketune("unpause")
    project.finish(driver)
    assert {project.record(number, "train.1.end")["code"] for number in range(30)} == {commit}


@pytest.mark.cluster("slurm")
def test_ctrl_c_cancels_a_users_own_rule_whose_submission_hangs(project, wrap):
    wrap("sbatch", f'{IS_A_TEST} && exec $REAL "$@"\n$REAL "$@" >/dev/null\n{HANG}')
    with open(project / "Snakefile", "a") as file:
        file.write('\nrule endless:\n    output: "never"\n    shell: "sleep 300"\n')
    driver = project.configure(RESULT).start("never", *project.profile("slurm"))
    command = hanging_process(project)
    assert queued("slurm", "endless")
    driver.send_signal(signal.SIGINT)
    driver.wait(120)
    assert not is_alive(command)
    until(lambda: not queued("slurm", "endless"), seconds=30)
