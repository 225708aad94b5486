"""Submits the jobs of users' own rules through the same profiles and backends as the stages."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from snaketune.dispatch.command_run import CommandRun
from snaketune.dispatch.dispatcher import Dispatcher
from snaketune.errors import SnaketuneError
from snaketune.jobs.backend import Job, new_token
from snaketune.jobs.local import LocalBackend
from snaketune.jobs.registry import all_backends
from snaketune.rules import unofficial
from snaketune.sweep.console import say


class UserJobs:
    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self._profile = unofficial.profile(workflow)
        self._backends = all_backends(LocalBackend(unofficial.cores(workflow)))
        on_error = workflow.scheduler.executor_error_callback
        self._dispatcher = Dispatcher(self._backends, say, on_error)

    def start(self, job: Any, command: str, ended: Callable[[str | None], None]) -> None:
        """`ended` gets None, or what went wrong."""
        try:
            own = {"cpus": job.threads, **unofficial.declared_resources(job)}
            resources = self._profile.for_rule(job.name, own)
        except SnaketuneError as error:
            return ended(str(error))
        folder, token = Path(".snakemake/snaketune/jobs").absolute(), new_token()
        folder.mkdir(parents=True, exist_ok=True)
        log = folder / f"{job.name}.{token}.log"
        argv, cwd = ["bash", "-c", command], unofficial.starting_folder(self._workflow)
        task = Job(argv, cwd, folder, log, log, job.name, token, resources=resources)
        run = CommandRun(task, self._backends[resources.backend], say)

        def report() -> None:
            assert run.status
            ended(None if run.status.cause == "completed" else f"{run.status.reason}. See {log}")

        self._dispatcher.start(run, report)

    def close(self) -> None:
        self._dispatcher.close()

    def cancel(self) -> None:
        self._dispatcher.close()
        self._dispatcher.cancel_commands()
