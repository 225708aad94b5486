"""Tells what an edit of a stage's `cases` means for the trials that have run it.

Their numbers need nothing: `policy/cases.py` reduces today's cases whenever an end is read.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from itertools import takewhile

from snaketune.errors import SnaketuneError
from snaketune.model.cases import CASES_EDITED
from snaketune.model.config import Config
from snaketune.model.config_checks import reads_best_dir
from snaketune.policy.plan import Start
from snaketune.policy.position import (
    StageRecords,
    done_before,
    first_with_removed_cases,
    has_removed_cases,
    last_with_cases,
)
from snaketune.store.case_folders import other_cases
from snaketune.store.trial import StoredTrial
from snaketune.tuning.keeping import WITHOUT_FILES

_MOST_NAMED = 5


class EditedCases:
    """Is shown each trial, and then tells the user."""

    def __init__(self, config: Config, last: Config | None) -> None:
        self._config = config
        self._last = last
        self._added: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._extended: Counter[str] = Counter()
        """By stage, how many trials had ended it, and now have cases to run."""
        self._no_longer_shared: Counter[str] = Counter()
        """By stage, how many trials would lose the cases that they have from a shared run."""
        self._read_removed: Counter[tuple[str, str]] = Counter()
        """By a stage and a later one, how many trials ran that beside cases which are now gone."""
        self._without_cases: Counter[str] = Counter()
        """By stage, how many trials came from a table with no column for its cases."""

    def see(self, trial: StageRecords, start: Start | None) -> None:
        position = trial.position
        redone = start.stage if start and start.redo else ""
        if position.ends and position.ends[-1].cause == CASES_EDITED and not redone:
            self._see_reopened(trial, position.stage)
            ran = {case.name for case in position.ends[-1].measured.cases}
            names = self._config.stages.by_name[position.stage].case_values
            if added := [name for name in names if name not in ran]:
                self._added[position.stage].update(dict.fromkeys(added))
                self._extended[position.stage] += 1
        if redone:
            standing = done_before(position, redone)
            if reopened := first_with_removed_cases(standing, self._config.outline, trial.attempts):
                self._see_reopened(trial, reopened)
        for stage, end in position.done.items():
            if stage == redone:
                break
            if stage not in self._config.stages.with_cases:
                continue
            if not end.measured.cases and trial.draw.origin in WITHOUT_FILES:
                self._without_cases[stage] += 1
            elif has_removed_cases(end, trial.attempts[stage]):
                if reader := self._first_to_read_all(trial, stage, redone):
                    self._read_removed[stage, reader] += 1

    def refuse_reruns(self, forced: Collection[str]) -> None:
        """Refuse to run a stage's standing cases again only because the user has edited others."""
        for stage in takewhile(lambda name: name not in forced, self._config.stages.by_name):
            if count := self._no_longer_shared[stage]:
                raise SnaketuneError(
                    f"{count} trial(s) would now go back to {stage} for edited cases, and run "
                    f"every case of {stage} again, since it is no longer shared. Put its 'uses' or "
                    f"the cases back, or use '--forcerun {stage}'."
                )

    def tell(self, say: Callable[[str], None]) -> None:
        for stage, count in self._extended.items():
            say(f"{count} trial(s) go back to {stage} for {self._what_runs(stage)}")
        for (stage, reader), count in self._read_removed.items():
            say(
                f"Warning: {count} trial(s) ran {reader} beside cases that {stage} no longer has, "
                f"and stay in the table. If it read those, use '--forcerun {reader}'."
            )
        before = self._last.outline if self._last else {}
        for stage, count in self._without_cases.items():
            old = before.get(stage)
            new = self._config.outline[stage]
            if old and new and ({*old.names}, old.reduce) != ({*new.names}, new.reduce):
                say(
                    f"Warning: {count} trial(s) came from a table without the cases of {stage}, "
                    f"and keep their numbers. To redo them, use '--forcerun {stage}'."
                )

    def _see_reopened(self, trial: StageRecords, first: str) -> None:
        """Count a trial that goes back to `first` for its cases, if it would lose shared ones."""
        stages = self._config.stages
        for stage in (first, *stages.paired_after(first)):
            ends = last_with_cases(trial.attempts[stage])
            if ends and ends[0].stands_for.shared and stage not in stages.shared:
                self._no_longer_shared[stage] += 1
                return

    def _what_runs(self, stage: str) -> str:
        stages = self._config.stages
        added = list(self._added[stage])
        names = ", ".join(added[:_MOST_NAMED]) + (", ..." if added[_MOST_NAMED:] else "")
        text = f"the new case(s) {names}. Their other cases stand."
        paired = self._paired(stage)
        if paired:
            text += (
                f" So do those of {', '.join(paired)} that build on a namesake and have a result."
            )
        if after := stages.after([stage, *paired][-1]):
            text += f" From {after} on, the stages run again."
        return text

    def _paired(self, stage: str) -> list[str]:
        """Return the stages after this one, as far as each has only cases of the one before."""
        stages = self._config.stages
        paired = []
        for name in stages.paired_after(stage):
            cases = stages.by_name[name].case_values.keys()
            if not cases <= stages.by_name[stages.before(name)].case_values.keys():
                break
            paired.append(name)
        return paired

    def _first_to_read_all(self, trial: StageRecords, stage: str, redone: str) -> str | None:
        """Return the first stage that has found all cases of this one, if its work is to stand."""
        position = trial.position
        begun = [name for name, end in position.done.items() if end.attempt and not end.cause]
        if position.state != "done" and position.has_begun:
            begun.append(position.stage)
        for name in begun[begun.index(stage) + 1 :]:
            if name == redone:
                break
            if name not in self._paired(stage):
                return name
        return None


def warning_for_final(best: StoredTrial, config: Config) -> str | None:
    """Return a warning if `{best_dir}` holds cases that the config no longer lists."""
    final = config.chains[-1].stages.by_name if config.final else {}
    readers = [name for name, stage in final.items() if reads_best_dir(stage)]
    for stage, spec in config.stages.with_cases.items():
        if readers and (others := other_cases(best.folder, stage, spec.case_values)):
            return (
                f"Warning: {best.folder.path} still has {', '.join(others)}, which the config no "
                f"longer lists. If {readers[0]} reads those, move them away and use "
                f"'--forcerun {readers[0]}'."
            )
    return None


def force_kept_cases(
    trials: Iterable[StoredTrial], config: Config, forced: Collection[str], now: float
) -> None:
    """Void the cases of a forced stage in trials that have gone back to the stage before it.

    Any other stage starts afresh there anyway. These cases would be kept.
    """
    if not any(chain.stages.with_cases.keys() & forced for chain in config.chains):
        return
    for trial in trials:
        stages = config.chain_of(trial.draw.number).stages
        for stage in stages.paired_after(trial.state.position.stage):
            if stage in forced and last_with_cases(trial.state.attempts[stage]):
                trial.reopen(stage, "redo", now)
