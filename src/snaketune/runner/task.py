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
from snaketune.policy.symptoms import diagnose
from snaketune.processes import hostname
from snaketune.runner import machine
from snaketune.runner.watch import Stopped, Watch
from snaketune.store import records
from snaketune.store.folder import AttemptFiles, TrialFolder

_EXIT_UNSURE = 75
_JOB_RECORD_SECONDS = 120
_SHARED_IS_READ_ONLY = (
    "A shared stage's files and large folders are read-only: save under a new name, beside them"
)


def main(trial_dir: str, stage: str, attempt: str) -> int:
    """Exits with 0 whenever the end is on record, whatever became of the user's command."""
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
    deadline = time.monotonic() + _JOB_RECORD_SECONDS
    while "job" not in (kinds := files.kinds()) or not (job := files.read("job", JobRecord)):
        if "end" in kinds:
            return 0
        if time.monotonic() > deadline:
            raise SnaketuneError(f"{files.path('job')} is not there. Is its file system shared?")
        time.sleep(0.5)
    lock = files.lock(task)
    where = node_of(job.resources.backend).name()
    while True:
        if files.kinds() & {"end", TaskRecord.PART.of(task)}:
            return 0
        earlier = lock.read()  # from before a requeue
        spent = earlier.seconds if earlier else 0
        if faults.patiently(partial(lock.acquire, spent, where)):
            break
        time.sleep(0.5)
    if files.kinds() & {"end", TaskRecord.PART.of(task)}:
        return 0
    files.remove(TaskRecord.GUESS.of(task))
    started = time.time()
    began = time.monotonic()
    if job.tasks > 1 and job.resources.capabilities.is_cluster:
        faults.patiently(partial(files.keep_own_logs, task))
    shard = f", shard {task}" if job.tasks > 1 else ""
    files.folder.note(
        files.stage, f"attempt {files.number}{shard} started on {where or hostname()}"
    )
    watch = Watch(files, job, lock, on_long_run=_import_the_rest)
    if job.folders.is_shared_run:
        from snaketune.runner.sealing import undo_sealing

        faults.patiently(partial(undo_sealing, files))
    part = _execute(files, job, task, watch, spent)
    seconds = time.monotonic() - began
    ended = started + seconds
    part = part._replace(
        times=Times(started, ended, seconds + spent),
        where=Where(hostname(), where, machine.leased_gpus(job.resources.gpus)),
    )
    # Before the last part is written, since the driver may end the attempt as soon as it is.
    _seal_if_done(files, job, task, part, watch)
    if part.unsure:
        files.write(TaskRecord.GUESS.of(task), part)
    elif job.tasks == 1:
        files.conclude(job, [part], ended)
    else:
        files.write(TaskRecord.PART.of(task), part)
        every = [TaskRecord.PART.of(index) for index in range(job.tasks)]
        if files.kinds().issuperset(every):
            parts = [files.read_if_whole(kind, TaskEnd) for kind in every]
            if all(parts):
                _seal_if_done(files, job, task, part, watch)  # if two shards ended at once
                files.conclude(job, list(filter(None, parts)), ended)
    files.notify_end(job)
    return _EXIT_UNSURE if part.unsure else 0


def _import_the_rest() -> None:
    """Import what the task's end may need, in case snaketune is upgraded before then."""
    try:  # noqa: SIM105  (contextlib is slow to import)
        from snaketune.runner import late_imports  # noqa: F401
    except Exception:
        pass  # each module is imported again where it is needed


def _seal_if_done(
    files: AttemptFiles, job: JobRecord, task: int, end: TaskEnd, watch: Watch
) -> None:
    if job.folders.is_shared_run and not end.unsure:
        from snaketune.runner.sealing import seal_if_done

        seal_if_done(files, job, task, end, watch)


def _execute(files: AttemptFiles, job: JobRecord, task: int, watch: Watch, spent: float) -> TaskEnd:
    env = {
        "OMP_NUM_THREADS": str(job.resources.cpus),
        "PYTHONUNBUFFERED": "1",
        **os.environ,
        "TRIAL_DIR": files.folder.path,
        "SNAKETUNE_PYTHON": sys.executable,
    }
    if job.hardware.hide_gpus:
        env["CUDA_VISIBLE_DEVICES"] = ""
    if job.resources.gpus > 1 and machine.mig_slices() > 1:
        fix = "a process can use one only. Ask for whole GPUs, or for 'gpus: 1'"
        return TaskEnd("interrupted", REJECTED, f"it was given MIG slices, of which {fix}")
    faults.patiently(partial(os.chdir, os.path.join(files.folder.path, job.cwd)))
    env["PWD"] = os.getcwd()
    home = (
        os.path.join(files.folder.real_path, job.folders.home) if job.folders.home else env["PWD"]
    )
    env["SNAKETUNE_PROJECT"] = os.path.normpath(home)
    errors_from = files.folder.log_size(files.stage, "err")
    if refusal := _shared_file_changed(files.folder, job):
        return refusal
    watch.start_clock(spent)
    try:
        if job.flows:
            from snaketune.runner.shard import run_shard

            part = run_shard(files, job, task, watch, env)
        else:
            from snaketune.runner.single import run_single

            part = run_single(files, job, watch, env)
    except Stopped as stopped:
        watch.stop_command()
        part = stopped.end
    except (OSError, faults.CannotWrite) as error:
        if not faults.is_passing(error):
            raise
        part = TaskEnd("interrupted", FILE_SYSTEM, f"the file system failed: {error}")
    finally:
        watch.close()
    if refusal := _shared_file_changed(files.folder, job):
        return refusal
    if job.folders.shared and "Permission denied" in part.reason:
        part = part._replace(reason=f"{part.reason}. {_SHARED_IS_READ_ONLY}")
    if part.outcome == "failed" or part.failed_flows:
        records.waits_for_space = False
        if verdict := _not_its_own_fault(files, part, errors_from):
            return part.judged(verdict)._replace(failed_flows={}, blamed=False, unsure=False)
    return part


def _shared_file_changed(folder: TrialFolder, job: JobRecord) -> TaskEnd | None:
    """Return the end of a task whose shared runs are no longer as they were left."""
    if not job.folders.shared:
        return None
    from snaketune.store.seals import why_changed

    reason = faults.patiently(partial(why_changed, folder, job.upstream, job.folders.shared))
    return TaskEnd("interrupted", SHARED_RESULTS, reason) if reason else None


def _not_its_own_fault(files: AttemptFiles, part: TaskEnd, errors_from: int) -> Verdict | None:
    if _is_full(files.folder):
        return Verdict("interrupted", DISK_FULL, f"the disk is full at {files.folder.path}")
    if part.cause in (TIMEOUT, SILENCE, OUT_OF_MEMORY):
        return None
    try:
        errors = faults.patiently(lambda: files.folder.log_end(files.stage, "err", errors_from))
    except OSError:
        errors = ""
    return diagnose("\n".join([errors, *part.failed_flows.values()]))


def _is_full(folder: TrialFolder) -> bool:
    """Then the failure says nothing of the trial's parameters. A quota shows only on writing."""
    probe = f"{folder.records}/.probe-{os.urandom(4).hex()}"
    try:
        with open(probe, "wb") as file:
            file.write(os.urandom(65536))
        return False
    except OSError as error:
        return faults.is_disk_full(error)
    finally:
        records.remove(probe)
