"""Flows that HTCondor runs from the training script's own submit file, with no runner."""

import time
from pathlib import Path

from snaketune.dispatch import endings
from snaketune.dispatch.live import LiveAttempt
from snaketune.jobs.backend import Handle, Status
from snaketune.jobs.htcondor import HTCondorBackend
from snaketune.runner.verdicts import verdict
from snaketune.store import records
from snaketune.store.records import Record


class NativeAttempt(LiveAttempt):
    _todo: set[str] | None = None
    _finished: set[str] | None = None
    _started = False

    def _submit(self) -> Handle:
        assert isinstance(self.backend, HTCondorBackend)
        skipped = [task for task in range(self._job.tasks) if not self._is_due(task)]
        file = Path(self.record["flows"]["submit_file"])
        return self.backend.submit_file(self._job, file, skipped, self._again)

    def observe(self, statuses: list[Status]) -> None:
        folder = self.files.folder.flow_finished
        if self._finished is None:
            records.make_folder(folder)
            self._finished = set(records.listing(folder))
        for task, status in enumerate(statuses):
            if status.cause == "completed" and self._is_due(task):
                if str(task) not in self._finished:
                    Path(folder, str(task)).touch()
                    self._finished.add(str(task))
        if not self._started and any(status.state == "running" for status in statuses):
            self._started = self.files.lock(0).acquire()  # no runner is there to record the start
        super().observe(statuses)

    def _part(
        self, task: int, status: Status, kinds: set[str], halt: Record | None
    ) -> Record | None:
        if not self._is_due(task):
            return verdict("done")
        if not self._is_over(task, status):
            return None
        seconds = status.seconds or 0
        times: Record = {"started": time.time() - seconds, "seconds": seconds}
        if status.cause == "completed":
            return verdict("done", succeeded=1, **times)
        if halt and status.state != "held" and status.cause != "failed":
            return verdict(halt["outcome"], halt["cause"], halt["reason"])
        if status.cause in ("lost", "preempted"):
            return verdict("interrupted", endings.LOST, status.reason)
        reason = status.reason
        if status.cause != "failed":
            reason = endings.explain(status, {**self.record, "continues": False}, None, None)[
                "reason"
            ]
        return verdict("done", failed_flows={str(task): reason}, **times)

    def _is_due(self, task: int) -> bool:
        if self._todo is None:
            todo = self.files.read_if_whole("todo-0")
            self._todo = set(todo["flows"] if todo else map(str, range(self._job.tasks)))
        return str(task) in self._todo
