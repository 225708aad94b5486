"""What schedulers do to jobs and to submitters. The faults are real wherever they can be."""

import os
import re
import socket
from itertools import pairwise
from pathlib import Path

import psutil
import pytest
from support.project import BIN, BLOCK, FLOW, METRIC, RESULT, TRAIN
from support.schedulers import CLUSTERS, requeue, scheduler
from support.waiting import until

import snaketune
from snaketune.backends import commands
from snaketune.backends.backend import Handle, Unavailable
from snaketune.backends.registry import all_backends

slurm, htcondor = pytest.mark.cluster("slurm"), pytest.mark.cluster("htcondor")

SUBMIT = {"slurm": "sbatch", "htcondor": "condor_submit"}
QUERY = {"slurm": "squeue", "htcondor": "condor_q"}
REAL_SUBMISSION = "[[ $* != *-test-only* && $* != *-dry-run* ]]"
HELD = f'echo "train {{number}}" >> ran; {BLOCK}; {RESULT}'


def is_queued(backend, job_id):
    if backend == "slurm":
        return job_id in scheduler("squeue", "--noheader", "--format=%A").split()
    return bool(scheduler("condor_q", job_id, "-af", "ClusterId").strip())


def attempts(project, number=0, stage="train"):
    return len(list(project.trial(number).glob(f"records/{stage}.*.job.json")))


@pytest.mark.parametrize(
    ("backend", "needs", "words"),
    [
        pytest.param("slurm", {"slurm_partition": "nope"}, "Invalid partition", marks=slurm),
        pytest.param("slurm", {"reservation": "nope"}, "reservation is invalid", marks=slurm),
        pytest.param("slurm", {"mem": "900GB"}, "not available", marks=slurm),
        pytest.param(
            "slurm", {"slurm_partition": "short", "walltime": "2h"}, "allows", marks=slurm
        ),
        pytest.param("htcondor", {"requirements": "Memory >"}, "Parse error", marks=htcondor),
        pytest.param("htcondor", {"mem": "900GB"}, "No machine", marks=htcondor),
    ],
)
def test_a_rejection_stops_the_sweep_before_any_training(project, backend, needs, words):
    output = project.configure().run(*project.profile(backend, metric=needs), code=1)
    assert words in output and "metric" in output
    assert project.ran() == [] and not list(project.path.glob("tune/trials/*/records/*.end.json"))


@slurm
def test_a_job_that_would_pend_for_ever_stops_the_sweep(project):
    profile = project.profile("slurm", {"slurm_extra": "--partition=short --time=120"})
    assert "never start it: Partition" in project.configure().run(*profile, code=1)
    assert "failed" not in project.statuses()
    project.snaketune("stop")


@slurm
def test_a_rejection_in_mid_sweep_fails_no_trial(project, monkeypatch):
    closed = f'{REAL_SUBMISSION} && [[ $* == *metric* && ! -e $HERE/open ]] && set -- "$@" -p gone'
    project.wrap("sbatch", f'{closed}\nexec $REAL "$@"', monkeypatch)
    profile = project.configure(TRAIN, None, METRIC, trials=1).profile("slurm")
    assert "Invalid partition" in project.run(*profile, code=1)
    assert project.statuses() == ["pending"]
    (project / "open").touch()
    project.run(*profile)
    assert project.ran() == ["metric 0", "train 0"] and project.statuses() == ["done"]


@slurm
def test_a_full_queue_is_waited_out(project):
    profile = project.profile("slurm", {"slurm_qos": "tight"})
    driver = project.configure(HELD, trials=4, search={"parallel": 4}).start(*profile)
    until(lambda: "QOSMaxSubmitJobPerUserLimit" in project.log())
    (project / "go").touch()
    project.finish(driver)
    assert project.ran() == [f"train {n}" for n in range(4)]
    assert [attempts(project, n) for n in range(4)] == [1] * 4


@slurm
def test_an_array_larger_than_the_queue_limit_goes_out_in_parts(project):
    profile = project.profile("local", flows={"backend": "slurm", "slurm_qos": "tight"})
    train = (
        "mkdir {trial_dir}/flows; for i in 1 2 3 4 5; do echo 1 > {trial_dir}/flows/$i.json; done"
    )
    project.configure(train, {"command": FLOW, "shards": 5}, RESULT, trials=1).run(*profile)
    assert project.ran() == [f"flow 0 {i}.json" for i in range(1, 6)]


@pytest.fixture
def dead_port():
    """Ours, so nothing else can be listening on it."""
    with socket.socket() as unused:
        unused.bind(("", 0))
        yield unused.getsockname()[1]


@pytest.mark.parametrize("backend", CLUSTERS)
def test_an_unreachable_scheduler_is_waited_out(project, monkeypatch, backend, dead_port):
    if backend == "slurm":
        text = Path(os.environ["SLURM_CONF"]).read_text()
        text = re.sub(r"SlurmctldPort=\d+", f"SlurmctldPort={dead_port}\nMessageTimeout=2", text)
        away = f"SLURM_CONF='{project.write('away.conf', text)}'"
    else:
        away = "_CONDOR_SCHEDD_ADDRESS_FILE=/none _CONDOR_SCHEDD_DAEMON_AD_FILE=/none "
        away += f"_CONDOR_COLLECTOR_HOST=127.0.0.1:{dead_port}"
    for program in (SUBMIT[backend], QUERY[backend]):
        project.wrap(
            program, f'[ ! -e "$HERE/down" ] || export {away}\nexec $REAL "$@"', monkeypatch
        )
    (project / "down").touch()
    driver = project.configure(HELD, trials=1).start(*project.profile(backend))
    until(lambda: "Cannot submit" in project.log() or driver.poll())
    (project / "down").unlink()
    project.wait_for("started.0")
    (project / "down").touch()
    until(lambda: f"Cannot reach {backend}" in project.log() or driver.poll())
    (project / "go").touch()
    project.finish(driver)
    assert project.ran() == ["train 0"] and attempts(project) == 1


@pytest.mark.parametrize("backend", CLUSTERS)
@pytest.mark.parametrize("mishap", ["echo 'Socket timed out' >&2; exit 1", "kill -9 $PPID; exit"])
def test_a_submission_whose_answer_is_lost_is_not_repeated(project, monkeypatch, backend, mishap):
    script = f"""{REAL_SUBMISSION} || exec $REAL "$@"
        echo >> "$HERE/submissions"; $REAL "$@" >/dev/null; {mishap}"""
    project.wrap(SUBMIT[backend], script, monkeypatch)
    profile = project.configure(HELD, trials=1).profile(backend)
    driver = project.start(*profile)
    if "kill" in mishap:
        driver.wait()
        driver = project.start(*profile)
    project.wait_for("started.0")
    assert is_queued(backend, project.job_id(0))
    (project / "go").touch()
    project.finish(driver)
    assert (project / "submissions").read_text() == "\n" and project.ran() == ["train 0"]


@pytest.mark.parametrize("backend", CLUSTERS)
@pytest.mark.parametrize("again", [r"printf '3,6\n' >>", r"printf 'step,loss\n3,6\n' >"])
def test_the_best_step_is_taken_across_a_requeue(project, backend, again):
    log = "{trial_dir}/log.csv"
    command = rf"""if [ -e {log} ]; then {again} {log}
        else printf 'step,loss\n1,7\n2,4\n3,1\n4,5\n' > {log}; {BLOCK}; fi"""
    project.configure({"command": command, "results": {"csv": "log.csv", "take": "best"}}, trials=1)
    driver = project.start(*project.profile(backend))
    project.wait_for("started.0")
    requeue(backend, project.job_id(0))
    project.finish(driver)
    assert project.best()["metrics"] == {"step": 2, "loss": 4} and attempts(project) == 1


@pytest.mark.parametrize("backend", CLUSTERS)
def test_the_curve_has_the_new_values_of_steps_that_a_requeued_job_repeats(project, backend):
    def logs(*points):
        lines = "".join(rf'{{"step": {step}, "loss": {loss}}}\n' for step, loss in points)
        return f"printf '{lines}' >> {{trial_dir}}/progress.jsonl"

    first, then = logs((1, 7), (2, 4), (3, 1), (4, 1)), logs((2, 6), (3, 5))
    command = f"if [ -e started.0 ]; then {then}; {RESULT}; else {first}; {BLOCK}; fi"
    driver = project.configure(command, trials=1).start(*project.profile(backend))
    project.wait_for("started.0")
    requeue(backend, project.job_id(0))
    project.finish(driver)
    assert list(snaketune.load(project.path).curves["loss"]) == [7, 6, 5]


@htcondor
def test_a_log_in_the_project_counts_though_the_last_start_adds_nothing(project):
    command = rf"[ -e log.csv ] || {{ printf 'step,loss\n1,7\n2,4\n' > log.csv; {BLOCK}; }}"
    train = {"command": command, "results": {"csv": "log.csv", "take": "best"}}
    project.configure(train, trials=1, search={"parallel": 1})
    driver = project.start(*project.profile("htcondor"))
    project.wait_for("started.0")
    requeue("htcondor", project.job_id(0))
    project.finish(driver)
    assert project.best()["metrics"] == {"step": 2, "loss": 4}


@pytest.mark.parametrize("backend", CLUSTERS)
def test_a_requeued_job_finds_its_checkpoint_and_uses_no_retry(project, backend):
    command = f"""echo running; if [ -e {{trial_dir}}/checkpoint ]; then {RESULT}
        else touch {{trial_dir}}/checkpoint; {BLOCK}; fi"""
    driver = project.configure(command, trials=1).start(*project.profile(backend))
    project.wait_for("started.0")
    requeue(backend, project.job_id(0))
    project.finish(driver)
    assert project.statuses() == ["done"] and attempts(project) == 1
    assert (project.trial(0) / "train.out").read_text() == "running\n" * 2


@pytest.mark.parametrize("backend", CLUSTERS)
def test_a_job_removed_or_held_by_hand_fails_with_that_reason(project, backend):
    profile = project.profile(backend, {"hold_grace": "2s"})
    command = f"[ {{number}} = 2 ] || {{ {BLOCK}; }}; {RESULT}"
    driver = project.configure(command, trials=3).start(*profile)
    project.wait_for("started.0", "started.1")
    removed, held = project.job_id(0), project.job_id(1)
    if backend == "slurm":
        scheduler("scancel", removed)
        scheduler("scontrol", "requeuehold", held)
    else:
        scheduler("condor_rm", removed)
        scheduler("condor_hold", "-reason", "disk quota", held)
    project.finish(driver)
    assert project.statuses() == ["failed", "failed", "done"]
    reasons = [row["reason"] for row in project.rows()]
    assert reasons[0].startswith("cancelled by hand") and reasons[1].startswith("held: ")
    assert backend == "slurm" or "disk quota" in reasons[1]
    until(lambda: not is_queued(backend, held))


@htcondor
def test_a_hold_that_clears_in_time_costs_nothing(project):
    driver = project.configure(HELD, trials=1).start(*project.profile("htcondor"))
    project.wait_for("started.0")
    scheduler("condor_hold", project.job_id(0))
    until(lambda: "is held" in (project.trial(0) / "train.log").read_text())
    (project / "go").touch()
    scheduler("condor_release", project.job_id(0))
    project.finish(driver)
    assert project.statuses() == ["done"] and attempts(project) == 1


@pytest.mark.parametrize("backend", CLUSTERS)
def test_a_retry_after_running_out_of_memory_asks_for_more(project, backend):
    hog = "import time; held = b'x' * 280_000_000; time.sleep(300)"
    command = f'[ {{attempt}} = 2 ] || {{python}} -c "{hog}"; {RESULT}'
    train = {"command": command, "mem": "128MiB", "max_mem": "200MiB", "retries": 1}
    # HTCondor polices the slot, and would reuse a larger one that another test has left.
    small = {"requirements": "PartitionableSlot =?= true || TARGET.Memory <= 256"}
    project.configure(train, trials=1).run(*project.profile(backend, small))
    first, second = (project.record(0, f"train.{n}.end") for n in (1, 2))
    assert first["cause"] == "out of memory" and second["outcome"] == "done"
    assert (first["mem"], second["mem"]) == (128 * 2**20, 200 * 2**20)
    until(lambda: not is_queued(backend, project.job_id(0)))


@pytest.mark.parametrize("backend", CLUSTERS)
def test_timeouts_of_running_and_of_waiting(project, backend):
    never = {"slurm": {"slurm_extra": "--begin=now+1hour"}, "htcondor": {"requirements": "false"}}
    train = {"command": "[ {number} = 1 ] || sleep 300", "timeout": "3s"}
    project.configure(train, metric={"command": RESULT, "queue_timeout": "2s"})
    project.run(*project.profile(backend, metric=never[backend]), code=1)
    slow, stuck = project.rows()
    assert slow["reason"] == "timeout after 3s" and stuck["failed_stage"] == "metric"
    assert stuck["reason"].startswith("queue timeout after 2s")
    until(lambda: not is_queued(backend, project.job_id(1, "metric")))


@slurm
def test_slurms_own_time_limit_is_a_timeout(project):
    train = {"command": HELD, "timeout": "1h"}
    driver = project.configure(train, trials=1).start(*project.profile("slurm"))
    project.wait_for("started.0")
    scheduler("scontrol", "update", f"JobId={project.job_id(0)}", "EndTime=now+2")
    project.finish(driver, code=1)
    assert project.rows()[0]["reason"].startswith("timeout")


@slurm
def test_a_driver_inside_a_slurm_job_passes_none_of_its_settings_on(project):
    command = f'echo "$SLURM_CPUS_PER_TASK $SLURM_JOB_PARTITION $MINE" > saw; {RESULT}'
    project.configure(command, trials=1)
    inside = ["env", "SBATCH_ARRAY_INX=1-2", "SQUEUE_STATES=PD", "MINE=kept", BIN / "snakemake"]
    project.command("srun", "-c", "3", "--mem=2G", *inside, *project.profile("slurm"))
    assert (project / "saw").read_text() == "1 main kept\n"


@slurm
def test_more_shards_than_an_array_holds_at_a_site_without_accounts(project, monkeypatch):
    project.wrap("sacct", "echo 'Slurm accounting storage is disabled' >&2; exit 1", monkeypatch)
    project.wrap(
        "sbatch", 'echo "Welcome to 2 clusters"; $REAL "$@" || exit; echo Bye', monkeypatch
    )
    train = (
        "mkdir {trial_dir}/flows; for i in $(seq 25); do echo 1 > {trial_dir}/flows/$i.json; done"
    )
    project.configure(train, {"command": FLOW, "shards": 25}, RESULT, trials=1)
    project.run(*project.profile("slurm"))
    assert project.ran() == sorted(f"flow 0 {i}.json" for i in range(1, 26))
    assert len(project.record(0, "flows.1.job")["ids"]) == 2


@pytest.mark.parametrize("backend", CLUSTERS)
def test_ends_are_noticed_without_asking_the_scheduler(project, monkeypatch, backend):
    project.wrap(QUERY[backend], 'echo "$*" >> "$HERE/queries"; exec $REAL "$@"', monkeypatch)
    profile = project.profile(backend, {"poll_interval": "1h"})
    project.configure(trials=4, search={"parallel": 4}).run(*profile)
    queries = (project / "queries").read_text().splitlines() if backend == "htcondor" else []
    assert project.statuses() == ["done"] * 4
    # HTCondor is asked once for each stage before the sweep starts, and never for a job.
    assert all('"none"' in query or "-better-analyze" in query for query in queries)
    assert backend == "htcondor" or not (project / "queries").exists()


@pytest.mark.parametrize("backend", CLUSTERS)
def test_one_query_in_each_interval_covers_all_jobs(project, monkeypatch, backend):
    # HTCondor's analysis of whether a stage can match a slot is a condor_q too, but about no job.
    note = '[ "$1" = -better-analyze ] && log=analyses || log=times; echo $EPOCHREALTIME'
    project.wrap(QUERY[backend], f'{note} >> "$HERE/$log"; exec $REAL "$@"', monkeypatch)
    analyses = project.write("analyses", "")
    driver = project.configure(HELD, trials=3, search={"parallel": 3}).start(
        *project.profile(backend)
    )
    project.wait_for("started.0", "started.1", "started.2")
    log = project.write("times", "")
    until(lambda: len(log.read_text().split()) >= 4)
    times = [float(word) for word in log.read_text().split()]
    (project / "go").touch()
    project.finish(driver)
    assert min(later - earlier for earlier, later in pairwise(times)) >= 1
    assert len(analyses.read_text().split()) == (backend == "htcondor")


@pytest.mark.parametrize("backend", ["slurm", "htcondor"])
def test_a_scheduler_command_that_hangs_is_given_up(project, monkeypatch, backend):
    project.wrap(QUERY[backend], "exec sleep 300", monkeypatch)
    monkeypatch.setattr(commands, "TIME_LIMIT", 0.2)
    with pytest.raises(Unavailable, match="gave no answer"):
        all_backends()[backend].poll([Handle("0" * 12, project.path)])


def test_a_late_results_file_is_waited_for(project):
    """A file that another process writes after the command has ended stands in for NFS."""
    driver = project.configure("echo $$ > pid; touch ended", trials=1, file_timeout="5m").start()
    project.wait_for("ended")
    command = int((project / "pid").read_text())
    until(lambda: not psutil.pid_exists(command))
    # The runner sleeps after each look for the file, and each sleep is a context switch.
    runner = psutil.Process(project.record(0, "train.1.start-0")["pid"])
    before = runner.num_ctx_switches().voluntary
    until(lambda: runner.num_ctx_switches().voluntary >= before + 10)
    assert not project.record(0, "train.1.end")
    late = project.trial(0) / "results.json"
    late.with_suffix(".new").write_text('{"loss": 1}')
    late.with_suffix(".new").rename(late)
    project.finish(driver)
    assert project.statuses() == ["done"]
