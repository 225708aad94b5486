"""Runs train or metric, and judges it by its exit code and its files."""

import os
from collections.abc import Mapping

from snaketune.runner.verdicts import out_of_time, verdict
from snaketune.runner.watch import Stopped, Watch
from snaketune.store import records
from snaketune.store.folder import FLAG, AttemptFiles, TrialFolder
from snaketune.store.metrics import BadResults, as_record, read_results
from snaketune.store.records import Record


def run_stage(files: AttemptFiles, job: Record, watch: Watch, env: Mapping[str, str]) -> Record:
    folder, training = files.folder, files.stage == "train"
    if expected := job.get("flow_results"):
        watch.wait_for(lambda: len(records.listing(folder.flow_results)) >= expected)
    # An interrupted attempt may have got as far as the flag.
    if not (training and folder.has_flag()):
        result = _run_command(folder, job, watch, env)
        if result["outcome"] != "done":
            if training and folder.has_flag():
                folder.move_aside([FLAG], f"train.{files.number}")
            return result
    watch.command_ended()
    result = _gather(folder, job, watch)
    if training and result["outcome"] == "done":
        if not folder.has_flag():
            _raise_flag(folder)
        result.update(training_summary(folder))
    return result


def training_summary(folder: TrialFolder) -> Record:
    """What the flows' dispatch needs to know of a finished training."""
    summary: Record = {"inputs": len(folder.inputs())}
    if os.path.exists(folder.progress):
        from snaketune.store.progress import last_values

        summary["progress"] = as_record(last_values(folder.progress))
    return summary


def _run_command(folder: TrialFolder, job: Record, watch: Watch, env: Mapping[str, str]) -> Record:
    errors_before = _size(folder.log(job["stage"], "err"))
    watch.start(job["script"], env, {})
    try:
        code = watch.wait()
        watch.command_ended()
        result = watch.judge(code or 0)
    except Stopped as stopped:
        watch.stop_command()
        result = stopped.verdict
    if job["require_flag"]:
        # It alone decides, whatever the exit code.
        may_be_late = result["outcome"] == "done" and not watch.warned
        if watch.wait_for(folder.has_flag) if may_be_late else folder.has_flag():
            return verdict("done")
        if may_be_late:
            return verdict("failed", "missing file", f"missing file: {FLAG}, which is required")
    if watch.warned and result["outcome"] in ("done", "failed") and not result.get("unsure"):
        # Scripts answer the warning by saving and leaving, with whatever exit code.
        finished = folder.has_flag() if job["stage"] == "train" else folder.results_file()
        return verdict("done") if finished and result["outcome"] == "done" else out_of_time(job)
    if result["cause"] == "exit code" and _size(folder.log(job["stage"], "err")) > errors_before:
        result["reason"] += f": {folder.tail(job['stage'], 1)[-200:]}"
    return result


def _gather(folder: TrialFolder, job: Record, watch: Watch) -> Record:
    try:
        if job["results"]:
            from snaketune.runner.scrape import scrape

            scrape(folder, job, watch)
        if job["gives_results"] and not watch.wait_for(folder.results_file):
            reason = f"missing file: no results.pkl or results.json in {folder.path}"
            return verdict("failed", "missing file", reason)
        path = folder.results_file()
        return verdict("done", **(read_results(path) if path else {}))
    except BadResults as error:
        if not job["gives_results"]:
            return verdict("done")
        return verdict("failed", "bad results", str(error))


def _raise_flag(folder: TrialFolder) -> None:
    try:
        os.close(os.open(folder.flag, os.O_WRONLY | os.O_CREAT, 0o666))
    except OSError as error:
        raise records.CannotWrite(folder.flag, error) from None


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.exists(path) else 0
