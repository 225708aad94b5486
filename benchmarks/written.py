"""Times the record of what an attempt wrote, beside a shared folder of a million files."""

import os
import time
from pathlib import Path

from projects import Figure, scratch

from snaketune.model.written import Stock
from snaketune.store import links
from snaketune.store.folder import KEPT
from snaketune.store.written import take_stock, written_since

_FOLDERS = 1000
_FILES_IN_EACH = 1000


def record(folder: Path, stock: Stock | None = None) -> float:
    """Return the milliseconds to take stock, unless there is one, and to compare with it."""
    began = time.perf_counter()
    written_since(str(folder), stock or take_stock(str(folder), KEPT), KEPT)
    return 1000 * (time.perf_counter() - began)


def written() -> list[Figure]:
    with scratch() as tune:
        run = tune / "shared/prepare/key"
        trial = tune / "trials/hash"
        for folder in (run, trial):
            folder.mkdir(parents=True)
        empty = take_stock(str(run), KEPT)
        for part in range(_FOLDERS):
            folder = run / f"data/{part}"
            folder.mkdir(parents=True)
            for number in range(_FILES_IN_EACH):
                os.mknod(f"{folder}/{number}")
        made = record(run, empty)
        among = record(run)
        links.mirror(str(run), str(trial), ())
        beside = record(trial)
        links.unseal_folders(str(run))
    return [
        Figure("recording, for the stage that made 1,000,000 files", made, unit="ms"),
        Figure("for a later stage that shares them", beside, unit="ms"),
        Figure("for a later stage in the same folder", among, unit="ms"),
    ]
