"""Plans and carries out the cleaning of a trial, and refuses to run one on what is left."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from snaketune.errors import SnaketuneError
from snaketune.model.config import Config
from snaketune.policy.position import StageRecords
from snaketune.store import cleaning
from snaketune.store.cleaning import Doomed
from snaketune.store.trial import StoredTrial


class Cleaning(NamedTuple):
    trial: StoredTrial
    state: StageRecords
    """As it was when its files were listed."""
    doomed: Doomed


def plan_cleaning(trial: StoredTrial, config: Config, patterns: Sequence[str]) -> Cleaning | None:
    """None if there is nothing to delete, or if the trial has been given more to do."""
    state = trial.state
    stages = config.stages
    if state.live or state.position.state == "open":
        return None
    doomed = cleaning.doomed_in(trial.folder, stages, patterns)
    if not (doomed.flows or doomed.matches) or trial.emptied_stages(stages.results_stage, 0):
        return None
    return Cleaning(trial, state, doomed)


def carry_out(plan: Cleaning, config: Config) -> Iterator[None]:
    """One file at each step, and none if the trial has been reopened since the plan."""
    if plan.trial.reread() == plan.state:
        cleaning.record(plan.trial.folder, plan.state.position, config.stages, plan.doomed)
        plan.trial.folder.note(plan.state.position.stage, "cleaned: see " + cleaning.CLEANED)
        yield from cleaning.delete(plan.trial.folder, plan.doomed.paths)


def refusal(trial: StoredTrial, stage: str) -> str | None:
    why = cleaning.why_not_again(trial.folder, trial.state.position, stage)
    return why and f"Trial {trial.draw.number} cannot run '{stage}' again: {why}."


def refuse_cleaned(starts: Iterable[tuple[StoredTrial, str]]) -> None:
    """Do it before any trial is touched, since running only some would mix old results with new."""
    if found := [why for trial, stage in starts if (why := refusal(trial, stage))]:
        others = f" The same holds for {len(found) - 1} more." if found[1:] else ""
        raise SnaketuneError(f"{found[0]}{others} Nothing was changed.")
