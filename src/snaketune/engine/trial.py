"""Takes one trial through its stages, and each stage through as many attempts as it needs."""

import math
import os
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import TYPE_CHECKING

from snaketune.engine.attempt import LiveAttempt
from snaketune.engine.context import Context
from snaketune.engine.submit_file_attempt import SubmitFileAttempt
from snaketune.engine.sweep import Sweep
from snaketune.errors import SnaketuneError
from snaketune.faults import is_passing
from snaketune.model.ends import Verdict
from snaketune.model.records import LOST, NOT_STARTED, UNRECORDED, JobRecord
from snaketune.policy.position import Attempt
from snaketune.policy.retries import MAY_BE_THE_NODE, MOST_LOST, STOPS_THE_SWEEP
from snaketune.prepare.job_records import inputs_have_arrived, open_attempt
from snaketune.prepare.script_checks import progress_warning
from snaketune.store import records
from snaketune.store.records import Damaged
from snaketune.store.trial import StoredTrial

if TYPE_CHECKING:
    from snaketune.engine.sharing import SharedWork

# Another executor's job fails only if it was killed: a stage's own failure is a record.
_MOST_DELEGATIONS = 3
_MOST_BAD_NODES = 2


class LiveTrial:
    """Also a shared run, which is stored as a trial and has no `shared` of its own."""

    def __init__(
        self,
        stored: StoredTrial,
        sweep: Sweep,
        context: Context,
        shared: "SharedWork | None" = None,
        gate: Callable[[int, str], str | None] = lambda *_: None,
    ) -> None:
        self.number, self._sweep, self._context = stored.draw.number, sweep, context
        self._stored, self._shared, self._gate = stored, shared, gate
        self._awaited: LiveTrial | None = None
        self._attempt: LiveAttempt | None = None
        self._delegated: Future[bool] | None = None
        self._halt: Verdict | None = None
        self._is_stale = False
        self._bad_nodes: list[str] = []
        self.stage = self._stored.state.position.stage
        self.since = self._waiting_since = context.clock.elapsed()
        """When it came to its stage."""
        self._next_look = 0.0
        self._mishaps: Counter[str] = Counter()
        if shared and stored.state.every_attempt:  # a job may have ended since it was last read
            sweep.update(stored, with_activity=False)

    @property
    def due(self) -> float:
        """When it next needs `advance`."""
        return self._attempt.due if self._attempt and not self._is_stale else self._next_look

    @property
    def has_started(self) -> bool:
        """Whether its job has left the queue, as far as the last look showed."""
        if self._awaited:
            return self._awaited.has_started
        return bool(self._delegated) or bool(self._attempt and self._attempt.has_started)

    @property
    def bell_age(self) -> float | None:
        return self._attempt.bell_age if self._attempt else None

    def advance(self) -> bool:
        """True once this run has nothing more to do for it."""
        self._next_look, self._awaited = self._context.clock.elapsed() + 0.1, None
        try:
            if self._is_stale:
                self._reread()
            if not self._advance():
                return False
        except (SnaketuneError, OSError) as error:
            self._is_stale = True
            self._next_look += 1
            if is_passing(error) or not self._was_deleted():
                raise
            if self._attempt:
                self._attempt.abandon()
            path = self._stored.folder.path
            self._context.say(
                f"Warning: {path} was deleted. The next run starts trial {self.number} anew."
                if self._shared
                else f"Warning: {path} was deleted, so {self.stage} starts anew."
            )
            self._reread()
        self._context.limits.holders.pop(self, None)
        return True

    def wake(self) -> None:
        self._next_look = 0

    def halt(self, why: Verdict) -> None:
        """End its job. If `why` prunes it, it also ends without one."""
        if not self._halt:
            self._halt, self._next_look, self._delegated = why, 0, None
            if self._attempt:
                self._attempt.halt(why)

    def prune(self, reason: str) -> None:
        """It only leaves a request, which the runner obeys under any backend and executor."""
        if self._awaited:
            return self._awaited.prune(reason)
        state, why = self._stored.reread(), Verdict("pruned", "pruned", reason)
        # A user who retries a pruned trial wants it run to its end.
        if all(end.outcome != "retry" or end.cause for end in state.position.ends):
            for live in state.live:
                if live.stage == self.stage and live.started_tasks and "halt" not in live.kinds:
                    if self._attempt:
                        return self._attempt.halt(why)
                    files = self._stored.folder.attempt(live.stage, live.number)
                    files.write("halt", why, replace=False)

    def _advance(self) -> bool:
        context = self._context
        while self._attempt is None or self._attempt.advance():
            if ended := self._attempt:
                self._reread()
                if any(a.number == ended.job.attempt for a in self._live_in(ended.job.stage)):
                    return False  # its end does not show here yet
                self._attempt = None
                self._count_the_cause(ended)
            state = self._stored.state
            if self._delegated:
                if not self._delegation_is_over(self._delegated):
                    return False
            elif state.live and (self._halt or not context.delegate):
                self._adopt(state.live[0])
            elif self._halt and self._halt.outcome == "pruned" and state.position.state == "open":
                self._close(self._halt)
            elif self._halt or not self._is_wanted():
                return True
            elif end := self._why_not_run():
                self._close(end)
            elif self._shared and (key := self._sweep.shared.key_awaited_by(self._stored)):
                run = self._shared.run_for(self, self._stored, key, context)
                if isinstance(run, LiveTrial):
                    self._awaited, self._next_look = run, math.inf
                    return False
                if context.inside_job:
                    return True  # the driver gives it to each trial
                self._sweep.shared.use(run, self._stored)
                self._reread()
            elif not self._may_start():
                return False
            elif context.delegate:
                self._delegated = context.delegate(self.number, self.stage)
            elif job := self._open_attempt():
                self._follow(job, adopted=False)
            else:
                self._reread()
            if self._stored.state == state and not self._attempt and not self._delegated:
                return False  # a listing may lag behind what another host has written
        return False

    def _open_attempt(self) -> JobRecord | None:
        context = self._away_from_bad_places()
        setting = context.job_setting(self.stage)
        return open_attempt(self._stored, context.config, setting, context.clock.now())

    def _live_in(self, stage: str) -> list[Attempt]:
        return [attempt for attempt in self._stored.state.live if attempt.stage == stage]

    def _close(self, end: Verdict) -> None:
        self._stored.close(self.stage, end, self._context.clock.now())
        self._reread()

    def _was_deleted(self) -> bool:
        """Only a listing that succeeds can say so."""
        path = self._stored.folder.path
        if os.path.basename(path) not in records.listing(os.path.dirname(path)):
            return True
        return "records" not in records.listing(path)

    def _away_from_bad_places(self) -> Context:
        context, stage = self._context, self.stage
        for places in (self._sweep.places.to_avoid(stage), self._sweep.places.set_aside):
            needs = context.resources[stage]._replace(avoid=[*places, *self._bad_nodes])
            if needs.avoid and context.tracker.can_avoid(needs):
                return replace(context, resources={**context.resources, stage: needs})
        return context

    def _is_wanted(self) -> bool:
        return self._stored.state.position.state == "open" and self.stage in self._context.stages

    def _reread(self) -> None:
        stage = self._stored.reread().position.stage
        if self._shared:
            self._sweep.update(self._stored, with_activity=False)
        self._waiting_since, self._is_stale = self._context.clock.elapsed(), False
        if stage != self.stage:
            self.stage, self.since = stage, self._waiting_since
            self._mishaps.clear()

    def _why_not_run(self) -> Verdict | None:
        if self._mishaps[LOST] >= MOST_LOST:
            return Verdict("failed", LOST, f"its job vanished {MOST_LOST} times without a record")
        gate = self._context.config.stages.by_name[self.stage].only_if if self._shared else None
        tried = any(not a.end or a.end.outcome != "redo" for a in self._stored.state.position.round)
        if not gate or tried or self._mishaps["gate"] or self._context.inside_job:
            return None
        verdict = self._sweep.shared.one_verdict(self._stored, gate, self._judge)
        self._mishaps["gate"] += verdict.outcome == "done"
        return None if verdict.outcome == "done" else verdict

    def _judge(self) -> Verdict:
        reason = self._gate(self.number, self.stage)
        return Verdict("pruned", "gate", reason) if reason else Verdict("done")

    def _may_start(self) -> bool:
        context = self._context
        ready = self._has_waited() or inputs_have_arrived(self._stored, context.config)
        return ready and context.limits.take(self, self.stage)

    def _has_waited(self) -> bool:
        return self._context.clock.elapsed() - self._waiting_since > self._context.file_timeout

    def _adopt(self, live: Attempt) -> None:
        files, position = (
            self._stored.folder.attempt(live.stage, live.number),
            self._stored.state.position,
        )
        try:
            job = files.read("job", JobRecord)
        except Damaged as error:
            # A runner that is still alive stops when it sees the end record.
            self._context.say(f"Warning: {error}, so its attempt counts as interrupted.")
            end = Verdict("interrupted", "damaged", str(error))
            self._stored.close(live.stage, end, self._context.clock.now(), live.number)
            job = None
        if job is None:
            return self._reread()
        self._context.limits.holders[self] = live.stage
        attempt = self._follow(job, adopted=True)
        if self._halt:
            attempt.halt(self._halt)
        elif live not in position.round[-1:] or job.upstream != position.upstream:
            attempt.halt(Verdict("interrupted", "superseded", "its stage is being redone"))

    def _follow(self, job: JobRecord, adopted: bool) -> LiveAttempt:
        kind = SubmitFileAttempt if job.is_native else LiveAttempt
        files = self._stored.folder.attempt(job.stage, job.attempt)
        self._attempt = kind(files, job, self._context, adopted)
        return self._attempt

    def _count_the_cause(self, attempt: LiveAttempt) -> None:
        stage, folder = attempt.job.stage, self._stored.folder
        attempts = self._stored.state.attempts[stage]
        end = next((own.end for own in attempts if own.number == attempt.job.attempt), None)
        if end and not self._context.inside_job and stage in self._context.resources:
            self._sweep.places.add(self.number, stage, end)
            if end.outcome == "done" and stage not in self._sweep.finished_stages:
                if warning := progress_warning(
                    self._context.config, stage, folder, self._stored.draw
                ):
                    self._context.say(warning)
                self._sweep.finished_stages.add(stage)
        # What an earlier driver met may have been mended since.
        if not end or end.outcome != "interrupted" or self._halt or attempt.adopted:
            return
        if (
            end.cause in MAY_BE_THE_NODE
            and end.where.node
            and len(self._bad_nodes) < _MOST_BAD_NODES
        ):
            needs = attempt.job.resources._replace(avoid=[*self._bad_nodes, end.where.node])
            if self._context.tracker.can_avoid(needs):
                return self._bad_nodes.append(end.where.node)
        self._mishaps[end.cause] += 1
        if self._mishaps[end.cause] >= STOPS_THE_SWEEP.get(end.cause, float("inf")):
            message = f"Trial {self.number} cannot run {stage}: {end.reason}"
            if end.cause in (NOT_STARTED, UNRECORDED):
                message += f"\nThe end of its log in {folder.path}:\n{folder.tail(stage, 5)}"
            raise SnaketuneError(
                f"{message}\nNo trial is marked failed. Mend that, then run the same command again."
            )

    def _delegation_is_over(self, job: Future[bool]) -> bool:
        if not job.done():
            self._waiting_since = self._context.clock.elapsed()
            return False
        stage, position = self.stage, self._stored.reread().position
        if position.state == "open" and position.stage == stage:
            if job.result() and not self._has_waited():
                return False  # its record may take a while to show here
            self._mishaps["delegation"] += 1
            if self._mishaps["delegation"] >= _MOST_DELEGATIONS:
                raise SnaketuneError(
                    f"The job for {stage} of trial {self.number} failed {_MOST_DELEGATIONS} "
                    "times. Its executor's messages are above."
                )
        self._delegated = None
        self._reread()
        return True
