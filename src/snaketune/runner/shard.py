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
    TIMEOUT,
    JobRecord,
    Todo,
)
from snaketune.policy.endings import by_exit_code
from snaketune.runner.shard_flows import REPLIES, FlowFiles, PackedFlows
from snaketune.runner.watch import Stopped, Watch
from snaketune.store.folder import AttemptFiles

_QUICK_SECONDS = 0.005
_REPORT_SECONDS = 1.0


def run_shard(
    files: AttemptFiles, job: JobRecord, task: int, watch: Watch, env: Mapping[str, str]
) -> TaskEnd:
    watch.wait_for(lambda: TaskRecord.TODO.of(task) in files.kinds())
    todo = files.read_if_whole(TaskRecord.TODO.of(task), Todo)
    if todo is None:
        return TaskEnd("interrupted", LOST, f"{files.path(TaskRecord.TODO.of(task))} is damaged")
    try:
        if todo.lines:
            flows: FlowFiles | PackedFlows = PackedFlows(files.folder, job, todo.lines)
        else:
            flows = FlowFiles(files.folder, job, todo.flows)
        return _Shard(files, task, flows, watch).run(job.script, env)
    except OSError as error:
        if not (is_disk_full(error) or is_passing(error)):
            raise
        cause = DISK_FULL if is_disk_full(error) else FILE_SYSTEM
        return TaskEnd("interrupted", cause, f"cannot keep results in {files.folder.path}: {error}")


class _Shard:
    def __init__(
        self, files: AttemptFiles, task: int, flows: FlowFiles | PackedFlows, watch: Watch
    ) -> None:
        self._files = files
        self._task = task
        self._flows = flows
        self._watch = watch
        self._place = 0
        self._succeeded = flows.finished
        self._failed: dict[str, str] = {}
        self._ready = False
        self._in_order = True
        self._replies = -1
        self._pipe: tuple[int, ...] = ()
        self._unread = b""
        self._next_report = time.monotonic() + _REPORT_SECONDS
        self._to_report: dict[str, str] = {}
        self._reported = 0

    @property
    def _has_more(self) -> bool:
        return self._place < len(self._flows.left)

    def run(self, script: str, env: Mapping[str, str]) -> TaskEnd:
        try:
            result = self._run_workers(script, env)
        except Stopped as stopped:
            self._take_replies()
            self._watch.stop_command()
            self._take_replies(stopped=True)  # quick flows finish while it is being stopped
            result = stopped.end
            self._in_order = False
            if result.outcome == "interrupted":
                self._failed.clear()  # the signal may have been what failed them
            if result.cause in (TIMEOUT, SILENCE) and self._ready and self._has_more:
                self._fail(result.reason)
                result = result._replace(blamed=True)
        self._watch.close()
        if not result.unsure:  # the file may be another run's by now
            self._flows.close(self._in_order)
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
                    self._watch.judge(code)
                break
            self._in_order = False
            result = self._watch.judge(code)
            if result.outcome == "done":
                result = by_exit_code(code)
            if not self._ready:
                said = self._files.folder.tail(self._files.stage, 1)[-200:]
                result = result._replace(reason=f"{result.reason} before any flow: {said}")
            if not self._ready or result.unsure or result.cause == OUT_OF_MEMORY:
                return result
            self._fail(result.reason)  # it took the worker down with it
        return TaskEnd("done")

    def _start_worker(self, script: str, env: Mapping[str, str]) -> None:
        self._watch.close()
        self._watch.check()
        given = self._flows.open(self._place)
        # Our copy of the writing end stays open, so the pipe never reads as ended.
        for descriptor in self._pipe:
            os.close(descriptor)
        self._pipe = self._replies, writer = os.pipe()
        os.set_blocking(self._replies, False)
        self._ready = False
        self._in_order = True
        self._unread = b""
        above = {
            theirs: fcntl.fcntl(ours, fcntl.F_DUPFD_CLOEXEC, 30)
            for theirs, ours in {**given, REPLIES: writer}.items()
        }
        self._watch.start(script, env, above)
        for descriptor in (*given.values(), *above.values()):
            os.close(descriptor)

    def _follow_worker(self) -> int:
        while True:
            began = time.monotonic()
            if (code := self._watch.wait(self._replies)) is not None:
                return code
            self._watch.check()
            place = self._place
            self._take_replies()
            if self._flows.in_step and self._place > place:
                self._flows.ask(self._place)
            if (now := time.monotonic()) >= self._next_report:
                self._report()
            if self._has_more and not self._flows.in_step and now - began < _QUICK_SECONDS:
                time.sleep(2 * _QUICK_SECONDS)  # one wake-up then serves several flows

    def _report(self) -> None:
        """For a race. Failures go out a turn late, since a scheduler's signal may be the cause."""
        self._flows.flush()
        if len(self._to_report) > self._reported:
            self._files.write(
                TaskRecord.FAILED.of(self._task), TaskEnd("failed", failed_flows=self._to_report)
            )
        self._reported, self._to_report = len(self._to_report), dict(self._failed)
        self._next_report = time.monotonic() + _REPORT_SECONDS

    def _take_replies(self, stopped: bool = False) -> None:
        try:
            data = os.read(self._replies, 65536) if self._replies >= 0 else b""
        except BlockingIOError:
            return
        *lines, self._unread = (self._unread + data).split(b"\n")
        if lines:
            self._watch.made_progress()
        for line in lines:
            if not self._ready:
                self._ready = True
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
        if reason := self._flows.keep(self._place):
            return self._fail(reason)
        self._place += 1
        self._succeeded += 1

    def _fail(self, reason: str) -> None:
        name = str(self._flows.left[self._place])
        self._failed[name] = reason
        self._files.folder.note(self._files.stage, f"flow {name} failed: {reason}")
        self._flows.discard(self._place)
        self._place += 1
