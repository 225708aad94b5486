"""One task of one attempt, from its lock to its record."""

import os
import sys
import time

from snaketune.errors import SnaketuneError
from snaketune.model.records import DISK_FULL, EXIT_UNRECORDED, End, JobRecord
from snaketune.processes import hostname
from snaketune.runner.watch import Stopped, Watch
from snaketune.store import records
from snaketune.store.folder import AttemptFiles, TrialFolder

_EXIT_UNSURE = 75
_JOB_RECORD_SECONDS = 120


def main(trial_dir: str, stage: str, attempt: str) -> int:
    """Exits with 0 whenever the end is on record, whatever became of the user's command."""
    files = TrialFolder(trial_dir).attempt(stage, int(attempt))
    try:
        return _run(files, int(os.environ.get("SNAKETUNE_TASK", "0")))
    except (SnaketuneError, OSError) as error:
        message = str(error)
    except Exception:  # our fault, not the trial's
        import traceback

        message = traceback.format_exc()
    try:  # noqa: SIM105  (on a full disk, this fails too)
        os.write(2, os.fsencode(f"snaketune: {message}\n"))
    except OSError:
        pass
    return EXIT_UNRECORDED


def _run(files: AttemptFiles, task: int) -> int:
    deadline = time.monotonic() + _JOB_RECORD_SECONDS
    while "job" not in files.kinds() or not (job := files.read("job", JobRecord)):
        if time.monotonic() > deadline:
            raise SnaketuneError(f"{files.path('job')} is not there. Is its file system shared?")
        time.sleep(0.5)
    lock = files.lock(task)
    while True:
        if files.kinds() & {"end", f"part-{task}"}:
            return 0
        earlier = lock.read()  # from before a requeue
        spent = earlier.seconds if earlier else 0
        if lock.acquire(spent=spent):
            break
        time.sleep(0.5)
    if files.kinds() & {"end", f"part-{task}"}:
        return 0
    files.remove(f"guess-{task}")
    started = time.time()
    shard = f", shard {task}" if job.tasks > 1 else ""
    files.folder.note(files.stage, f"attempt {files.number}{shard} started on {hostname()}")
    part = _execute(files, job, task, Watch(files, job, lock), spent)
    ended = time.time()
    seconds = ended - started + spent
    part = part._replace(started=started, ended=ended, seconds=seconds, host=hostname())
    if part.unsure:
        files.write(f"guess-{task}", part)
    elif job.tasks == 1:
        files.conclude(job, [part], ended)
    else:
        files.write(f"part-{task}", part)
        kinds = [f"part-{index}" for index in range(job.tasks)]
        if files.kinds().issuperset(kinds):
            parts = [files.read_if_whole(kind, End) for kind in kinds]
            if all(parts):
                files.conclude(job, list(filter(None, parts)), ended)
    files.ring(job)
    return _EXIT_UNSURE if part.unsure else 0


def _execute(files: AttemptFiles, job: JobRecord, task: int, watch: Watch, spent: float) -> End:
    env = {
        "OMP_NUM_THREADS": str(job.resources.cpus),
        "PYTHONUNBUFFERED": "1",
        **os.environ,
        "TRIAL_DIR": files.folder.path,
        "SNAKETUNE_PYTHON": sys.executable,
    }
    if job.hide_gpus:
        env["CUDA_VISIBLE_DEVICES"] = ""
    os.chdir(os.path.join(files.folder.path, job.cwd))
    env["PWD"] = os.getcwd()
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
    finally:
        watch.close()
    if (part.outcome == "failed" or part.failed_flows) and _is_full(files.folder):
        return End("interrupted", DISK_FULL, f"the disk is full at {files.folder.path}")
    return part


def _is_full(folder: TrialFolder) -> bool:
    """Then the failure says nothing of the trial's parameters. A quota shows only on writing."""
    probe = f"{folder.records}/.probe-{os.urandom(4).hex()}"
    try:
        with open(probe, "wb") as file:
            file.write(os.urandom(65536))
        return False
    except OSError as error:
        return records.is_disk_full(error)
    finally:
        if os.path.exists(probe):
            os.unlink(probe)
