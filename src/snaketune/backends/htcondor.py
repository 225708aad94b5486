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
from typing import Any, NamedTuple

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
# What HTCondor says of a failure that may not last.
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
_LATE_MATERIALIZATION = re.compile(
    r"(?im)^\s*(max_idle|materialize_max_idle|max_materialize)\s*=.*"
)
_MEBIBYTES_A_CPU = 2000

# Values of a job's JobStatus.
_IDLE = 1
_REMOVED = 3
_COMPLETED = 4
_HELD = 5

_Ad = dict[str, Any]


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
        _write_script(job)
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
            limit = _run("condor_config_val", "-schedd", "MAX_JOBS_PER_OWNER").stdout.strip()
            if limit.isdigit() and job.tasks > int(limit):
                raise Rejected(f"HTCondor refused it: {error} Lower 'shards' to {limit}.") from None
            raise

    def _submit_file(self, job: Job) -> Handle:
        log = os.path.relpath(job.folder / f"{job.token}.events", job.cwd)
        # DAGMan's second event log leaves the file's own `log` alone.
        lines = ["dagman_log = $Ff(snaketune_log)", f"snaketune_log = {log}", *_labels(job)]
        if limit := job.resources.timeout:
            lines.append(f"allowed_execute_duration = {math.ceil(limit)}")
        if job.done_tasks and job.submit_file:
            queued = _queued(job.submit_file, job.cwd)
            lines.append(f"noop_job = {_expression_for(queued, job.done_tasks)}")
        arguments = [word for line in lines for word in ("-append", line)]
        return job.handle([_submit([*arguments, "-file", str(job.submit_file)], "", job.cwd)])

    def count_items(self, file: Path, cwd: Path) -> int:
        if late := _LATE_MATERIALIZATION.search(decode(file.read_bytes())):
            problem = "HTCondor would make its jobs late, and they could not be counted"
            raise Rejected(f"{file} has '{late[0].strip()}': {problem}. Remove that line")
        return len(_queued(file, cwd))

    def peek(self, handle: Handle) -> list[Status] | None:
        events = _events(handle)
        return [events.get(task, Status("queued")) for task in range(handle.tasks)]

    def poll(self, handles: Sequence[Handle]) -> dict[str, list[Status]]:
        if not handles:
            return {}
        known: dict[str, dict[int, Status]] = {handle.token: {} for handle in handles}
        for task, ad in _with_tasks(_ads("condor_q", handles), handles):
            if ad["JobStatus"] != _COMPLETED:
                known[ad[_TOKEN]][task] = _status(ad)

        # The event log says best how a job ended, and is read only for that.
        for handle in handles:
            live = sum(status.state != "ended" for status in known[handle.token].values())
            if live < handle.tasks:
                known[handle.token].update(_ended(handle))

        gone = [handle for handle in handles if len(known[handle.token]) < handle.tasks]
        if gone:
            for task, ad in _with_tasks(self._history(gone), gone):
                known[ad[_TOKEN]].setdefault(task, _status(ad))
        return {
            handle.token: [known[handle.token].get(task, LOST) for task in range(handle.tasks)]
            for handle in handles
        }

    def cancel(self, handles: Sequence[Handle]) -> None:
        if handles:
            result = _run("condor_rm", "-constraint", _constraint(handles))
            said = commands.words(result)
            if result.returncode and "find/remove" not in said and _PASSING.search(said):
                raise Unavailable(said)

    def check(self, resources: Resources) -> None:
        _dry_run(resources, os.devnull)
        _ads("condor_q", [Handle("none", Path())])  # a dry run never reaches the scheduler

        cpus = resources.cpus
        memory = mebibytes(resources.mem or 0)
        gpus = math.ceil(resources.gpus)
        machines = _machine_sizes()
        fits = (has.cpus >= cpus and has.memory >= memory and has.gpus >= gpus for has in machines)
        if machines and not any(fits):
            raise Rejected(
                f"No machine in the HTCondor pool has {cpus} CPUs, {memory} MiB and {gpus} GPUs. "
                "Ask for less."
            )

    def why_pending(self, resources: Resources) -> str:
        with tempfile.NamedTemporaryFile() as ad:
            _dry_run(resources, ad.name)
            analysis = _run("condor_q", "-better-analyze", "-jobads", ad.name).stdout
        unmet = re.findall(r"(?m)^\[\d+\]\s+0\s+(.*\S)", analysis)
        if not unmet:
            return ""
        # A condition such as `[0] && [1]` only combines others, and tells the user less.
        plain = [condition for condition in unmet if not re.match(r"\[\d", condition)] or unmet
        reason = f"no slot matches {plain[0]}"
        if any("FileSystem" in condition for condition in plain):
            reason += ". The slots must share this folder's file system"
        return reason

    def can_avoid(self, resources: Resources) -> bool:
        machines = _run("condor_status", "-af", "Machine").stdout.split()
        return bool(set(machines) - set(resources.avoid)) and not self.why_pending(resources)

    def for_driver(self, resources: Resources, after: str) -> Resources:
        rerun = f"on_exit_remove = ExitBySignal =!= true && ExitCode =!= {EXIT_RERUN}"
        extra = f"{resources.site.get('htcondor_extra', '')}\n{rerun}"
        return resources._replace(site={**resources.site, "htcondor_extra": extra})

    def _find(self, handle: Handle) -> str | None:
        """Return the job's cluster id, if an earlier submission got through."""
        try:
            log = (handle.folder / f"{handle.token}.events").read_text(errors="replace")
        except FileNotFoundError:
            log = ""
        # The log may hold a submit event of a transaction that was then undone; a start is proof.
        if started := re.search(r"(?m)^00[159] \((\d+)\.", log):
            return str(int(started.group(1)))
        return next((str(ad["ClusterId"]) for ad in _ads("condor_q", [handle])), None)

    def _history(self, handles: Sequence[Handle]) -> list[_Ad]:
        most = str(sum(handle.tasks for handle in handles))
        try:
            return _ads("condor_history", handles, "-match", most, "-scanlimit", "20000")
        except (Rejected, Unavailable):
            return []


class _Machine(NamedTuple):
    cpus: float
    memory: float
    """In MiB."""
    gpus: float


def _machine_sizes() -> list[_Machine]:
    listed = _run("condor_status", "-af", "TotalCpus", "TotalMemory", "TotalGpus").stdout
    rows = (line.split() for line in listed.splitlines())
    return [
        # What a machine lacks is printed as "undefined".
        _Machine(*(float(cell) if cell[0].isdigit() else 0 for cell in cells))
        for cells in rows
        if len(cells) == len(_Machine._fields)
    ]


def description(resources: Resources) -> list[str]:
    """Return the submit commands for these needs. `htcondor_extra` comes last, and so wins."""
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
    """Return `value` as a ClassAd literal: in quotes, unless it is one already."""
    if re.fullmatch(r'(?i)true|false|-?\d+(\.\d+)?|".*"', value):
        return value
    return json.dumps(value, ensure_ascii=False).replace("$", "$(DOLLAR)")


def _labels(job: Job) -> list[str]:
    return [f'+{_TOKEN} = "{job.token}"', f"batch_name = {commands.safe_name(job.name)}"]


def _write_script(job: Job) -> None:
    """Write the job's script. It carries the environment, since some pools refuse getenv = true."""
    env = _environment(job)
    left_to_the_slot = set(filter(_SLOT_MAY_SET.fullmatch, env)) - job.env.keys()
    script = commands.job_script(job, '"$1"', '"$2"', {**env, **job.env}, left_to_the_slot)
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    with open(os.open(job.folder / f"{job.token}.sh", flags, 0o600), "wb") as file:
        file.write(os.fsencode(script))


def _environment(job: Job) -> dict[str, str]:
    """Return those of the submitter's variables that the profile's `getenv` passes on."""
    wanted = job.resources.site.get("getenv", "true")
    patterns = ["*"] if wanted.lower() == "true" else re.split(r"[,;\s]+", wanted)
    return {
        name: value
        for name, value in commands.inherited_environment().items()
        if name not in _SET_BY_THE_SLOT and any(fnmatch.fnmatchcase(name, p) for p in patterns)
    }


def _run(*argv: str) -> subprocess.CompletedProcess[str]:
    return commands.run(argv, install=_INSTALL)


def _dry_run(resources: Resources, ad_file: str) -> None:
    """Have condor_submit write the ClassAd of a job with these needs, and submit nothing."""
    text = "\n".join([*description(resources), "queue\n"])
    _submit(["-dry-run", ad_file, "-"], text, Path.cwd())


def _submit(arguments: Sequence[str], text: str, cwd: Path) -> str:
    """Run condor_submit with `text` on its stdin, and return the cluster's id."""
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


def _ads(program: str, handles: Sequence[Handle], *more: str) -> list[_Ad]:
    """Return the jobs' ClassAds, from condor_q or condor_history."""
    query = ["-constraint", _constraint(handles), "-json", "-attributes", _ATTRIBUTES, *more]
    result = _run(program, *query)
    try:
        if not result.returncode:
            return list(json.loads(result.stdout.strip() or "[]"))
    except ValueError:
        pass
    raise Unavailable(commands.words(result))


def _queued(file: Path, cwd: Path) -> list[tuple[str, int]]:
    """Return the executable, as a ClassAd string, and the process of each job of a submit file."""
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


def _expression_for(jobs: Sequence[tuple[str, int]], tasks: Collection[int]) -> str:
    """Return a ClassAd expression that holds for these tasks among `jobs`, and for no other."""
    wanted = set(tasks)
    chosen = set(jobs) - {job for task, job in enumerate(jobs) if task not in wanted}
    programs = dict.fromkeys(program for program, _ in jobs)
    terms = []
    for program in programs:
        processes = [process for its_program, process in chosen if its_program == program]
        for first, last in _spans(processes):
            term = f"(ProcId >= {first} && ProcId <= {last})"
            if len(programs) > 1:
                term = f"(Cmd =?= {program} && {term})"
            terms.append(term)
    return " || ".join(terms).replace("$", "$(DOLLAR)") or "false"


def _with_tasks(ads: Sequence[_Ad], handles: Sequence[Handle]) -> list[tuple[int, _Ad]]:
    """Return each ClassAd with the number of its task."""
    firsts = {handle.token: first_tasks(_log(handle)) for handle in handles if handle.tasks > 1}
    numbered = []
    for ad in ads:
        first = firsts.get(ad[_TOKEN], {}).get(ad["ClusterId"], 0)
        numbered.append((first + ad["ProcId"], ad))
    return numbered


def _log(handle: Handle) -> str:
    try:
        return decode(patiently((handle.folder / f"{handle.token}.events").read_bytes, 0))
    except FileNotFoundError:
        return ""


def _events(handle: Handle) -> dict[int, Status]:
    return read_events(_log(handle))


def _ended(handle: Handle) -> dict[int, Status]:
    return {task: status for task, status in _events(handle).items() if status.state == "ended"}


def _status(ad: _Ad) -> Status:
    state = ad["JobStatus"]
    if state == _IDLE:
        return Status("queued", reason=ad.get("LastRejMatchReason", "").strip())
    if state == _REMOVED:
        return removed(ad.get("RemoveReason", ""))
    if state == _COMPLETED:
        return exited(-ad["ExitSignal"] if ad.get("ExitSignal") else ad.get("ExitCode", 0))
    if state == _HELD:
        return held(
            ad.get("HoldReasonCode", 0), ad.get("HoldReason", ""), ad.get("HoldReasonSubCode", 0)
        )
    return Status("running")


def _spans(numbers: Collection[int]) -> list[list[int]]:
    """Return the first and the last of each run of consecutive numbers."""
    spans: list[list[int]] = []
    for number in sorted(numbers):
        if spans and spans[-1][1] == number - 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    return spans
