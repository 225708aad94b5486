"""HTCondor, through condor_submit, its event logs, condor_q, condor_history and condor_rm."""

import fnmatch
import json
import math
import os
import re
import subprocess
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from snaketune.backends import commands
from snaketune.backends.backend import (
    EXIT_RERUN,
    LOST,
    Backend,
    Handle,
    Job,
    Rejected,
    Unavailable,
    exited,
)
from snaketune.backends.condor_events import first_tasks, held, read_events, removed
from snaketune.decoding import decode
from snaketune.faults import patiently
from snaketune.model.resources import Resources, Status
from snaketune.units import mebibytes

_INSTALL = "Run this on an HTCondor access point, or choose another backend."
_TOKEN = "SnaketuneToken"
_ATTRIBUTES = (
    f"{_TOKEN},ClusterId,ProcId,JobStatus,HoldReason,HoldReasonCode,HoldReasonSubCode,"
    "ExitCode,ExitSignal,"
    "RemoveReason,LastRejMatchReason"
)
_PASSED_ON = (
    *("requirements", "rank", "request_disk", "require_gpus"),
    *("gpus_minimum_capability", "gpus_minimum_memory"),
)
_PASSING = re.compile(
    r"(?i)MAX_JOBS_(PER_OWNER|SUBMITTED)|failed to connect|can't find address|timed out|timeout"
    r"|CEDAR:|temporarily|couldn't find"
)
_SET_BY_THE_SLOT = ("TMPDIR", "TMP", "TEMP")
_SLOT_MAY_SET = re.compile(
    r"KRB5CCNAME|X509_USER_PROXY|BEARER_TOKEN_FILE|_CONDOR_CREDS|(APPTAINER|SINGULARITY)_CACHEDIR"
    r"|\w+_NUM_THREADS|\w+_THREAD_LIMIT|GOMAXPROCS|CUBACORES|PYTHON_CPU_COUNT|ROOT_MAX_THREADS"
    r"|TF_LOOP_PARALLEL_ITERATIONS"
)
_LATE = re.compile(r"(?im)^\s*(max_idle|materialize_max_idle|max_materialize)\s*=.*")
_MEBIBYTES_A_CPU = 2000


class HTCondorBackend(Backend):
    """Jobs carry their token as a ClassAd attribute. A shared file system is required."""

    name = "htcondor"
    log_suffix = "condor"
    runs_commands = True

    def submit(self, job: Job, again: bool = False) -> Handle:
        if again and (cluster := self._find(job.handle())):
            return job.handle([cluster])
        if job.submit_file:
            return self._submit_file(job)
        # The script carries the environment, since some pools refuse getenv = true.
        env = _environment(job)
        slots = set(filter(_SLOT_MAY_SET.fullmatch, env)) - job.env.keys()
        script = commands.job_script(job, '"$1"', '"$2"', {**env, **job.env}, unless_set=slots)
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        with open(os.open(job.folder / f"{job.token}.sh", flags, 0o600), "wb") as file:
            file.write(os.fsencode(script))
        # Names are relative to the folder, so no path of the user's meets HTCondor's quoting.
        lines = [
            f"arguments = {job.token}.sh $(Process) $(Cluster)",
            f"log = {job.token}.events",
            f"error = {job.token}.$(Process).condor",
            *_labels(job),
            *description(job.resources),
            f"queue {job.tasks}",
        ]
        try:
            return job.handle([_submit(["-"], "\n".join(lines) + "\n", job.folder)])
        except Unavailable as error:
            if "MAX_JOBS_PER_OWNER" not in str(error):
                raise
            limits = _run("condor_config_val", "-schedd", "MAX_JOBS_PER_OWNER").stdout.strip()
            if limits.isdigit() and job.tasks > int(limits):
                raise Rejected(
                    f"HTCondor refused it: {error} Lower 'shards' to {limits}."
                ) from None
            raise

    def _submit_file(self, job: Job) -> Handle:
        log = os.path.relpath(job.folder / f"{job.token}.events", job.cwd)
        # DAGMan's second event log leaves the file's own `log` alone.
        lines = ["dagman_log = $Ff(snaketune_log)", f"snaketune_log = {log}", *_labels(job)]
        if limit := job.resources.timeout:
            lines.append(f"allowed_execute_duration = {math.ceil(limit)}")
        if job.done_tasks and job.submit_file:
            lines.append(f"noop_job = {_among(_queued(job.submit_file, job.cwd), job.done_tasks)}")
        arguments = [word for line in lines for word in ("-append", line)]
        return job.handle([_submit([*arguments, "-file", str(job.submit_file)], "", job.cwd)])

    def count_items(self, file: Path, cwd: Path) -> int:
        """How many processes a user's submit file queues."""
        if late := _LATE.search(decode(file.read_bytes())):
            problem = "HTCondor would make its jobs late, and they could not be counted"
            raise Rejected(f"{file} has '{late[0].strip()}': {problem}. Remove that line")
        return len(_queued(file, cwd))

    def peek(self, handle: Handle) -> list[Status] | None:
        events = _events(handle)
        return [events.get(task, Status("queued")) for task in range(handle.tasks)]

    def poll(self, handles: Sequence[Handle]) -> dict[str, list[Status]]:
        known: dict[str, dict[int, Status]] = {handle.token: {} for handle in handles}
        for task, ad in _tasks(_ads("condor_q", handles), handles) if handles else ():
            if ad["JobStatus"] != 4:
                known[ad[_TOKEN]][task] = _status(ad)
        for handle in handles:  # the log says best how a job ended, and is read only for that
            if sum(own.state != "ended" for own in known[handle.token].values()) < handle.tasks:
                known[handle.token].update(_ended(handle))
        if gone := [h for h in handles if len(known[h.token]) < h.tasks]:
            for task, ad in _tasks(self._history(gone), gone):
                known[ad[_TOKEN]].setdefault(task, _status(ad))
        return {h.token: [known[h.token].get(t, LOST) for t in range(h.tasks)] for h in handles}

    def cancel(self, handles: Sequence[Handle]) -> None:
        if handles:
            result = _run("condor_rm", "-constraint", _constraint(handles))
            said = commands.words(result)
            if result.returncode and "find/remove" not in said and _PASSING.search(said):
                raise Unavailable(said)

    def check(self, resources: Resources) -> None:
        text = "\n".join([*description(resources), "queue\n"])
        _submit(["-dry-run", os.devnull, "-"], text, Path.cwd())
        _ads("condor_q", [Handle("none", Path())])
        result = _run("condor_status", "-af", "TotalCpus", "TotalMemory", "TotalGpus")
        machines = [
            [float(cell) if cell[0].isdigit() else 0 for cell in line.split()]
            for line in result.stdout.splitlines()
            if len(line.split()) == 3
        ]
        needs = (resources.cpus, mebibytes(resources.mem or 0), math.ceil(resources.gpus))
        if machines and not any(all(map(lambda a, b: a >= b, has, needs)) for has in machines):
            raise Rejected(
                "No machine in the HTCondor pool has {} CPUs, {} MiB and {} GPUs. "
                "Ask for less.".format(*needs)
            )

    def why_pending(self, resources: Resources) -> str:
        text = "\n".join([*description(resources), "queue\n"])
        with tempfile.NamedTemporaryFile() as ad:
            _submit(["-dry-run", ad.name, "-"], text, Path.cwd())
            analysis = _run("condor_q", "-better-analyze", "-jobads", ad.name).stdout
        unmet = re.findall(r"(?m)^\[\d+\]\s+0\s+(.*\S)", analysis)
        plain = [condition for condition in unmet if not re.match(r"\[\d", condition)] or unmet
        shared = ". The slots must share this folder's file system" * ("FileSystem" in str(plain))
        return f"no slot matches {plain[0]}{shared}" if plain else ""

    def can_avoid(self, resources: Resources) -> bool:
        machines = _run("condor_status", "-af", "Machine").stdout.split()
        return bool(set(machines) - set(resources.avoid)) and not self.why_pending(resources)

    def for_driver(self, resources: Resources, after: str) -> Resources:
        rerun = f"on_exit_remove = ExitBySignal =!= true && ExitCode =!= {EXIT_RERUN}"
        extra = f"{resources.site.get('htcondor_extra', '')}\n{rerun}"
        return resources._replace(site={**resources.site, "htcondor_extra": extra})

    def _find(self, handle: Handle) -> str | None:
        try:
            log = (handle.folder / f"{handle.token}.events").read_text(errors="replace")
        except FileNotFoundError:
            log = ""
        # The log may hold a submit event of a transaction that was then undone; a start is proof.
        if started := re.search(r"(?m)^00[159] \((\d+)\.", log):
            return str(int(started.group(1)))
        return next((str(ad["ClusterId"]) for ad in _ads("condor_q", [handle])), None)

    def _history(self, handles: Sequence[Handle]) -> list[dict[str, Any]]:
        most = str(sum(handle.tasks for handle in handles))
        try:
            return _ads("condor_history", handles, "-match", most, "-scanlimit", "20000")
        except (Rejected, Unavailable):
            return []


def description(resources: Resources) -> list[str]:
    """The submit commands for these needs. Those of `htcondor_extra` come last, and so win."""
    site = resources.site
    lines = [
        "executable = /bin/bash",
        "transfer_executable = false",
        "should_transfer_files = NO",
        f"request_cpus = {resources.cpus}",
    ]
    # Without a request, a partitionable slot gives a job next to nothing.
    memory = mebibytes(resources.mem) if resources.mem else _MEBIBYTES_A_CPU * resources.cpus
    lines.append(f"request_memory = {memory}")
    if resources.gpus:
        lines.append(f"request_gpus = {math.ceil(resources.gpus)}")
    lines += [f"{key} = {site[key]}" for key in _PASSED_ON if site.get(key)]
    for key, value in site.items():
        if key.startswith("classad_"):
            lines.append(f"+{key.removeprefix('classad_')} = {_literal(value)}")
    lines += site.get("htcondor_extra", "").splitlines()
    if resources.avoid:
        others = " && ".join(f"TARGET.Machine =!= {_literal(name)}" for name in resources.avoid)
        lines.append(f"requirements = ($(requirements:true)) && {others}")
    return lines


def _literal(value: str) -> str:
    if re.fullmatch(r'(?i)true|false|-?\d+(\.\d+)?|".*"', value):
        return value
    return json.dumps(value, ensure_ascii=False).replace("$", "$(DOLLAR)")


def _labels(job: Job) -> list[str]:
    return [f'+{_TOKEN} = "{job.token}"', f"batch_name = {commands.safe_name(job.name)}"]


def _environment(job: Job) -> dict[str, str]:
    wanted = job.resources.site.get("getenv", "true")
    patterns = ["*"] if wanted.lower() == "true" else re.split(r"[,;\s]+", wanted)
    return {
        name: value
        for name, value in commands.inherited_environment().items()
        if name not in _SET_BY_THE_SLOT and any(fnmatch.fnmatchcase(name, p) for p in patterns)
    }


def _run(*argv: str) -> subprocess.CompletedProcess[str]:
    return commands.run(argv, install=_INSTALL)


def _submit(arguments: Sequence[str], text: str, cwd: Path) -> str:
    # condor_submit takes its folder from PWD where that is set.
    env = {**commands.inherited_environment(), "PWD": str(cwd)}
    argv = ["condor_submit", "-terse", *arguments]
    result = commands.run(argv, install=_INSTALL, stdin=text, cwd=cwd, env=env)
    said = commands.words(result)
    if result.returncode and not _PASSING.search(said):
        raise Rejected(f"HTCondor refused it: {said}")
    cluster = re.search(r"(?m)^(\d+)\.\d+ - ", result.stdout)
    if result.returncode or not (cluster or "-dry-run" in arguments):
        raise Unavailable(said or "condor_submit printed no job id")
    return cluster.group(1) if cluster else ""


def _constraint(handles: Sequence[Handle]) -> str:
    tokens = ",".join(handle.token for handle in handles)
    return f'isString({_TOKEN}) && stringListMember({_TOKEN}, "{tokens}")'


def _ads(program: str, handles: Sequence[Handle], *more: str) -> list[dict[str, Any]]:
    query = ["-constraint", _constraint(handles), "-json", "-attributes", _ATTRIBUTES, *more]
    result = _run(program, *query)
    try:
        if not result.returncode:
            return list(json.loads(result.stdout.strip() or "[]"))
    except ValueError:
        pass
    raise Unavailable(commands.words(result))


def _queued(file: Path, cwd: Path) -> list[tuple[str, int]]:
    """The executable, as a ClassAd string, and the process of each job of a submit file."""
    argv = ["condor_submit", "-dry-run", "-", "-file", str(file)]
    env = {**commands.inherited_environment(), "PWD": str(cwd)}
    result = commands.run(argv, install=_INSTALL, cwd=cwd, env=env)
    if result.returncode:
        raise Rejected(f"HTCondor refused {file}: {commands.words(result)}")
    jobs = []
    program = ""
    for name, value in re.findall(r"(?m)^(Cmd|ClusterId|ProcId)\s*=\s*(.*)", result.stdout):
        if name == "ProcId" and value.isdigit():
            jobs.append((program, int(value)))
        elif name == "ClusterId":
            program = ""
        elif name == "Cmd":
            program = program or value
    return jobs


def _among(jobs: Sequence[tuple[str, int]], tasks: Collection[int]) -> str:
    """An expression that holds for these of the jobs, and for no other."""
    wanted = set(tasks)
    chosen = set(jobs) - {job for task, job in enumerate(jobs) if task not in wanted}
    programs = dict.fromkeys(program for program, _ in jobs)
    terms = [
        f"(Cmd =?= {program} && " * (len(programs) > 1)
        + f"(ProcId >= {a} && ProcId <= {b})"
        + ")" * (len(programs) > 1)
        for program in programs
        for a, b in _spans([process for own, process in chosen if own == program])
    ]
    return " || ".join(terms).replace("$", "$(DOLLAR)") or "false"


def _tasks(
    ads: Sequence[dict[str, Any]], handles: Sequence[Handle]
) -> list[tuple[int, dict[str, Any]]]:
    firsts = {h.token: first_tasks(_log(h)) for h in handles if h.tasks > 1}
    return [(firsts.get(ad[_TOKEN], {}).get(ad["ClusterId"], 0) + ad["ProcId"], ad) for ad in ads]


def _log(handle: Handle) -> str:
    try:
        return decode(patiently((handle.folder / f"{handle.token}.events").read_bytes, 0))
    except FileNotFoundError:
        return ""


def _events(handle: Handle) -> dict[int, Status]:
    return read_events(_log(handle))


def _ended(handle: Handle) -> dict[int, Status]:
    return {task: status for task, status in _events(handle).items() if status.state == "ended"}


def _status(ad: dict[str, Any]) -> Status:
    state = ad["JobStatus"]
    if state == 1:
        return Status("queued", reason=ad.get("LastRejMatchReason", "").strip())
    if state == 3:
        return removed(ad.get("RemoveReason", ""))
    if state == 4:
        return exited(-ad["ExitSignal"] if ad.get("ExitSignal") else ad.get("ExitCode", 0))
    if state == 5:
        return held(
            ad.get("HoldReasonCode", 0), ad.get("HoldReason", ""), ad.get("HoldReasonSubCode", 0)
        )
    return Status("running")


def _spans(numbers: Collection[int]) -> list[list[int]]:
    spans: list[list[int]] = []
    for number in sorted(numbers):
        if spans and spans[-1][1] == number - 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    return spans
