"""The tracker goes on while a scheduler's commands hang."""

import threading
from pathlib import Path

import pytest
from support.fake_cluster import FakeClock
from support.waiting import until

from snaketune.backends import commands
from snaketune.backends.backend import Backend, Job, Unavailable, exited
from snaketune.backends.registry import all_backends
from snaketune.backends.tracker import Tracker
from snaketune.model.resources import Resources, Status
from snaketune.processes import identify, is_alive

NEEDS = Resources("slurm")


class HeldScheduler(Backend):
    """Each kind of call waits for its own gate, which is open unless the test shuts it."""

    name = "slurm"
    runs_commands = True

    def __init__(self):
        self.calls, self.queue, self.errors = [], {}, {}
        self._gates = {}

    def shut(self, kind):
        self._gates[kind] = threading.Event()

    def open(self, kind):
        self._gates.pop(kind).set()

    def _call(self, kind):
        gate = self._gates.get(kind)
        self.calls.append(kind)
        assert not gate or gate.wait(120)
        if error := self.errors.pop(kind, None):
            raise error

    def submit(self, job, again=False):
        self.queue.setdefault(job.token, Status("queued"))
        self._call("submit again" if again else "submit")
        return job.handle(["1"])

    def poll(self, handles):
        statuses = {handle.token: [self.queue[handle.token]] for handle in handles}
        self._call("poll")
        return statuses

    def cancel(self, handles):
        self._call("cancel")
        for handle in handles:
            self.queue.pop(handle.token, None)

    def check(self, resources):
        self._call("check")

    def can_avoid(self, resources):
        self._call("can_avoid")
        return True

    def count_items(self, file, cwd):
        self._call("count_items")
        return 7


@pytest.fixture
def scheduler():
    return HeldScheduler()


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def tracker(scheduler, clock):
    return Tracker({"slurm": scheduler}, clock=clock)


def submitted(tracker):
    job = Job(["true"], Path(), Path(), Path(), Path(), resources=NEEDS)
    return tracker.submit(tracker.follow(job))


def test_every_scheduler_is_asked_in_threads():
    for backend in all_backends().values():
        assert backend.runs_commands == backend.capabilities.has_scheduler


def test_a_submission_that_hangs_is_made_once_and_holds_up_only_submissions(
    tracker, scheduler, clock
):
    first = submitted(tracker)
    assert tracker.wait(lambda: first.handle, 120)
    scheduler.shut("submit")
    second, third = submitted(tracker), submitted(tracker)
    clock.seconds += 60
    assert tracker.wait(lambda: first.look() == [Status("queued")], 120)
    tracker.drop(first)
    assert tracker.cancel_and_wait([first], 120)
    assert not second.handle and not third.handle
    scheduler.open("submit")
    assert tracker.wait(lambda: second.handle and third.handle, 120)
    assert scheduler.calls.count("submit") == 3 and "submit again" not in scheduler.calls


@pytest.mark.parametrize("error", [None, Unavailable("Socket timed out")])
def test_a_job_is_cancelled_only_after_its_submission(tracker, scheduler, error):
    scheduler.shut("submit")
    scheduler.errors["submit"] = error
    tracked = submitted(tracker)
    until(lambda: scheduler.calls)
    assert not tracker.cancel_and_wait([tracked], 0.1)
    assert scheduler.calls == ["submit"]
    scheduler.open("submit")
    assert tracker.cancel_and_wait([], 120)
    assert scheduler.calls == ["submit", "cancel"] and scheduler.queue == {}


def test_a_job_that_is_dropped_during_its_submission_is_not_submitted_again(
    tracker, scheduler, clock
):
    scheduler.shut("submit")
    scheduler.errors["submit"] = Unavailable("Socket timed out")
    tracker.drop(submitted(tracker))
    other = submitted(tracker)
    scheduler.open("submit")
    assert tracker.wait(lambda: other.handle, 120)
    clock.seconds += 10
    tracker.close()
    assert scheduler.calls == ["submit", "submit"]


def test_a_wish_for_news_during_a_poll_brings_another(tracker, scheduler, clock):
    tracked = submitted(tracker)
    assert tracker.wait(lambda: tracked.handle, 120)
    scheduler.shut("poll")
    clock.seconds += 60
    assert tracker.wait(lambda: "poll" in scheduler.calls, 120)
    scheduler.queue[tracked.job.token] = exited(3)
    tracked.wants_poll = True
    scheduler.open("poll")
    assert tracker.wait(lambda: tracked.look() == [Status("queued")], 120)
    clock.seconds += tracker.soonest_poll
    assert tracker.wait(lambda: tracked.look() == [exited(3)], 120)


def test_a_question_that_hangs_has_no_answer_yet_and_is_asked_once(tracker, scheduler):
    scheduler.shut("can_avoid")
    assert [tracker.can_avoid(NEEDS) for _ in range(3)] == [None] * 3
    scheduler.open("can_avoid")
    assert until(lambda: tracker.can_avoid(NEEDS)) is True
    assert scheduler.calls == ["can_avoid"]


def test_a_submit_file_is_counted_again_if_the_scheduler_was_away(tracker, scheduler):
    scheduler.errors["count_items"] = Unavailable("condor_submit gave no answer")
    assert until(lambda: tracker.count_items("slurm", 1, Path("flows.sub"), Path())) == 7
    assert scheduler.calls == ["count_items"] * 2


@pytest.fixture
def hanging_child(scheduler, tmp_path):
    """Has submissions run a wrapper whose child hangs, and returns a function that finds that."""
    file = tmp_path / "pid"
    script = f"sleep 300 & echo $! > {file}.new; mv {file}.new {file}; wait"
    scheduler.submit = lambda job, again: commands.run(["bash", "-c", script], install="")
    return lambda: until(file.exists) and identify(int(file.read_text()))


def test_closing_kills_a_submission_that_hangs(tracker, hanging_child):
    submitted(tracker)
    child = hanging_child()
    tracker.close()
    until(lambda: not is_alive(child), seconds=commands.TIME_LIMIT / 2)
    with pytest.raises(Unavailable):
        tracker.check(NEEDS)


def test_cancelling_interrupts_a_submission_that_hangs(tracker, scheduler, clock, hanging_child):
    tracked = submitted(tracker)
    child = hanging_child()
    tracker.drop(tracked)
    clock.seconds += 10
    assert tracker.cancel_and_wait([tracked], commands.TIME_LIMIT / 2)
    until(lambda: not is_alive(child))
    assert scheduler.calls == ["cancel"]
