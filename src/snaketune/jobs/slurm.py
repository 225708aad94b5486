"""SLURM, through sbatch, squeue, sacct and scancel."""

import math
import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from snaketune.jobs import commands
from snaketune.jobs.backend import (
    LOST,
    Backend,
    Handle,
    Job,
    Rejected,
    Unavailable,
    exited,
)
from snaketune.model.resources import Cause, Resources, Status
from snaketune.units import format_duration, mebibytes, parse_duration

_INSTALL = "Run this on a SLURM login node, or choose another backend."
_OPTIONS = {
    "slurm_account": "account",
    "slurm_partition": "partition",
    "slurm_qos": "qos",
    "qos": "qos",
    "constraint": "constraint",
    "reservation": "reservation",
    "clusters": "clusters",
    "nodes": "nodes",
    "tasks": "ntasks",
    "tasks_per_node": "ntasks-per-node",
    "mem_mb_per_cpu": "mem-per-cpu",
}
_ENDS: dict[str, Cause] = {
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "OUT_OF_MEMORY": "oom",
    "CANCELLED": "cancelled",
    "PREEMPTED": "preempted",
    "NODE_FAIL": "preempted",
    "BOOT_FAIL": "preempted",
}
_PASSING = re.compile(
    r"(?i)MaxSubmit|SubmitJobs|unable to contact|timed out|temporarily|try again|connection "
    r"|transport endpoint|zero bytes|standby mode|communication|munge|unexpected message"
)
_QUEUE_FULL = re.compile(r"MaxSubmit|SubmitJobs")
_NEVER_STARTS = re.compile(
    r"Partition(Time|Node)Limit|PartitionConfig|BadConstraints|Invalid(Account|QOS)"
    r"|DependencyNeverSatisfied|(QOS|Assoc)(Max\w*Per(Job|Node)|Min)\w*"
)
_NAME = re.compile(r"\.([0-9a-f]{12})\.(\d+)-(\d+)$")


class _Row(NamedTuple):
    token: str
    chunk: range
    tasks: Sequence[int]
    job_id: str
    status: Status


class SlurmBackend(Backend):
    """A job's name ends in its token and its first and last task, which is how it is found."""

    name = "slurm"

    def __init__(self) -> None:
        self._array_limits: dict[str, int] = {}

    def submit(self, job: Job, again: bool = False) -> Handle:
        handle = job.handle()
        found = {row.chunk: row.job_id for row in self._rows([handle])} if again else {}
        size = most = self._array_limit(handle.cluster) if job.tasks > 1 else 1
        ids = []
        first, crowded = 0, False
        while first < job.tasks:
            stop = min(first + size, job.tasks, *(c.start for c in found if c.start > first))
            chunk = next((known for known in found if known.start == first), range(first, stop))
            try:
                ids.append(found.get(chunk) or self._submit_chunk(job, chunk))
            except Unavailable as error:
                # Each task counts against the queue's limit, so the whole array may never fit.
                if crowded or len(chunk) == 1 or not _QUEUE_FULL.search(str(error)):
                    raise
                size, crowded = 1, True
            else:
                first, size = chunk.stop, min(2 * size, most)
        return job.handle(ids)

    def poll(self, handles: Sequence[Handle]) -> dict[str, list[Status]]:
        statuses = {handle.token: [LOST] * handle.tasks for handle in handles}
        for row in self._rows(handles):
            for task in row.tasks:
                statuses[row.token][task] = row.status
        for handle in handles:
            if any(s.cause in ("failed", "cancelled") for s in statuses[handle.token]):
                statuses[handle.token] = _with_memory_kills(handle, statuses[handle.token])
        return statuses

    def cancel(self, handles: Sequence[Handle]) -> None:
        for cluster, group in _by_cluster(handles):
            ids = {row.job_id for row in self._queue(cluster, group) if row.status.state != "ended"}
            if ids:
                result = _run("scancel", cluster, *sorted(ids))
                if result.returncode and _PASSING.search(result.stderr):
                    raise Unavailable(commands.words(result))

    def check(self, resources: Resources) -> None:
        result = _run("sbatch", "", "--test-only", *options(resources), "--wrap=true")
        if result.returncode:
            raise _refusal(result)
        if chosen := re.search(r"in partition (\S+)", result.stderr):
            _check_time(resources, chosen.group(1))

    def _submit_chunk(self, job: Job, chunk: range) -> str:
        name = f"{commands.safe_name(job.name)}.{job.token}.{chunk.start}-{chunk[-1]}"
        # SLURM expands % in this path, and drops backslashes from it.
        log = str(job.folder / job.token).replace("%", "%%") + f".{chunk.start}.%a.slurm"
        argv = [
            *("sbatch", "--parsable", "--export=ALL", "--open-mode=append"),
            *options(job.resources),
            f"--job-name={name}",
            f"--output={os.devnull if chr(92) in log else log}",
            f"--chdir={job.cwd}",
            *([f"--array=0-{len(chunk) - 1}"] if len(chunk) > 1 else []),
        ]
        task = f"$(({chunk.start} + ${{SLURM_ARRAY_TASK_ID:-0}}))"
        script = commands.job_script(job, task, "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}", job.env)
        result = commands.run(argv, install=_INSTALL, stdin=script)
        if result.returncode:
            raise _refusal(result)
        # Sites wrap sbatch and print banners.
        ids = re.findall(r"(?m)^(\d+)(?:;\S+)?\s*$|Submitted batch job (\d+)", result.stdout)
        if not ids:
            raise Unavailable(f"sbatch printed no job id: {commands.words(result)}")
        return "".join(ids[-1])

    def _array_limit(self, cluster: str) -> int:
        if cluster not in self._array_limits:
            try:
                result = _run("scontrol", cluster, "show", "config")
            except Rejected:
                return 1000
            if result.returncode and _PASSING.search(result.stderr):
                raise Unavailable(commands.words(result))
            limits = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", result.stdout)
            self._array_limits[cluster] = max(1, min(map(int, limits), default=1000))
        return self._array_limits[cluster]

    def _rows(self, handles: Sequence[Handle]) -> Iterator[_Row]:
        """The queue has the last word; the accounts are asked only for what has left it."""
        for cluster, group in _by_cluster(handles):
            queued = self._queue(cluster, group)
            seen = {(row.token, task) for row in queued for task in row.tasks}
            gone = [h for h in group if any((h.token, t) not in seen for t in range(h.tasks))]
            yield from self._accounts(cluster, gone)
            yield from queued

    def _queue(self, cluster: str, handles: Sequence[Handle]) -> list[_Row]:
        fields = "ArrayJobID:|,ArrayTaskID:|,State:|,exit_code:|,Reason:|,Name:|"
        query = ["--noheader", "--all", "--array", "--states=all", f"--user={os.getuid()}"]
        result = _run("squeue", cluster, *query, f"--Format={fields}")
        if result.returncode:
            raise Unavailable(commands.words(result))
        tokens = {handle.token for handle in handles}
        rows = []
        for line in result.stdout.splitlines():
            if len(cells := [cell.strip() for cell in line.split("|")]) >= 7:
                job_id, index, state, wait_status, *reason, name, _ = cells
                raw = int(wait_status) if wait_status.isdigit() else 0
                status = _status(state, "|".join(reason), -(raw & 127) or raw >> 8)
                rows += _row(name, tokens, job_id, index, status)
        return rows

    def _accounts(self, cluster: str, handles: Sequence[Handle]) -> list[_Row]:
        ids = sorted({job_id for handle in handles for job_id in handle.ids})
        if not ids:
            return []
        query = ["--noheader", "--parsable2", "--allocations", f"--jobs={','.join(ids)}"]
        try:
            result = _run("sacct", cluster, *query, "--format=JobID,State,ExitCode,JobName")
        except (Rejected, Unavailable):
            return []  # many sites keep no accounts
        tokens = {handle.token for handle in handles}
        rows = []
        for line in result.stdout.splitlines():
            if match := re.fullmatch(r"(\d+)_?([^|]*)\|(\w+)([^|]*)\|(\d+):(\d+)\|(.*)", line):
                job_id, index, state, by, code, signal, name = match.groups()
                status = _status(state, by.strip(), -int(signal) or int(code))
                # The accounts lag: a job that has left the queue has ended, whatever they say.
                if status.state == "ended":
                    rows += _row(name, tokens, job_id, index, status)
        return rows


def options(resources: Resources) -> list[str]:
    """The sbatch options for these needs. Those of `slurm_extra` come last, and so win."""
    site = resources.site
    extra = shlex.split(site.get("slurm_extra", ""))
    chosen = {option: site[key] for key, option in _OPTIONS.items() if site.get(key)}
    if not any(word.startswith("--cpus-per-gpu") for word in extra):  # sbatch refuses both
        chosen["cpus-per-task"] = str(resources.cpus)
    # sbatch refuses two kinds of memory request, where for other options the last one wins.
    if resources.mem and not any(word.startswith("--mem-per-") for word in extra):
        if "mem-per-cpu" not in chosen:
            chosen["mem"] = f"{mebibytes(resources.mem)}M"
    if resources.time_limit:
        chosen["time"] = str(math.ceil(resources.time_limit / 60))
    gres = [site["gres"]] if site.get("gres") else []
    if resources.gpus and "gpu" not in site.get("gres", ""):
        count = ":".join(filter(None, (site.get("gpu_model"), str(math.ceil(resources.gpus)))))
        flag = site.get("gpu_flag", "gres").lstrip("-")
        if flag == "gres":
            gres.append(f"gpu:{count}")
        else:
            chosen[flag] = count
    if gres:
        chosen["gres"] = ",".join(gres)
    return [*(f"--{option}={value}" for option, value in chosen.items()), *extra]


def _check_time(resources: Resources, partition: str) -> None:
    """sbatch takes a job that is over its partition's limit, and leaves it pending for ever."""
    site, wanted = resources.site, resources.time_limit
    chosen_by_hand = re.search(r"(^|\s)(--time\b|-t)", site.get("slurm_extra", ""))
    if not wanted or chosen_by_hand or "," in site.get("slurm_partition", ""):
        return
    try:
        shown = _run("scontrol", site.get("clusters", ""), "show", "partition", partition).stdout
        limit = re.search(r"MaxTime=(\d[-\d:]+)", shown)
        if not limit or parse_duration(limit.group(1)) >= wanted:
            return
        flags = _run("sacctmgr", "", "--noheader", "--parsable2", "show", "qos", "format=flags")
    except (Rejected, ValueError):
        return
    if "PartitionTimeLimit" not in flags.stdout:  # such a QOS lifts the limit
        raise Rejected(
            f"It needs {format_duration(wanted)}, and partition '{partition}' allows "
            f"{limit.group(1)}. Set 'walltime' to that in the profile, and it goes on in new jobs."
        )


def _run(program: str, cluster: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    where = [f"--clusters={cluster}"] if cluster else []
    return commands.run([program, *where, *arguments], install=_INSTALL)


def _refusal(result: subprocess.CompletedProcess[str]) -> Exception:
    said = commands.words(result)
    if "configuration source" in said:
        return Rejected(f"SLURM is not set up on this machine. {_INSTALL} It said: {said}")
    return Unavailable(said) if _PASSING.search(said) else Rejected(f"SLURM refused it: {said}")


def _by_cluster(handles: Sequence[Handle]) -> Iterator[tuple[str, list[Handle]]]:
    for cluster, group in groupby(sorted(handles, key=lambda h: h.cluster), lambda h: h.cluster):
        yield cluster, list(group)


def _row(name: str, tokens: set[str], job_id: str, index: str, status: Status) -> list[_Row]:
    match = _NAME.search(name)
    if not match or match.group(1) not in tokens:
        return []
    chunk = range(int(match.group(2)), int(match.group(3)) + 1)
    spans = re.findall(r"(\d+)(?:-(\d+))?", index.partition("%")[0])
    tasks = [task for low, high in spans for task in chunk[int(low) : int(high or low) + 1]]
    return [_Row(match.group(1), chunk, tasks or chunk, job_id, status)]


def _status(state: str, reason: str, code: int) -> Status:
    reason = "" if reason == "None" else reason
    if state in ("COMPLETED", "FAILED"):
        return exited(code or int(state == "FAILED"))
    if state in _ENDS:
        by = f" {reason}" if reason.startswith("by ") else ""
        return Status("ended", _ENDS[state], f"SLURM says {state}{by}")
    if state in ("REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD") or "held" in reason.lower():
        return Status("held", reason=reason or state)
    if state in ("PENDING", "REQUEUED", "REQUEUE_FED", "CONFIGURING"):
        return Status("stuck" if _NEVER_STARTS.fullmatch(reason) else "queued", reason=reason)
    return Status("running")


def _with_memory_kills(handle: Handle, statuses: list[Status]) -> list[Status]:
    """Without cgroups, SLURM names a kill for memory only in the job's log."""
    for log in handle.folder.glob(f"{handle.token}.*.slurm"):
        _, first, index, _ = log.name.split(".")
        task = int(first) + (int(index) if int(index) < handle.tasks else 0)
        if said := re.search(rb"(?i)exceeded (job )?memory limit|oom[-_]kill", log.read_bytes()):
            if statuses[task].cause in ("failed", "cancelled"):
                statuses[task] = Status("ended", "oom", f"SLURM says {said.group().decode()}")
    return statuses
