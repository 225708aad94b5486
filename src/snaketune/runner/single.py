"""Runs a stage that is one task, and judges it by its exit code and its files."""

import os
from collections.abc import Mapping

from snaketune.faults import patiently
from snaketune.model.ends import Measured, TaskEnd
from snaketune.model.records import SHARED_RESULTS, JobRecord
from snaketune.model.stage_files import PROGRESS, flag_of
from snaketune.readers.metrics import BadResults, as_values, read_results
from snaketune.runner.watch import Stopped, Watch
from snaketune.store import records
from snaketune.store.folder import AttemptFiles, TrialFolder, results_among

_SECOND_IN_NS = 1_000_000_000


def run_single(
    files: AttemptFiles, job: JobRecord, watch: Watch, env: Mapping[str, str]
) -> TaskEnd:
    """Run the stage's command, and return its end with the metrics that it left."""
    folder = files.folder
    stage = files.stage
    if missing := _missing_flow_results(folder, job, watch):
        return TaskEnd("failed", "missing file", f"missing file: {missing}")
    if job.stock and job.stock.earlier:
        patiently(lambda: _keep_for_the_attempt_before(folder, job))
    # An interrupted attempt may have got as far as the flag.
    had_flag = folder.has_flag(stage)
    end = TaskEnd("done") if had_flag else _run_command(folder, job, watch, env)
    watch.command_ended()
    if end.outcome == "done" and (job.outputs.results or job.outputs.progress):
        from snaketune.store.source_files import why_shared

        if reason := why_shared(folder, job):
            end = TaskEnd("interrupted", SHARED_RESULTS, reason)
    if end.outcome == "done":
        end = patiently(lambda: _sum_up(folder, job, watch, had_flag))
    else:
        folder.move_aside(filter(None, [flag_of(stage)]), f"{stage}.{files.number}")
    if end.outcome != "done":
        patiently(lambda: _keep_for_a_retry(folder, job))
    return end


def note_restart(files: AttemptFiles, job: JobRecord) -> None:
    """Set apart what the attempt had logged before the scheduler started it again."""
    from snaketune.store import source_files, starts

    _keep_leaders(files.folder, job)  # its runner may have been killed before it could
    starts.note_restart(files, source_files.stamps_with_output(files.folder, job))


def _keep_for_a_retry(folder: TrialFolder, job: JobRecord) -> None:
    """Copy the numbers that the next attempt, or another trial, may write over."""
    if job.outputs.progress:
        from snaketune.store import curves

        if curves.is_shared(folder, job):
            curves.keep(folder, job, lambda: None)
    _keep_leaders(folder, job)


def _keep_for_the_attempt_before(folder: TrialFolder, job: JobRecord) -> None:
    """Copy the best rows of an attempt whose runner was killed, before this one overwrites them."""
    assert job.stock
    if before := folder.attempt(job.stage, job.stock.earlier[-1]).job_if_whole():
        _keep_leaders(folder, before, has_ended=True)


def _keep_leaders(folder: TrialFolder, job: JobRecord, has_ended: bool = False) -> None:
    if job.stock and job.outputs.results.get("take") == "best":
        from snaketune.runner.scraping import keep_leaders

        keep_leaders(folder, job, has_ended)


def _missing_flow_results(folder: TrialFolder, job: JobRecord, watch: Watch) -> str | None:
    """Wait for the results of the fan-out before. Say what is lacking if they do not show."""
    fan_out = job.neighbours.folds
    expected = job.neighbours.flow_results
    if not expected:
        return None
    from snaketune.store.packed import count_results

    results = folder.trial.flows(fan_out).results
    if watch.wait_for(lambda: count_results(results) >= expected):
        return None
    return f"{results} has {count_results(results)} of the {expected} results that {fan_out} left"


def _sum_up(folder: TrialFolder, job: JobRecord, watch: Watch, had_flag: bool) -> TaskEnd:
    """Read what a successful command left, raise the stage's flag, and keep its curve."""
    stage = job.stage
    end = _read_metrics(folder, job, watch, had_flag)
    if end.outcome != "done":
        return end
    folder.raise_flag(stage)
    if next_fan_out := job.neighbours.feeds:
        end = end.measuring(inputs=len(folder.flows(next_fan_out).inputs()))
    if job.outputs.progress or _may_have_progress(folder, job):
        from snaketune.store import curves

        last = curves.keep(folder, job, watch.check)
        if last or job.outputs.progress:
            end = end.measuring(progress=as_values(last))
    return end


def _may_have_progress(folder: TrialFolder, job: JobRecord) -> bool:
    stamp = _stamp(folder.progress)
    if not stamp:
        return False
    # Without a stock, the file is the training's, or that of any other stage that changed it.
    return bool(job.stock or flag_of(job.stage)) or stamp != _stale_stamp(job, PROGRESS)


def _stamp(path: str) -> list[int]:
    """Return the file's size and time, or an empty list if it is not there."""
    status = records.stat(path)
    return [status.st_size, status.st_mtime_ns] if status else []


def _stale_stamp(job: JobRecord, name: str) -> list[int]:
    """Return the size and time that the file had before this try."""
    return list(job.outputs.stale.get(name, ()))[:2]


def with_summary(end: TaskEnd, folder: TrialFolder, stage: str, next_fan_out: str) -> TaskEnd:
    """Add what the next stage and its gate need to know, for a stage that has no job record."""
    if next_fan_out:
        end = end.measuring(inputs=len(folder.flows(next_fan_out).inputs()))
    if flag_of(stage) and _stamp(folder.progress):
        from snaketune.store.curve_files import last_values

        end = end.measuring(progress=as_values(last_values(folder.progress)))
    return end


def _run_command(
    folder: TrialFolder, job: JobRecord, watch: Watch, env: Mapping[str, str]
) -> TaskEnd:
    """Run the command, and judge it by its exit code, its flag and any warning that it got."""
    stage = job.stage
    log_starts = {kind: folder.log_size(stage, kind) for kind in ("err", "out")}
    watch.start(job.script, env, {})
    try:
        code = watch.wait()
        watch.command_ended()
        end = watch.judge(code or 0)
    except Stopped as stopped:
        watch.stop_command()
        end = stopped.end
    if job.outputs.require_flag:
        # The flag alone decides, whatever the exit code.
        may_be_late = end.outcome == "done" and not watch.warned
        if folder.has_flag(stage) or (
            may_be_late and watch.wait_for(lambda: folder.has_flag(stage))
        ):
            return TaskEnd("done")
        if may_be_late:
            reason = f"missing file: {flag_of(stage)}, which is required"
            return TaskEnd("failed", "missing file", reason)
    if watch.warned and end.outcome in ("done", "failed") and not end.unsure:
        # Scripts answer the warning by saving and leaving, with whatever exit code.
        finished = folder.has_flag(stage) if flag_of(stage) else _results_file(folder, job)
        return end if finished and end.outcome == "done" else watch.end_at_deadline
    if end.cause in ("exit code", "signal"):
        from snaketune.policy.reasons import telling_line

        errors, output = [folder.log_end(stage, kind, start) for kind, start in log_starts.items()]
        if line := telling_line(errors, output, sure=end.cause == "signal"):
            return end._replace(reason=f"{end.reason}: {line}")
    return end


def _results_file(folder: TrialFolder, job: JobRecord) -> str | None:
    """Return the newest results file that this try wrote."""
    stamps = {}
    for name in results_among(records.listing(folder.path)):
        path = f"{folder.path}/{name}"
        stamp = _stamp(path)
        if stamp != _stale_stamp(job, name):
            stamps[path] = stamp
    return max(stamps, key=lambda path: stamps[path][1:], default=None)


def _lacks_results(folder: TrialFolder, job: JobRecord, watch: Watch) -> bool:
    """Return whether the stage has left no results file although it must."""
    may_go_without = job.outputs.has_objective
    if not job.outputs.gives_results:
        return False
    if may_go_without and not job.resources.capabilities.is_cluster:
        return False  # no file can be late, so there is nothing to wait for
    has_results = watch.wait_for(lambda: _results_file(folder, job))
    return not has_results and not may_go_without


def _read_metrics(folder: TrialFolder, job: JobRecord, watch: Watch, had_flag: bool) -> TaskEnd:
    """Return the end with the stage's metrics, from its results file or scraped from its logs."""
    try:
        if job.outputs.results and not (had_flag and _results_file(folder, job)):
            from snaketune.runner.scraping import scrape

            measured = scrape(folder, job, watch)
        elif _lacks_results(folder, job, watch):
            reason = f"missing file: no results.pkl or results.json in {folder.path}"
            if old := folder.results_file():
                reason = f"missing file: {old} was there before {job.stage}, which did not write it"
            return TaskEnd("failed", "missing file", reason)
        elif path := _results_file(folder, job):
            measured = Measured(*read_results(path))
        else:
            return TaskEnd("done")
    except BadResults as error:
        if job.outputs.gives_results:
            return TaskEnd("failed", "bad results", str(error))
        folder.note(job.stage, f"it gives no metrics: {error}")
        return TaskEnd("done")
    if not job.outputs.gives_results and (path := _results_file(folder, job)):
        _backdate(path)
    if measured.caveat:
        folder.note(job.stage, measured.caveat)
    return TaskEnd("done", measured=measured)


def _backdate(path: str) -> None:
    """Make sure that a later stage's rewrite differs, however coarse the file system's clock."""
    earlier = _stamp(path)[1] - _SECOND_IN_NS
    try:  # noqa: SIM105  (contextlib is slow to import)
        patiently(lambda: os.utime(path, ns=(earlier, earlier)))
    except PermissionError:
        pass  # a container wrote it as another user
