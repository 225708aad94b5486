"""Flows that HTCondor runs from a script's own submit file, with no runner."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from snaketune.backends.backend import Job
from snaketune.engine.attempt import LiveAttempt
from snaketune.model.ends import TaskEnd, Times, Verdict
from snaketune.model.records import LOST, Todo
from snaketune.model.resources import Status
from snaketune.policy.endings import by_status
from snaketune.store import records


class SubmitFileAttempt(LiveAttempt):
    def _as_job(self, priority: int) -> Job:
        assert self.job.flows and self.job.flows.submit_file
        done = [task for task in range(self.job.tasks) if str(task) not in self._todo]
        file = Path(self.job.flows.submit_file)
        return replace(super()._as_job(priority), submit_file=file, done_tasks=done)

    def _observe(self, statuses: list[Status], kinds: set[str]) -> None:
        for task, status in enumerate(statuses):
            if status.cause == "completed" and str(task) in self._todo:
                if str(task) not in self._finished:
                    Path(self.files.folder.flows(self.job.stage).finished, str(task)).touch()
                    self._finished.add(str(task))
        if "start-0" not in kinds and any(status.state == "running" for status in statuses):
            self.files.lock(0).acquire()  # no runner is there to record the start
        super()._observe(statuses, kinds)

    def _part(
        self, task: int, status: Status, kinds: set[str], halt: Verdict | None
    ) -> TaskEnd | None:
        if str(task) not in self._todo:
            return TaskEnd("done")
        if not self._is_over(task, status):
            return None
        seconds = status.seconds or 0
        ran = TaskEnd("done", times=Times(started=self._clock.now() - seconds, seconds=seconds))
        if status.cause == "completed":
            return ran._replace(succeeded=1)
        if halt and status.state != "held" and status.cause != "failed":
            return TaskEnd(*halt)
        if status.cause in ("lost", "preempted"):
            return TaskEnd("interrupted", LOST, status.reason)
        explained = by_status(
            status, self.job._replace(allowance=self.job.allowance._replace(continues=False))
        )
        reason = status.reason if status.cause == "failed" else explained.reason
        return ran._replace(failed_flows={str(task): reason})

    @cached_property
    def _todo(self) -> set[str]:
        todo = self.files.read_if_whole("todo-0", Todo)
        return set(todo.flows if todo else map(str, range(self.job.tasks)))

    @cached_property
    def _finished(self) -> set[str]:
        records.make_folder(folder := self.files.folder.flows(self.job.stage).finished)
        return set(records.listing(folder))
