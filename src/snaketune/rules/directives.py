"""What a Snakefile, a profile and the command line say about the stages' rules."""

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from snaketune.engine.context import Context, Limits
from snaketune.errors import SnaketuneError
from snaketune.model.capabilities import DEFAULT_BACKEND
from snaketune.model.config import Config
from snaketune.model.resources import Resources
from snaketune.prepare.environments import Builder
from snaketune.rules import internals, profiles, scratch
from snaketune.rules.threads import Threads
from snaketune.stderr import say

# By the name that Snakemake keeps each under: its own name, and what to use in its place.
_REFUSED = {
    "benchmark": ("benchmark", "The table has each stage's times"),
    "shadow_depth": ("shadow", "Write into {trial_dir}"),
    "env_modules": ("envmodules", "Use the stage's 'setup'"),
    "retries": ("retries", "Use the stage's 'retries'"),
    "group": ("group", "Each stage is a job of its own"),
    "cache": ("cache", "Finished stages are never run again"),
    "handover": ("handover", "Use 'threads' and 'resources'"),
    "priority": ("priority", "Later stages always go first"),
    "message": ("message", "The driver prints a line for each trial"),
}
_OWN = {"input": "Use the stage's 'input'", "output": "Write into {trial_dir}"}
_OWN["log"] = "The logs are in each trial's folder"


class StageSettings(NamedTuple):
    resources: dict[str, Resources]
    environments: dict[str, tuple[str | None, str | None]]
    """A stage's conda environment and its image."""
    limits: Limits
    parallel: int
    builder: Builder
    job_cpus: dict[str, int]
    """Of another executor's job, which runs all of a stage's tasks."""

    @property
    def claims_of_a_span(self) -> dict[str, float]:
        """What the sweep may take of `--resources`, so that other rules leave it that."""
        claims = self.limits.claims.values()
        peaks = {k: max(own.get(k, 0) for own in claims) for k in self.limits.most}
        return {k: min(self.limits.most[k], self.parallel * n) for k, n in peaks.items() if n}

    def applied_to(self, context: Context, tune_dir: str) -> Context:
        environments = {
            stage: self.builder.build(*wanted, bool(self.resources[stage].gpus), tune_dir)
            for stage, wanted in self.environments.items()
            if any(wanted) and stage in context.stages
        }
        shared = {"resources": self.resources, "limits": self.limits}
        return replace(context, environments=environments, **shared)  # type: ignore[arg-type]


def read(workflow: Any, config: Config, rules: Mapping[str, list[Any]]) -> StageSettings:
    profile, options = profiles.in_force(workflow)
    for note in profiles.notes_on(
        profile, options, [r.name for own in rules.values() for r in own]
    ):
        say(f"Note: {note}")
    most = internals.numbers_in(workflow.global_resources)
    resources = {}
    environments = {}
    claims = {}
    job_cpus = {}
    for stage, spec in config.stages.by_name.items():
        rule = rules[stage][-1]
        written = internals.directives(rule)
        ours = scratch.job_resources(config, stage)
        declared = _declared(rule.name, written, ours)
        if internals.is_marked_local(workflow, rule):
            declared["backend"] = DEFAULT_BACKEND
        by_rule = {k: v for r in rules[stage] for k, v in profile.by_rule.get(r.name, {}).items()}
        own = profile._replace(by_rule={rule.name: by_rule})
        resources[stage] = own.for_rule(rule.name, spec.needs, declared)
        is_given = {"threads", "cpus_per_task"} & {*declared, *by_rule}
        job_cpus[stage] = max(resources[stage].cpus, 1 if is_given else ours["cpus_per_task"])
        # The SLURM plugin asks for cpus_per_task, and then starts a step of `threads` CPUs.
        rule.resources["cpus_per_task"] = job_cpus[stage]
        conda = _beside(rule, written["conda_env"]) or spec.conda
        environments[stage] = conda, written["container_img"] or spec.container
        wanted = internals.numbers_in(rule.resources)
        claims[stage] = {key: min(wanted[key], most[key]) for key in most if key in wanted}
    parallel = min(config.search.parallel, workflow.resource_settings.nodes or sys.maxsize)
    return StageSettings(
        resources, environments, Limits(most, claims), parallel, _builder(workflow), job_cpus
    )


def refuse_what_cannot_apply(rule: Any, step: str, is_stage: bool) -> None:
    written = internals.directives(rule)
    found = [pair for key, pair in _REFUSED.items() if written[key]]
    for key, instead in _OWN.items():
        given = [*written[key].paths, *written[key].kwpaths.values()] if written[key] else []
        if not all(map(_is_ours, given)):
            found.append((key, instead))
    if set(written["params"][1]) != {"snaketune"} or written["params"][0]:
        found.append(("params", "Put constants in the config's 'space'"))
    if not is_stage and (written["conda_env"] or written["container_img"]):
        found.append(("conda' or 'container", "It runs in the driver"))
    for name, instead in found:
        raise SnaketuneError(f"rule {rule.name}: '{name}' cannot apply to {step}. {instead}.")


def _is_ours(given: Any) -> bool:
    """Return whether an input, output or log is a function of this package, or a marker."""
    package = (getattr(given, "__module__", None) or "").rpartition(".")[0]
    return package == __package__ or scratch.ROOT in str(given)


def _declared(rule: str, written: Mapping[str, Any], ours: Mapping[str, Any]) -> dict[str, Any]:
    declared = dict(written["resources"][1]) if written["resources"] else {}
    declared = {} if declared == ours else declared
    if not isinstance(written["threads"], Threads):
        declared = {"threads": written["threads"], **declared}
    for name, value in declared.items():
        if callable(value):
            raise SnaketuneError(
                f"rule {rule}: '{name}' is a function, and a stage has no wildcards or inputs to "
                "give it. Write a value. For more memory on a retry, use the stage's 'max_mem'."
            )
    return declared


def _beside(rule: Any, name: Any) -> str | None:
    """Snakemake looks for an environment's file beside the rule's own."""
    if name is None:
        return None
    beside = os.path.join(rule.basedir.get_path_or_uri(secret_free=True), str(name))
    return beside if os.path.isfile(beside) else str(name)


def _builder(workflow: Any) -> Builder:
    own = workflow.deployment_settings
    usual = Builder(say)
    stores = own.conda_prefix or usual.conda_store, own.apptainer_prefix or usual.image_store
    return Builder(say, str(stores[0]), str(stores[1]), own.apptainer_args or "")
