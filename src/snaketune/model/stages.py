"""The `stages:` section."""

import re
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from snaketune.model import placeholders
from snaketune.model.cases import Case, Reduce
from snaketune.model.fields import (
    AnyCase,
    AsMode,
    Duration,
    Lines,
    Number,
    Paths,
    Section,
    Size,
    Text,
    Tolerance,
    Whole,
    fault,
)
from snaketune.model.flag_style import FlagStyle
from snaketune.model.sources import Progress, Source
from snaketune.model.sources import Results as Results
from snaketune.params import is_number, params_hash, spell

MAX_SHARDS = 100_000
MAX_CASES = 1000


class Gate(Section):
    """Runs a stage only after trainings that look good. Every condition given must hold."""

    metric: Text = Field(
        examples=["val_loss"],
        description="The metric that the gate judges, from an earlier stage's results or learning "
        "curve.",
    )
    below: Number | None = Field(
        None, description="A trial passes if the metric is at or below this value."
    )
    above: Number | None = Field(
        None, description="A trial passes if the metric is at or above this value."
    )
    best_fraction: Number | None = Field(
        None,
        gt=0,
        le=1,
        description="A trial passes if it is within this best share of the trainings so far.",
    )
    mode: Annotated[Literal["min", "max"], AsMode] = Field(
        "min",
        description="Whether lower or higher is better for `best_fraction`. If the metric is an "
        "objective, the default is that objective's mode.",
    )
    min_trials: Whole = Field(
        4,
        ge=0,
        description="`best_fraction` lets every trial pass until this many others have trained.",
    )

    @model_validator(mode="after")
    def _some_condition(self) -> Self:
        if self.below is None and self.above is None and self.best_fraction is None:
            raise ValueError("it has no condition. Add 'below', 'above' or 'best_fraction'.")
        if self.below is not None and self.above is not None and self.below < self.above:
            raise fault(("below",), "it is less than 'above', so nothing passes. Swap them.")
        return self

    @property
    def sign(self) -> int:
        """The factor that turns the metric into a loss. A lone threshold says which end is best."""
        higher_is_better = self.mode == "max" if self.best_fraction else self.below is None
        return -1 if higher_is_better else 1


DEFINITIONS = {
    "another command": ("command", "function", "submit_file", "range"),
    "with other extra_params or flag_style": ("extra_params", "flag_style"),
    "with another 'results'": ("results",),
    "with another setup, conda, container or cwd": ("setup", "conda", "container", "cwd"),
}
"""Keys that decide what a stage's numbers mean, by the words that tell a user of a change."""
HARMLESS = {
    *("cpus", "gpus", "mem", "max_mem", "shards"),
    *("timeout", "queue_timeout", "silence_timeout", "kill_grace", "retries"),
    *("only_if", "race", "progress"),  # they only decide who runs to the end
    "input",  # each path has a fingerprint of its own
    *("cases", "reduce"),  # the results are brought up to date with these
}
"""Keys that cannot change a result. Every other key is part of the stage's fingerprint."""
OTHER_KEYS = "with other keys, such as inputs, uses or max_failed,"
_OTHER_DIFFERENCES = (
    OTHER_KEYS,
    "with another params_format, params_base or objective for 'take: best'",
)


def difference(digest: str, other: str) -> str:
    """Return words for the first part in which two fingerprints differ, or "" if none does."""
    if digest == other:
        return ""
    parts = zip(
        (*DEFINITIONS, *_OTHER_DIFFERENCES), digest.split("."), other.split("."), strict=False
    )
    return next((words for words, one, another in parts if one != another), "")


class Stage(Section):
    command: Text | None = Field(None, description="The command that the stage runs, through bash.")
    cwd: Annotated[Literal["project", "trial"], AnyCase] = Field(
        "project", description="The folder that `setup` and the command run in."
    )
    flag_style: FlagStyle | None = Field(None, description="How `{flags}` spells the parameters.")
    extra_params: dict[str, Any] = Field(
        {},
        description="Values that the stage gets like parameters, but that are left out of the "
        "trial's hash and the table.",
    )
    setup: Lines = Field(
        "", description="Shell lines that run before the command, such as `module load`."
    )
    input: Paths = Field(
        [],
        description="Paths that must exist before the stage starts. Your own rules may make them. "
        "With `transfer` they are sent to the node, and one may be a URL.",
    )
    conda: Text | None = Field(
        None, description="The conda environment to run in, given as its file, name or folder."
    )
    container: Text | None = Field(
        None, description="The container image to run in, through Apptainer."
    )
    cpus: Whole = Field(1, ge=1, description="How many CPUs each task gets.")
    gpus: Number = Field(
        0,
        ge=0,
        description="How many GPUs each task gets. With a fraction, tasks share a local GPU.",
    )
    mem: Size | None = Field(None, description="How much memory to ask a scheduler for.")
    max_mem: Size | None = Field(
        None, description="A retry after running out of memory doubles `mem`, up to this size."
    )
    timeout: Duration | None = Field(
        None,
        description="How long an attempt may run. In a stage that fans out, this applies to each "
        "shard.",
    )
    queue_timeout: Duration | None = Field(
        None, description="A job fails if it waits in the queue for longer than this."
    )
    silence_timeout: Duration | None = Field(
        None, description="An attempt fails if it has had no output and no progress for this long."
    )
    kill_grace: Duration = Field(
        10, description="How long a command that is being stopped has between SIGTERM and SIGKILL."
    )
    retries: Whole = Field(
        0, ge=0, description="How many more attempts the stage gets after a failure."
    )
    only_if: Gate | None = Field(
        None,
        description="A gate: a trial runs this stage only if an earlier stage's metric is good "
        "enough.",
    )
    uses: Paths | None = Field(
        None,
        description="The parameters that the stage depends on. Trials that agree on them share "
        "one run of it.",
    )
    _name: str = PrivateAttr("")

    @property
    def name(self) -> str:
        return self._name

    @cached_property
    def case_values(self) -> dict[str, Case]:
        """Its cases by their names, if it has any."""
        return {spell(case): case for case in getattr(self, "cases", None) or ()}

    @property
    def tasks(self) -> int:
        """The most tasks that one of its jobs has."""
        return len(self.case_values) or getattr(self, "shards", 1)

    def without_case(self, column: str) -> str:
        """Return the metric's name, if this is the column of one of the stage's cases."""
        cases = [name for name in self.case_values if column.endswith(f".{name}")]
        return column[: -len(max(cases, key=len)) - 1] if cases else column

    def tolerated(self, total: int) -> int:
        """Return how many of so many flows or cases may fail."""
        most: int | str = getattr(self, "max_failed", 0)
        return most if isinstance(most, int) else int(Decimal(most[:-1]) * total / 100)

    @cached_property
    def sources(self) -> dict[str, Source]:
        """Its `results` and `progress`, if given."""
        return {key: value for key, value in self if isinstance(value, Source)}

    @property
    def needs(self) -> dict[str, Any]:
        """The resources that the config gives, as opposed to their defaults."""
        keys: tuple[str, ...] = ("cpus", "gpus", "mem", "max_mem", "timeout", "queue_timeout")
        keys += ("silence_timeout", "kill_grace")
        return {key: getattr(self, key) for key in keys if key in self.model_fields_set}

    @cached_property
    def digest(self) -> str:
        """A hash for each of `DEFINITIONS` and one for the rest, to tell which has changed."""
        given = self.model_dump(mode="json", exclude_defaults=True)
        # A range's shards are its flows, so there their number shapes the results.
        harmless = HARMLESS - {"shards"} if "range" in given else HARMLESS
        if "cases" in given:
            harmless = harmless | {"max_failed"}
            given["has_cases"] = True
        parts = [{key: given.pop(key, None) for key in keys} for keys in DEFINITIONS.values()]
        rest = {key: value for key, value in given.items() if key not in harmless}
        if [key for key, source in self.sources.items() if source.wandb] == ["progress"]:
            rest["wandb"] = True  # this `progress` also hands the script its parameters
        return ".".join(params_hash(part)[:8] for part in (*parts, rest))

    @model_validator(mode="after")
    def _sensible_needs(self) -> Self:
        if self.gpus > 1 and self.gpus % 1:
            raise fault(("gpus",), f"got {self.gpus}. Give a whole number, or a fraction below 1.")
        if self.max_mem and self.max_mem < (self.mem or float("inf")):
            raise fault(("max_mem",), "it needs a 'mem' that is no larger. Set one.")
        return self


class Race(Section):
    """Compares trials flow by flow, or case by case. One name must be one problem in all trials."""

    key: Text = Field(
        examples=["cost"],
        description="The name of the number in each flow's or case's result by which trials are "
        "compared.",
    )
    mode: Annotated[Literal["min", "max"], AsMode] = Field(
        examples=["min"], description="Whether a lower or a higher value of `key` is better."
    )

    @property
    def sign(self) -> int:
        return 1 if self.mode == "min" else -1


def _as_cases(value: Any) -> Any:
    if not isinstance(value, list) or not value:
        raise ValueError(f"got {value!r:.80}. List the cases, like [0, 1, 2] or [cifar, svhn].")
    if len(value) > MAX_CASES:
        fix = "For so many, use a stage that fans out into flows."
        raise ValueError(f"it lists {len(value):,} cases, and the most is {MAX_CASES:,}. {fix}")
    names = set()
    for index, case in enumerate(value):
        name = spell(case) if isinstance(case, str | int | float) else ""
        if isinstance(case, list | dict):
            raise fault((index,), "a case is one number or piece of text. Give it a name instead.")
        if not isinstance(case, str) and not (is_number(case) and abs(case) < float("inf")):
            raise fault((index,), f"YAML reads it as {name or case}. Put it in quotes.")
        if not name.strip() or "\0" in name:
            raise fault((index,), "it is empty, or holds a NUL character. Give it a name.")
        if name in names:
            raise fault((index,), f"{name!r:.80} is listed twice. Remove one.")
        names.add(name)
    return value


class Metric(Stage):
    """A stage that is one task, or one for each of its cases."""

    command: Text = Field(
        examples=["{python} script.py {trial_dir}"],
        description="The command that the stage runs, through bash.",
    )
    results: Results | None = Field(
        None, description="Where to read the metrics, if the script writes no results file."
    )
    progress: Progress | None = Field(
        None,
        description="Where to read the learning curve, if the script writes no `progress.jsonl`.",
    )
    cases: Annotated[list[Case], BeforeValidator(_as_cases)] | None = Field(
        None,
        description="Folds or data sets, as numbers or text. The command runs once for each, "
        "which it gets as `{case}`.",
    )
    reduce: Annotated[Reduce, AnyCase] = Field(
        "mean", description="How the cases' values of a metric make the trial's."
    )
    max_failed: Tolerance = Field(
        0,
        description="How many of a trial's cases may fail, as a count or as a share such as `20%`.",
    )
    race: Race | None = Field(
        None,
        description="Stops a trial's cases once their results are clearly worse than the best "
        "trial's.",
    )

    @model_validator(mode="after")
    def _reduce_has_cases(self) -> Self:
        if "reduce" in self.model_fields_set and not self.cases:
            raise fault(("reduce",), "it needs 'cases' to reduce. Add them, or remove it.")
        return self


class Train(Metric):
    """Fits the model, and writes the flows' inputs."""

    require_flag: bool = Field(
        False,
        description="If true, the script must write `training_done`, and that file alone decides "
        "success.",
    )


class Flows(Stage):
    """Many small tasks for each trial."""

    function: Text | None = Field(
        None,
        description="The Python function to call with each input's JSON, as `module:name` or "
        "`file.py:name`.",
    )
    inputs: Text | None = Field(
        None, description="A file in the trial's folder with one flow's JSON on each line."
    )
    range: Whole | None = Field(
        None,
        ge=1,
        description="The range from 0 to this number is split between the shards. Each gets its "
        "part as `{start}` and `{end}`.",
    )
    submit_file: Text | None = Field(
        None, description="An HTCondor submit file that train writes in the trial's folder."
    )
    shards: Whole = Field(1, ge=1, le=MAX_SHARDS, description="How many tasks share the inputs.")
    max_failed: Tolerance = Field(
        0,
        description="How many of a trial's flows may fail, as a count or as a share such as `5%`.",
    )
    race: Race | None = Field(
        None,
        description="Stops a trial's flows once their results are clearly worse than the best "
        "trial's.",
    )

    @property
    def form(self) -> Literal["command", "function", "range", "submit_file"]:
        if self.submit_file:
            return "submit_file"
        if self.function:
            return "function"
        return "range" if self.range else "command"

    @property
    def placeholders(self) -> tuple[str, ...]:
        """Those that this form's command takes, beside the common ones."""
        return ("start", "end", "output") if self.range else ("input", "output")

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if sum(map(bool, (self.command, self.function, self.submit_file))) != 1:
            raise ValueError("it takes one form. Give one of 'command', 'function', 'submit_file'.")
        if self.range and not self.command:
            raise fault(("range",), "it goes with 'command' only. Remove it.")
        if self.inputs and (self.range or self.submit_file):
            raise fault(("inputs",), "it goes with neither 'range' nor 'submit_file'. Remove one.")
        if self.race and (self.range or self.submit_file):
            raise fault(
                ("race",), "it needs a result for each flow, so no 'range' or 'submit_file'."
            )
        for key in ("cwd", "flag_style", "extra_params"):
            if not self.command and key in self.model_fields_set:
                raise fault((key,), "it goes with 'command' only. Remove it.")
        if self.function and not re.fullmatch(r".+:[\w.]+", self.function):
            raise fault(("function",), f"got {self.function!r}. Write it as module:name.")
        used = placeholders.names_in(self.command or "")
        if not self.range and "start" in used:
            raise fault(("command",), "{start} needs a range to split. Add 'range: N'.")
        return self
