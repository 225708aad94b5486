"""Tells where today's config and the trials on disk have parted ways."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from snaketune.config import load
from snaketune.config.load import Loaded
from snaketune.errors import SnaketuneError
from snaketune.model.config import Config, saying_about
from snaketune.model.ends import Ran
from snaketune.model.records import KILLED, SavedConfig
from snaketune.model.stages import OTHER_KEYS, difference
from snaketune.policy.plan import Start
from snaketune.policy.position import StageRecords
from snaketune.policy.sharing import RunAlone, running_alone
from snaketune.store.tree import Tree
from snaketune.sweeps.edited_cases import EditedCases
from snaketune.sweeps.imported_trials import ImportedTrials
from snaketune.sweeps.sweep import Sweep
from snaketune.tuning.tuner import Tuner

# The first parts of a fingerprint say what a stage runs, and the rest how.
_COMMAND_PARTS = 3
_MOST_NUMBERS_SHOWN = 20


class Changes:
    """Compares the config with the last one that ran, and with each trial that it is shown.

    It then refuses the run, or tells the user what differs.
    """

    def __init__(self, loaded: Loaded, tree: Tree, has_trials: bool) -> None:
        self._loaded = loaded
        self._config = loaded.config
        self._saved = (tree.saved() if has_trials else None) or SavedConfig({})
        self._last: Config | None = None
        with suppress(SnaketuneError):
            self._last = load.validate(self._saved.config, {}) if self._saved.config else None
        # What earlier releases left out of an end's fingerprint is taken from the last config.
        last = self._last.fingerprints if self._last else {}
        known = self._saved.commands
        self._fingerprints = {
            stage: _completed(known.get(stage, ""), last.get(stage, ""))
            for stage in {*known, *last}
        }
        self._renamed, self._is_reordered = self._stages_moved()
        self._cases = EditedCases(self._config, self._last)
        self._imported = ImportedTrials(self._config)
        self._edits: Counter[tuple[str, str]] = Counter()
        """By a stage and how it differs, how many trials ran an older version of it."""
        self._passed_over: Counter[str] = Counter()
        """By a stage that was added, how many trials had passed its position by then."""
        self._reruns: Counter[str] = Counter()
        """By stage, how many trials would go back to it only because the stages have moved."""
        self._put_back: Counter[str] = Counter()
        """By a stage that was removed and is back, how many trials have gone on without it."""
        self._run_alone: Counter[RunAlone] = Counter()
        """By a shared stage, how many trials cannot share its runs."""
        self._built_on_gone: defaultdict[str, dict[int, str]] = defaultdict(dict)
        """By a stage that was removed or moved back, each trial's first stage that built on it."""
        self._displaced: Counter[tuple[str, str]] = Counter()
        """By a stage and the one for which its files were moved aside, how many trials redo it."""
        self._redone: dict[int, str] = {}
        """By trial number, the stage that this run redoes."""
        self._extended: list[int] = []
        """The trials that had finished, and have stages to run that were added since."""

    def refuse_another_sweep(self) -> None:
        last = self._last
        config = self._config
        if last and last.name != config.name and _commands(last) != _commands(config):
            raise SnaketuneError(
                f"{config.tune_dir} holds the sweep '{last.name}', and '{config.name}' has other "
                "commands, so it is another sweep. Give it a 'tune_dir' and a 'results_dir' of its "
                "own, or put the first away with 'snaketune archive'."
            )

    def refuse_merged_searches(self) -> None:
        """Refuse to drop a name of `for_each`, whose values' trials would be ranked as one."""
        for name in (self._last.for_each if self._last else None) or ():
            if any(name not in search.parameters for search in self._config.searches):
                raise SnaketuneError(
                    f"The trials in {self._config.tune_dir} ran for each '{name}', which the "
                    "config no longer has, so its values would be ranked together. To keep one, "
                    f"give it in the space as '{name}: VALUE'. Or run 'snaketune archive'."
                )

    def see(self, trial: StageRecords, start: Start | None, is_forced: bool) -> None:
        """Count what has changed for one trial, which this run would start at `start`."""
        position = trial.position
        if start and not start.redo and not position.round:
            if not is_forced and self._is_sent_back(trial, start.stage):
                self._reruns[start.stage] += 1
            if self._last and position.done.keys() >= self._last.stages.by_name.keys():
                self._extended.append(trial.draw.number)
        if start and not start.redo and not is_forced and self._is_put_back(trial):
            self._put_back[start.stage] += 1
        self._cases.see(trial, start)
        self._imported.see(trial, start)
        if alone := running_alone(trial, start, self._config.stages):
            self._run_alone[alone] += 1
        earlier: set[str] = set()
        for stage, end in position.done.items():
            if start and start.redo and start.stage == stage:
                break
            if not end.attempt:
                self._passed_over[stage] += 1
            built_on = {name for name, attempt in (end.upstream or {}).items() if attempt}
            for gone in built_on - earlier:
                self._built_on_gone[gone].setdefault(trial.draw.number, stage)
            earlier.add(stage)
        if start and start.redo:
            self._redone[trial.draw.number] = start.stage

    def see_removed(self, number: int, stage: str, removed: Iterable[str]) -> None:
        """Count a trial that goes on in this stage, which it began on the `removed` ones' files."""
        for gone in removed:
            self._built_on_gone[gone].setdefault(number, stage)

    def see_displaced(self, stage: str, by: str) -> None:
        """Count a trial that redoes this stage, since its files were moved aside for another."""
        self._displaced[stage, by] += 1

    def see_versions(self, stage: str, versions: Iterable[Ran]) -> None:
        """Count a trial whose work in this stage comes from these versions, if one is outdated."""
        last_known = self._fingerprints.get(stage, "")
        today = next(c.fingerprints[stage] for c in self._config.chains if stage in c.fingerprints)
        for version in versions:
            fingerprint = _completed(version.command, last_known)
            if not fingerprint:
                continue
            if how := difference(fingerprint, today):
                self._edits[stage, how] += 1
                return

    def refuse_reruns(self, forced: Collection[str]) -> None:
        """Refuse to send trials back to a stage for an edit that does not ask for that."""
        self._cases.refuse_reruns(forced)
        for stage, count in self._put_back.items():
            raise SnaketuneError(
                f"{count} trial(s) have gone on without {stage}, and would now go back to it. "
                f"Take it out again, or use '--forcerun {stage}'."
            )
        first = next((stage for stage in self._config.stages.by_name if self._reruns[stage]), None)
        if first:
            gone = ", ".join(self._renamed)
            what = f"{gone}, which is gone" if gone else "the stages in another order"
            raise SnaketuneError(
                f"{self._reruns.total()} trial(s) ran {what}, and would now go back to {first}. "
                f"Put the stages' names and order back, or use '--forcerun {first}'."
            )

    def to_save(self) -> SavedConfig:
        """Return the record that the next run compares its config with."""
        finished_before = {
            stage: [number for number in numbers if not self._is_redone_before(number, stage)]
            for stage, numbers in self._saved.finished_before.items()
        }
        if self._extended:
            for stage in self._added_stages():
                finished_before[stage] = self._extended
        raw = self._loaded.raw
        origin = self._loaded.origin
        files = [os.path.relpath(file, self._config.tune_dir) for file in origin.files]
        return SavedConfig(raw, self._fingerprints, finished_before, files, origin.digest)

    def tell(self, sweep: Sweep, say: Callable[[str], None]) -> None:
        """Warn of all that differs. Call it once every trial has been seen."""
        self._tell_of_the_objective(sweep, say)
        for tuner in sweep.study.tuners:
            self._tell_of_stopped_trials(tuner, saying_about(tuner.config, say))
        self._tell_of_edited_stages(say)
        self._tell_of_moved_stages(say)
        self._imported.tell(say)
        self._tell_of_running_alone(say)
        self._tell_of_added_gates(say)
        self._cases.tell(say)

    def _tell_of_edited_stages(self, say: Callable[[str], None]) -> None:
        for (stage, how), count in self._edits.items():
            if stage not in self._config.stages.by_name:
                redo = f"To redo it, use '--forcerun {stage}'."
                say(f"Warning: the final run ran {how} in {stage}, and its result stays. {redo}")
                continue
            is_shared = stage in self._config.stages.shared
            reuse = " New trials reuse those runs too." if is_shared else ""
            say(
                f"Warning: {count} trial(s) ran {how} in {stage}, and stay in the table."
                f"{reuse} To redo them, use '--forcerun {stage}'. "
                "To start afresh, run 'snaketune archive'."
            )

    def _tell_of_moved_stages(self, say: Callable[[str], None]) -> None:
        for (stage, by), count in self._displaced.items():
            say(f"{count} trial(s) run {stage} again, since its files were moved aside for {by}.")
        for stage, count in self._passed_over.items():
            say(
                f"Warning: {count} trial(s) began before {stage} was added, and have not run it. "
                f"To run it, and the later stages again, use '--forcerun {stage}'."
            )
        for gone, firsts in self._built_on_gone.items():
            stage = next(iter(firsts.values()))
            say(
                f"Warning: {len(firsts)} trial(s) ran {gone} before {stage}, as the config no "
                f"longer does, and stay in the table. To redo them, use '--forcerun {stage}'. "
                "To start afresh, run 'snaketune archive'."
            )

    def _tell_of_running_alone(self, say: Callable[[str], None]) -> None:
        for alone, count in self._run_alone.items():
            # A stage that has gained `uses` is told of as an edit, with the same advice.
            is_told = alone.stage == alone.parted_at and (alone.stage, OTHER_KEYS) in self._edits
            if not is_told:
                say(alone.warning(count))

    def _tell_of_added_gates(self, say: Callable[[str], None]) -> None:
        for stage, _ in self._config.stages.gates:
            if self._extended and stage in self._added_stages():
                say(
                    f"{len(self._extended)} finished trial(s) go on to {stage}. Those that its "
                    "only_if holds back keep their results, unless it gives the objective anew."
                )

    def _tell_of_the_objective(self, sweep: Sweep, say: Callable[[str], None]) -> None:
        outcomes = [one for tuner in sweep.study.tuners for one in tuner.searched.values()]
        saved = self._saved.config
        if not saved or saved.get("objective") == sweep.raw["objective"]:
            return
        lacking = sum(outcome.cause.endswith("objective") for outcome in outcomes)
        ranked = sum(outcome.status == "done" for outcome in outcomes)
        line = f"The objective has changed: {ranked} finished trial(s) are ranked by the new one"
        if lacking:
            stage = sweep.config.stages.results_stage
            line += f"; {lacking} lack it, and count as failed until you force '{stage}'"
        say(f"{line}.")

    def _tell_of_stopped_trials(self, tuner: Tuner, say: Callable[[str], None]) -> None:
        """Warn of trials that were stopped early, and might not be under today's config."""
        first = next(iter(tuner.outcomes.values()), None)
        if not self._last or not first:
            return
        # A search that was taken out of a study, and is back, has no config to compare with.
        if not (last := self._last.search_of(first.draw.params)):
            return
        before = _grounds_for_stopping(last)
        today = _grounds_for_stopping(tuner.config)
        edited = [name for name, value in before.items() if today.get(name) != value]
        settings = (setting for setting in tuner.ranking.settings if setting.in_space)
        trials = (trial for setting in settings for trial in setting.trials)
        stopped = [
            trial.number for trial in trials if trial.status == "pruned" and trial.cause != KILLED
        ]
        done = (outcome for outcome in tuner.outcomes.values() if outcome.status == "done")
        held_back = Counter(outcome.held_back_from for outcome in done)
        for stage, count in held_back.items():
            if f"stages.{stage}.only_if" in edited:
                say(
                    f"Warning: an earlier only_if held {count} finished trial(s) back from "
                    f"{stage}. '--forcerun {stage}' judges them again."
                )
        if edited and stopped:
            numbers = " ".join(map(str, stopped[:_MOST_NUMBERS_SHOWN]))
            if len(stopped) > _MOST_NUMBERS_SHOWN:
                numbers += " ..."
            say(
                f"Warning: {', '.join(edited)} has changed since {len(stopped)} trial(s) were "
                "stopped early, and they stay pruned. One of them may be the best now. "
                f"'snaketune retry {numbers}' runs them to their end."
            )

    def _is_redone_before(self, number: int, stage: str) -> bool:
        stages = list(self._config.stages.by_name)
        earlier = stages[: stages.index(stage)] if stage in stages else []
        return self._redone.get(number) in earlier

    def _is_put_back(self, trial: StageRecords) -> bool:
        """Return whether the trial's open stage was removed from the config, and is back."""
        stage = trial.position.stage
        is_void = [end.outcome for end in trial.position.ends] == ["redo"]
        return is_void and bool(self._last) and stage in self._added_stages()

    def _is_sent_back(self, trial: StageRecords, stage: str) -> bool:
        """Return whether the trial would start this stage because of a renaming or a new order."""
        if trial.attempts[stage]:
            return self._is_reordered
        return any(trial.attempts.get(name) for name in self._renamed)

    def _added_stages(self) -> list[str]:
        before = self._last.stages.by_name if self._last else ()
        return [stage for stage in self._config.stages.by_name if stage not in before]

    def _stages_moved(self) -> tuple[list[str], bool]:
        """Return the stages that have made way for new ones, and whether the rest changed order."""
        last = self._last
        today = self._config.stages.by_name
        if not last or (last.stages.is_classic and self._config.stages.is_classic):
            return [], False
        before = last.stages.by_name
        gone = [name for name in before if name not in today] if self._added_stages() else []
        old_order = [name for name in before if name in today]
        new_order = [name for name in today if name in before]
        return gone, old_order != new_order


def refuse_an_edited_config(tree: Tree, project: Path, config_files: Sequence[Path]) -> None:
    """Refuse to delete by the ranking of a config that the user has since corrected."""
    files = config_files or [project / load.DEFAULT_FILE]
    if project.is_file():
        files = [project]
    saved = tree.saved()
    if saved and not files[0].exists():  # the command names a tune folder
        files = [Path(os.path.normpath(f"{tree.path}/{file}")) for file in saved.files]
    if not saved or not files or not all(file.exists() for file in files):
        return
    written = load.read(files).data
    if load.digest_of(written) == saved.file_digest:
        return
    keys = (written.keys() | saved.config.keys()) - {"tune_dir", "results_dir"}
    if edited := sorted(key for key in keys if written.get(key) != saved.config.get(key)):
        raise SnaketuneError(
            f"{', '.join(map(str, files))} differs from the config that last ran, in "
            f"{', '.join(edited)}, so the top trials may be others now. Nothing was deleted. "
            "Run snakemake first, or undo the edit."
        )


def _completed(fingerprint: str, other: str) -> str:
    """Return the fingerprint with the parts that it lacks taken from the other."""
    parts = fingerprint.split(".") if fingerprint else []
    return ".".join([*parts, *filter(None, other.split(".")[len(parts) :])])


def _commands(config: Config) -> Mapping[str, list[str]]:
    """Return, by stage, the parts of its fingerprint that say what it runs."""
    return {stage: text.split(".")[:_COMMAND_PARTS] for stage, text in config.fingerprints.items()}


def _grounds_for_stopping(config: Config) -> dict[str, Any]:
    """Return, by key, all that decides which trials are stopped early."""
    stages = config.stages
    return {
        "the objective": config.objective,
        "constraints": config.constraints,
        "the space": config.space,
        "search.prune": config.search.prune,
        **{f"stages.{name}.only_if": gate for name, gate in stages.gates},
        **{f"stages.{name}.race": race for name, race in stages.races.items()},
        **{f"stages.{name}.cases": {*s.case_values} for name, s in stages.with_cases.items()},
        **{f"stages.{name}.reduce": s.reduce for name, s in stages.with_cases.items()},
        **{
            f"stages.{name}.progress": spec.sources.get("progress")
            for name, spec in stages.by_name.items()
        },
    }
