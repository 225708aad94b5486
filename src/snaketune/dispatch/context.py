"""What a run of the driver fixes for every stage that it dispatches."""

import ast
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from snaketune.jobs.backend import Backend, Rejected, Unavailable
from snaketune.jobs.local import LocalBackend
from snaketune.model.config import Config
from snaketune.model.resources import Resources
from snaketune.model.stages import Stage

CLUSTER_FILE_TIMEOUT, LOCAL_FILE_TIMEOUT = 60.0, 2.0


@dataclass(frozen=True)
class Profile:
    """A profile's `default-resources` and `set-resources`."""

    defaults: Mapping[str, Any]
    by_rule: Mapping[str, Mapping[str, Any]]

    def for_stages(self, config: Config) -> dict[str, Resources]:
        """A stage's own needs win over the defaults, and lose to what is set for its rule."""
        return {
            name: self._on_top(name, replace(self._base(), **_needs(stage)))
            for name, stage in config.stages.by_name.items()
        }

    def for_rule(self, rule: str, declared: Mapping[str, Any]) -> Resources:
        return self._on_top(rule, self._base().with_profile(declared, f"rule {rule}"))

    def _base(self) -> Resources:
        return Resources().with_profile(self.defaults, "default-resources")

    def _on_top(self, rule: str, resources: Resources) -> Resources:
        return resources.with_profile(self.by_rule.get(rule, {}), f"set-resources: {rule}")


def unquoted(value: object) -> str:
    """A profile's value, less the inner quotes that keep Snakemake from evaluating it."""
    text = os.path.expandvars(str(value))
    with suppress(SyntaxError, ValueError):
        if text[:1] in "'\"" and isinstance(inner := ast.literal_eval(text), str):
            return inner
    return text


def _needs(stage: Stage) -> dict[str, Any]:
    keys = ("cpus", "gpus", "mem", "max_mem", "timeout", "queue_timeout")
    return {key: getattr(stage, key) for key in keys if key in stage.model_fields_set}


@dataclass(frozen=True)
class Context:
    config: Config
    resources: Mapping[str, Resources]
    backends: Mapping[str, Backend]
    workdir: str
    """Where commands run: the project, or its snapshot."""
    say: Callable[[str], None]
    inside_job: bool = False
    """Another executor has placed this process on a node, and has assigned its GPUs."""

    @property
    def file_timeout(self) -> float:
        remote = self.inside_job or any(r.backend != "local" for r in self.resources.values())
        return self.config.file_timeout or (CLUSTER_FILE_TIMEOUT if remote else LOCAL_FILE_TIMEOUT)

    def leases_gpus(self, stage: str) -> bool:
        backend = self.backends[self.resources[stage].backend]
        return bool(
            self.resources[stage].gpus and isinstance(backend, LocalBackend) and backend.gpus
        )

    def ignores_gpus(self, stage: str) -> bool:
        needs = self.resources[stage]
        here = needs.backend == "local" and not self.inside_job
        return bool(needs.gpus) and here and not self.leases_gpus(stage)

    def preflight(self) -> None:
        """Hear a scheduler's refusal now, not after the first training has run for hours."""
        checked: list[Resources] = []
        for stage, needs in self.resources.items():
            if needs in checked:
                continue
            checked.append(needs)
            try:
                self.backends[needs.backend].check(needs)
            except Rejected as error:
                raise Rejected(f"The {stage} stage cannot run. {error}") from None
            except Unavailable:
                continue
        if ignored := [stage for stage in self.resources if self.ignores_gpus(stage)]:
            self.say(f"Warning: no GPU was found, so 'gpus' is ignored for {', '.join(ignored)}.")
