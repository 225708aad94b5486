"""Takes one stage, in one folder, through as many attempts as it needs."""

import math
from collections import Counter
from concurrent.futures import Future

from snaketune.engine.attempt import LiveAttempt
from snaketune.engine.context import Context
from snaketune.engine.submit_file_attempt import SubmitFileAttempt
from snaketune.errors import SnaketuneError
from snaketune.faults import is_passing
from snaketune.model.config import Config
from snaketune.model.ends import End, Verdict
from snaketune.model.phases import name_of
from snaketune.model.records import LOST, NOT_STARTED, UNRECORDED, JobRecord
from snaketune.policy import actions
from snaketune.policy.position import Attempt, is_users_retry
from snaketune.policy.retries import MAY_BE_THE_NODE, STOPS_THE_SWEEP
from snaketune.prepare.job_records import inputs_have_arrived, open_attempt
from snaketune.prepare.script_checks import progress_warning
from snaketune.store.records import Damaged
from snaketune.store.stages import StoredStages
from snaketune.sweeps.sweep import Sweep

LOOK_AGAIN = 0.1
"""Seconds until something that could not go on is tried again."""
AFTER_A_FAULT = 1.0
# Another executor's job fails only if it was killed: a stage's own failure is a record.
_MOST_DELEGATIONS = 3
_MOST_BAD_NODES = 2


class StageRun:
    """One stage in one folder, taken through its attempts by doing what `next_action` says.

    A stage that is not shared is a run with one user.
    """

    def __init__(self, stored: StoredStages, stage: str, sweep: Sweep, may_start: bool) -> None:
        self.stored = stored
        self.stage = stage
        self.users: list[int] = []
        """The trials that wait for it."""
        self.since = sweep.clock.elapsed()
        self.is_over = False
        self.was_deleted = False
        self._sweep = sweep
        self._may_start = may_start
        self._attempt: LiveAttempt | None = None
        self._delegated: Future[bool] | None = None
        self._halt: Verdict | None = None
        self._is_halting = False
        self._is_stale = False
        """Whether an error has cut a step short, so that the records must be read again."""
        self._bad_nodes: list[str] = []
        self._interruptions: Counter[str] = Counter()
        self._failed_delegations = 0
        self._waiting_since = self.since
        self._next_look = 0.0

    @property
    def due(self) -> float:
        """When it next needs `advance`."""
        return self._attempt.due if self._attempt and not self._is_stale else self._next_look

    @property
    def has_started(self) -> bool:
        """Whether its job has left the queue, as far as the last look showed."""
        return bool(self._delegated) or bool(self._attempt and self._attempt.has_started)

    @property
    def age_if_notifying(self) -> float | None:
        return self._attempt.age_if_notifying if self._attempt else None

    @property
    def is_adopted(self) -> bool:
        return bool(self._attempt and self._attempt.adopted)

    @property
    def job(self) -> JobRecord | None:
        return self._attempt.job if self._attempt else None

    def advance(self, context: Context) -> None:
        """Take actions until the run has to wait, or is over."""
        self._next_look = context.clock.elapsed() + LOOK_AGAIN
        try:
            if self._is_stale:
                self._reread()
            while not self.is_over and self._step(context):
                pass
        except (SnaketuneError, OSError) as error:
            self._is_stale = True
            self._next_look += AFTER_A_FAULT
            if is_passing(error) or not self.stored.is_deleted():
                raise
            if self._attempt:
                self._attempt.abandon()
            self.is_over = self.was_deleted = True
        if self.is_over:
            context.limits.holders.pop(self, None)

    def halt(self, why: Verdict) -> None:
        """End its job. If `why` prunes it, it also ends without one."""
        if self._halt:
            return
        self._halt = why
        self._delegated = None
        self._next_look = 0
        self._halt_job(why)

    def stop_early(self, why: Verdict) -> None:
        """Halt a job that has started, on the Tuner's verdict, unless the user has retried it.

        The runner obeys the halt under any backend and executor.
        """
        records = self.stored.reread()
        if any(map(is_users_retry, records.position.ends)):
            return  # the user wants it run to its end
        if any(end.outcome == "done" for end in records.position.ends):
            return  # it had finished when a case was added, and keeps a result
        had_finished = any(a.end and a.end.outcome == "done" for a in records.attempts[self.stage])
        for live in records.live:
            if live.stage == self.stage and live.started_tasks and "halt" not in live.kinds:
                files = self.stored.folder.attempt(live.stage, live.number)
                if had_finished and (job := files.job_if_whole()) and job.cases and job.cases.kept:
                    return  # likewise, where the stage before has run the added case first
                if self._attempt:
                    self._halt_job(why)
                else:
                    files.write("halt", why, replace=False)

    def _step(self, context: Context) -> bool:
        """Take the next action, and return whether another may follow at once."""
        if self._delegated:
            return self._delegation_has_ended(self._delegated, context)
        records = self.stored.state
        situation = actions.Situation(
            self.stage,
            following=self.job,
            is_halting=self._is_halting,
            halt=self._halt,
            may_start=self._may_start and bool(self.users),
            delegates=bool(context.delegate),
            times_lost=self._interruptions[LOST],
        )
        match actions.next_action(records, situation):
            case actions.Wait():
                return self._job_has_ended(context)
            case actions.Halt(why):
                self._halt_job(why)
            case actions.Leave():
                self.is_over = True
            case actions.Adopt(attempt):
                self._adopt(attempt, context)
            case actions.Close(why):
                self.stored.close(self.stage, why, context.clock.now())
            case actions.Submit() if self._is_ready(context):
                self._submit(context)
            case actions.Delegate() if context.delegate and self._is_ready(context):
                # That executor's job finds a shared run through any trial that waits for it.
                self._delegated = context.delegate(self.users[0], self.stage)
        # Unchanged records may only lag behind what another host has written.
        return bool(self._attempt) or self.stored.state != records

    def _config(self, context: Context) -> Config:
        return context.config.chain_of(self.stored.draw.number)

    def _reread(self) -> None:
        self.stored.reread()
        self._waiting_since = self._sweep.clock.elapsed()
        self._is_stale = False

    def _is_ready(self, context: Context) -> bool:
        """Return whether a job may start now, and if so, claim its share of `--resources`."""
        config = self._config(context)
        has_inputs = self._has_waited(context) or inputs_have_arrived(self.stored, config)
        return has_inputs and context.limits.take(self, self.stage)

    def _has_waited(self, context: Context) -> bool:
        return context.clock.elapsed() - self._waiting_since > context.file_timeout

    def _submit(self, context: Context) -> None:
        """Open a new attempt, which keeps off the bad nodes if others are left."""
        setting = context.job_context(self.stage)
        health = self._sweep.node_health
        for avoided in (health.to_avoid(self.stage), health.set_aside):
            needs = setting.resources._replace(avoid=[*avoided, *self._bad_nodes])
            can_avoid = context.tracker.can_avoid(needs) if needs.avoid else False
            if can_avoid is None:
                return  # the scheduler has yet to answer
            if can_avoid:
                setting = setting._replace(resources=needs)
                break
        if job := open_attempt(self.stored, self._config(context), setting, context.clock.now()):
            self._follow(job, context, adopted=False)
        else:
            self._reread()

    def _adopt(self, live: Attempt, context: Context) -> None:
        try:
            job = self.stored.folder.attempt(live.stage, live.number).read("job", JobRecord)
        except Damaged as error:
            # A runner that is still alive stops when it sees the end record.
            context.say(f"Warning: {error}, so its attempt counts as interrupted.")
            end = Verdict("interrupted", "damaged", str(error))
            self.stored.close(live.stage, end, context.clock.now(), live.number)
            job = None
        if job:
            context.limits.holders[self] = self.stage
            self._follow(job, context, adopted=True)
        else:
            self._reread()

    def _follow(self, job: JobRecord, context: Context, adopted: bool) -> None:
        kind = SubmitFileAttempt if job.is_native else LiveAttempt
        files = self.stored.folder.attempt(job.stage, job.attempt)
        self._attempt = kind(files, job, context, adopted)

    def _halt_job(self, why: Verdict) -> None:
        if self._attempt:
            self._attempt.halt(why)
            self._is_halting = True

    def _job_has_ended(self, context: Context) -> bool:
        """Advance the attempt, and return True once it has ended and been let go."""
        attempt = self._attempt
        assert attempt
        if not attempt.advance():
            return False
        self._reread()
        attempts = self.stored.state.attempts.get(self.stage, ())
        recorded = next((a for a in attempts if a.number == attempt.job.attempt), None)
        if recorded and not recorded.end:
            return False  # its end does not show here yet
        self._attempt = None
        self._is_halting = False
        if recorded and recorded.end:
            self._report(recorded.end, context)
            # What an earlier driver met may have been mended since.
            if recorded.end.outcome == "interrupted" and not self._halt and not attempt.adopted:
                self._count_interruption(recorded.end, attempt.job, context)
        return True

    def _report(self, end: End, context: Context) -> None:
        """Count the end for or against its node, and warn of what is doubtful in it."""
        if caveat := end.measured.caveat:
            context.say(f"Warning: in {self.stage} of {name_of(self._some_user).lower()}, {caveat}")
        if context.inside_job or self.stage not in context.resources:
            return
        stored = self.stored
        sweep = self._sweep
        sweep.node_health.add(self._some_user, self.stage, end)
        if end.outcome == "done" and self.stage not in sweep.finished_stages:
            config = self._config(context)
            if warning := progress_warning(config, self.stage, stored.folder, stored.draw):
                context.say(warning)
            sweep.finished_stages.add(self.stage)

    def _count_interruption(self, end: End, job: JobRecord, context: Context) -> None:
        """Try another node, or stop the sweep if the cause is one that will not pass."""
        node = end.where.node
        if end.cause in MAY_BE_THE_NODE and node and len(self._bad_nodes) < _MOST_BAD_NODES:
            needs = job.resources._replace(avoid=[*self._bad_nodes, node])
            if context.tracker.can_avoid(needs) is not False:
                self._bad_nodes.append(node)
                return
        self._interruptions[end.cause] += 1
        if self._interruptions[end.cause] < STOPS_THE_SWEEP.get(end.cause, math.inf):
            return
        folder = self.stored.folder
        message = f"{name_of(self._some_user)} cannot run {self.stage}: {end.reason}"
        if end.cause in (NOT_STARTED, UNRECORDED):
            message += f"\nThe end of its log in {folder.path}:\n{folder.tail(self.stage, 5)}"
        raise SnaketuneError(
            f"{message}\nNo trial is marked failed. Mend that, then run the same command again."
        )

    def _delegation_has_ended(self, job: Future[bool], context: Context) -> bool:
        if not job.done():
            self._waiting_since = context.clock.elapsed()
            return False
        position = self.stored.reread().position
        if position.state == "open" and position.stage == self.stage:
            if job.result() and not self._has_waited(context):
                return False  # its record may take a while to show here
            self._failed_delegations += 1
            if self._failed_delegations >= _MOST_DELEGATIONS:
                raise SnaketuneError(
                    f"The job for {self.stage} of {name_of(self._some_user).lower()} failed "
                    f"{_MOST_DELEGATIONS} times. Its executor's messages are above."
                )
        self._delegated = None
        self._reread()
        return True

    @property
    def _some_user(self) -> int:
        """A trial that waits for it, or else the one that first did."""
        return self.users[0] if self.users else self.stored.draw.number
