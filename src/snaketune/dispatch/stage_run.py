"""Brings one stage of one trial to its end, through as many attempts as that takes."""

import os
import time
from collections import Counter

from snaketune.dispatch import endings
from snaketune.dispatch.attempts import inputs_have_arrived, open_attempt
from snaketune.dispatch.context import Context
from snaketune.dispatch.live import LiveAttempt
from snaketune.dispatch.native import NativeAttempt
from snaketune.errors import SnaketuneError
from snaketune.runner.verdicts import DISK_FULL, verdict
from snaketune.store.records import Damaged
from snaketune.store.trial import Attempt, Trial

# How often each may happen to one stage before the sweep stops: none is the trial's fault.
_STOPS_AT = {endings.REJECTED: 1, DISK_FULL: 1, endings.UNRECORDED: 1, endings.NOT_STARTED: 3}
_MOST_LOST = 20
_JOB_KEYS = ("token", "ids", "tasks", "resources", "place", "upstream")


class StageRun:
    """With no `stage`, it only ends the trial's live attempts, as interrupted."""

    def __init__(self, trial: Trial, stage: str | None, context: Context) -> None:
        self._trial, self._stage, self._context = trial, stage, context
        self.live: LiveAttempt | None = None
        self._causes: Counter[str] = Counter()
        self._began = time.monotonic()
        self._opened: int | None = None

    def advance(self) -> bool:
        """True once there is nothing more to do."""
        try:
            return self._advance()
        except (SnaketuneError, OSError):
            if os.path.isdir(self._trial.folder.records):
                raise
        if self.live:
            self.live.cancel()
        number, path = self._trial.draw.number, self._trial.folder.path
        self._context.say(f"Warning: {path} was deleted. The next run starts trial {number} anew.")
        return True

    def _advance(self) -> bool:
        while self.live is None or self.live.advance():
            trial = self._trial = self._trial.reread()
            if self.live:
                self._count_the_cause(self.live)
                self.live = None
            if trial.live:
                self._follow(trial.live[0])
            elif trial.position.state != "open" or trial.position.stage != self._stage:
                return True
            elif self._causes[endings.LOST] >= _MOST_LOST:
                reason = f"its job vanished {_MOST_LOST} times without a record"
                end = verdict("failed", endings.LOST, reason)
                trial.close(self._stage, trial.next_number(self._stage), end)
            elif inputs_have_arrived(trial, self._context) or self._waited_enough():
                self._opened = trial.next_number(self._stage)
                open_attempt(trial, self._context)
            else:
                return False
        return False

    def _follow(self, attempt: Attempt) -> None:
        trial = self._trial
        files = trial.folder.attempt(attempt.stage, attempt.number)
        try:
            job = files.read("job", *_JOB_KEYS)
        except Damaged as error:
            # A runner that is still alive stops when it sees the end record.
            self._context.say(f"Warning: {error}, so its attempt counts as interrupted.")
            end = verdict("interrupted", "damaged", str(error))
            trial.close(attempt.stage, attempt.number, end)
            return
        if job is None:
            return
        kind = NativeAttempt if job.get("flows", {}).get("form") == "native" else LiveAttempt
        adopted = (attempt.stage, attempt.number) != (self._stage, self._opened)
        self.live = kind(files, job, self._context, adopted)
        if self._stage is None:
            self.live.halt("interrupted", "stopped", "the sweep was stopped")
        elif attempt not in trial.position.round[-1:] or job["upstream"] != trial.position.upstream:
            self.live.halt("interrupted", "superseded", "its stage is being redone")

    def _count_the_cause(self, live: LiveAttempt) -> None:
        end = live.files.read_if_whole("end") or {}
        cause = end.get("cause", "")
        if end.get("outcome") != "interrupted" or self._stage is None:
            return
        # What an earlier driver met may have been mended since.
        self._causes[cause] += live.files.number == self._opened
        if self._causes[cause] >= _STOPS_AT.get(cause, float("inf")):
            stage, folder = live.files.stage, live.files.folder
            message = f"Trial {self._trial.draw.number} cannot run {stage}: {end['reason']}"
            if cause in (endings.NOT_STARTED, endings.UNRECORDED):
                message += f"\nThe end of its log in {folder.path}:\n{folder.tail(stage, 5)}"
            raise SnaketuneError(
                f"{message}\nNo trial is marked failed. Mend that, then run the same command again."
            )

    def _waited_enough(self) -> bool:
        return time.monotonic() - self._began > self._context.file_timeout
