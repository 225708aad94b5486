"""The rules' inputs, outputs, resources and actions.

The store decides what runs, and Snakemake only orders it. So a rule's output is an empty marker
in a scratch folder of this run, and its input is the marker before it only if that is to run.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from snaketune.rules import scratch, unofficial
from snaketune.shipped import shipped
from snaketune.store import records


class Wiring:
    def __init__(self, workflow: Any) -> None:
        self._run = None
        if unofficial.is_inside_job(workflow):
            # A job reads the Snakefile again, but not the config, which may have been edited.
            frozen = records.read(os.environ.get(scratch.VARIABLE, ""))
            self.config: dict[str, Any] = frozen["config"] if frozen else {}
        else:
            from snaketune.rules.run import Run

            self._run = Run(workflow)
            self.config = self._run.loaded.raw
        self.results_dir = os.path.expanduser(str(self.config.get("results_dir") or "results"))

    def marker(self, step: str) -> str:
        return scratch.marker("{run}", step, "{number}")

    def log(self, step: str) -> str:
        return scratch.marker("{run}", "logs", f"{step}-{{number}}.log")

    def shared_log(self, rule: str) -> str:
        return f"{scratch.ROOT}/{rule}.log"

    def before(self, step: str) -> Callable[[Any], list[str]]:
        return lambda wildcards: self._run.before(step, int(wildcards.number)) if self._run else []

    def open_trials(self, _: Any) -> list[str]:
        return self._run.last_markers() if self._run else []

    def resources(self, stage: str) -> dict[str, Any]:
        """For other executors, in their plugins' names."""
        return scratch.job_resources(self._run.loaded.config, stage) if self._run else {}

    def threads(self, stage: str) -> Callable[[Any], int]:
        def count(wildcards: Any) -> int:
            if self._run:
                return int(self.resources(stage).get("cpus_per_task", 1))
            frozen = records.read(scratch.run_file(wildcards.run))
            return int(frozen["cpus"][stage]) if frozen else 1

        return count

    def draw(self, wildcards: Any) -> None:
        assert self._run
        self._run.draw(int(wildcards.number))

    def run_here(self, stage: str, wildcards: Any, threads: int, log: Any) -> None:
        """Under another executor. snaketune's own dispatches the stage and never calls this."""
        argv = [scratch.run_file(wildcards.run), stage, wildcards.number, str(threads)]
        with open(str(log), "ab") as file:
            command = [sys.executable, str(shipped("workflow") / "scripts/stage.py"), *argv]
            subprocess.run(command, stderr=file, check=True)

    def collect(self) -> None:
        assert self._run
        self._run.collect()

    def plot(self) -> None:
        assert self._run
        self._run.plot(f"{self.results_dir}/plots")
