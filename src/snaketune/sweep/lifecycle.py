"""Stop, retry and archive: what a user does to a sweep from outside its driver."""

import time
from collections.abc import Callable, Sequence

from snaketune.dispatch.context import Context
from snaketune.dispatch.dispatcher import stop_trials
from snaketune.errors import SnaketuneError
from snaketune.jobs.registry import all_backends
from snaketune.policy.outcomes import Outcome
from snaketune.report.view import View
from snaketune.store.trial import DAMAGED
from snaketune.sweep.locking import take_lock

STOP_SECONDS = 45.0


def stop(view: View, say: Callable[[str], None]) -> int:
    """End the driver and cancel every job. Returns how many jobs there were."""
    tree = view.tree
    jobs = sum(len(outcome.trial.live) for outcome in view.outcomes)
    if driver := tree.driver_lock.holder():
        say(f"Stopping the driver on {driver['host']}, pid {driver['pid']}.")
        tree.request_stop(driver)
        deadline = time.monotonic() + 2 * STOP_SECONDS
        while (tree.driver_lock.holder() or {}).get("key") == driver["key"]:
            if time.monotonic() > deadline:
                raise SnaketuneError(f"The driver does not answer. Kill pid {driver['pid']} first.")
            time.sleep(0.1)
    cancel_jobs(View.read(view.config, view.raw_config, tree), say)
    return jobs


def cancel_jobs(view: View, say: Callable[[str], None]) -> None:
    trials = [o.trial.reread() for o in view.outcomes if o.is_open or o.trial.live]
    context = Context(view.config, {}, all_backends(), "", say)
    if not stop_trials(trials, context, STOP_SECONDS):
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
            outcome.trial.reopen(outcome.stage, "retry")
    return outcomes


def archive(view: View) -> list[str]:
    """Move every trial to old/, and return where each went."""
    tree = view.tree
    take_lock(tree)
    try:
        view = View.read(view.config, view.raw_config, tree)
        if live := [str(outcome.number) for outcome in view.outcomes if outcome.trial.live]:
            raise SnaketuneError(
                f"Jobs may be live for trial {', '.join(live[:10])}. Run 'snaketune stop' first."
            )
        return tree.archive_all()
    finally:
        tree.driver_lock.release()
