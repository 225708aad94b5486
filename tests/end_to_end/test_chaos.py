"""Kills the driver, harms jobs, and breaks the file system, a node and the clock, at random.

`make chaos` runs a long one. The stage scripts do the counting: each notes its start and its
end, in a file or, from a node that shares none, through a mailbox.
"""

import json
import os
import random
import re
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count, takewhile

import pytest
from support import hosts
from support.faulty_fs import faulty_folder
from support.pool import TRANSFER, mailbox
from support.project import RESULT, doomed
from support.schedulers import BACKENDS, STEPS, allocation, steps_of
from support.waiting import until

KILLS = int(os.environ.get("CHAOS_KILLS", "5"))
FLOWS = 4
TRAVELLING = "htcondor-transfer"
MOMENTS = {
    "in suggest, after the draw": r"params\.json$",
    "between submitting and recording the id": r"\.job\.json$",
    "in collect": r"trials\.csv$",
}
HARM = {
    "slurm": [["scancel"], ["scancel", "--full", "--signal=KILL"]]
    + [["scontrol", verb] for verb in ("requeue", "requeuehold")],
    "srun": [["scancel"], ["scancel", "--signal=TERM"]],
    "htcondor": [["condor_rm"], ["condor_hold"], ["condor_vacate_job"]],
}
HARM[TRAVELLING] = HARM["htcondor"]


class CountInFiles:
    """Each script holds a lock while it runs, so that a twin would notice."""

    def __init__(self, project):
        self._project = project
        (project / "locks").mkdir()
        # On the shared mount, a lock holds on one host only.
        self._locks = hosts.uncached(project / "locks")

    def script(self, name, finished, work):
        """`finished` is a shell test of whether snaketune had already taken this work as done."""
        return f"""name="{{number}} {name}"
        exec 9>"{self._locks}/$name"; flock -w 0.2 9 || echo "twin $name" >> ran
        if {finished}; then echo "redone $name" >> ran; fi
        echo "start $name" >> ran; sleep 0.$((RANDOM % 5 + 4))
        while [ -e "{self._locks}/linger" ]; do sleep 0.2; done
        {work}; echo "end $name" >> ran"""

    @contextmanager
    def lingering(self):
        """Let no script end meanwhile."""
        (self._locks / "linger").touch()
        yield
        (self._locks / "linger").unlink()

    def lines(self):
        return self._project.ran()


class CountByMail:
    """A node knows only what it was sent, so twins and finished work are looked for here too."""

    def __init__(self, box, tune):
        self._box = box
        self._tune = tune
        self._lines = []
        self._latest_runs = {}
        box.on_heard = self._hear
        box.files["go"] = b""

    def script(self, name, finished, work):
        tell = self._box.tell
        return f"""name="{{number}} {name} {{hash}} $SRANDOM"
        if {finished}; then {tell("redone $name")}; fi
        {tell("start $name")}; sleep 0.$((RANDOM % 5 + 4))
        {self._box.wait("go")}
        {work}; {tell("end $name")}"""

    @contextmanager
    def lingering(self):
        del self._box.files["go"]
        yield
        self._box.files["go"] = b""

    def lines(self):
        return self._lines

    def _hear(self, words):
        event, number, unit, trial, run = words.split()
        self._lines.append(f"{event} {number} {unit}")
        if event == "start":
            self._latest_runs[number, unit] = run
            if self._has_come_back(self._tune / "trials" / trial, unit):
                self._lines.append(f"redone {number} {unit}")
        elif event == "end" and self._latest_runs[number, unit] != run:
            self._lines.append(f"twin {number} {unit}")

    def _has_come_back(self, trial, unit):
        name = {"train": "training_done", "metric": "results.json"}.get(unit)
        return (trial / (name or f"flows/results/{unit}")).exists()


def on_record(stage):
    return f"""grep -qs '"outcome": "done"' {{trial_dir}}/records/{stage}.*.end.json"""


def configure(project, counter, trials):
    inputs = f"mkdir -p {{trial_dir}}/flows; touch {{trial_dir}}/flows/{{1..{FLOWS}}}.json"
    flow = "$(basename {input})"
    commands = (
        counter.script("train", "[ -e {trial_dir}/training_done ]", inputs),
        counter.script(flow, f"[ -e {{trial_dir}}/flows/results/{flow} ]", "echo 1 > {output}"),
        counter.script("metric", on_record("metric"), RESULT),
    )
    train, flows, metric = ({"command": command, "retries": 99} for command in commands)
    search = {"algorithm": "random", "parallel": 3}
    project.configure(train, {**flows, "shards": 2}, metric, trials, search, file_timeout="4s")


def harm_a_job(tune, backend, rng):
    """Returns the job's trial and stage, or None if no job is running."""
    starts = sorted(tune.glob("trials/*/records/*.start-*.json"))
    runners = {}
    for path in starts:
        if not path.with_name(re.sub(r"start-\d+", "end", path.name)).exists():
            with suppress(FileNotFoundError):
                runners[path] = hosts.Process.holding(path)
    in_any_order = rng.sample(list(runners), len(runners))
    is_running = runs_in_the_pool if backend == TRAVELLING else lambda at: runners[at].is_alive()
    if not (start := next(filter(is_running, in_any_order), None)):
        return None
    job = job_of(start)
    if backend == "local":
        runners[start].kill(rng.choice([signal.SIGKILL, signal.SIGTERM]))
    elif backend == "srun":
        steps = steps_of(os.environ["SLURM_JOB_ID"])
        own = [step for name, step in steps.items() if job["token"] in name]
        subprocess.run([*rng.choice(HARM[backend]), *own], capture_output=True)
    elif job.get("ids"):
        subprocess.run([*rng.choice(HARM[backend]), job["ids"][0]], capture_output=True)
    else:
        return None
    return job["name"].rpartition("-")[2], job["stage"]


def job_of(start):
    stage, attempt = start.name.split(".")[:2]
    return json.loads(start.with_name(f"{stage}.{attempt}.job.json").read_text())


def runs_in_the_pool(start):
    """The start record of a job that travels is the driver's, and names no process."""
    query = ["condor_q", "-constraint", f'SnaketuneToken == "{job_of(start)["token"]}"']
    return "2" in subprocess.check_output([*query, "-af", "JobStatus"], text=True).split()


def hurry_requeued(project, backend):
    """SLURM makes a requeued job sit out two minutes, and kills one that starts within a second."""
    if backend == "slurm":
        query = ["squeue", "--noheader", "--states=PD", "--format=%i|%r|%S|%Z"]
        env = {**os.environ, "SLURM_TIME_FORMAT": "%s"}
        for line in subprocess.run(
            query, env=env, capture_output=True, text=True
        ).stdout.splitlines():
            job, reason, start, folder = line.split("|", 3)
            is_far_off = reason == "BeginTime" and start.isdigit() and int(start) > time.time() + 5
            if is_far_off and folder.startswith(str(project.path)):
                update = ["scontrol", "update", f"JobId={job}", "StartTime=now+3"]
                subprocess.run(update, capture_output=True)


def upset_a_node(rng):
    """A drain, or a prolog that fails, on one of two nodes. The next call mends it."""
    prolog = hosts.slurm_fault("fail.n7")
    prolog.unlink(missing_ok=True)
    subprocess.run(["scontrol", "update", "node=n7", "state=resume"], capture_output=True)
    if (fault := rng and rng.choice(["drain", "prolog", None])) == "prolog":
        prolog.touch()
    elif fault:
        subprocess.run(["scontrol", "update", "node=n7", "state=drain", "reason=chaos"], check=True)
    return fault


def open_jobs(tune):
    """Returns the trial and stage of each job that has no end."""
    jobs = tune.glob("trials/*/records/*.job.json")
    live = [path for path in jobs if not path.with_name(path.name.replace("job", "end")).exists()]
    records = [json.loads(path.read_text()) for path in live]
    return [(job["name"].rpartition("-")[2], job["stage"]) for job in records]


@pytest.fixture
def next_allocation(backend, monkeypatch):
    """For steps: a function that cancels the test's allocation, and gets it another."""
    with ExitStack() as current:

        def renew():
            current.close()
            room = ("--nodes=2", "--cpus-per-task=2", "--time=600")
            current.enter_context(allocation(monkeypatch, *room))

        if backend == "srun":
            renew()
        yield renew


@pytest.fixture
def shared_folder(project, tmp_path, backend, next_allocation):
    involved = ["login"] if backend in ("local", TRAVELLING) else ["login", *hosts.NODES]
    with faulty_folder(project / "tune", hosts.uncached(tmp_path), involved) as mount:
        yield mount
        mount.set()
        project.clean_up()
    if backend == "slurm":
        upset_a_node(None)


@pytest.fixture
def counter(project, backend, shared_folder):
    if backend != TRAVELLING:
        yield CountInFiles(project)
        return
    with mailbox() as box:
        yield CountByMail(box, shared_folder.server)


@pytest.mark.cluster("slurm")  # the test bed also lets its user mount
@pytest.mark.parametrize(
    "backend", [*BACKENDS, STEPS, pytest.param(TRAVELLING, marks=pytest.mark.cluster("htcondor"))]
)
def test_nothing_is_lost_or_redone(project, backend, shared_folder, next_allocation, counter):
    rng = random.Random(f"{os.environ.get('CHAOS_SEED', 0)}/{backend}")
    site = {"hold_grace": "1s", "queue_timeout": "30m", "slurm_partition": "chaos"}
    profile = ("htcondor", site | TRANSFER) if backend == TRAVELLING else (backend, site)
    arguments = [*project.profile(*profile), "--local-cores", "8"]
    other_faults = Counter()
    harmed, kills, hashes = Counter(), Counter(), {}

    def await_end(driver):
        until(lambda: hurry_requeued(project, backend) or driver.poll() is not None, 400, 0.5)

    def harm_while_it_runs(driver):
        hurry_requeued(project, backend)
        victim = harm_a_job(shared_folder.server, backend, rng)
        return [True, victim] if victim else [True] * (driver.poll() is not None)

    def note_draws():
        for path in project.path.glob("tune/draws/*.json"):
            drawn = json.loads(path.read_text())["hash"]
            assert hashes.setdefault(path.stem, drawn) == drawn

    for round_ in takewhile(lambda _: kills.total() < KILLS, count()):
        moment = [*MOMENTS, *["at random"] * 4][::-1][(round_ + 2) % 7]
        configure(project, counter, len(hashes) + (1 if moment == "in collect" else 20))
        shared_folder.set(rate=0.01, cache=1)
        if backend == "slurm":
            other_faults[upset_a_node(rng)] += 1
        if moment in MOMENTS:
            driver = project.start(*arguments, program=doomed(MOMENTS[moment]))
            await_end(driver)
        else:
            lines = project.log().count("trial(s) to run") if round_ else 0
            driver = project.start(*arguments, program=doomed())
            if rng.random() < 0.8:  # the others die while they start
                until(lambda lines=lines: project.log().count("trial(s) to run") > lines)
                for _ in range(rng.randint(1, 3)):
                    with counter.lingering():  # or each job might end before a look at its node has
                        harmed.update(until(partial(harm_while_it_runs, driver))[1:])
                    project.write("clock", str(rng.choice([-3600, -60, 60, 3600])))
                    other_faults["clock"] += 1
                    time.sleep(rng.random())
                shared_folder.set(rate=0.05, errors=["ENOSPC", "ENOSPC", "EIO"], cache=1)
            time.sleep(rng.uniform(0, 2))
            with suppress(ProcessLookupError):
                os.killpg(driver.pid, signal.SIGKILL)
        if driver.wait() == -signal.SIGKILL:
            kills[moment] += 1
        else:
            assert "No space left" in project.log()[-3000:], project.log()
        shared_folder.set(rate=0.01, cache=1)
        if victim := rng.random() < 0.3 and harm_a_job(shared_folder.server, backend, rng):
            harmed[victim] += 1  # with no driver to see it
        if backend == "srun" and round_ % 3 == 1:
            harmed.update(open_jobs(shared_folder.server))
            next_allocation()
            other_faults["allocation cancelled"] += 1
        note_draws()

    trials = len(hashes) + 1
    configure(project, counter, trials)
    if backend == "slurm":
        upset_a_node(None)
    await_end(driver := project.start(*arguments))
    project.finish(driver)
    note_draws()
    assert project.statuses() == ["done"] * trials
    assert [row["hash"] for row in project.rows()] == [hashes[str(n)] for n in range(trials)]
    assert len(list(project.path.glob("tune/trials/*"))) == trials
    events = Counter(tuple(line.split()) for line in counter.lines())
    assert [event for event in events if event[0] in ("twin", "redone")] == []
    units = ["train", "metric", *(f"{index + 1}.json" for index in range(FLOWS))]
    for number in map(str, range(trials)):
        for unit in units:
            blows = harmed[number, "flows" if unit.endswith(".json") else unit]
            assert 1 <= events["end", number, unit] <= events["start", number, unit] <= 1 + blows
    restarts = sum(times - 1 for event, times in events.items() if event[0] == "start")
    print(f"\n{backend}: {trials} trials, {harmed.total()} jobs harmed, {restarts} scripts")
    print(f"restarted, {kills.total()} drivers killed: {dict(kills)}")
    del other_faults[None]
    print(f"other faults: {dict(other_faults + Counter(shared_folder.faults))}")
    assert shared_folder.faults
