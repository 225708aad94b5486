"""Runs one shard's flows through one long-lived worker, so that `setup` and imports happen once.

The worker reads three NUL-ended fields for each flow on descriptor 7. On descriptor 8 it writes
a line when it is ready, then a line for each flow: 0, an exit code, or an error's text. A line
that starts with ! holds the number of an error that is the file system's, not the flow's.
"""

import fcntl
import os
import time
from collections.abc import Mapping

from snaketune.faults import is_disk_full, is_passing
from snaketune.model.ends import TaskEnd
from snaketune.model.record_kinds import TaskRecord
from snaketune.model.records import (
    DISK_FULL,
    FILE_SYSTEM,
    LOST,
    OUT_OF_MEMORY,
    SILENCE,
    SUPERSEDED,
    TIMEOUT,
    JobRecord,
    Todo,
)
from snaketune.policy.endings import by_exit_code
from snaketune.runner.shard_flows import REPLIES, FlowFiles, PackedFlows
from snaketune.runner.watch import Stopped, Watch
from snaketune.store.folder import AttemptFiles

_QUICK_SECONDS = 0.005
"""Replies that come faster than this are read in batches."""
_REPORT_SECONDS = 1.0
_LOWEST_SPARE_DESCRIPTOR = 30
"""It is above all of the worker's, so that setting up one of those overwrites no other."""


def run_shard(
    files: AttemptFiles, job: JobRecord, task: int, watch: Watch, env: Mapping[str, str]
) -> TaskEnd:
    """Run the flows on this task's list, and return its end with those that failed."""
    watch.wait_for(lambda: TaskRecord.TODO.of(task) in files.kinds())
    todo = files.read_if_whole(TaskRecord.TODO.of(task), Todo)
    if todo is None:
        return TaskEnd("interrupted", LOST, f"{files.path(TaskRecord.TODO.of(task))} is damaged")
    paused = files.read_if_whole(TaskRecord.PAUSE.of(task), TaskEnd)
    failed = paused.failed_flows if paused else {}
    try:
        if todo.lines:
            flows: FlowFiles | PackedFlows = PackedFlows(files.folder, job, todo.lines, failed)
        else:
            flows = FlowFiles(files.folder, job, todo.flows, failed)
        return _Shard(files, task, flows, watch, failed).run(job.script, env)
    except OSError as error:
        if not (is_disk_full(error) or is_passing(error)):
            raise
        cause = DISK_FULL if is_disk_full(error) else FILE_SYSTEM
        return TaskEnd("interrupted", cause, f"cannot keep results in {files.folder.path}: {error}")


class _Shard:
    """Follows a worker through the flows, and starts another after a flow that kills it."""

    def __init__(
        self,
        files: AttemptFiles,
        task: int,
        flows: FlowFiles | PackedFlows,
        watch: Watch,
        failed_before: Mapping[str, str],
    ) -> None:
        self._files = files
        self._task = task
        self._flows = flows
        self._watch = watch
        self._current = 0
        """The index in `flows.left` of the flow that the next reply is about."""
        self._succeeded = flows.finished
        self._failed_before = failed_before
        self._failed = dict(failed_before)
        self._is_worker_ready = False
        self._worker_ended_cleanly = True
        self._has_left_at_the_warning = False
        self._replies = -1
        self._pipe: tuple[int, ...] = ()
        self._unread = b""
        self._next_report = time.monotonic() + _REPORT_SECONDS
        self._failures_to_report: dict[str, str] = {}
        self._failures_reported = 0

    @property
    def _has_more(self) -> bool:
        return self._current < len(self._flows.left)

    def run(self, script: str, env: Mapping[str, str]) -> TaskEnd:
        try:
            result = self._run_workers(script, env)
        except Stopped as stopped:
            if not (self._flows.is_function and self._watch.was_signalled_too):
                self._take_replies()
            elif stopped.end.cause != SUPERSEDED:
                # It may have returned early, and may go on until the scheduler kills us both.
                self._flows.cut_off(self._current)
            self._watch.stop_command()
            # Quick commands finish while it is being stopped. A function may have returned early.
            if not self._flows.is_function:
                self._take_replies(stopped=True)
            result = stopped.end
            self._worker_ended_cleanly = False
            if result.outcome == "interrupted":
                # The signal may have been what failed the others.
                self._failed = dict(self._failed_before)
            if result.cause in (TIMEOUT, SILENCE) and self._is_worker_ready and self._has_more:
                self._blame(result.reason)
                result = result._replace(blamed=True)
            if result.cause != SUPERSEDED:  # or else the results may be another run's
                self._flows.discard_from(self._current)
        self._watch.close()
        if not result.unsure:  # the file may be another run's by now
            self._flows.close(self._worker_ended_cleanly)
        return result._replace(succeeded=self._succeeded, failed_flows=self._failed)

    def _run_workers(self, script: str, env: Mapping[str, str]) -> TaskEnd:
        arrived = self._watch.wait_for(self._flows.have_arrived)
        if not arrived and isinstance(self._flows, PackedFlows):
            return TaskEnd("interrupted", LOST, "the file of inputs is gone, or has changed")
        while self._has_more:
            self._start_worker(script, env)
            code = self._follow_worker()
            if not self._has_more:
                if self._failed:
                    self._watch.command_ended()
                    self._watch.judge(code)  # it raises Stopped if a signal is what failed them
                break

            # The worker has died with flows left.
            self._worker_ended_cleanly = False
            result = self._watch.judge(code)
            if result.outcome == "done":
                result = by_exit_code(code)
            if not self._is_worker_ready:
                said = self._files.folder.tail(self._files.stage, 1)[-200:]
                result = result._replace(reason=f"{result.reason} before any flow: {said}")
            if not self._is_worker_ready or result.unsure or result.cause == OUT_OF_MEMORY:
                return result
            self._fail(result.reason)  # it took the worker down with it
            self._stop_if_a_flow_has_left()
        return TaskEnd("done")

    def _start_worker(self, script: str, env: Mapping[str, str]) -> None:
        self._watch.close()
        self._watch.check()
        given = self._flows.open(self._current)
        # Our copy of the writing end stays open, so the pipe never reads as ended.
        for descriptor in self._pipe:
            os.close(descriptor)
        self._replies, writer = os.pipe()
        self._pipe = (self._replies, writer)
        os.set_blocking(self._replies, False)
        self._is_worker_ready = False
        self._worker_ended_cleanly = True
        self._unread = b""
        copies = {
            theirs: fcntl.fcntl(ours, fcntl.F_DUPFD_CLOEXEC, _LOWEST_SPARE_DESCRIPTOR)
            for theirs, ours in {**given, REPLIES: writer}.items()
        }
        self._watch.start(script, env, copies)
        for descriptor in (*given.values(), *copies.values()):
            os.close(descriptor)

    def _follow_worker(self) -> int:
        """Take the worker's replies until it exits, and return its exit code."""
        while True:
            began = time.monotonic()
            code = self._watch.wait(self._replies)
            if code is not None:
                return code
            self._watch.check()
            before = self._current
            self._read_replies()
            if self._flows.is_function:  # it may have answered a SIGTERM with what it had
                self._watch.rule_out_a_signal()
            self._act_on_replies()
            self._stop_if_a_flow_has_left()
            if self._flows.one_at_a_time and self._current > before:
                self._flows.ask(self._current)
            now = time.monotonic()
            if now >= self._next_report:
                self._report()
            if self._has_more and not self._flows.one_at_a_time and now - began < _QUICK_SECONDS:
                time.sleep(2 * _QUICK_SECONDS)  # one wake-up then serves several flows

    def _report(self) -> None:
        """Let the driver see the results and the failures so far, as a race needs.

        Failures go out a turn late, since a scheduler's signal may be their cause.
        """
        self._flows.flush()
        if len(self._failures_to_report) > self._failures_reported:
            self._files.write(
                TaskRecord.FAILED.of(self._task),
                TaskEnd("failed", failed_flows=self._failures_to_report),
            )
        self._failures_reported = len(self._failures_to_report)
        self._failures_to_report = dict(self._failed)
        self._next_report = time.monotonic() + _REPORT_SECONDS

    def _take_replies(self, stopped: bool = False) -> None:
        self._read_replies()
        self._act_on_replies(stopped)

    def _read_replies(self) -> None:
        try:  # noqa: SIM105  (contextlib is slow to import)
            self._unread += os.read(self._replies, 65536) if self._replies >= 0 else b""
        except BlockingIOError:
            pass

    def _act_on_replies(self, stopped: bool = False) -> None:
        """Keep or fail a flow for each reply. After it is `stopped`, no failure counts."""
        *lines, self._unread = self._unread.split(b"\n")
        if lines:
            self._watch.made_progress()
        for line in lines:
            if self._has_left_at_the_warning:
                return
            if not self._is_worker_ready:
                self._is_worker_ready = True
            elif line == b"0":
                self._keep()
            elif stopped:
                return
            elif line[:1] == b"!":
                raise OSError(int(line[1:]), os.strerror(int(line[1:])))
            elif line.isdigit():
                self._fail(by_exit_code(int(line)).reason)
            else:
                self._fail(line.decode(errors="replace"))

    def _keep(self) -> None:
        if self._watch.warned and self._may_have_left_early():
            self._has_left_at_the_warning = True
            return
        if reason := self._flows.keep(self._current):
            self._fail(reason)
            return
        self._current += 1
        self._succeeded += 1

    def _may_have_left_early(self) -> bool:
        """A command shows that it has finished by its output, but a function always returns one."""
        return self._flows.is_function or not self._flows.has_output(self._current)

    def _fail(self, reason: str) -> None:
        if self._watch.warned:  # scripts answer the warning by saving and leaving
            self._has_left_at_the_warning = True
        else:
            self._blame(reason)

    def _stop_if_a_flow_has_left(self) -> None:
        if self._has_left_at_the_warning:
            name = self._flows.left[self._current]
            event = f"flow {name} does not count, since the warning may have cut it short"
            self._files.folder.note(self._files.stage, event)
            raise Stopped(self._watch.end_at_deadline)

    def _blame(self, reason: str) -> None:
        name = str(self._flows.left[self._current])
        self._failed[name] = reason
        self._files.folder.note(self._files.stage, f"flow {name} failed: {reason}")
        self._flows.discard(self._current)
        self._current += 1
