"""What it means for a trial that a task ended, or is stuck, and its runner did not say why."""

from snaketune.jobs.backend import Status
from snaketune.runner.task import EXIT_UNRECORDED
from snaketune.runner.verdicts import OUT_OF_MEMORY, out_of_time, verdict
from snaketune.store.records import Record

LOST = "lost"
NOT_STARTED = "not started"
REJECTED = "rejected"
UNRECORDED = "unrecorded"


def explain(status: Status, job: Record, start: Record | None, guess: Record | None) -> Record:
    """`start` and `guess` are what the runner wrote, if it got that far."""
    known = {k: v for k, v in (guess or {}).items() if k not in ("outcome", "cause", "reason")}
    if start and not guess:
        seconds = start["seen"] - start["started"] + start.get("spent", 0)
        known = {"started": start["started"], "seconds": seconds, "host": start["host"]}
    return {**known, **_verdict(status, job, bool(start), guess)}


def _verdict(status: Status, job: Record, started: bool, guess: Record | None) -> Record:
    if status.cause == "oom":
        return verdict("failed", OUT_OF_MEMORY, f"out of memory: {status.reason}")
    if status.cause == "timeout":
        return out_of_time(job)
    if status.state == "held":
        return verdict("failed", "held", f"held: {status.reason}")
    if status.cause == "preempted":
        return verdict("interrupted", "preempted", status.reason)
    if status.cause == "cancelled" and job["resources"]["backend"] != "local":
        return verdict("failed", "cancelled", f"cancelled by hand: {status.reason}")
    if guess:
        return verdict(guess["outcome"], guess["cause"], guess["reason"])
    if status.exit_code == EXIT_UNRECORDED:
        return verdict("interrupted", UNRECORDED, "its runner could not write its record")
    if not started and (status.exit_code or 0) > 0:
        return verdict("interrupted", NOT_STARTED, f"its job did not start: {status.reason}")
    return verdict("interrupted", LOST, f"its job ended without a record: {status.reason}")
