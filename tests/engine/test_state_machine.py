"""Whatever the cluster and the driver do, in whatever order, the engine's promises hold."""

import errno
import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from random import Random
from unittest import mock

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from support.fake_cluster import FakeCluster

from snaketune.backends.backend import LOST
from snaketune.model.ends import End, TaskEnd
from snaketune.model.resources import Status

TRIALS = 4
STAGES = {
    "train": {"command": "true", "retries": 1},
    "flows": {"command": "echo {start} {end}", "range": 4, "shards": 2},
    "metric": {"command": "true"},
}
FILE_CALLS = ("listdir", "stat", "link", "replace", "unlink", "mkdir", "rename")
which = st.integers(0, 5)


class Cluster(RuleBasedStateMachine):
    @initialize(parallel=st.integers(1, 3), shared=st.booleans())
    def start(self, parallel, shared):
        self.no_sync = mock.patch("os.fsync")
        self.no_sync.start()
        self.folder, self.parallel = Path(tempfile.mkdtemp()), parallel
        self.finished, self.failures, self.is_shared = set(), Counter(), shared
        stages = {**STAGES, "train": {**STAGES["train"], "uses": ["a"] if shared else None}}
        space = {"a": {"choice": [1, 2]}, "x": {"choice": [1, 2]}}
        self.cluster = FakeCluster(self.folder, stages, TRIALS, parallel, space=space)
        self.scheduler = self.cluster.scheduler
        self.scheduler.nodes, self.killed = ["node0", "node1"], set()
        self.scheduler.on_submit = self.nothing_finished_runs_again
        self.cluster.tick()

    def pick(self, index, *states):
        tasks = self.scheduler.tasks(*states)
        return [tasks[index % len(tasks)]] if tasks else []

    def end(self, task, end):
        task.finish(end)
        stored = task.files.read("end", End)
        if stored and stored.outcome == "done":
            self.finished.add((task.name, task.stage))
        return stored

    @rule(seconds=st.sampled_from([0.1, 2, 40, 400]))
    def time_passes(self, seconds):
        self.cluster.tick(seconds)

    @rule(index=which)
    def a_job_starts(self, index):
        for task in self.pick(index, "queued"):
            task.start()

    @rule(index=which, noticed=st.booleans())
    def a_job_succeeds(self, index, noticed):
        self.a_job_starts(index)
        for task in self.pick(index, "running"):
            self.end(task, self.cluster.succeed(task))
        if noticed:
            self.cluster.tick(3)

    @rule(index=which)
    def a_script_fails(self, index):
        for task in self.pick(index, "running"):
            self.end(task, TaskEnd("failed", "exit code", "exit code 1"))
            self.failures[task.name] += 1

    @rule(index=which, how=st.sampled_from([LOST, Status("ended", "preempted", "NODE_FAIL")]))
    def a_job_vanishes(self, index, how):
        for task in self.pick(index, "queued", "running"):
            task.die(how)

    @rule(index=which)
    def a_job_is_requeued(self, index):
        for task in self.pick(index, "running"):
            task.die(Status("queued"))

    @rule(down=st.booleans(), loses_answers=st.booleans())
    def the_scheduler_has_a_mood(self, down, loses_answers):
        self.scheduler.is_down, self.scheduler.loses_answers = down, loses_answers

    @rule(offset=st.sampled_from([-3600, 60, 3600]))
    def the_clock_jumps(self, offset):
        self.cluster.clock.offset = offset

    @rule(seed=st.integers(0, 99), rate=st.sampled_from([0.2, 0.7, 1]), seconds=st.integers(1, 40))
    def the_file_system_fails(self, seed, rate, seconds):
        rng = Random(seed)

        def failing(call):
            def maybe(*arguments, **options):
                if rng.random() < rate:
                    raise OSError(rng.choice([errno.EIO, errno.ESTALE]), "injected")
                return call(*arguments, **options)

            return maybe

        calls = {name: failing(getattr(os, name)) for name in FILE_CALLS}
        with mock.patch.multiple(os, **calls):
            for _ in range(3):
                self.cluster.tick(seconds)

    @rule(index=which)
    def listings_lag_behind_a_job_that_ends(self, index):
        listed = {str(path): os.listdir(path) for path in self.folder.glob("tune/trials/*/records")}
        self.a_job_succeeds(index, noticed=False)
        real = os.listdir
        with mock.patch("os.listdir", lambda path: listed.get(path) or real(path)):
            for _ in range(3):
                self.cluster.tick(31)

    @rule(index=which)
    def a_prolog_fails(self, index):
        for task in self.pick(index, "queued"):
            task.die(Status("held", "preempted", "launch failed requeued held"))

    @rule(number=st.integers(0, TRIALS - 1))
    def the_user_kills_a_trial(self, number):
        if number in self.cluster.sweep.outcomes:
            self.killed.add(number)
            self.cluster.send("kill", [number])

    @rule(kind=st.sampled_from(["pause", "unpause"]))
    def the_user_pauses_or_unpauses(self, kind):
        self.cluster.send(kind)

    @rule()
    def the_driver_is_killed(self):
        self.cluster.restart()

    @rule(ticks=st.integers(0, 3))
    def the_sweep_is_stopped_and_resumed(self, ticks):
        self.cluster.engine.cancel()
        for _ in range(ticks):
            self.cluster.tick()
        self.cluster.restart()

    def nothing_finished_runs_again(self, tasks):
        assert (tasks[0].name, tasks[0].stage) not in self.finished

    @invariant()
    def at_most_parallel_trials_are_in_flight(self):
        live = {task.name for task in self.scheduler.tasks("queued", "running", "held")}
        is_open = [outcome.is_open for outcome in self.cluster.sweep.outcomes.values()]
        leaving = len(self.killed)  # a shared job is cancelled only after its last trial has ended
        assert max(len(live) - leaving * self.is_shared, sum(is_open)) <= self.parallel

    @invariant()
    def a_stage_has_one_live_attempt(self):
        live = self.scheduler.tasks("queued", "running", "held")
        copies = Counter((task.name, task.stage, task.index) for task in live)
        assert set(copies.values()) <= {1}
        assert len({(t.name, t.job.token) for t in live}) == len({task.name for task in live})

    def teardown(self):
        if not hasattr(self, "cluster"):
            return
        try:
            self.scheduler.is_down = self.scheduler.loses_answers = False
            self.cluster.send("unpause")
            assert len(self.cluster.run()) == TRIALS
            for outcome in self.cluster.sweep.outcomes.values():
                name = outcome.keys.get(outcome.stage, outcome.draw.hash)
                own_fault = self.failures[name] > (outcome.stage == "train")
                excuse = {"failed": own_fault, "pruned": outcome.number in self.killed}
                assert outcome.status == "done" or excuse.get(outcome.status), outcome.reason
        finally:
            self.no_sync.stop()
            shutil.rmtree(self.folder)


TestCluster = Cluster.TestCase
# Shrinking a failure would take many minutes.
TestCluster.settings = settings(max_examples=60, stateful_step_count=50, phases=[Phase.generate])
