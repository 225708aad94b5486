"""Takes one trial through its stages, by waiting for a run of each in turn."""

import math

from snaketune.engine.context import Context
from snaketune.engine.stage_run import AFTER_A_FAULT, LOOK_AGAIN, StageRun
from snaketune.engine.stage_runs import StageRuns
from snaketune.errors import SnaketuneError
from snaketune.faults import is_passing
from snaketune.model.ends import Verdict
from snaketune.model.phases import name_of
from snaketune.policy.actions import BEING_REDONE
from snaketune.store.trial import StoredTrial
from snaketune.sweeps.sweep import Sweep

_NOW_COMMON = Verdict("retry", "", "it now serves several searches, so it is never stopped early")


class LiveTrial:
    """A trial that holds a slot. It joins a run of each stage in turn, and records the result."""

    def __init__(self, stored: StoredTrial, sweep: Sweep, runs: StageRuns) -> None:
        self.number = stored.draw.number
        self.is_over = False
        """This driver has nothing more to do for it."""
        self.due = 0.0
        """When it next needs `advance`. While it waits for a run, the run's end wakes it."""
        self.halted: Verdict | None = None
        self._stored = stored
        self._sweep = sweep
        self._runs = runs
        self._run: StageRun | None = None
        self._admitted_to = ""
        self._is_stale = False
        if stored.state.every_attempt:  # a job may have ended since it was last read
            sweep.refresh(stored, with_activity=False)

    def advance(self, context: Context) -> None:
        """Take steps until the trial has to wait for a run, or is over."""
        self.due = context.clock.elapsed() + LOOK_AGAIN
        try:
            if self._is_stale:
                self._stored.reread()
                self._tell_the_sweep()
                self._is_stale = False
            while not self.is_over and self._step(context):
                pass
        except (SnaketuneError, OSError) as error:
            self._is_stale = True
            self.due += AFTER_A_FAULT
            if is_passing(error) or not self._stored.is_deleted():
                raise
            self._give_up(context)

    def halt(self, why: Verdict) -> None:
        """End its own job, or leave a shared one. If `why` prunes it, it also ends without one."""
        if self.halted:
            return
        self.halted = why
        self.due = 0
        if self._run and self._run.stored is self._stored:
            self._run.halt(why)
        elif self._run:
            self._run.users.remove(self.number)
            self._run = None

    def _step(self, context: Context) -> bool:
        """Do the next thing, and return whether another may follow at once."""
        if self._run:
            return self._has_left(self._run, context)
        stored = self._stored
        records = self._stored.state
        position = records.position
        is_open = position.state == "open"
        if records.live and (self.halted or not context.delegate):
            self._join(self._runs.take_up(stored, records.live[0].stage, may_start=False))
        elif is_open and self.halted and self.halted.outcome == "pruned":
            self._close(self.halted, context)
        elif not is_open or self.halted or position.stage not in context.stages:
            self.is_over = True
        elif not context.inside_job and (stage := self._sweep.shared.outdated_stage(stored)):
            context.say(f"Trial {self.number} goes back to {stage}, whose shared run has changed.")
            stored.reopen(stage, "redo", context.clock.now())
            self._admitted_to = ""
            self._tell_the_sweep()
        elif verdict := self._why_not_run(context):
            self._close(verdict, context)
        elif key := self._sweep.shared.key_awaited_by(stored):
            self._share(key, context)
        else:
            if not position.has_own_job:
                self._sweep.shared.stop_sharing(stored, context.clock.now())
                stored.void_removed_stages(context.clock.now())
            self._join(self._runs.take_up(stored, position.stage, may_start=True))
        # Unchanged records may only lag behind what another host has written.
        return bool(self._run) or stored.state != records

    def _join(self, run: StageRun) -> None:
        self._run = run
        run.users.append(self.number)
        if self.halted:
            run.halt(self.halted)

    def _has_left(self, run: StageRun, context: Context) -> bool:
        """Leave the run if it is over, and return whether it was."""
        if not run.is_over:
            self.due = math.inf
            return False
        self._run = None
        if run.stored is self._stored and run.was_deleted:
            self._give_up(context)
        elif run.stored is self._stored:
            self._tell_the_sweep()
        return True

    def _share(self, key: str, context: Context) -> None:
        """Wait for the shared run of the open stage, or take its files and its end."""
        shared = self._sweep.shared
        stage = self._stored.state.position.stage
        if run := self._runs.find(self._sweep.tree.shared_folder(stage, key).path, stage):
            return self._join(run)
        if outdated := shared.running_on_older_files(self._stored, key):
            # It ends before its folder is cleared, or what it saves as it ends would stay there.
            run = self._runs.take_up(outdated, stage, may_start=False)
            run.halt(BEING_REDONE)
            return self._join(run)
        stored_run = shared.prepare(self._stored, key)
        if stored_run.state.position.state == "pruned" and stage in context.config.common_stages:
            # One search judged it, before an edit made it serve others too.
            stored_run.close(stage, _NOW_COMMON, context.clock.now())
        if stored_run.state.position.state == "open":
            self._join(self._runs.take_up(stored_run, stage, may_start=True))
        elif context.inside_job:
            self.is_over = True  # the driver gives it to each trial
        else:
            shared.use(stored_run, self._stored)
            self._tell_the_sweep()

    def _why_not_run(self, context: Context) -> Verdict | None:
        """Ask the Tuner, once, before a stage's first attempt."""
        position = self._stored.state.position
        if context.inside_job or position.has_begun or self._admitted_to == position.stage:
            return None
        verdict = position.skipped
        if not verdict and not self._was_let_through():
            verdict = self._sweep.study.before_stage(self._sweep.outcomes[self.number])
        if not verdict:
            self._admitted_to = position.stage
        return verdict

    def _was_let_through(self) -> bool:
        """Return whether the shared run that it waits for is running, or has run for this trial."""
        run = self._sweep.shared.awaited_by(self._stored)
        if not run or not run.state.attempts[run.stage]:
            return False
        is_first_time = not self._stored.state.attempts[run.stage]
        # What another search's gate has let through says nothing of this trial.
        is_ours = bool(run.state.live) and run.stage not in self._sweep.config.common_stages
        return is_ours or (is_first_time and run.draw.number == self.number)

    def _close(self, why: Verdict, context: Context) -> None:
        position = self._stored.state.position
        now = context.clock.now()
        if position.is_being_redone and not position.has_own_job:
            self._sweep.shared.stop_sharing(self._stored, now)  # other trials may redo those runs
        self._stored.close(position.stage, why, now)
        self._tell_the_sweep()

    def _give_up(self, context: Context) -> None:
        """Stop working on a trial whose folder was deleted."""
        path = self._stored.folder.path
        name = name_of(self.number).lower()
        context.say(f"Warning: {path} was deleted. The next run starts {name} anew.")
        self._stored.reread()
        self._tell_the_sweep()
        self.is_over = True

    def _tell_the_sweep(self) -> None:
        """Tell the sweep, and so the Tuner, that the trial's records have changed."""
        self._sweep.refresh(self._stored, with_activity=False)
