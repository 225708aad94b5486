"""A trial on disk: its stages, and what only a whole trial has."""

import os
import time
from typing import Literal

from snaketune.model.ends import Verdict
from snaketune.model.records import DAMAGED, GATE
from snaketune.model.stage_files import flag_of
from snaketune.policy.displaced import displaced_stages
from snaketune.processes import hostname
from snaketune.store import records
from snaketune.store.folder import results_among
from snaketune.store.stages import StoredStages


class StoredTrial(StoredStages):
    def reopen(self, stage: str, how: Literal["retry", "redo"], now: float) -> None:
        """Let a stage run again. A retry keeps its files, and a redo has them moved aside."""
        self.close(stage, Verdict(how), now)

    def void_removed_stages(self, now: float) -> None:
        """Record that the work of stages which the config has lost is about to be moved aside.

        Otherwise one that is put back would count as done, without its files.
        """
        built_on = {
            name for end in self.state.position.done.values() for name in end.upstream or ()
        }
        for stage in self.state.attempts.keys() - {*self.outline, *built_on}:
            last = self.state.attempts[stage][-1].end
            if last and last.outcome != "redo":
                self.reopen(stage, "redo", now)

    def emptied_stages(self, results_stage: str, file_timeout: float) -> list[str]:
        """Return the stages whose flag or results file has been deleted, or that are displaced."""
        done = self.state.position.done
        names = records.listing(self.folder.path) if done else []
        emptied = [stage for stage, _ in displaced_stages(self.state, self._has)]
        for stage, end in done.items():
            if end.measured.cases:
                continue  # each case has these files in its own folder
            flag = flag_of(stage)
            lacks_flag = flag and flag not in names
            had_results = stage == results_stage and end.measured.metrics is not None
            lacks_results = had_results and not results_among(names)
            if end.attempt and end.cause != GATE and (lacks_flag or lacks_results):
                # A file that another host wrote a moment ago may only be late.
                if end.where.host == hostname() or time.time() - end.times.ended >= file_timeout:
                    emptied.append(stage)
        return emptied

    def made_way_for(self, stage: str) -> str | None:
        """Return the stage for which this one's files were moved aside, if it is displaced."""
        return dict(displaced_stages(self.state, self._has)).get(stage)

    def _has(self, path: str) -> bool:
        parent, name = os.path.split(f"{self.folder.path}/{path}")
        return name in records.listing(parent)

    def tidy_for_index(self) -> int:
        """Tidy an ended trial, and return the stamp under which the index may hold it, or 0."""
        if self.state.live or self.state.position.state == "open":
            return 0
        self.folder.remove_backend_files(self.names)
        ends = [attempt.end for attempt in self.state.every_attempt if attempt.end]
        # The ends of release 0.1.0 name no command. Its trials keep all their files.
        if any(end.ran.command for end in ends):
            self.folder.drop_spare_files(self.state.attempts, self.names)
        if any(end.cause == DAMAGED for end in ends):
            return 0
        return self.folder.stamp()
