"""Runs one shard's flows through one long-lived worker, so that `setup` and imports happen once.

The worker reads three NUL-ended fields for each flow on descriptor 7. On descriptor 8 it writes
a line when it is ready, then a line for each flow: 0, an exit code, or an error's text.
"""

import fcntl
import os
import time
from collections import deque
from collections.abc import Mapping

from snaketune.model.records import LOST, OUT_OF_MEMORY, TIMEOUT, End, JobRecord, Todo
from snaketune.policy.endings import by_exit_code
from snaketune.runner.watch import Stopped, Watch
from snaketune.store import records
from snaketune.store.folder import AttemptFiles, TrialFolder

_QUICK_SECONDS = 0.005


def run_shard(
    files: AttemptFiles, job: JobRecord, task: int, watch: Watch, env: Mapping[str, str]
) -> End:
    watch.wait_for(lambda: f"todo-{task}" in files.kinds())
    todo = files.read_if_whole(f"todo-{task}", Todo)
    if todo is None:
        return End("interrupted", LOST, f"{files.path(f'todo-{task}')} is damaged")
    shard = _Shard(files.folder, job, todo.flows, watch)
    try:
        result = shard.run(env)
    except Stopped as stopped:
        shard.take_replies()
        watch.stop_command()
        shard.take_replies(until_failure=True)  # quick flows finish while it is being stopped
        result = stopped.end
        if result.outcome == "interrupted":
            shard.failed.clear()  # the signal may have been what failed them
        if result.cause == TIMEOUT and shard.ready and shard.left:
            shard.fail(result.reason)
            result = result._replace(blamed=True)
    return result._replace(succeeded=shard.succeeded, failed_flows=shard.failed)


class _Shard:
    def __init__(
        self, folder: TrialFolder, job: JobRecord, flows: Mapping[str, str], watch: Watch
    ) -> None:
        self._folder, self._job, self._watch = folder, job, watch
        self._scripts = flows
        assert job.flows
        self._form, self._takes_output = job.flows.form, job.flows.takes_output
        self._flows = own = folder.flows(job.stage)
        self._kept = own.finished if self._form == "submit_file" else own.results
        records.make_folder(self._kept)
        records.make_folder(own.partial)
        finished = set(records.listing(self._kept))  # by this job, before a requeue
        self.left = deque(name for name in flows if name not in finished)
        self.succeeded = len(flows) - len(self.left)
        self.failed: dict[str, str] = {}
        self.ready = False
        self._replies = -1
        self._pipe: tuple[int, ...] = ()
        self._unread = b""

    def run(self, env: Mapping[str, str]) -> End:
        if self._form in ("command", "function"):
            inputs = self._flows.path
            self._watch.wait_for(lambda: set(records.listing(inputs)).issuperset(self.left))
        while self.left:
            self._start_worker(env)
            code = self._follow_worker()
            if not self.left:
                if self.failed:
                    self._watch.command_ended()
                    self._watch.judge(code)
                break
            result = self._watch.judge(code)
            if result.outcome == "done":
                result = by_exit_code(code)
            if not self.ready:
                said = self._folder.tail(self._job.stage, 1)[-200:]
                result = result._replace(reason=f"{result.reason} before any flow: {said}")
            if not self.ready or result.unsure or result.cause == OUT_OF_MEMORY:
                return result
            self.fail(result.reason)  # it took the worker down with it
        return End("done")

    def _follow_worker(self) -> int:
        while True:
            began = time.monotonic()
            if (code := self._watch.wait(self._replies)) is not None:
                return code
            self._watch.check()
            self.take_replies()
            if self.left and time.monotonic() - began < _QUICK_SECONDS:
                time.sleep(2 * _QUICK_SECONDS)  # one wake-up then serves several flows

    def take_replies(self, until_failure: bool = False) -> None:
        try:
            data = os.read(self._replies, 65536) if self._replies >= 0 else b""
        except BlockingIOError:
            return
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            if not self.ready:
                self.ready = True
            elif line == b"0":
                self._keep()
            elif until_failure:
                return
            elif line.isdigit():
                self.fail(by_exit_code(int(line)).reason)
            else:
                self.fail(line.decode(errors="replace"))

    def fail(self, reason: str) -> None:
        name = self.left.popleft()
        self.failed[name] = reason
        self._folder.note(self._job.stage, f"flow {name} failed: {reason}")
        if os.path.exists(f"{self._kept}/{name}"):  # written by its real name, and not finished
            os.replace(f"{self._kept}/{name}", f"{self._flows.partial}/{name}")

    def _keep(self) -> None:
        name = self.left[0]
        kept = f"{self._kept}/{name}"
        try:
            os.replace(f"{self._flows.partial}/{name}", kept)
        except FileNotFoundError:
            if not os.path.exists(kept):
                if self._takes_output:
                    self.fail("missing file: it wrote nothing to {output}")
                    return
                records.write_file(kept, b"null\n", sync=False)
        self.left.popleft()
        self.succeeded += 1

    def _start_worker(self, env: Mapping[str, str]) -> None:
        partial = self._flows.partial
        for name in set(records.listing(partial)).intersection(self.left):
            stage = self._job.stage
            self._folder.move_aside([f"{stage}/partial/{name}"], f"{stage}.{self._job.attempt}")
        # Not a memfd, which conda's builds of Python lack.
        scratch = f"{self._folder.records}/.requests-{os.urandom(4).hex()}"
        requests = os.open(scratch, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        os.unlink(scratch)
        with open(requests, "wb", closefd=False) as file:
            for name in self.left:
                file.write(os.fsencode("\0".join([*self._fields(name), f"{partial}/{name}", ""])))
        os.lseek(requests, 0, os.SEEK_SET)
        # Our copy of the writing end stays open, so the pipe never reads as ended.
        for descriptor in self._pipe:
            os.close(descriptor)
        self._replies, writer = os.pipe()
        os.set_blocking(self._replies, False)
        self.ready, self._unread = False, b""
        above = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 10) for fd in (requests, writer)]
        self._watch.start(self._job.script, env, {7: above[0], 8: above[1]})
        self._pipe = (self._replies, writer)
        for descriptor in (requests, *above):
            os.close(descriptor)

    def _fields(self, name: str) -> list[str]:
        if self._form == "range":
            return name.removesuffix(".json").split("-")
        if self._form == "submit_file":
            return [self._scripts[name], ""]
        return [f"{self._flows.path}/{name}", ""]
