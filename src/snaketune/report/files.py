"""Writes results/: the table as CSV and as a pickle, the best trial and the Pareto front."""

import json
import os
import pickle
import re
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from pathlib import Path

from snaketune.faults import patiently
from snaketune.model.records import Owner
from snaketune.policy.outcomes import Outcome
from snaketune.report.table import csv_text, data_frame, lazy_table
from snaketune.store import records
from snaketune.store.tree import Tree
from snaketune.sweeps.view import View

TABLE = "trials.csv"
_OWNER = ".snaketune.json"
_PICKLES = "condor_tune_*.pkl"


class ResultFiles:
    """Make it before Snakemake deletes the table, as it does with the output of a job."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._last_table = self._read(TABLE)

    def overwriting_warning(self, tree: Tree, outcomes: Iterable[Outcome]) -> str | None:
        owner = self._other_owner(tree, {outcome.draw.hash for outcome in outcomes})
        return owner and (
            f"Warning: {self._folder} holds the results of {owner}, which this one will "
            "overwrite. Give each its own 'results_dir'; running that one writes them again."
        )

    def _other_owner(self, tree: Tree, hashes: Collection[str]) -> str | None:
        """What to call the other sweep whose results lie here, if any do."""
        if not self._last_table:
            return None
        if owner := records.read_if_whole(str(self._folder / _OWNER), Owner):
            theirs = os.path.normpath(self._folder.resolve() / owner.tune_dir)
            is_other = theirs != os.path.realpath(tree.path) and os.path.isdir(theirs)
            return f"the sweep in {os.path.relpath(theirs)}" if is_other else None
        first = re.search(r"\n\d+,(\w+),", self._last_table[:65536].decode(errors="replace"))
        known = not first or first[1] in hashes or os.path.exists(f"{tree.path}/old/{first[1]}")
        return None if known else "another sweep"

    def are_current(self, view: View) -> bool:
        files = _contents(view, self._text(view))
        return self._has_pickle() and all(self._read(name) == data for name, data in files.items())

    def write(self, view: View, with_pickle: bool = True) -> None:
        records.make_folder(str(self._folder))
        files = _contents(view, self._text(view))
        if with_pickle and (files[TABLE] != self._last_table or not self._has_pickle()):
            moment = datetime.now()
            while (path := self._folder / f"condor_tune_{moment:%Y-%m-%d_%H-%M-%S}.pkl").exists():
                moment += timedelta(seconds=1)
            records.write_file(str(path), pickle.dumps(data_frame(*lazy_table(view))))
            self._last_table = files[TABLE]
        owner = Owner(os.path.relpath(os.path.realpath(view.tree.path), self._folder.resolve()))
        if records.read_if_whole(str(self._folder / _OWNER), Owner) != owner:
            records.write(str(self._folder / _OWNER), owner, sync=False)
        for name, data in files.items():
            if data is None:
                records.remove(str(self._folder / name))
            elif data != self._read(name):
                records.write_file(str(self._folder / name), data)

    def _text(self, view: View) -> str:
        """A table of release 0.1.0 stays while it is right, or the rules after it would rerun."""
        last = self._last_table or b""
        if last and b",in_space," not in last[: last.find(b"\n")]:
            columns, rows = lazy_table(view)
            old = columns[: columns.index("in_space")]
            text = csv_text(old, ({name: row[name] for name in old} for row in rows))
            if text.encode(errors="backslashreplace") == last:
                if all(setting.in_space for setting in view.ranking.settings):
                    return text
        return csv_text(*lazy_table(view))

    def _has_pickle(self) -> bool:
        return any(self._folder.glob(_PICKLES))

    def _read(self, name: str) -> bytes | None:
        try:
            return patiently((self._folder / name).read_bytes, records.patience)
        except OSError:
            return None


def _contents(view: View, table: str) -> dict[str, bytes | None]:
    """None for a file that should not be there."""
    best = view.ranking.best_summary()
    front = view.ranking.pareto_front() if len(view.config.objective) > 1 else []
    return {
        TABLE: table.encode(errors="backslashreplace"),
        "best.json": _json(best) if best else None,
        "pareto.json": _json([setting.summary() for setting in front]) if front else None,
    }


def _json(value: object) -> bytes:
    return (json.dumps(value, indent=2) + "\n").encode()
