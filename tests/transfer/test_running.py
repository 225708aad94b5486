"""Jobs that travel, while they run: looks, checkpoints, and drivers that come and go."""

import os
import re
import shutil
import signal
import subprocess

import pytest
from support.project import BIN, Project
from support.waiting import until

import snaketune

pytestmark = pytest.mark.cluster("htcondor")

RESULT = """echo '{"loss": '{params.x}'}' > {trial_dir}/results.json"""
CURVE = """for i in 1 2 3 4 5 6; do echo '{"step": '$i', "loss": '{params.x}'}'; done"""
PRUNE = {"parallel": 1, "prune": {"algorithm": "median", "min_trials": 1, "grace_steps": 1}}


def in_the_queue(job):
    return subprocess.check_output(["condor_q", job, "-af", "JobStatus"], text=True).strip()


def test_a_training_is_followed_and_pruned_while_it_runs(project, pool, box):
    wait = f"[ {{number}} = 0 ] || {{ {box.wait('never')}; }}"
    command = f"{CURVE} > {{trial_dir}}/progress.jsonl; echo hello; {wait}; {RESULT}"
    project.configure(command, search=PRUNE)
    project.run(*pool())
    assert project.statuses() == ["done", "pruned"]
    assert (project.trial(1) / "train.out").read_text() == "hello\n"
    assert not (project.trial(1) / "progress.jsonl").exists()
    assert float(project.rows()[1]["train_run_seconds"]) > 0
    assert len(snaketune.load(project.path).curves) == 2 * 6
    other = Project(project.path.with_name("other")).configure(command, search=PRUNE)
    other.snaketune("import", project / "tune")
    assert len(snaketune.load(other.path).curves) == 2 * 6
    until(lambda: not in_the_queue(project.job_id(1)))


def test_a_case_is_pruned_on_its_printed_curve(project, pool, box):
    wait = f"[ {{number}} = 0 ] || {{ {box.wait('never')}; }}"
    train = {
        "cases": ["a", "b"],
        "command": f"for i in 1 2 3 4; do echo {{case}} loss {{params.x}}; done; {wait}; {RESULT}",
        "progress": {"regex": r"loss (?P<loss>\d+)"},
    }
    project.configure(train, search=PRUNE)
    project.run(*pool())
    assert project.statuses() == ["done", "pruned"]


def test_status_logs_and_kill_reach_a_running_job(project, pool, box):
    chatter = "head -c 300000 /dev/urandom | base64"  # more than one look brings
    command = (
        f"{CURVE} > {{trial_dir}}/progress.jsonl; {chatter}; echo first; {box.wait()}; "
        f"echo second; [ {{number}} = 0 ] || {{ {box.wait('never')}; }}; {RESULT}"
    )
    driver = project.configure(command).start(*pool())
    project.wait_for("tune/draws/1.json")
    for number in (0, 1):
        log = project.trial(number) / "train.out"
        until(lambda log=log: log.exists() and log.read_text().endswith("first\n"))
    assert re.search(r"1 +train +far\d +\d+s +\d+s +6 +loss 1", project.snaketune("status"))
    argv = [BIN / "snaketune", "logs", "-f", "0", "train"]
    with open(project / "followed", "w") as file:
        follower = subprocess.Popen(argv, cwd=project.path, stdout=file)
    until(lambda: "first" in (project / "followed").read_text())
    box.files["go"] = b""
    assert follower.wait(100) == 0
    followed = (project / "followed").read_text().splitlines()
    assert (followed.count("first"), followed.count("second")) == (1, 1)
    project.snaketune("kill", "1")
    project.finish(driver)
    assert project.statuses() == ["done", "pruned"]


def test_where_looking_is_forbidden_the_sweep_runs_unpruned_and_says_so(project, pool, box):
    command = f"{CURVE} > {{trial_dir}}/progress.jsonl; {box.wait()}; {RESULT}"
    driver = project.configure(command, search=PRUNE).start(*pool({"classad_NoTail": True}))
    until(lambda: "so trainings run unpruned" in project.log())
    box.files["go"] = b""
    project.finish(driver)
    assert project.statuses()[0] == "done"
    assert project.log().count("SCHEDD_ENABLE_SSH_TO_JOB") == 1


@pytest.mark.parametrize("then", ["in place", "moved"])
def test_what_comes_back_while_no_driver_runs_is_kept(project, pool, box, then):
    wait = box.wait("go{number}")
    project.configure(f"{box.tell('start {number}')}; {wait}; {RESULT}")
    arguments = pool()
    driver = project.start(*arguments)
    until(lambda: len(box.heard) == 2)
    jobs = [project.job_id(number) for number in (0, 1)]
    os.killpg(driver.pid, signal.SIGKILL)
    driver.wait()
    box.files["go0"] = b""
    if then == "moved":
        box.files["go1"] = b""
        until(lambda: not in_the_queue(jobs[1]))
    until(lambda: not in_the_queue(jobs[0]))
    assert not (project.trial(0) / "results.json").exists()
    if then == "moved":
        project.path = shutil.move(project.path, project.path.with_name("moved"))
    driver = project.start(*arguments)
    until((project.trial(0) / "results.json").exists)
    box.files["go1"] = b""
    project.finish(driver)
    assert project.statuses() == ["done", "done"]
    assert sorted(box.heard) == ["start 0", "start 1"]


def resuming(box, after_start):
    """A training that saves on SIGTERM, and says from where it goes on."""
    return (
        "cd {trial_dir}; n=$(cat saved 2>/dev/null || echo 0); "
        "trap 'echo $((n + 1)) > saved; exit 0' TERM; "
        f"{box.tell('$n $(hostname)')}; {after_start}; {RESULT}"
    )


def test_an_evicted_training_goes_on_from_its_checkpoint_on_another_node(project, pool, box):
    project.configure(resuming(box, f"[ $n = 1 ] || {{ {box.wait('never')}; }}"), trials=1)
    driver = project.start(*pool())
    first = until(lambda: box.heard)[0].split()[1]
    job = project.job_id(0)
    subprocess.run(["condor_qedit", job, "Requirements", f'Machine != "{first}"'], check=True)
    subprocess.run(["condor_vacate_job", job], check=True)
    project.finish(driver)
    assert box.heard == [f"0 {first}", f"1 {'far2' if first == 'far1' else 'far1'}"]
    assert project.record(0, "train.1.end")["outcome"] == "done"


def test_a_checkpoint_outlasts_the_loss_of_a_node_and_a_stopped_sweep(project, pool, box):
    command = resuming(box, f"[ $n = 0 ] && sleep 600; {box.wait()}")
    project.configure({"command": command, "timeout": "10m"}, trials=1)
    arguments = pool({"checkpoint_interval": "3s"})
    driver = project.start(*arguments)
    until(lambda: box.heard[1:])
    subprocess.run(["condor_vacate_job", "-fast", project.job_id(0)], check=True)
    starts = len(box.heard)
    until(lambda: box.heard[starts:])
    project.snaketune("stop")
    driver.wait(100)
    assert int((project.trial(0) / "saved").read_text()) >= 1
    box.files["go"] = b""
    project.run(*arguments)
    counts = [int(line.split()[0]) for line in box.heard]
    assert counts[0] == 0
    assert 0 not in counts[1:]
    assert project.statuses() == ["done"]


def test_a_stopped_sweep_keeps_the_flows_that_its_shards_have_finished(project, pool, box):
    wait = f"[ {{start}} -lt 4 ] || {{ {box.wait()}; }}"
    flows = {"range": 6, "shards": 2, "command": f"{box.tell('{start}')}; {wait}"}
    project.configure("true", flows, RESULT, trials=1)
    arguments = pool(train={"backend": "local"}, metric={"backend": "local"})
    driver = project.start(*arguments)
    until(lambda: len(box.heard) == 6)
    project.snaketune("stop")
    driver.wait(100)
    until(lambda: not in_the_queue(project.job_id(0, "flows")))
    box.files["go"] = b""
    project.run(*arguments)
    assert "".join(sorted(box.heard)) == "01234455"
    assert project.statuses() == ["done"]


def test_a_script_may_ask_for_a_checkpoint_and_its_best_before_that_counts(project, pool):
    command = (
        'mkdir "$TMPDIR/made by each start" || exit; '
        "cd {trial_dir}; if [ -e saved ]; then printf 'step,loss\\n3,8\\n4,9\\n' > log.csv; "
        "else printf 'step,loss\\n1,7\\n2,5\\n' > log.csv; touch saved; exit 85; fi"
    )
    project.configure({"command": command, "results": {"csv": "log.csv", "take": "best"}}, trials=1)
    project.run(*pool())
    assert project.best()["metrics"] == {"step": 2, "loss": 5}
    assert project.record(0, "train.2.job") is None


@pytest.mark.parametrize(
    ("path", "source"),
    [
        (">> log.csv", {"csv": "log.csv"}),
        ("> log.csv", {"csv": "log.csv"}),
        ("", {"regex": r"^(?P<step>\d),(?P<loss>\d)$"}),
    ],
)
def test_a_step_that_is_trained_again_after_a_checkpoint_has_its_new_value(
    project, pool, path, source
):
    header = "" if ">>" in path else r"step,loss\n"
    starts = [
        (r"step,loss\n1,7\n2,4\n3,1\n", 85),
        (header + r"3,6\n4,2\n", 85),
        (header + r"4,8\n", 1),
        (header + r"5,9\n", 0),
    ]
    command = "cd {trial_dir}; echo >> starts; case $(wc -l < starts) in\n"
    for number, (rows, code) in enumerate(starts, 1):
        command += f"{number}) printf '{rows}' {path}; exit {code};;\n"
    train = {"command": command + "esac", "results": {**source, "take": "best"}, "retries": 1}
    project.configure({**train, "progress": source}, trials=1).run(*pool())
    assert project.best()["metrics"] == {"step": 2, "loss": 4}
    if path != "> log.csv":
        assert list(snaketune.load(project.path).curves["loss"]) == [7, 4, 6, 8, 9]


def test_the_usage_counts_what_ran_before_a_checkpoint(project, pool):
    project.write(
        "fit.py",
        "import os, sys, time\n"
        "os.chdir(os.environ['TRIAL_DIR'])\n"
        "if not os.path.exists('saved'):\n"
        "    open('saved', 'w')\n"
        "    held = b'x' * 200_000_000\n"
        "    while time.process_time() < 1: pass\n"
        "    sys.exit(85)\n",
    )
    project.configure(f"{{python}} fit.py || exit; {RESULT}", trials=1).run(*pool())
    (row,) = project.rows()
    assert float(row["train_peak_mem_mb"]) > 200
    assert float(row["train_cpu_seconds"]) >= 1


@pytest.mark.parametrize("layout", ["range", "packed"])
def test_a_failed_flow_does_not_run_again_after_a_checkpoint(project, pool, box, layout):
    flow = "{start}" if layout == "range" else "$(cat {input})"
    # The second flow lasts until the first checkpoint.
    wait = f"[ -e {{trial_dir}}/waited ] || {{ touch {{trial_dir}}/waited; {box.wait('never')}; }}"
    command = f"n={flow}; {box.tell('$n')}; [ $n != 0 ] || exit 3; {wait}; echo 1 > {{output}}"
    flows = {"range": 3} if layout == "range" else {"inputs": "in.jsonl"}
    flows |= {"shards": 1, "max_failed": 1, "timeout": "10m", "command": command}
    project.configure("seq 0 2 > {trial_dir}/in.jsonl", flows, RESULT, trials=1)
    here = {"backend": "local"}
    project.run(*pool(train=here, metric=here, flows={"checkpoint_interval": "5s"}))
    assert box.heard.count("0") == 1 and box.heard.count("1") >= 2
    counts = project.record(0, "flows.1.end")["flows"]
    assert (counts["succeeded"], len(counts["failed"])) == (2, 1)


def test_the_best_is_not_taken_from_a_job_whose_files_never_came_back(project, pool, box):
    first = f"echo loss 1; {box.wait('never')}"
    command = f"if [ -s {{trial_dir}}/train.out ]; then echo loss 5; else {first}; fi"
    results = {"regex": r"loss (?P<loss>\d)", "take": "best"}
    driver = project.configure({"command": command, "results": results}, trials=1).start(*pool())
    until(lambda: any(log.read_text() for log in project.path.glob("tune/trials/*/train.out")))
    project.snaketune("kill", "0")
    driver.wait(60)
    project.snaketune("retry", "0")
    project.run(*pool())
    assert (project.trial(0) / "train.out").read_text() == "loss 1\nloss 5\n"
    assert project.best()["metrics"] == {"loss": 5}


def test_an_attempt_that_came_back_counts_though_its_line_has_no_end(project, pool):
    command = "[ -s {trial_dir}/train.out ] || { printf 'loss 1 '; exit 3; }; echo; echo loss 5"
    results = {"regex": r"loss (?P<loss>\d)", "take": "best"}
    project.configure({"command": command, "retries": 1, "results": results}, trials=1)
    project.run(*pool())
    assert project.best()["metrics"] == {"loss": 1}


@pytest.mark.parametrize("key", ["walltime", "checkpoint_interval"])
def test_a_flow_that_saves_and_leaves_at_the_warning_goes_on(project, pool, key):
    project.write(
        "flow.py",
        "import os, signal, sys, time\n"
        "saved = os.environ['TRIAL_DIR'] + '/saved'\n"
        "signal.signal(signal.SIGUSR1, lambda *_: (open(saved, 'w'), sys.exit(0)))\n"
        "os.path.exists(saved) or time.sleep(60)\n"
        "open(sys.argv[1], 'w').write('1')\n",
    )
    flows = {
        "range": 2,
        "shards": 1,
        "timeout": "10m",
        "command": "{python} flow.py {output} {start}",
    }
    project.configure("true", flows, RESULT, trials=1)
    here = {"backend": "local"}
    project.run(*pool(train=here, metric=here, flows={"warn_signal": "USR1@2", key: "6s"}))
    assert (project.trial(0) / "saved").exists()
    assert len(list(project.trial(0).glob("flows/results/*"))) == 2


def test_the_timeout_counts_across_checkpoints(project, pool, box):
    project.configure({"command": resuming(box, box.wait("never")), "timeout": "3s"}, trials=1)
    project.run(*pool({"checkpoint_interval": "2s"}), code=1)
    assert "timeout after 3" in project.rows()[0]["reason"]
    assert [line.split()[0] for line in box.heard] == ["0", "1"]
    assert project.record(0, "train.1.end")["seconds"] >= 3


def test_a_submitted_driver_runs_a_sweep_with_transfer(project, pool):
    project.configure(RESULT, trials=1)
    project.snaketune("submit", *pool())
    until(lambda: (project / "results/best.json").exists(), 200)
    until(lambda: "ended" in project.snaketune("status"))
    assert project.record(0, "train.1.end")["backend"] == "htcondor-transfer"


def test_a_warning_comes_before_a_checkpoint_and_a_job_out_of_memory_gets_more(project, pool):
    project.write(
        "fit.py",
        "import os, signal, sys, time\n"
        "os.chdir(os.environ['TRIAL_DIR'])\n"
        "if not os.path.exists('saved'):\n"
        "    signal.signal(signal.SIGUSR1, lambda *_: sys.exit(open('saved', 'w').write('')))\n"
        "    time.sleep(600)\n"
        "held = b'x' * 250_000_000\n"
        "ad = open(os.environ['_CONDOR_JOB_AD']).read()\n"
        "time.sleep(600 if 'RequestMemory = 191' in ad else 0)\n"
        "open('results.json', 'w').write('{\"loss\": 1}')\n",
    )
    train = {"command": "{python} fit.py", "mem": "200MB", "retries": 1, "timeout": "10m"}
    project.configure(train, trials=1)
    project.run(*pool({"checkpoint_interval": "20s", "warn_signal": "USR1@18"}))
    assert project.record(0, "train.1.end")["cause"] == "out of memory"
    assert project.record(0, "train.2.end")["outcome"] == "done"
    assert (project.trial(0) / "train.log").read_text().count("sent SIGUSR1") == 1
