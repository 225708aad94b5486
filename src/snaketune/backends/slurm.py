"""SLURM, through sbatch, squeue, sacct and scancel."""

import os
import re
import subprocess
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from snaketune.backends import commands
from snaketune.backends.backend import (
    LOST,
    Backend,
    Handle,
    Job,
    Rejected,
    Unavailable,
    exited,
)
from snaketune.backends.slurm_options import options
from snaketune.model.resources import Cause, Resources, Status
from snaketune.units import format_duration, mebibytes, parse_duration

_INSTALL = "Run this on a SLURM login node, or choose another backend."
_END_CAUSES: dict[str, Cause] = {
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "OUT_OF_MEMORY": "oom",
    "CANCELLED": "cancelled",
    "PREEMPTED": "preempted",
    "NODE_FAIL": "preempted",
    "BOOT_FAIL": "preempted",
}
# What SLURM says of a failure that may not last.
_PASSING = re.compile(
    r"(?i)MaxSubmit|SubmitJobs|unable to contact|timed out|temporarily|try again|connection "
    r"|transport endpoint|zero bytes|standby mode|communication|munge|unexpected message"
    r"|Required partition not available"
)
_QUEUE_FULL = re.compile(r"MaxSubmit|SubmitJobs")
_OWN_QUEUE_FULL = re.compile(r"QOSMaxSubmitJobPerUserLimit|AssocMaxSubmitJobLimit")
_NO_NODE = re.compile(r"node configuration is not available|Required node not available")
_NEVER_STARTS = re.compile(
    r"Partition(Time|Node)Limit|PartitionConfig|BadConstraints|Invalid(Account|QOS)"
    r"|DependencyNeverSatisfied|(QOS|Assoc)(Max\w*Per(Job|Node)|Min)\w*"
)
_NAME = re.compile(r"\.([0-9a-f]{12})\.(\d+)-(\d+)$")
"""How a job's name ends: its token, and the first and the last task of its chunk."""
_DEFAULT_ARRAY_LIMIT = 1000
_QUEUE_FIELDS = ("ArrayJobID", "ArrayTaskID", "State", "exit_code", "NodeList", "Reason", "Name")


class _Row(NamedTuple):
    """A line of squeue or sacct that is about one of our jobs."""

    token: str
    chunk: range
    """The tasks that were submitted together, as one SLURM job or array."""
    tasks: Sequence[int]
    """Those of them that this line is about."""
    job_id: str
    """It ends in `;CLUSTER` if the job is on another cluster than its needs name."""
    status: Status


class SlurmBackend(Backend):
    """A job's name ends in its token and its first and last task, which is how it is found."""

    name = "slurm"
    log_suffix = "slurm"
    runs_commands = True

    def __init__(self) -> None:
        self._array_limits: dict[str, int] = {}
        self._other_clusters: set[str] = set()
        """Clusters that sbatch has sent jobs to of its own accord."""

    def submit(self, job: Job, again: bool = False) -> Handle:
        """Submit the tasks in chunks, each as large as SLURM's limit on arrays allows."""
        handle = job.handle()
        found = {row.chunk: row.job_id for row in self._rows([handle])} if again else {}
        largest = self._array_limit(handle.cluster) if job.tasks > 1 else 1
        size = largest
        ids = []
        first = 0
        was_queue_full = False
        while first < job.tasks:
            chunk = _next_chunk(first, min(first + size, job.tasks), found)
            try:
                ids.append(found.get(chunk) or self._submit_chunk(job, chunk))
            except Unavailable as error:
                if len(chunk) == 1 and _OWN_QUEUE_FULL.search(str(error)):
                    self._refuse_if_hopeless(job.resources)
                if was_queue_full or len(chunk) == 1 or not _QUEUE_FULL.search(str(error)):
                    raise
                # Each task counts against the queue's limit, so the whole array may never fit.
                # Start again from one task, and double that for as long as there is room.
                size = 1
                was_queue_full = True
            else:
                first = chunk.stop
                size = min(2 * size, largest)
        return job.handle(ids)

    def poll(self, handles: Sequence[Handle]) -> dict[str, list[Status]]:
        statuses = {handle.token: [LOST] * handle.tasks for handle in handles}
        for row in self._rows(handles):
            for task in row.tasks:
                statuses[row.token][task] = row.status
        for handle in handles:
            if any(status.cause in ("failed", "cancelled") for status in statuses[handle.token]):
                statuses[handle.token] = _with_memory_kills(handle, statuses[handle.token])
        return statuses

    def cancel(self, handles: Sequence[Handle]) -> None:
        for cluster, group in self._by_cluster(handles):
            rows = [row for row in self._queue(cluster, group) if row.status.state != "ended"]
            if ids := {row.job_id.partition(";")[0] for row in rows}:
                result = _run("scancel", cluster, *sorted(ids))
                if result.returncode and _PASSING.search(result.stderr):
                    raise Unavailable(commands.words(result))

    def check(self, resources: Resources) -> None:
        result = _test_submission(resources)
        if result.returncode:
            if _OWN_QUEUE_FULL.search(result.stderr):
                self._refuse_if_hopeless(resources)
            may_come_back = _NO_NODE.search(result.stderr) and _out_of_service(resources)
            if not may_come_back:
                raise _refusal(result)
        if chosen := re.search(r"in partition (\S+)", result.stderr):
            _check_time(resources, chosen.group(1))

    def why_pending(self, resources: Resources) -> str:
        return (
            _out_of_service(resources)
            if _NO_NODE.search(_test_submission(resources).stderr)
            else ""
        )

    def can_avoid(self, resources: Resources) -> bool:
        return not _test_submission(resources).returncode

    def for_driver(self, resources: Resources, after: str) -> Resources:
        extra = f"{resources.site.get('slurm_extra', '')} --no-requeue"
        if after:
            extra += f" --dependency=afterany:{after}"
        return resources._replace(site={**resources.site, "slurm_extra": extra})

    def _refuse_if_hopeless(self, needs: Resources) -> None:
        """Raise Rejected if the user's queue is full with nothing in it, and so will not clear."""
        qos = re.findall(r"--qos[= ](\S+)", " ".join(options(needs)))[-1:]
        query = ["--noheader", f"--user={os.getuid()}", *(f"--qos={name}" for name in qos)]
        queued = _run("squeue", needs.site.get("clusters", ""), *query, "--format=%A")
        if queued.returncode or re.search(r"(?m)^\d", queued.stdout):
            return
        result = _test_submission(needs)
        if _OWN_QUEUE_FULL.search(result.stderr):
            said = commands.words(result)
            raise Rejected(f"SLURM refused it, though you have no other job queued: {said}")

    def _by_cluster(self, handles: Sequence[Handle]) -> list[tuple[str, list[Handle]]]:
        """Return each cluster with the jobs that may be on it. "" is the default cluster."""
        groups: dict[str, list[Handle]] = {}
        for handle in handles:
            named = {job_id.partition(";")[2] or handle.cluster for job_id in handle.ids}
            self._other_clusters |= named - {handle.cluster}
            # A job without ids could be on any of them.
            for clusters in named or {handle.cluster, *self._other_clusters}:
                for cluster in clusters.split(","):
                    groups.setdefault(cluster, []).append(handle)
        return list(groups.items())

    def _submit_chunk(self, job: Job, chunk: range) -> str:
        """Submit these tasks as one job or array, and return its id."""
        name = f"{commands.safe_name(job.name)}.{job.token}.{chunk.start}-{chunk[-1]}"
        # SLURM expands % in this path, and drops backslashes from it.
        log = str(job.folder / job.token).replace("%", "%%") + f".{chunk.start}.%a.slurm"
        if "\\" in log:
            log = os.devnull
        argv = [
            *("sbatch", "--parsable", "--export=ALL", "--open-mode=append"),
            *options(job.resources),
            f"--job-name={name}",
            f"--output={log}",
            f"--chdir={job.cwd}",
        ]
        if len(chunk) > 1:
            argv.append(f"--array=0-{len(chunk) - 1}")
        task = f"$(({chunk.start} + ${{SLURM_ARRAY_TASK_ID:-0}}))"
        script = commands.job_script(job, task, "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}", job.env)
        result = commands.run(argv, install=_INSTALL, stdin=script)
        if result.returncode:
            raise _refusal(result)
        job_id, cluster = _submitted_id(result)
        if cluster in ("", job.handle().cluster):
            return job_id
        self._other_clusters.add(cluster)
        return f"{job_id};{cluster}"

    def _array_limit(self, cluster: str) -> int:
        if cluster not in self._array_limits:
            try:
                result = _run("scontrol", cluster, "show", "config")
            except Rejected:
                return _DEFAULT_ARRAY_LIMIT
            if result.returncode and _PASSING.search(result.stderr):
                raise Unavailable(commands.words(result))
            limits = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", result.stdout)
            lowest = min(map(int, limits), default=_DEFAULT_ARRAY_LIMIT)
            self._array_limits[cluster] = max(1, lowest)
        return self._array_limits[cluster]

    def _rows(self, handles: Sequence[Handle]) -> Iterator[_Row]:
        """Yield what SLURM knows of these jobs. Of two rows for a task, the later one counts.

        The queue has the last word. The accounts are asked only for what has left it.
        """
        for cluster, group in self._by_cluster(handles):
            queued = self._queue(cluster, group)
            seen = {(row.token, task) for row in queued for task in row.tasks}
            gone = [
                handle
                for handle in group
                if any((handle.token, task) not in seen for task in range(handle.tasks))
            ]
            named = {handle.token: handle.cluster for handle in group}
            for row in (*self._accounts(cluster, gone), *queued):
                if cluster == named[row.token]:
                    yield row
                else:
                    yield row._replace(job_id=f"{row.job_id};{cluster}")

    def _queue(self, cluster: str, handles: Sequence[Handle]) -> list[_Row]:
        fields = ",".join(f"{field}:|" for field in _QUEUE_FIELDS)
        query = ["--noheader", "--all", "--array", "--states=all", f"--user={os.getuid()}"]
        result = _run("squeue", cluster, *query, f"--Format={fields}")
        if result.returncode:
            raise Unavailable(commands.words(result))
        tokens = {handle.token for handle in handles}
        rows = []
        for line in result.stdout.splitlines():
            cells = [cell.strip() for cell in line.split("|")]
            if len(cells) <= len(_QUEUE_FIELDS):
                continue
            # A reason may hold the separator, and each line ends in one.
            job_id, index, state, wait_status, node, *reason, name, _ = cells
            status = _status(state, "|".join(reason), _exit_code(wait_status))
            status = status._replace(node=node if re.fullmatch(r"[\w.-]+", node) else "")
            rows += _row(name, tokens, job_id, index, status)
        return rows

    def _accounts(self, cluster: str, handles: Sequence[Handle]) -> list[_Row]:
        ids = sorted({job_id.partition(";")[0] for handle in handles for job_id in handle.ids})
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


def _next_chunk(first: int, stop: int, submitted: Collection[range]) -> range:
    """Return the submitted chunk that starts at `first`, or a new one that overlaps none."""
    for chunk in submitted:
        if chunk.start == first:
            return chunk
    later_starts = [chunk.start for chunk in submitted if chunk.start > first]
    return range(first, min([stop, *later_starts]))


def _submitted_id(result: subprocess.CompletedProcess[str]) -> tuple[str, str]:
    """Return the job's id and its cluster, if named. Sites wrap sbatch, and print banners."""
    on_its_own_line = r"(?m)^(?:Submitted batch job )?(\d+)(?:(?:;| on cluster )(\S+))?\s*$"
    if found := re.findall(on_its_own_line, result.stdout):
        job_id, cluster = found[-1]
        return job_id, cluster
    if found := re.findall(r"Submitted batch job (\d+)", result.stdout):
        return found[-1], ""
    raise Unavailable(f"sbatch printed no job id: {commands.words(result)}")


def _exit_code(wait_status: str) -> int:
    """Return the exit code in a status from wait(2), or the signal as a negative number."""
    raw = int(wait_status) if wait_status.isdigit() else 0
    signal = raw & 0x7F
    return -signal if signal else raw >> 8


def _check_time(resources: Resources, partition: str) -> None:
    """Refuse a job over its partition's time limit, which sbatch would leave pending for ever."""
    site = resources.site
    wanted = resources.time_limit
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


def _test_submission(resources: Resources) -> subprocess.CompletedProcess[str]:
    return _run("sbatch", "", "--test-only", *options(resources), "--wrap=true")


def _out_of_service(needs: Resources) -> str:
    """Return why nodes that could run such a job take none at present, or "".

    sbatch --test-only says the same of drained nodes as of needs that no node can meet.
    """
    where = re.findall(r"(?:--partition[= ]|(?<!\S)-p ?)(\S+)", " ".join(options(needs)))[-1:]
    query = ["--noheader", "--Node", *(f"--partition={name}" for name in where)]
    nodes = _run("sinfo", needs.site.get("clusters", ""), *query, "--format=%P|%a|%T|%c|%m|%G|%E")
    for line in nodes.stdout.splitlines():
        try:
            partition, available, state, cpus, memory, gres, reason = line.split("|", 6)
        except ValueError:
            continue
        fits = int(cpus) >= needs.cpus and int(memory) >= mebibytes(needs.mem or 0)
        has_gpus = not needs.gpus or "gpu" in gres
        is_its_partition = where or partition.endswith("*")  # that marks the default one
        if fits and has_gpus and is_its_partition:
            if available != "up":
                return f"the partition {partition} is {available}"
            if re.match(r"dr|down|maint|fail|reserved|reboot", state):
                return f"the nodes of {partition} that could run it are {state}: {reason}"
    return ""


def _row(name: str, tokens: set[str], job_id: str, index: str, status: Status) -> list[_Row]:
    """Return the row of a job with one of these tokens, in a list that is empty for any other.

    `index` is the array's, such as `3` or `[0-4,7%2]`.
    """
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
    if state in _END_CAUSES:
        by = f" {reason}" if reason.startswith("by ") else ""
        return Status("ended", _END_CAUSES[state], f"SLURM says {state}{by}")
    if re.search(r"(?i)launch[ _]failed", reason):  # as after a prolog that failed
        return Status("held", "preempted", f"SLURM could not launch it: {reason}")
    if state in ("REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD") or "held" in reason.lower():
        return Status("held", reason=reason or state)
    if state in ("PENDING", "REQUEUED", "REQUEUE_FED", "CONFIGURING"):
        return Status("stuck" if _NEVER_STARTS.fullmatch(reason) else "queued", reason=reason)
    return Status("running")


def _with_memory_kills(handle: Handle, statuses: list[Status]) -> list[Status]:
    """Correct the statuses by the job's logs. Without cgroups, only those name a memory kill."""
    for log in handle.folder.glob(f"{handle.token}.*.slurm"):
        _, first, index, _ = log.name.split(".")
        # Outside an array, SLURM fills in %a with a huge number.
        task = int(first) + (int(index) if int(index) < handle.tasks else 0)
        try:
            text = log.read_bytes()
        except FileNotFoundError:
            continue  # the job was forgotten while the poll was under way
        if said := re.search(rb"(?i)exceeded (job )?memory limit|oom[-_]kill", text):
            if statuses[task].cause in ("failed", "cancelled"):
                statuses[task] = Status("ended", "oom", f"SLURM says {said.group().decode()}")
    return statuses
