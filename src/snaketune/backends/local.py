"""This machine. Tasks wait in the submitter for their leases, then run detached from it."""

import errno
import json
import os
import resource
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count
from typing import NamedTuple, Protocol

from snaketune.backends.backend import (
    Backend,
    Handle,
    Job,
    Rejected,
    exited,
    new_token,
)
from snaketune.devices.gpus import Gpu, visible_gpus
from snaketune.devices.leases import Lease, lease_cpus
from snaketune.devices.nesting import lease_environment, take_gpus
from snaketune.errors import SnaketuneError
from snaketune.faults import is_passing, patiently
from snaketune.model.resources import Resources, Status
from snaketune.processes import Process, hostname, identify, is_alive, threads_of_this_user

_POLL = 0.02
"""The seconds between looks at children that have no pipe to wait on."""
_LEASE_RETRY = 0.2
_BEYOND_GRACE = 5.0
"""How much longer than its command a cancelled runner lives, so that it can record the end."""
_EXIT_NOT_STARTED = 127

# For staying within `ulimit -u`.
_PROCESSES_A_TASK = 8
_SPARE_PROCESSES = 20
_AMPLE_PROCESSES = 100_000

_LIMITS: dict[int | None, str] = {errno.EAGAIN: "ulimit -u", errno.EMFILE: "ulimit -n"}
"""By errno, the limit to raise when a task cannot be started."""
_GONE = Status("ended", "lost", "its process is gone")
_CANCELLED = Status("ended", "cancelled", "cancelled")


class Child(Protocol):
    """A task's process. If it also has a `pipe` that can be read once it ends, it is not polled."""

    pid: int

    def poll(self) -> int | None: ...


def spawn(job: Job, env: Mapping[str, str], descriptors: Sequence[int]) -> Child:
    """Start a task's process. `descriptors` are its stdout, its stderr and then its leases."""
    return subprocess.Popen(
        job.argv,
        cwd=job.cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=descriptors[0],
        stderr=descriptors[1],
        pass_fds=descriptors[2:],
        start_new_session=True,
    )


class _Waiting(NamedTuple):
    """A task that waits for its leases."""

    job: Job
    task: int
    arrival: int

    def turn(self) -> tuple[int, int, int]:
        return -self.job.priority, self.arrival, self.task


class _PendingKill(NamedTuple):
    """The processes of a cancelled job, and when they get SIGKILL."""

    due: float
    processes: list[Process]


class LocalBackend(Backend):
    """Runs jobs on `cores` CPUs of this machine, and on its GPUs.

    `pool` (hexadecimal) names those CPUs, so that they are shared with earlier submitters' jobs.
    With `lease_gpus` off, a scheduler has assigned the GPUs and they are left alone.
    """

    name = "local"

    def __init__(self, cores: int | None = None, pool: str = "", lease_gpus: bool = True) -> None:
        self._cores = cores or len(os.sched_getaffinity(0))
        self._pool = pool or new_token()
        self._lease_gpus = lease_gpus
        self._most_tasks = sys.maxsize
        self.spawn: Callable[[Job, Mapping[str, str], Sequence[int]], Child] = spawn
        self._lock = threading.RLock()
        self._arrivals = count()
        self._waiting: list[_Waiting] = []
        self._statuses: dict[str, list[Status]] = {}
        self._cancelled: set[str] = set()
        self._children: dict[Child, tuple[str, int]] = {}
        """The token and the task of each running process."""
        self._pending_kills: list[_PendingKill] = []
        self._selector: selectors.BaseSelector | None = None

    @cached_property
    def gpus(self) -> list[Gpu]:
        return visible_gpus() if self._lease_gpus else []

    def submit(self, job: Job, again: bool = False) -> Handle:
        self.check(job.resources)
        with self._lock:
            exists = again and (job.token in self._statuses or _processes(job.handle()))
            if not exists:
                self._statuses[job.token] = [Status("queued")] * job.tasks
                arrival = next(self._arrivals)
                self._waiting += [_Waiting(job, task, arrival) for task in range(job.tasks)]
                self._waiting.sort(key=_Waiting.turn)
                self._start_what_fits()
        return job.handle([job.token])

    def peek(self, handle: Handle) -> list[Status]:
        with self._lock:
            if handle.token in self._statuses:
                return list(self._statuses[handle.token])
        # It is an earlier submitter's job.
        processes = _processes(handle)
        return [_status_of(processes.get(task)) for task in range(handle.tasks)]

    def poll(self, handles: Sequence[Handle]) -> dict[str, list[Status]]:
        return {handle.token: self.peek(handle) for handle in handles}

    def cancel(self, handles: Sequence[Handle]) -> None:
        tokens = {handle.token for handle in handles}
        with self._lock:
            self._cancelled |= tokens & self._statuses.keys()
            for job, task, _ in self._waiting:
                if job.token in tokens:
                    self._statuses[job.token][task] = _CANCELLED
            self._waiting = [entry for entry in self._waiting if entry.job.token not in tokens]
        for handle in handles:
            self._terminate(handle)

    def _terminate(self, handle: Handle) -> None:
        """Send SIGTERM to the job's processes, and have SIGKILL follow after its grace."""
        with self._lock:
            children = [
                identify(child.pid)
                for child, (token, _) in self._children.items()
                if token == handle.token
            ]
        processes = children or list(_processes(handle).values())
        _signal(processes, signal.SIGTERM)
        with self._lock:
            due = time.monotonic() + handle.grace + _BEYOND_GRACE
            self._pending_kills.append(_PendingKill(due, processes))
            self._pending_kills.sort(key=lambda kill: kill.due)
            self._watch()

    def can_avoid(self, resources: Resources) -> bool:
        return len(self._usable(resources)) >= resources.gpus > 0

    def keep_within_process_limit(self, tasks: int) -> str:
        """Stay within `ulimit -u`, past which scripts would fail for no fault of theirs."""
        limit = resource.getrlimit(resource.RLIMIT_NPROC)[0]
        if limit == resource.RLIM_INFINITY or limit > _AMPLE_PROCESSES or os.getuid() == 0:
            return ""
        room = (limit - threads_of_this_user() - _SPARE_PROCESSES) // _PROCESSES_A_TASK
        if room < 1:
            raise Rejected(f"'ulimit -u' is {limit}, which leaves no room for a job. Raise it.")
        self._most_tasks = room
        if room >= min(tasks, self._cores):
            return ""
        return (
            f"Warning: 'ulimit -u' is {limit}, so at most {room} local jobs run at once. "
            "Raise it to run more."
        )

    def _usable(self, needs: Resources) -> list[Gpu]:
        """Return the GPUs that such a job may have. A process can use one MIG slice only."""
        gpus = [gpu for gpu in self.gpus if needs.gpus <= 1 or not gpu.id.startswith("MIG-")]
        return [gpu for gpu in gpus if f"{hostname()}:{gpu.id}" not in needs.avoid]

    def check(self, resources: Resources) -> None:
        required = resources.site.get("must_have_gpu", "").lower() in ("true", "1", "yes")
        if resources.gpus and resources.gpus > len(self.gpus) and (self.gpus or required):
            shown = os.environ.get("CUDA_VISIBLE_DEVICES")
            where = "on this machine" if shown is None else f"with CUDA_VISIBLE_DEVICES='{shown}'"
            raise Rejected(
                f"It needs {resources.gpus:g} GPU(s), and there are {len(self.gpus)} {where}. "
                "Lower 'gpus', or run where nvidia-smi lists enough."
            )

        if self.gpus and resources.gpus > len(self._usable(resources._replace(avoid=()))):
            raise Rejected(
                f"It needs {resources.gpus:g} GPUs, and those here are MIG slices, of which a "
                "process can use one only. Set 'gpus: 1', or run on whole GPUs."
            )

    def forget(self, handle: Handle) -> None:
        with self._lock:
            self._statuses.pop(handle.token, None)
            self._cancelled.discard(handle.token)
        (handle.folder / f"{handle.token}.pids").unlink(missing_ok=True)

    def _start_what_fits(self) -> None:
        """Start the waiting tasks in turn. One that waits for a GPU holds back only its like."""
        are_gpus_taken = False
        for entry in list(self._waiting):
            job, task, _ = entry
            needs = job.resources
            wants_gpu = bool(needs.gpus and self.gpus)
            if wants_gpu and are_gpus_taken:
                continue
            statuses = self._statuses[job.token]
            cpus = None
            gpus = None
            try:
                if len(self._children) < self._most_tasks:
                    cpus = lease_cpus(self._pool, self._cores, needs.cpus)
                if cpus is None:
                    statuses[task] = Status("queued", reason="waiting for CPUs")
                    break
                gpus = take_gpus(self._usable(needs), needs.gpus) if wants_gpu else Lease()
                if gpus is None:
                    statuses[task] = Status("queued", reason="waiting for a GPU")
                    are_gpus_taken = True
                    continue
                self._start(job, task, Lease(cpus.descriptors + gpus.descriptors, gpus.gpus))
            except (OSError, SnaketuneError) as error:
                statuses[task] = self._status_after(error)
                if statuses[task].state == "queued":
                    break
            finally:
                # A task that has started holds its own copies of the leases.
                for lease in filter(None, (cpus, gpus)):
                    lease.release()
            self._waiting.remove(entry)
        if self._waiting:
            self._watch()

    def _status_after(self, error: OSError | SnaketuneError) -> Status:
        """Return the status of a task that could not be started. It waits if that may help."""
        limit = _LIMITS.get(getattr(error, "errno", None))
        if is_passing(error) or (limit and self._children):
            return Status("queued", reason=str(error))
        advice = f". Raise '{limit}'" if limit else ""
        return Status("ended", "failed", f"{error}{advice}", _EXIT_NOT_STARTED)

    def _start(self, job: Job, task: int, lease: Lease) -> None:
        env = {**os.environ, **job.env, "SNAKETUNE_TASK": str(task), "SNAKETUNE_JOB": job.token}
        env.update(lease_environment(lease))
        with open(job.stdout, "ab") as stdout, open(job.stderr, "ab") as stderr:
            child = self.spawn(job, env, [stdout.fileno(), stderr.fileno(), *lease.descriptors])
        waited = self._statuses[job.token][task].reason
        self._statuses[job.token][task] = Status("running")
        if waited and self.on_change:
            self.on_change(job.token)
        self._children[child] = job.token, task
        selector = self._watch()
        if pipe := getattr(child, "pipe", None):
            selector.register(pipe, selectors.EVENT_READ, child)

        def note_its_process() -> None:
            with open(job.folder / f"{job.token}.pids", "a") as file:
                file.write(json.dumps([task, identify(child.pid)]) + "\n")

        with suppress(OSError):
            patiently(note_its_process, 1)

    def _watch(self) -> selectors.BaseSelector:
        """Start the one thread that follows all tasks, unless it runs. Return its selector."""
        if self._selector is None:
            self._selector = selectors.DefaultSelector()
            threading.Thread(target=self._await_ends, args=[self._selector], daemon=True).start()
        return self._selector

    def _await_ends(self, selector: selectors.BaseSelector) -> None:
        retry_at = 0.0
        while True:
            polled = [child for child in list(self._children) if not hasattr(child, "pipe")]
            ready = selector.select(_POLL if polled or not self._children else _LEASE_RETRY)
            with self._lock:
                for key, _ in ready:
                    selector.unregister(key.fileobj)
                children = [*polled, *(key.data for key, _ in ready)]
                ended = []
                for child in children:
                    if (code := child.poll()) is not None:
                        ended.append(self._record_end(child, code))
                now = time.monotonic()
                while self._pending_kills and self._pending_kills[0].due <= now:
                    _signal(self._pending_kills.pop(0).processes, signal.SIGKILL)
                # Leases are also freed by other processes, which send no word of it.
                if ended or now >= retry_at:
                    retry_at = now + _LEASE_RETRY
                    self._start_what_fits()
                is_idle = not (self._children or self._waiting or self._pending_kills)
                if is_idle:
                    self._selector = None
            if self.on_change:
                for token in ended:
                    self.on_change(token)
            if is_idle:
                selector.close()
                return

    def _record_end(self, child: Child, code: int) -> str:
        """Give the child's task its last status, and return its job's token."""
        token, task = self._children.pop(child)
        if token in self._statuses:
            cancelled = code and token in self._cancelled
            self._statuses[token][task] = _CANCELLED if cancelled else exited(code)
        return token


def _processes(handle: Handle) -> dict[int, Process]:
    """Return the process of each task that has started, from the job's file of them."""
    processes = {}
    with suppress(FileNotFoundError, NotADirectoryError):
        for line in patiently((handle.folder / f"{handle.token}.pids").read_text, 0).splitlines():
            with suppress(ValueError):
                task, process = json.loads(line)
                processes[task] = process
    return processes


def _status_of(process: Process | None) -> Status:
    if process is None:
        return _GONE
    alive = is_alive(process)
    if alive is None:
        return Status("unknown")
    return Status("running") if alive else _GONE


def _signal(processes: Sequence[Process], number: int) -> None:
    for process in filter(is_alive, processes):
        with suppress(ProcessLookupError):
            os.killpg(process["pid"], number)
