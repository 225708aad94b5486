"""How a task ended, and how the ends of its tasks make the end of an attempt."""

import time

from snaketune.processes import hostname
from snaketune.store.folder import AttemptFiles
from snaketune.store.records import Record

DISK_FULL = "disk full"
OUT_OF_MEMORY = "out of memory"
TIMEOUT = "timeout"

_PRECEDENCE = ("pruned", "failed", "interrupted", "continued", "done")


def verdict(outcome: str, cause: str = "", reason: str = "", **more: object) -> Record:
    """`cause` is one of a few fixed phrases, for grouping; `reason` is the whole story."""
    return {"outcome": outcome, "cause": cause, "reason": reason or cause, **more}


def out_of_time(job: Record) -> Record:
    from snaketune.units import format_duration

    if job["continues"]:
        return verdict("continued", "walltime", "it reached the walltime, and goes on in a new job")
    limit = f" after {format_duration(job['timeout'])}" if job["timeout"] else ""
    return verdict("failed", TIMEOUT, f"timeout{limit}")


def by_exit_code(code: int) -> Record:
    import signal

    # bash reports a child that a signal killed as 128 plus its number.
    number = -code if code < 0 else code - 128
    if number in signal.valid_signals() and number < signal.SIGRTMIN:
        also = f" (exit code {code})" if code > 0 else ""
        name = signal.Signals(number).name
        return verdict("failed", "signal", f"killed by signal {number}, {name}{also}")
    return verdict("failed", "exit code", f"exit code {code}")


def conclude(files: AttemptFiles, job: Record, parts: list[Record]) -> None:
    """Write the attempt's end record, unless someone has. Each part is one task's verdict."""
    end = _flows_verdict(job["flows"], parts) if "flows" in job else dict(parts[0])
    seconds = [part.get("seconds", 0) for part in parts]
    resources = job["resources"]
    end.update(
        attempt=files.number,
        upstream=job["upstream"],
        retry=end["outcome"] == "failed" and job["retries_left"] > 0,
        backend=resources["backend"],
        host=parts[0].get("host") or hostname(),
        mem=resources["mem"],
        submitted=job["submitted"],
        started=min((part["started"] for part in parts if part.get("started")), default=None),
        ended=max(part.get("ended") or time.time() for part in parts),
        seconds=max(seconds),
        cpu_seconds=sum(seconds) * resources["cpus"],
        gpu_seconds=sum(seconds) * job["gpus_held"],
    )
    if files.write("end", end, replace=False):
        event = ": ".join(filter(None, (end["outcome"], end["reason"])))
        files.folder.note(files.stage, f"attempt {files.number} {event}")


def _flows_verdict(flows: Record, parts: list[Record]) -> Record:
    failed: dict[str, str] = dict(flows["failed"])
    for part in parts:
        failed.update(part.get("failed_flows", {}))
    too_many = len(failed) > flows["tolerated"]
    # A shard that timed out blames the flow it was in. If that may fail, the others go on.
    ends = [
        {**part, "outcome": "continued"} if part.get("blamed") and not too_many else part
        for part in parts
    ]
    worst = min(ends, key=lambda part: _PRECEDENCE.index(part["outcome"]))
    end = verdict(worst["outcome"], worst["cause"], worst["reason"])
    if too_many and (worst["outcome"] == "done" or worst.get("blamed")):
        name, why = next(iter(failed.items()))
        counts = f"{len(failed)} of {flows['total']} flows failed, and {flows['tolerated']} may"
        cause = worst["cause"] or "flows failed"
        end = verdict("failed", cause, f"{counts}. {name}: {why}")
        if worst["cause"] and worst["cause"] not in why:
            end["reason"] += f". A shard met its {worst['reason']}"
    succeeded = flows["succeeded"] + sum(part.get("succeeded", 0) for part in parts)
    if end["outcome"] == "done":
        succeeded = flows["total"] - len(failed)
    end["flows"] = {"total": flows["total"], "succeeded": succeeded, "failed": failed}
    return end
