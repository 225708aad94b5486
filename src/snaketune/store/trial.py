"""A trial on disk: its stages, and what only a whole trial has."""

import time
from typing import Literal

from snaketune.model.ends import Verdict
from snaketune.model.records import DAMAGED, GATE
from snaketune.model.stage_files import flag_of
from snaketune.processes import hostname
from snaketune.store import records
from snaketune.store.folder import results_among
from snaketune.store.stages import StoredStages


class StoredTrial(StoredStages):
    def reopen(self, stage: str, how: Literal["retry", "redo"], now: float) -> None:
        """A retry keeps the stage's files; a redo has them moved aside when it starts."""
        self.close(stage, Verdict(how), now)

    def emptied_stages(self, results_stage: str, file_timeout: float) -> list[str]:
        """The finished stages whose flag or results file has been deleted."""
        done = self.state.position.done
        names = records.listing(self.folder.path) if done else []
        return [
            stage
            for stage, end in done.items()
            if end.attempt and end.cause != GATE
            if ((flag := flag_of(stage)) and flag not in names)
            or (
                stage == results_stage
                and end.measured.metrics is not None
                and not results_among(names)
            )
            # A file that another host wrote a moment ago may only be late.
            if end.where.host == hostname() or time.time() - end.times.ended >= file_timeout
        ]

    def tidy_for_index(self) -> int:
        """Tidy an ended trial. Returns the stamp under which the index may hold it, or 0."""
        if self.state.live or self.state.position.state == "open":
            return 0
        self.folder.remove_backend_files(self.names)
        if any(a.end and a.end.ran.command for a in self.state.every_attempt):  # 0.1.0's stay whole
            self.folder.shed_files(self.state.attempts, self.names)
        damaged = any(a.end and a.end.cause == DAMAGED for a in self.state.every_attempt)
        return 0 if damaged else self.folder.stamp()
