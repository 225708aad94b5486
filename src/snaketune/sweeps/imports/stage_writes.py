"""Carries what each stage wrote across an import, so that a redo can still undo it.

An imported stage has one end in place of its attempts, and no stock.
"""

from collections.abc import Collection
from pathlib import Path

from snaketune.model.written import Stock, Wrote
from snaketune.policy.position import StageRecords
from snaketune.prepare.clearing import copy_of
from snaketune.store import written
from snaketune.store.folder import TrialFolder, results_among


def writes_by_stage(folder: TrialFolder, old: StageRecords) -> dict[str, Wrote]:
    """Return what each finished stage wrote in all its attempts, if its `old` records say."""
    by_stage = {}
    for stage in old.position.done:
        if attempts := written.by_standing_attempt(old, stage):
            wrote = _together(attempts.values())
            job = folder.attempt(stage, min(attempts)).job_if_whole()
            if job and job.stock:
                wrote = _without_stock(wrote, job.stock, folder.own_files(stage, fan_out=True))
            by_stage[stage] = wrote
    return by_stage


def copies_of_results(folder: TrialFolder, old: StageRecords) -> dict[str, bytes]:
    """Return the results files that each stage found, by their paths among the new records.

    A redo of a stage that changed them needs them back.
    """
    copies = {}
    for stage in old.position.done:
        changed: set[str] = set()  # only the first attempt has the copies, and any may overwrite
        for number, wrote in reversed(written.by_standing_attempt(old, stage).items()):
            changed.update(wrote.changed)
            for name in results_among(changed):
                copy = Path(copy_of(folder.attempt(stage, number), name))
                if copy.exists():
                    copies[copy_of(folder.attempt(stage, 1), name)] = copy.read_bytes()
    return copies


def _together(attempts: Collection[Wrote]) -> Wrote:
    """Return the writes of these attempts as those of one."""
    made = {path for wrote in attempts for path in wrote.made}
    replaced = {path for wrote in attempts for path in wrote.replaced}
    removed = {path for wrote in attempts for path in wrote.removed}
    appended: dict[str, int] = {}
    for wrote in attempts:
        appended = {**wrote.appended, **appended}  # the earliest offset holds
    return Wrote(sorted(made), appended, sorted(replaced - made), sorted(removed - made))


def _without_stock(wrote: Wrote, stock: Stock, moved_by_name: Collection[str]) -> Wrote:
    """Return the writes in a form that a redo can use once the stock is gone."""
    # Such a folder holds earlier stages' files too, and only the stock tells them apart.
    grown = written.grown_folders(wrote, stock)
    were_empty = {path for path, stamp in stock.files.items() if stamp[0] == 0}
    filled = were_empty.intersection(wrote.replaced)
    return wrote._replace(
        made=[path for path in wrote.made if path not in grown],
        appended={**wrote.appended, **dict.fromkeys(sorted(filled), 0)},
        replaced=sorted({*wrote.replaced, *grown.difference(moved_by_name)} - filled),
    )
