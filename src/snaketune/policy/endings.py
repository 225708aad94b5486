"""What the end of a task means, and how the ends of its tasks make the end of an attempt."""

import signal
from collections.abc import Sequence

from snaketune.model import records
from snaketune.model.records import End, FlowCounts, Holder, JobRecord
from snaketune.model.resources import Status
from snaketune.units import format_duration

_PRECEDENCE = ("pruned", "failed", "interrupted", "continued", "done")
_SITES_OWN = " at the site's default limit. Set the stage's 'timeout', or the profile's 'walltime'"


def out_of_time(job: JobRecord) -> End:
    if job.continues:
        return End("continued", "walltime", "it reached the walltime, and goes on in a new job")
    limit = f" after {format_duration(job.timeout)}" if job.timeout else _SITES_OWN
    return End("failed", records.TIMEOUT, f"timeout{limit}")


def by_exit_code(code: int) -> End:
    # bash reports a child that a signal killed as 128 plus its number.
    number = -code if code < 0 else code - 128
    if number in signal.valid_signals() and number < signal.SIGRTMIN:
        also = f" (exit code {code})" if code > 0 else ""
        name = signal.Signals(number).name
        return End("failed", "signal", f"killed by signal {number}, {name}{also}")
    return End("failed", "exit code", f"exit code {code}")


def by_status(
    status: Status, job: JobRecord, start: Holder | None = None, unsure: End | None = None
) -> End:
    """For a task whose runner left no sure word. `start` and `unsure` are what it did leave."""
    if status.cause == "oom":
        end = End("failed", records.OUT_OF_MEMORY, f"out of memory: {status.reason}")
    elif status.cause == "timeout" or (status.cause == "site limit" and job.continues and start):
        end = out_of_time(job)
    elif status.cause == "site limit":
        fix = "Put the site's limit in the profile as 'walltime', and give the stage a 'timeout'"
        end = End("interrupted", records.SITE_LIMIT, f"{status.reason}. {fix}")
    elif status.cause == "preempted":
        end = End("interrupted", "preempted", status.reason or "preempted")
    elif status.state == "held":
        end = End("failed", "held", f"held: {status.reason}")
    elif status.cause == "cancelled" and job.resources.capabilities.has_scheduler:
        end = End("failed", "cancelled", f"cancelled by hand: {status.reason}")
    elif unsure:
        end = unsure
    elif status.exit_code == records.EXIT_UNRECORDED:
        end = End("interrupted", records.UNRECORDED, "its runner could not write its record")
    elif not start and (status.exit_code or 0) > 0:
        end = End("interrupted", records.NOT_STARTED, f"its job did not start: {status.reason}")
    else:
        end = End("interrupted", records.LOST, f"its job ended without a record: {status.reason}")
    if unsure:
        return unsure.judged(end)._replace(unsure=False)
    if start:
        end = end._replace(started=start.started, seconds=start.seconds, host=start.host)
    return end._replace(node=status.node)


def of_attempt(job: JobRecord, parts: Sequence[End], now: float) -> End:
    """Each part is the end of one task."""
    end = _of_flows(job.flows, parts) if job.flows else parts[0]
    seconds = [part.seconds for part in parts]
    worst = min(parts, key=lambda part: (_PRECEDENCE.index(part.outcome), -len(part.failed_flows)))
    return end._replace(
        attempt=job.attempt,
        upstream=job.upstream,
        retry=end.outcome == "failed" and job.retries_left > 0,
        backend=job.resources.backend,
        host=worst.host,
        node=worst.node,
        gpus=worst.gpus,
        mem=job.resources.mem,
        submitted=job.submitted,
        started=min((part.started for part in parts if part.started), default=None),
        ended=max(part.ended or now for part in parts),
        seconds=max(seconds),
        cpu_seconds=sum(seconds) * job.resources.cpus,
        gpu_seconds=sum(seconds) * job.gpus_held,
        used=job.inputs,
        command=job.command,
        code=job.code,
    )


def _of_flows(flows: FlowCounts, parts: Sequence[End]) -> End:
    failed = dict(flows.failed)
    for part in parts:
        failed.update(part.failed_flows)
    too_many = len(failed) > flows.tolerated
    # A shard that timed out blames the flow it was in. If that may fail, the others go on.
    ends = [p._replace(outcome="continued") if p.blamed and not too_many else p for p in parts]
    worst = min(ends, key=lambda part: _PRECEDENCE.index(part.outcome))
    end = End(worst.outcome, worst.cause, worst.reason)
    if too_many and (worst.outcome == "done" or worst.blamed):
        name, why = next(iter(failed.items()))
        reason = f"{len(failed)} of {flows.total} flows failed, and {flows.tolerated} may"
        reason += f". {name}: {why}"
        if worst.cause and worst.cause not in why:
            reason += f". A shard met its {worst.reason}"
        end = End("failed", worst.cause or "flows failed", reason)
    succeeded = flows.succeeded + sum(part.succeeded or 0 for part in parts)
    if end.outcome == "done":
        succeeded = flows.total - len(failed)
    return end._replace(flows=FlowCounts(flows.total, succeeded, failed))
