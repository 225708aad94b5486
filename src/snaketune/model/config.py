"""The whole config, and the checks that span its sections."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from snaketune.errors import BadKey, KeyPath, SnaketuneError
from snaketune.model import placeholders
from snaketune.model.fields import (
    AnyCase,
    Duration,
    Folder,
    Paths,
    Section,
    Text,
    Whole,
    listed,
    switch,
)
from snaketune.model.params_files import gin_line
from snaketune.model.search import MAX_TRIALS, Constraint, Objective, Search
from snaketune.model.searching import check_search, count_settings
from snaketune.model.stages import Flows, Metric, Stages
from snaketune.params import Params
from snaketune.search.space import Space
from snaketune.search.syntax import parse_space


class Snapshot(Section):
    """Code to freeze at each start of the driver. Commands run in the copy."""

    paths: Paths = Field(["."], description="Files and folders inside the project.")
    ignore: Paths = Field([], description="Patterns such as `*.ckpt`, linked instead of copied.")


def _snapshot(value: Any) -> Any:
    if (on := switch(value)) is not None:
        return {} if on else None
    return {"paths": value} if isinstance(value, str | list) else value


class Clean(Section):
    """Deletes the flows, and these files, of trials that have ended outside the top."""

    keep_top: Whole = Field(ge=0, examples=[5], description="How many of the best keep everything.")
    delete: Paths = Field([], description="Patterns such as `*.ckpt`, within a trial's folder.")


class Config(Section):
    name: Text = Field("sweep", description="Names the jobs and the report.")
    objective: Annotated[list[Objective], BeforeValidator(listed)] = Field(
        min_length=1,
        examples=[{"metric": "loss", "mode": "min"}],
        description="What to optimise: `{metric: loss, mode: min}` alone, or several.",
    )
    constraints: Annotated[list[Constraint], BeforeValidator(listed)] = Field(
        [], description="Limits on metrics. A trial that breaks one is never the best."
    )
    search: Search = Field(examples=[{"trials": 50}], description="How settings are drawn.")
    space: dict[str, Any] = Field(
        min_length=1,
        examples=[{"lr": {"loguniform": [0.0001, 0.1]}}],
        description="The parameters: constants, distributions and mappings.",
    )
    stages: Stages = Field(
        examples=[{"train": {"command": "{python} train.py {trial_dir}"}}],
        description="What a trial runs.",
    )
    tune_dir: Folder = Field("tune", description="Where the trials are kept.")
    results_dir: Folder = Field("results", description="Where the table is written.")
    file_timeout: Duration | None = Field(
        None, description="How long a file may take to show. Default: 60s on a cluster, else 2s."
    )
    params_format: Annotated[Literal["json", "yaml", "gin"], AnyCase] = Field(
        "json", description="A second copy of the parameters, which `{params_file}` then names."
    )
    snapshot: Annotated[Snapshot | None, BeforeValidator(_snapshot)] = Field(
        None, description="Freeze code, so that editing it during a sweep is safe."
    )
    clean: Clean | None = Field(None, description="Free the disk as trials end.")
    extra: dict[str, Any] = Field({}, description="Free for your own rules and YAML anchors.")

    @cached_property
    def search_space(self) -> Space:
        return parse_space(self.space, self.search.zip)

    @cached_property
    def total(self) -> int:
        """How many trials the sweep aims for: whole settings, each with all its repeats."""
        search = self.search
        if search.trials is not None:
            return -(-search.trials // search.repeats) * search.repeats
        most = MAX_TRIALS // search.repeats + 1
        return count_settings(self, most) * search.repeats

    def fits(self, params: Params) -> bool:
        """Whether a trial's parameters lie in today's space."""
        if self.search.repeats > 1:
            params = {name: value for name, value in params.items() if name != "seed"}
        return self.search_space.encode(params) is not None

    def check(self) -> None:
        """Raise BadKey where sections do not agree."""
        check_search(self)
        metrics = [objective.metric for objective in self.objective]
        if len(set(metrics)) < len(metrics):
            raise BadKey(("objective",), "it names one metric twice. Remove one.")
        for name, stage in self.stages.by_name.items():
            own = stage.placeholders if isinstance(stage, Flows) else ()
            self._check_text(("stages", name, "setup"), stage.setup, ())
            self._check_text(("stages", name, "command"), stage.command, own)
            if isinstance(stage, Metric) and stage.results:
                path = ("stages", name, "results")
                self._check_text((*path, "csv"), stage.results.csv, ())
                if stage.results.regex and name == self.stages.results_stage:
                    groups = re.compile(stage.results.regex).groupindex
                    for metric in (metric for metric in metrics if metric not in groups):
                        fix = rf"Add (?P<{metric}>\S+)."
                        raise BadKey((*path, "regex"), f"no group gives the objective. {fix}")
        self._check_flows()
        self._check_gin_names()

    def _check_text(self, path: KeyPath, text: str | None, own: tuple[str, ...]) -> None:
        names = [*self.search_space.names, *(["seed"] if self.search.repeats > 1 else [])]
        try:
            placeholders.check(text or "", (*placeholders.COMMON, *own), names)
        except ValueError as error:
            raise BadKey(path, str(error)) from None

    def _check_gin_names(self) -> None:
        for name in self.search_space.leaves if self.params_format == "gin" else ():
            try:
                gin_line(name, None)
            except SnaketuneError as error:
                raise BadKey(("space", name), str(error)) from None

    def _check_flows(self) -> None:
        for stage, flows in self.stages.fan_outs.items():
            used = placeholders.names_in(flows.command or "")
            for name in flows.placeholders[:-1] if flows.command else ():
                if name not in used:
                    problem = f"without {{{name}}} every flow would do the same. Add it."
                    raise BadKey(("stages", stage, "command"), problem)
