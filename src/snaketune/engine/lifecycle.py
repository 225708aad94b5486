"""Stop and retry: what a user does to a sweep from outside its driver."""

import time
from collections.abc import Callable, Sequence

from snaketune.clock import Clock
from snaketune.engine.context import Context
from snaketune.engine.loop import Engine
from snaketune.engine.sweep import Sweep
from snaketune.errors import SnaketuneError
from snaketune.jobs.registry import all_backends
from snaketune.jobs.tracker import Tracker
from snaketune.model.records import DAMAGED
from snaketune.policy.outcomes import Outcome
from snaketune.report.view import View

STOP_SECONDS = 45.0


def stop(view: View, say: Callable[[str], None]) -> int:
    """End the driver and cancel every job. Returns how many jobs there were."""
    tree, lock = view.tree, view.tree.driver_lock
    if driver := lock.holder():
        say(f"Stopping the driver on {driver.host}, pid {driver.pid}.")
        tree.request_stop(driver)
        deadline = time.monotonic() + 2 * STOP_SECONDS
        while (holder := lock.holder()) and holder.key == driver.key:
            if time.monotonic() > deadline:
                raise SnaketuneError(f"The driver does not answer. Kill pid {driver.pid} first.")
            time.sleep(0.1)
    sweep = Sweep(view.config, view.raw_config, tree, Clock())
    for draw in tree.scan().draws.values():
        sweep.update(sweep.trial(draw))
    cancel_jobs(Engine(sweep, Context(view.config, Tracker(all_backends(), say), say)))
    return sum(bool(outcome.activity) for outcome in view.outcomes)


def cancel_jobs(engine: Engine) -> None:
    deadline = time.monotonic() + STOP_SECONDS
    engine.cancel()
    engine.run(until=lambda: engine.is_idle or time.monotonic() > deadline)
    if not engine.is_idle:
        raise SnaketuneError("Some jobs have not ended yet. Run 'snaketune stop' to see to them.")


def retry(view: View, names: Sequence[str]) -> list[Outcome]:
    """Reopen the named trials, or every failed one, at the stage where each ended."""
    chosen = {outcome.number: outcome for outcome in map(view.find, names)}
    for outcome in chosen.values():
        if outcome.status not in ("failed", "pruned"):
            raise SnaketuneError(
                f"Trial {outcome.number} is {outcome.status}, and only a failed or pruned one can "
                "be retried. To run a finished stage again, delete its training_done or results."
            )
    outcomes = [*chosen.values()] or [o for o in view.outcomes if o.status == "failed"]
    for outcome in outcomes:
        if outcome.cause != DAMAGED:  # the next driver rebuilds that from the files
            view.trial(outcome).reopen(outcome.stage, "retry", time.time())
    return outcomes
