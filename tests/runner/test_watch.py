"""What the runner does about silence, strays, and failures that are not the script's own."""

import pytest
from support.project import RESULT
from support.waiting import until

from snaketune.errors import SnaketuneError
from snaketune.processes import identify, is_alive

STRAYS = """
setsid bash -c 'echo $$ >> strays; exec sleep 300' &
timeout 300 bash -c 'echo $$ >> strays; exec sleep 300' &
(setsid env -i bash -c 'trap "" TERM; echo $$ >> strays; exec sleep 300' &)
until [ "$(cat strays 2>/dev/null | wc -l)" = 3 ]; do sleep 0.02; done
"""


def strays(project):
    return [pid for pid in (project / "strays").read_text().split() if is_alive(identify(int(pid)))]


@pytest.mark.parametrize(("last", "status"), [(RESULT, "done"), ("sleep 300", "failed")])
def test_every_process_ends_with_the_stage(run_trial, project, last, status):
    train = {"command": STRAYS + last, "timeout": "3s", "kill_grace": "0.2s"}
    assert run_trial(train).status == status and strays(project) == []


def test_processes_that_left_the_group_end_with_a_killed_runner(run_trial, project):
    first = f"{STRAYS.replace('env -i', '')}kill -9 $PPID; sleep 300"
    assert run_trial(f"[ -e strays ] || {{ {first}; }}; {RESULT}").status == "done"
    until(lambda: not strays(project))


@pytest.mark.parametrize("sign", ["echo", "echo '{}' >> {trial_dir}/progress.jsonl"])
def test_silence_fails_an_attempt_and_any_sign_of_life_puts_that_off(run_trial, project, sign):
    command = f"for i in $(seq 30); do {sign}; sleep 0.1; done; touch hung; sleep 300"
    outcome = run_trial({"command": command, "silence_timeout": "2s"})
    assert outcome.reason == "no output and no progress for 2s" and (project / "hung").exists()


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("""{python} -c 'open("/dev/full", "wb", 0).write(b"x")'""", "the disk is full"),
        ("echo 'cp: x: Disk quota exceeded' >&2; exit 1", "the disk is full"),
        ("echo 'bash: fork: retry: Resource temporarily unavailable' >&2; exit 1", "ulimit -u"),
    ],
)
def test_a_script_that_the_machine_failed_stops_the_sweep(run_trial, command, words):
    with pytest.raises(SnaketuneError, match=f"(?s){words}.*No trial is marked failed"):
        run_trial(command)


def test_a_script_that_met_a_stale_handle_runs_again_without_a_retry(run_trial):
    once = "[ -e met ] || { touch met; echo 'OSError: [Errno 116] Stale file handle' >&2; exit 1; }"
    assert run_trial(f"{once}; {RESULT}").status == "done"


def test_a_child_killed_for_memory_is_the_cause_though_the_script_exits_with_1(run_trial):
    said = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0. Some of the step tasks"
    assert run_trial(f"echo '{said}' >&2; exit 1").cause == "out of memory"


def test_a_log_that_trials_share_is_refused_while_the_first_still_trains(project):
    train = {"command": "echo loss > log.csv; sleep 300", "results": {"csv": "log.csv"}}
    assert "other trials in flight write too" in project.configure(train).run(code=1)
    project.snaketune("stop")
    assert "failed" not in project.statuses()
