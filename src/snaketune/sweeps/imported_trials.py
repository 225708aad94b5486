"""Tells where a run lacks something that an import could not carry over."""

from collections import Counter
from collections.abc import Callable

from snaketune.model.config import Config
from snaketune.policy.plan import Start
from snaketune.policy.position import StageRecords, done_before


def stages_that_lose_steps(config: Config) -> list[str]:
    """Return those whose `take: best` cannot look back past an import. A case keeps its records."""
    return [
        stage
        for stage, spec in config.stages.by_name.items()
        if not spec.case_values and getattr(getattr(spec, "results", None), "take", "") == "best"
    ]


class ImportedTrials:
    """Counts the imported trials that it is shown, by what they lack."""

    def __init__(self, config: Config) -> None:
        self._stages = config.stages
        self._taking_best = stages_that_lose_steps(config)
        self._unknown_files: Counter[str] = Counter()
        """By a stage to redo, how many have no record of what it wrote."""
        self._lost_steps: Counter[str] = Counter()
        """By a stage with `take: best`, how many were imported part way through it."""

    def see(self, trial: StageRecords, start: Start | None) -> None:
        """Count one trial, which this run would start at `start`."""
        position = trial.position
        standing = {*position.done, position.stage} if start else {*position.done}
        if start and start.redo:
            standing = {*done_before(position, start.stage)}
            if self._has_no_record_of_its_files(trial, start.stage):
                self._unknown_files[start.stage] += 1
        for stage in self._taking_best:
            if stage in standing and trial.was_imported_during(stage):
                self._lost_steps[stage] += 1

    def tell(self, say: Callable[[str], None]) -> None:
        first = next(iter(self._stages.by_name))
        for stage, count in self._unknown_files.items():
            say(
                f"Warning: {count} imported trial(s) have no record of what {stage} wrote, so only "
                f"its results are moved aside. If it resumes from a file, use '--forcerun {first}'."
            )
        for stage, count in self._lost_steps.items():
            say(
                f"Warning: {count} trial(s) were imported part way through {stage}, and 'take: "
                f"best' leaves out the steps before that. If it resumes, use '--forcerun {stage}'."
            )

    def _has_no_record_of_its_files(self, trial: StageRecords, stage: str) -> bool:
        """Return whether it is unknown which files are this stage's, and which are older."""
        end = trial.position.done.get(stage)
        follows_another = self._stages.before(stage) and stage not in self._stages.fan_outs
        if not follows_another or not end or trial.draw.origin != "import":
            return False
        return bool(end.attempt) and not (end.wrote or end.times.submitted or end.cause)
