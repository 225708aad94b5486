"""What the end of a task means, and how the ends of its tasks make the end of an attempt."""

import signal
from collections.abc import Sequence

from snaketune.model import records
from snaketune.model.cases import CaseEnd, CasePlan
from snaketune.model.ends import End, Measured, Ran, TaskEnd, Times, Where
from snaketune.model.records import FlowCounts, Holder, JobRecord, Values
from snaketune.model.resources import Status
from snaketune.model.usage import combined
from snaketune.policy import cases
from snaketune.policy.retries import MOST_ALLOCATIONS, STOPS_THE_SWEEP
from snaketune.units import format_duration

_PRECEDENCE = ("pruned", "failed", "interrupted", "continued", "done")
_SITES_OWN = " at the site's default limit. Set the stage's 'timeout', or the profile's 'walltime'"


def out_of_time(job: JobRecord) -> TaskEnd:
    if job.allowance.continues:
        return TaskEnd("continued", "walltime", "it reached the walltime, and goes on in a new job")
    limit = (
        f" after {format_duration(job.allowance.timeout)}" if job.allowance.timeout else _SITES_OWN
    )
    return TaskEnd("failed", records.TIMEOUT, f"timeout{limit}")


def at_the_allocations_end(job: JobRecord) -> TaskEnd:
    if job.allowance.is_last_allocation:
        fix = "If it resumes from a checkpoint, give it a 'timeout'. If not, a longer allocation"
        reason = f"timeout after {MOST_ALLOCATIONS} allocations. {fix}"
        return TaskEnd("failed", records.TIMEOUT, reason)
    reason = "its allocation is ending, and it goes on in the next"
    return TaskEnd("continued", records.ALLOCATION_END, reason)


def by_exit_code(code: int) -> TaskEnd:
    # bash reports a child that a signal killed as 128 plus its number.
    number = -code if code < 0 else code - 128
    if number in signal.valid_signals() and number < signal.SIGRTMIN:
        also = f" (exit code {code})" if code > 0 else ""
        name = signal.Signals(number).name
        return TaskEnd("failed", "signal", f"killed by signal {number}, {name}{also}")
    return TaskEnd("failed", "exit code", f"exit code {code}")


def by_status(
    status: Status, job: JobRecord, start: Holder | None = None, unsure: TaskEnd | None = None
) -> TaskEnd:
    """Return the end of a task whose runner left no sure one, from the scheduler's words.

    `start` and `unsure` are what the runner did leave.
    """
    if status.cause == "oom":
        end = TaskEnd("failed", records.OUT_OF_MEMORY, f"out of memory: {status.reason}")
    elif status.cause == "timeout" or (
        status.cause == "site limit" and job.allowance.continues and start
    ):
        end = out_of_time(job)
    elif status.cause == "site limit":
        fix = "Put the site's limit in the profile as 'walltime', and give the stage a 'timeout'"
        end = TaskEnd("interrupted", records.SITE_LIMIT, f"{status.reason}. {fix}")
    elif status.cause == "preempted":
        end = TaskEnd("interrupted", "preempted", status.reason or "preempted")
    elif status.state == "held":
        end = TaskEnd("failed", "held", f"held: {status.reason}")
    elif status.cause == "cancelled" and job.resources.capabilities.has_scheduler:
        end = TaskEnd("failed", "cancelled", f"cancelled by hand: {status.reason}")
    elif unsure:
        end = unsure
    elif status.exit_code == records.EXIT_UNRECORDED:
        end = TaskEnd("interrupted", records.UNRECORDED, "its runner could not write its record")
    elif not start and (status.exit_code or 0) > 0:
        end = TaskEnd("interrupted", records.NOT_STARTED, f"its job did not start: {status.reason}")
    else:
        end = TaskEnd(
            "interrupted", records.LOST, f"its job ended without a record: {status.reason}"
        )
    if unsure:
        return unsure.judged(end.verdict)._replace(unsure=False)
    if not start:
        return end._replace(where=Where(node=status.node))
    times = Times(started=start.started, seconds=start.seconds)
    return end._replace(times=times, where=Where(start.host, status.node))


def of_attempt(job: JobRecord, parts: Sequence[TaskEnd], now: float) -> End:
    """Return the attempt's end. Each part is the end of one task."""
    whole = parts[0]
    if job.flows:
        whole = _of_flows(job.flows, parts)
    elif job.cases:
        whole = _of_cases(job, job.cases, parts)
    # A success must not be credited to the node of a case that was allowed to fail.
    alike = [part for part in parts if job.cases and part.outcome == whole.outcome] or parts
    worst = min(alike, key=lambda part: (_PRECEDENCE.index(part.outcome), -len(part.failed_flows)))
    # As for a single task, a case that has diverged is not worth another try.
    may_pass = not job.cases or any(case.reason for case in whole.measured.cases)
    asked = job.resources
    caveat = next(filter(None, (part.measured.caveat for part in parts)), "")
    return End(
        *whole.verdict,
        attempt=job.attempt,
        upstream=job.upstream,
        retry=whole.outcome == "failed" and job.allowance.retries_left > 0 and may_pass,
        times=_times_of(job, [part.times for part in parts], now),
        where=worst.where._replace(
            backend=asked.backend, mem=asked.mem, cpus=asked.cpus, gpu_count=asked.gpus
        ),
        measured=whole.measured._replace(caveat=caveat),
        ran=Ran(job.version.command, job.version.code, job.version.inputs),
        usage=combined([(part.usage, part.times.seconds) for part in parts]),
    )


def _times_of(job: JobRecord, tasks: Sequence[Times], now: float) -> Times:
    seconds = [task.seconds for task in tasks]
    return Times(
        submitted=job.submitted,
        started=min((task.started for task in tasks if task.started), default=None),
        ended=max(task.ended or now for task in tasks),
        seconds=max(seconds),
        cpu_seconds=sum(seconds) * job.resources.cpus,
        gpu_seconds=sum(seconds) * job.hardware.gpus_held,
    )


def case_end(name: str, end: TaskEnd | End, command: str) -> CaseEnd:
    """Return what the stage's end keeps of a case that is done or has failed."""
    measured = end.measured
    last = measured.progress or Values()
    return CaseEnd(
        name,
        measured.metrics or {},
        measured.unusable,
        {**last.metrics, **last.unusable},
        end.cause,
        (end.reason or end.outcome) if end.outcome != "done" else "",
        end.times.ended,
        command,
    )


def _of_cases(job: JobRecord, plan: CasePlan, parts: Sequence[TaskEnd]) -> TaskEnd:
    """Return the end of a whole stage, from those of the cases that this job ran."""
    ran = [
        case_end(name, part, job.version.command)
        for name, part in zip(plan.tasks, parts, strict=False)
        if part.outcome in ("done", "failed")
    ]
    ended = [*plan.kept, *ran]
    so_far = Measured(cases=ended)
    # The next job runs the cases that were cut short, even if others have failed.
    if cut_short := [part for part in parts if part.outcome not in ("done", "failed")]:
        first = min(
            cut_short, key=lambda p: (_PRECEDENCE.index(p.outcome), not _stops_the_sweep(p))
        )
        return TaskEnd(*first.verdict, measured=so_far)
    verdict = cases.verdict_on(ended, plan.rule)
    failed = [case for case in ran if case.reason]
    if verdict.outcome == "done" and failed and job.allowance.retries_left > 0:
        verdict = cases.failure_of(failed, plan.rule)  # a result is better than a stand-in
    if verdict.outcome != "done":
        return TaskEnd(*verdict, measured=so_far)
    return TaskEnd("done", measured=cases.reduced(ended, plan.rule)._replace(cases=ended))


def _stops_the_sweep(end: TaskEnd) -> bool:
    return end.cause in STOPS_THE_SWEEP


def _of_flows(flows: FlowCounts, parts: Sequence[TaskEnd]) -> TaskEnd:
    """Return the end of a whole fan-out, from those of its shards."""
    failed = dict(flows.failed)
    for part in parts:
        failed.update(part.failed_flows)
    too_many = len(failed) > flows.tolerated
    # A shard that timed out blames the flow it was in. If that may fail, the others go on.
    ends = [p._replace(outcome="continued") if p.blamed and not too_many else p for p in parts]
    worst = min(ends, key=lambda part: _PRECEDENCE.index(part.outcome))
    end = TaskEnd(*worst.verdict)
    if too_many and (worst.outcome == "done" or worst.blamed):
        name, why = next(iter(failed.items()))
        reason = f"{len(failed)} of {flows.total} flows failed, and {flows.tolerated} may"
        reason += f". {name}: {why}"
        if worst.cause and worst.cause not in why:
            reason += f". A shard met its {worst.reason}"
        end = TaskEnd("failed", worst.cause or "flows failed", reason)
    succeeded = flows.succeeded + sum(part.succeeded or 0 for part in parts)
    if end.outcome == "done":
        succeeded = flows.total - len(failed)
    return end.measuring(flows=FlowCounts(flows.total, succeeded, failed))
