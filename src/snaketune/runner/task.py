"""One task of one attempt, from its lock to its record."""

import os
import sys
import time
from functools import partial

from snaketune import faults
from snaketune.backends.registry import node_of
from snaketune.errors import SnaketuneError
from snaketune.model.ends import TaskEnd, Times, Verdict, Where
from snaketune.model.record_kinds import TaskRecord
from snaketune.model.records import (
    DISK_FULL,
    EXIT_UNRECORDED,
    FILE_SYSTEM,
    OUT_OF_MEMORY,
    REJECTED,
    SHARED_RESULTS,
    SILENCE,
    TIMEOUT,
    JobRecord,
)
from snaketune.model.usage import combined
from snaketune.policy.symptoms import diagnose
from snaketune.processes import hostname
from snaketune.runner import machine
from snaketune.runner.watch import Stopped, Watch
from snaketune.store import records
from snaketune.store.folder import AttemptFiles, TrialFolder
from snaketune.store.locks import Lock

_EXIT_UNSURE = 75
"""The task has ended for a reason that the scheduler may know better, or that may pass."""
_JOB_RECORD_SECONDS = 120
"""How long the job record may take to show on this node."""
_WAIT_STEP = 0.5
_PROBE_BYTES = 65536
_SHARED_IS_READ_ONLY = (
    "A shared stage's files and large folders are read-only: save under a new name, beside them"
)


def main(trial_dir: str, stage: str, attempt: str) -> int:
    """Run the task, and return 0 whenever its end is on record, however its command fared."""
    records.patience = faults.PATIENCE
    files = TrialFolder(trial_dir).attempt(stage, int(attempt))
    try:
        return _run(files, int(os.environ.get("SNAKETUNE_TASK", "0")))
    except (SnaketuneError, OSError) as error:
        message = str(error)
        code = _EXIT_UNSURE if faults.is_passing(error) else EXIT_UNRECORDED
    except Exception:  # our fault, not the trial's
        import traceback

        message = traceback.format_exc()
        code = EXIT_UNRECORDED
    try:  # noqa: SIM105  (on a full disk, this fails too)
        os.write(2, os.fsencode(f"snaketune: {message}\n"))
    except OSError:
        pass
    return code


def _run(files: AttemptFiles, task: int) -> int:
    job = _await_job_record(files)
    if job is None:
        return 0
    lock = files.lock(task)
    node = node_of(job.resources.backend).name()
    was_started = bool(records.stat(lock.path))
    spent = _take_lock(files, task, lock, node)
    if spent is None:
        return 0

    earlier = _end_of_an_earlier_start(files, job, task)
    files.remove(TaskRecord.GUESS.of(task))
    started = time.time()
    began = time.monotonic()
    if job.tasks > 1 and job.resources.capabilities.is_cluster:
        faults.patiently(partial(files.keep_own_logs, task))
    part = f", shard {task}" if job.tasks > 1 else ""
    if job.cases:
        part = f", case {job.cases.tasks[task]}"
    files.folder.note(files.stage, f"attempt {files.number}{part} started on {node or hostname()}")

    watch = Watch(files, job, lock, on_long_run=_import_the_rest)
    if job.folders.is_shared_run:
        from snaketune.runner.sealing import undo_sealing

        faults.patiently(partial(undo_sealing, files))
    if was_started and job.stock and not job.flows and not job.cases:
        from snaketune.runner.single import note_restart

        faults.patiently(partial(note_restart, files, job))
    # A case runs as a single task would, in a folder and with records of its own.
    own_files, own_job = _open_case(files, job, task, watch) if job.cases else (files, job)
    end = _execute(files, job, task, watch, spent, own_files, own_job)

    seconds = time.monotonic() - began
    ended = started + seconds
    usages = [(watch.meter.finish(), seconds)]
    if earlier:
        usages.append((earlier.usage, earlier.times.seconds))
    end = end._replace(
        times=Times(started, ended, seconds + spent),
        where=Where(hostname(), node, machine.leased_gpus(job.resources.gpus)),
        usage=combined(usages),
    )
    if job.cases and not end.unsure:
        own_files.conclude(own_job, [end], ended)
    _record_end(files, job, task, end, watch, ended)
    if end.unsure or job.travel:
        lock.leave()  # the scheduler may start the task again, on any node
    files.notify_end(job)
    return _EXIT_UNSURE if end.unsure else 0


def _end_of_an_earlier_start(files: AttemptFiles, job: JobRecord, task: int) -> TaskEnd | None:
    """Return how the task stood when it was requeued, or when it paused for a checkpoint."""
    guess = files.read_if_whole(TaskRecord.GUESS.of(task), TaskEnd)
    if guess or not job.travel:
        return guess
    return files.read_if_whole(TaskRecord.PAUSE.of(task), TaskEnd)


def _await_job_record(files: AttemptFiles) -> JobRecord | None:
    """Return the job record once it shows here, or None if the attempt has ended without one."""
    deadline = time.monotonic() + _JOB_RECORD_SECONDS
    while True:
        kinds = files.kinds()
        if "job" in kinds and (job := files.read("job", JobRecord)):
            return job
        if "end" in kinds:
            return None
        if time.monotonic() > deadline:
            raise SnaketuneError(f"{files.path('job')} is not there. Is its file system shared?")
        time.sleep(_WAIT_STEP)


def _take_lock(files: AttemptFiles, task: int, lock: Lock, node: str) -> float | None:
    """Wait for the task's lock, and return the seconds that it ran before any requeue.

    Return None if another runner has ended the task, as when a job is started twice.
    """
    while not _has_ended(files, task):
        earlier = lock.read()
        spent = earlier.seconds if earlier else 0
        if faults.patiently(partial(lock.acquire, spent, node)):
            # The other may have ended the task between that look and this lock.
            return None if _has_ended(files, task) else spent
        time.sleep(_WAIT_STEP)
    return None


def _has_ended(files: AttemptFiles, task: int) -> bool:
    return bool(files.kinds() & {"end", TaskRecord.PART.of(task)})


def _open_case(
    files: AttemptFiles, job: JobRecord, task: int, watch: Watch
) -> tuple[AttemptFiles, JobRecord]:
    """Return the records and the job of this task's case, and send the output to its logs."""
    from snaketune.runner.case import open_case

    own_files, own_job = faults.patiently(partial(open_case, files, job, task))
    faults.patiently(partial(own_files.folder.capture_output, job.stage))
    watch.move_to(own_files.folder, own_job)
    return own_files, own_job


def _record_end(
    files: AttemptFiles, job: JobRecord, task: int, end: TaskEnd, watch: Watch, now: float
) -> None:
    """Write the task's end, and the attempt's too if no other task is left."""
    if end.unsure:
        files.write(TaskRecord.GUESS.of(task), end)
        return
    if job.travel:  # the driver ends the attempt, once it has the files
        files.write(TaskRecord.PART.of(task), end)
        return
    # This comes first, since the driver may end the attempt as soon as each task has its record.
    _seal_if_done(files, job, task, end, watch)
    if job.tasks == 1:
        files.conclude(job, [end], now)
        return
    files.write(TaskRecord.PART.of(task), end)
    every = [TaskRecord.PART.of(index) for index in range(job.tasks)]
    if files.kinds().issuperset(every):
        parts = [files.read_if_whole(kind, TaskEnd) for kind in every]
        if all(parts):
            _seal_if_done(files, job, task, end, watch)  # in case two shards ended at once
            files.conclude(job, list(filter(None, parts)), now)


def _import_the_rest() -> None:
    """Import what the task's end may need, in case snaketune is upgraded before then."""
    try:  # noqa: SIM105  (contextlib is slow to import)
        from snaketune.runner import late_imports  # noqa: F401
    except Exception:
        pass  # each module is imported again where it is needed


def _seal_if_done(
    files: AttemptFiles, job: JobRecord, task: int, end: TaskEnd, watch: Watch
) -> None:
    if job.folders.is_shared_run:
        from snaketune.runner.sealing import seal_if_done

        seal_if_done(files, job, task, end, watch)


def _execute(
    files: AttemptFiles,
    job: JobRecord,
    task: int,
    watch: Watch,
    spent: float,
    own_files: AttemptFiles,
    own_job: JobRecord,
) -> TaskEnd:
    """Run the task between the checks that come before and after it, and return its end."""
    folder = own_files.folder
    if job.resources.gpus > 1 and machine.mig_slices() > 1:
        fix = "a process can use one only. Ask for whole GPUs, or for 'gpus: 1'"
        return TaskEnd("interrupted", REJECTED, f"it was given MIG slices, of which {fix}")
    faults.patiently(partial(os.chdir, os.path.join(folder.path, own_job.cwd)))
    env = _environment(folder, own_job)
    errors_from = folder.log_size(files.stage, "err")
    if refusal := _shared_file_changed(files.folder, job):
        return refusal

    watch.start_clock(spent)
    end = _run_stage(own_files, own_job, task, watch, env)

    if refusal := _shared_file_changed(files.folder, job) or _common_file_changed(files, job):
        return refusal
    if job.folders.shared and "Permission denied" in end.reason:
        end = end._replace(reason=f"{end.reason}. {_SHARED_IS_READ_ONLY}")
    if end.outcome == "failed" or end.failed_flows:
        records.waits_for_space = False
        if verdict := _not_its_own_fault(own_files, end, errors_from):
            return end.judged(verdict)._replace(failed_flows={}, blamed=False, unsure=False)
    return end


def _environment(folder: TrialFolder, job: JobRecord) -> dict[str, str]:
    """Return the command's environment. This process must be in the command's folder by now."""
    cwd = os.getcwd()
    project = os.path.join(folder.real_path, job.folders.home) if job.folders.home else cwd
    env = {
        "OMP_NUM_THREADS": str(job.resources.cpus),
        "PYTHONUNBUFFERED": "1",
        **os.environ,
        "TRIAL_DIR": folder.path,
        "SNAKETUNE_PYTHON": sys.executable,
        "PWD": cwd,
        "SNAKETUNE_PROJECT": os.path.normpath(project),
    }
    if job.hardware.hide_gpus:
        env["CUDA_VISIBLE_DEVICES"] = ""
    return env


def _run_stage(
    files: AttemptFiles, job: JobRecord, task: int, watch: Watch, env: dict[str, str]
) -> TaskEnd:
    """Run the single command or the shard, and leave none of its processes behind."""
    try:
        if job.flows:
            from snaketune.runner.shard import run_shard

            return run_shard(files, job, task, watch, env)
        from snaketune.runner.single import run_single

        return run_single(files, job, watch, env)
    except Stopped as stopped:
        watch.stop_command()
        return stopped.end
    except (OSError, faults.CannotWrite) as error:
        if not faults.is_passing(error):
            raise
        return TaskEnd("interrupted", FILE_SYSTEM, f"the file system failed: {error}")
    finally:
        watch.close()


def _shared_file_changed(folder: TrialFolder, job: JobRecord) -> TaskEnd | None:
    """Return the end of a task whose shared runs are no longer as they were left."""
    if not job.folders.shared:
        return None
    from snaketune.store.seals import why_changed

    reason = faults.patiently(partial(why_changed, folder, job.upstream, job.folders.shared))
    return TaskEnd("interrupted", SHARED_RESULTS, reason) if reason else None


def _common_file_changed(files: AttemptFiles, job: JobRecord) -> TaskEnd | None:
    if not job.cases:
        return None
    from snaketune.runner.case import common_file_changed

    return common_file_changed(files, job)


def _not_its_own_fault(files: AttemptFiles, end: TaskEnd, errors_from: int) -> Verdict | None:
    """Return another verdict for a failure that the disk or the node has caused."""
    if is_full(files.folder):
        return Verdict("interrupted", DISK_FULL, f"the disk is full at {files.folder.path}")
    if end.cause in (TIMEOUT, SILENCE, OUT_OF_MEMORY):
        return None
    try:
        errors = faults.patiently(lambda: files.folder.log_end(files.stage, "err", errors_from))
    except OSError:
        errors = ""
    return diagnose("\n".join([errors, *end.failed_flows.values()]))


def is_full(folder: TrialFolder) -> bool:
    """Return whether the disk is full. It tries to write, since a quota shows in no other way."""
    probe = f"{folder.records}/.probe-{os.urandom(4).hex()}"
    try:
        with open(probe, "wb") as file:
            file.write(os.urandom(_PROBE_BYTES))
        return False
    except OSError as error:
        return faults.is_disk_full(error)
    finally:
        records.remove(probe)
