"""Rebuilds records from a trial's own files: after damage, and for imported trials."""

import os
from collections.abc import Callable

from snaketune.model.config import Config
from snaketune.runner.stage import training_summary
from snaketune.runner.verdicts import verdict
from snaketune.store import records
from snaketune.store.metrics import BadResults, read_results
from snaketune.store.records import Record
from snaketune.store.trial import DAMAGED, Trial
from snaketune.sweep.state import Sweep


def repair(sweep: Sweep, say: Callable[[str], None]) -> None:
    """Only the driver that holds the lock may call this."""
    tree, config = sweep.tree, sweep.config
    for draw in sweep.scan.restorable:
        path = tree.folder(draw.hash).path
        if os.path.isdir(path):
            say(f"Warning: {tree.draw_path(draw.number)} was damaged or gone, and is restored.")
        else:
            say(f"Warning: {path} is gone, so trial {draw.number} runs from its start.")
        tree.add(draw, config.params_format)
    for number, path in sweep.scan.lost.items():
        say(f"Warning: {path} is damaged and its trial is gone. Delete it to draw {number} anew.")
    for name in sweep.scan.foreign[:10]:
        say(f"Warning: {tree.folder(name).path} is not a trial of this sweep, and is left alone.")
    for outcome in list(sweep.outcomes.values()):
        trial = outcome.trial
        if not trial.live:
            trial.folder.remove_backend_files()
        for attempt in trial.every_attempt:
            if attempt.end and attempt.end.get("cause") == DAMAGED:
                files = trial.folder.attempt(attempt.stage, attempt.number)
                last = attempt.number == trial.attempts[attempt.stage][-1].number
                end = end_from_files(trial, attempt.stage, config) if last else None
                result = "is rebuilt from the trial's files" if end else "counts as interrupted"
                say(f"Warning: {files.path('end')} is damaged, and {result}.")
                end = end or verdict("interrupted", "damaged")
                trial.close(attempt.stage, attempt.number, end, replace=True)
                trial = sweep.refresh(trial.draw).trial


def end_from_files(trial: Trial, stage: str, config: Config) -> Record | None:
    """The end record that the folder's files vouch for, if the stage has finished."""
    folder, last = trial.folder, config.stages.results_stage
    results = folder.results_file()
    if stage == "flows":
        inputs, kept = folder.inputs(), set(records.listing(folder.flow_results))
        if not ((results and last == "metric") or (inputs and kept.issuperset(inputs))):
            return None
        counts = {"total": max(len(inputs), len(kept)), "succeeded": len(kept), "failed": {}}
        return verdict("done", flows=counts)
    if not (results or (stage == "train" and folder.has_flag())):
        return None
    end = verdict("done", **(training_summary(folder) if stage == "train" else {}))
    if stage != last:
        return end if folder.has_flag() else None
    if not results:
        return verdict("failed", "missing file", f"missing file: no results in {folder.path}")
    try:
        return {**end, **read_results(results)}
    except BadResults as error:
        return verdict("failed", "bad results", str(error))
