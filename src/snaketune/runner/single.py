"""Runs a stage that is one task, and judges it by its exit code and its files."""

import os
from collections.abc import Mapping

from snaketune.model.records import End, JobRecord
from snaketune.model.stage_files import flag_of
from snaketune.policy.endings import out_of_time
from snaketune.runner.watch import Stopped, Watch
from snaketune.store import records
from snaketune.store.folder import AttemptFiles, TrialFolder
from snaketune.store.metrics import BadResults, as_values, read_results


def run_single(files: AttemptFiles, job: JobRecord, watch: Watch, env: Mapping[str, str]) -> End:
    folder, stage = files.folder, files.stage
    if job.flow_results:
        results = folder.flows(job.folds).results
        watch.wait_for(lambda: len(records.listing(results)) >= job.flow_results)
    # An interrupted attempt may have got as far as the flag.
    if not folder.has_flag(stage):
        end = _run_command(folder, job, watch, env)
        if end.outcome != "done":
            folder.move_aside(filter(None, [flag_of(stage)]), f"{stage}.{files.number}")
            return end
    watch.command_ended()
    end = _gather(folder, job, watch)
    if end.outcome != "done":
        return end
    folder.raise_flag(stage)
    return with_summary(end, folder, stage, job.feeds)


def with_summary(end: End, folder: TrialFolder, stage: str, feeds: str) -> End:
    """Adds what the next stage, and its gate, need to know of a finished one."""
    if feeds:
        end = end._replace(inputs=len(folder.flows(feeds).inputs()))
    if flag_of(stage) and os.path.exists(folder.progress):
        from snaketune.store.progress import last_values

        end = end._replace(progress=as_values(last_values(folder.progress)))
    return end


def _run_command(folder: TrialFolder, job: JobRecord, watch: Watch, env: Mapping[str, str]) -> End:
    stage = job.stage
    errors_before = folder.log_size(stage, "err")
    watch.start(job.script, env, {})
    try:
        code = watch.wait()
        watch.command_ended()
        end = watch.judge(code or 0)
    except Stopped as stopped:
        watch.stop_command()
        end = stopped.end
    if job.require_flag:
        # It alone decides, whatever the exit code.
        may_be_late = end.outcome == "done" and not watch.warned
        if folder.has_flag(stage) or (
            may_be_late and watch.wait_for(lambda: folder.has_flag(stage))
        ):
            return End("done")
        if may_be_late:
            reason = f"missing file: {flag_of(stage)}, which is required"
            return End("failed", "missing file", reason)
    if watch.warned and end.outcome in ("done", "failed") and not end.unsure:
        # Scripts answer the warning by saving and leaving, with whatever exit code.
        finished = folder.has_flag(stage) if flag_of(stage) else folder.results_file()
        return end if finished and end.outcome == "done" else out_of_time(job)
    if end.cause == "exit code" and folder.log_size(stage, "err") > errors_before:
        return end._replace(reason=f"{end.reason}: {folder.tail(stage, 1)[-200:]}")
    return end


def _gather(folder: TrialFolder, job: JobRecord, watch: Watch) -> End:
    try:
        if job.results:
            from snaketune.runner.scrape import scrape

            scrape(folder, job, watch)
        if job.gives_results and not watch.wait_for(folder.results_file):
            reason = f"missing file: no results.pkl or results.json in {folder.path}"
            return End("failed", "missing file", reason)
        path = folder.results_file()
        return End("done", **read_results(path)._asdict()) if path else End("done")
    except BadResults as error:
        return End("failed", "bad results", str(error)) if job.gives_results else End("done")
