"""What is left to do: for each trial number, the stage to start at."""

from collections.abc import Collection
from dataclasses import dataclass

from snaketune.dispatch.context import CLUSTER_FILE_TIMEOUT
from snaketune.sweep.state import Sweep
from snaketune.sweep.stopping import StoppingRules


@dataclass(frozen=True)
class Plan:
    first_stage: dict[int, str]
    """By rising number: Snakemake walks the chain of draws without deep recursion that way."""
    redo: dict[int, str]
    """Stages that have run, and are forced or have had their file deleted."""
    previous_draw: dict[int, int | None]
    """For each number still to draw, the one drawn just before it."""
    stop_reason: str | None


def make_plan(sweep: Sweep, forced: Collection[str]) -> Plan:
    first_stage, redo = {}, {}
    file_timeout = sweep.config.file_timeout or CLUSTER_FILE_TIMEOUT
    for number, outcome in sweep.outcomes.items():
        trial = outcome.trial
        position = trial.position
        emptied = trial.emptied_stage(file_timeout)
        has_run = [*position.done, *([position.stage] if position.round else [])]
        if again := next((s for s in has_run if s in forced or s == emptied), None):
            first_stage[number] = redo[number] = again
        elif position.state == "open":
            first_stage[number] = position.stage
    stop_reason = None if sweep.mid_setting else StoppingRules(sweep).reason()
    new = [] if stop_reason else sweep.undrawn
    first_stage.update(dict.fromkeys(new, "train"))
    previous_draw = dict(zip(new, [None, *new], strict=False))
    return Plan(dict(sorted(first_stage.items())), redo, previous_draw, stop_reason)
