"""One task on a node that shares no files with the driver, from its parcels to the one back.

The task itself is an ordinary runner in a child process, at work in a copy of the trial's folder.
"""

import os
import re
import select
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from tarfile import TarError

from snaketune import faults
from snaketune.errors import SnaketuneError
from snaketune.model.ends import TaskEnd
from snaketune.model.record_kinds import TaskRecord
from snaketune.model.records import DISK_FULL, EXIT_UNRECORDED, SHARED_RESULTS, JobRecord
from snaketune.model.travel import EXIT_CHECKPOINT, EXIT_NO_SPACE, ROOT_MARK, JobFiles
from snaketune.runner import task as runner
from snaketune.runner.live_view import LiveView
from snaketune.runner.node_copy import NodeCopy

_PATIENCE = 5.0
"""A node's own disk does not come back as a file server does, nor gain space."""
_SHORTEST_LIMIT = 0.01
_FIRST_LOOK = 0.5
"""A task that ends sooner costs no look at its files."""


def main(token: str, trial: str, stage: str, attempt: str) -> int:
    """Run the task in the current folder. `trial` is its folder's real path on the driver."""
    faults.PATIENCE = _PATIENCE
    task = int(os.environ["SNAKETUNE_TASK"])
    names = JobFiles(token, str(task))
    try:
        return _Visit(NodeCopy(os.getcwd(), names, trial, stage, int(attempt)), task).run()
    except (OSError, SnaketuneError, TarError) as error:
        if faults.is_disk_full(error):
            return EXIT_NO_SPACE
        print(f"snaketune: {error}", file=sys.stderr)
        return 1


class _Visit:
    def __init__(self, copy: NodeCopy, task: int) -> None:
        self._copy = copy
        self._files = copy.files
        self._task = task
        self._runner = 0
        self._is_evicted = False

    def run(self) -> int:
        """Return the job's exit code."""
        signal.signal(signal.SIGTERM, self._on_terminate)
        job = self._copy.unpack()
        os.environ.update(dict.fromkeys(("TMPDIR", "TMP", "TEMP"), self._copy.temporary))
        view = LiveView(self._files, job, self._task, self._copy.journal)
        self._copy.restore_checkpoint()
        spent = self._spent()
        until_checkpoint = _until_the_next_checkpoint(job, spent)
        if job.allowance.continues and job.allowance.limit:  # a runner would count from its start
            left = max(job.allowance.limit - spent, _SHORTEST_LIMIT)
            job = job._replace(allowance=job.allowance._replace(limit=left))
        self._files.write("job", until_checkpoint or job)
        if self._is_evicted:
            return EXIT_CHECKPOINT  # nothing has changed since the last one

        code = self._run_task(until_checkpoint or job, view)
        view.close()
        part = TaskRecord.PART.of(self._task)
        end = self._files.read_if_whole(part, TaskEnd)
        if (end and end.cause == DISK_FULL) or (code == EXIT_UNRECORDED and self._is_full()):
            return EXIT_NO_SPACE
        pauses = bool(end and _asks_for_a_checkpoint(end, is_due=bool(until_checkpoint)))
        if end and pauses:  # the next start goes on from its usage and its failed flows
            self._files.write(TaskRecord.PAUSE.of(self._task), self._as_the_driver_knows(end))
        if pauses or (self._is_evicted and not end):
            self._files.remove(part)
            self._copy.pack(is_last=False)
            return EXIT_CHECKPOINT
        if end:
            self._files.write(part, self._as_the_driver_knows(end))
        self._copy.pack(is_last=True)
        return code

    def _spent(self) -> float:
        """Return how long the task ran before its last checkpoint."""
        earlier = self._files.lock(self._task).read()
        return earlier.seconds if earlier else 0

    def _is_full(self) -> bool:
        return runner.is_full(self._files.folder)

    def _run_task(self, job: JobRecord, view: LiveView) -> int:
        """Run the runner to its end, and keep the journal meanwhile. Return its exit code."""
        has_ended, held_by_the_runner = os.pipe()
        with _signal_held(signal.SIGTERM):
            self._runner = os.fork()
            if not self._runner:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if not self._runner:
            self._be_the_runner(job)
        os.close(held_by_the_runner)
        if self._is_evicted:  # the signal may have come before there was a runner to pass it to
            os.kill(self._runner, signal.SIGTERM)
        pause = _FIRST_LOOK
        while not select.select([has_ended], [], [], pause)[0]:
            pause = view.update()
        with _signal_held(signal.SIGTERM):
            code = os.waitstatus_to_exitcode(os.waitpid(self._runner, 0)[1])
            self._runner = 0
        if code < 0:
            self._files.remove(TaskRecord.START.of(self._task))  # or the next node would wait
        return code if code >= 0 else 128 - code

    def _be_the_runner(self, job: JobRecord) -> None:
        files = self._files
        code = EXIT_UNRECORDED
        try:
            if job.tasks == 1:  # the others open logs of their own
                files.folder.capture_output(files.stage)
            code = runner.main(files.folder.path, files.stage, str(files.number))
        finally:
            os._exit(code)

    def _as_the_driver_knows(self, end: TaskEnd) -> TaskEnd:
        """Return the end with the driver's paths in it, or refuse a change to a shared file."""
        if changed := self._copy.changed_shared_file():
            fix = "Have later stages save under another name"
            reason = f"it changed the shared {changed}, and that does not come back. {fix}."
            end = end._replace(outcome="interrupted", cause=SHARED_RESULTS, reason=reason)
        root = self._copy.root
        # By the mark, the driver tells such a path from one that the script itself has named.
        failed = {name: why.replace(root, ROOT_MARK) for name, why in end.failed_flows.items()}
        return end._replace(reason=end.reason.replace(root, ""), failed_flows=failed)

    def _on_terminate(self, number: int, _: object) -> None:
        """Pass the signal on, since HTCondor sends it to the job's first process alone."""
        self._is_evicted = True
        if self._runner:
            os.kill(self._runner, number)


@contextmanager
def _signal_held(number: int) -> Iterator[None]:
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])


def _until_the_next_checkpoint(job: JobRecord, spent: float) -> JobRecord | None:
    """Return the job with `checkpoint_interval` as its walltime, if that comes before its limit."""
    interval = job.resources.checkpoint_interval
    limit = job.allowance.limit
    if not interval or not limit or limit - spent <= interval:
        return None
    return job._replace(allowance=job.allowance._replace(limit=interval, continues=True))


def _asks_for_a_checkpoint(end: TaskEnd, is_due: bool) -> bool:
    if end.outcome == "continued":
        return is_due
    return end.cause == "exit code" and bool(
        re.match(rf"exit code {EXIT_CHECKPOINT}\b", end.reason)
    )
