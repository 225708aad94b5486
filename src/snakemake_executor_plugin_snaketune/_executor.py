"""The executor for users' own rules, which hands their jobs to `UserJobs`."""

import shlex
import sys
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.real import RealExecutor
from snakemake_interface_executor_plugins.settings import ExecMode

if TYPE_CHECKING:
    from snaketune.rules.user_jobs import UserJobs


class Executor(RealExecutor):  # type: ignore[misc]
    cores = "all"

    @cached_property
    def _jobs(self) -> "UserJobs":
        # Snakemake imports every installed plugin at each start, so keep this one light.
        from snaketune.rules.user_jobs import UserJobs

        return UserJobs(self.workflow)

    def get_exec_mode(self) -> Any:
        return ExecMode.REMOTE

    def get_python_executable(self) -> str:
        return shlex.quote(sys.executable)

    def run_job(self, job: Any) -> None:
        info = SubmittedJobInfo(job)
        self.report_job_submission(info)
        self._jobs.start(job, self.format_job_exec(job), partial(self._ended, info))

    def _ended(self, info: Any, problem: str | None) -> None:
        if problem:
            self.report_job_error(info, msg=problem)
        else:
            self.report_job_success(info)

    def _has_had_jobs(self) -> bool:
        return "_jobs" in vars(self)  # reading the property would start its thread

    def shutdown(self) -> None:
        if self._has_had_jobs():
            self._jobs.close()

    def cancel(self) -> None:
        if self._has_had_jobs():
            self._jobs.close(cancel=True)
