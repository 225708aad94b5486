"""Makes a finished shared run read-only on its node, so that the driver's tick need not.

Two empty files among the attempt's records say how far that has got. Unless the second is there,
the driver seals the run itself when a trial first uses it.
"""

from contextlib import suppress

from snaketune.errors import SnaketuneError
from snaketune.model.ends import TaskEnd
from snaketune.model.record_kinds import TaskRecord
from snaketune.model.records import JobRecord
from snaketune.policy import endings
from snaketune.runner.watch import Stopped, Watch
from snaketune.store import links, records
from snaketune.store.folder import AttemptFiles
from snaketune.store.links import SEALING_BEGUN, SEALING_DONE


def seal_if_done(
    files: AttemptFiles, job: JobRecord, task: int, end: TaskEnd, watch: Watch
) -> None:
    """Seal the run, if this task is the last to end and the attempt is done with it.

    It gives up on an error or a signal, since the end record matters more.
    """
    with suppress(OSError, SnaketuneError, Stopped):
        if not _completes_the_run(files, job, task, end) or records.stat(files.kept(SEALING_DONE)):
            return
        watch.command_ended()
        records.write_file(files.kept(SEALING_BEGUN), b"")
        links.seal(files.folder.path, files.stage, between=watch.check)
        records.write_file(files.kept(SEALING_DONE), b"", sync=False)


def undo_sealing(files: AttemptFiles) -> None:
    """Make the run's files writable again, in case a runner was killed after it began to seal."""
    folder = files.folder
    names = [name for name in records.listing(folder.records) if name.startswith(f"{files.stage}.")]
    begun = [name for name in names if name.endswith(SEALING_BEGUN)]
    if not begun:
        return
    for name in names:
        if name.endswith(SEALING_DONE):
            records.remove(f"{folder.records}/{name}")
    links.unseal(folder.path, files.stage)
    # These go last, so that no other shard starts on files that are still read-only.
    for name in begun:
        records.remove(f"{folder.records}/{name}")


def _completes_the_run(files: AttemptFiles, job: JobRecord, task: int, end: TaskEnd) -> bool:
    others = [TaskRecord.PART.of(other) for other in range(job.tasks) if other != task]
    if others and not files.kinds().issuperset(others):
        return False
    ends = [end, *(files.read_if_whole(kind, TaskEnd) for kind in others)]
    readable = [end for end in ends if end]
    return len(readable) == job.tasks and endings.of_attempt(job, readable, 0).outcome == "done"
