"""Carries the traces of a trial's attempts across an import, so that a redo can still undo them.

The attempts themselves are not carried: each stage gets one end in their place.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path

from snaketune.model.ends import StandsFor
from snaketune.model.records import Draw
from snaketune.model.written import Trace
from snaketune.policy.position import NO_ATTEMPT, started_on
from snaketune.store import records, traces
from snaketune.store.folder import TrialFolder, results_among
from snaketune.store.links import leads_out, made_relative
from snaketune.store.stages import StoredStages
from snaketune.store.tree import Tree

_UNKNOWN_FILE = (1, 0)
"""The stamp of something that is not empty, and that no file matches."""


class OldTraces:
    """The traces in an old folder. They are read at once, since an import moves its records."""

    def __init__(self, old: StoredStages, tree: Tree) -> None:
        self._standing = old.state.position.upstream
        self._traces: list[tuple[Trace, dict[str, bytes]]] = [
            (_as_copied(trace, old.folder), _copies(folder, trace))
            for folder, trace in _every_trace(old, tree)
        ]

    def has_stock(self, stage: str) -> bool:
        return any(trace.stock for trace, _ in self._traces if trace.stage == stage)

    def write(self, trial: StoredStages) -> None:
        """Give them to the trial, which has its imported ends."""
        ended = set(trial.state.position.done)
        carried = []
        for index, (trace, copies) in enumerate(self._traces):
            new = trace._replace(
                attempt=1,
                upstream=self._renumbered(trace.upstream or {}, ended),
                copies=f"{trace.stage}.0.{index}",
            )
            for name, data in copies.items():
                records.write_file(traces.copy_of(trial.folder, new.copies, name), data)
            carried.append(new)
        if any(trace.stock for trace in carried):
            traces.write_imported(trial.folder, carried)

    def _renumbered(self, upstream: Mapping[str, int], ended: set[str]) -> dict[str, int]:
        """Return the attempts by their new numbers. Each imported end is its stage's first."""
        return {
            stage: 1 if stage in ended and number == self._standing.get(stage) else NO_ATTEMPT
            for stage, number in upstream.items()
            if number
        }


def _every_trace(old: StoredStages, tree: Tree) -> Iterator[tuple[TrialFolder, Trace]]:
    """Yield each trace whose place in the history is known, with the folder of its copies."""
    for trace in traces.imported_traces(old):
        yield old.folder, trace
    for attempt in old.state.every_attempt:
        end = attempt.end
        if end and end.stands_for.shared:
            folder = _folder_of_run(attempt.stage, end.stands_for, old.folder, tree)
            run = StoredStages(old.draw, folder, old.outline)
            for trace in traces.traces_of(run, run.state.attempts.get(attempt.stage, ())):
                if _is_of_todays_files(trace, run):
                    yield folder, trace._replace(upstream=end.upstream)
        for trace in traces.traces_of(old, [attempt]):
            if trace.upstream is not None:
                yield old.folder, trace


def _folder_of_run(stage: str, run: StandsFor, trial: TrialFolder, tree: Tree) -> TrialFolder:
    """Return the folder of a trial's shared run. An archive has it beside the trial's own."""
    for path in Path(trial.path).parent.glob(f"shared*/{stage}/{run.shared}"):
        folder = TrialFolder(str(path), is_shared=True)
        draw = records.read_if_whole(f"{folder.records}/draw.json", Draw)
        if draw and run.source.startswith(f"{draw.origin}."):  # each sweep there has its own
            return folder
    return tree.shared_folder(stage, run.shared)


def _is_of_todays_files(trace: Trace, run: StoredStages) -> bool:
    """Return whether a shared run's attempt was built on the earlier runs that it has now."""
    standing = run.state.position.upstream
    standing.pop(trace.stage, None)
    return started_on(trace.upstream, standing)


def _copies(folder: TrialFolder, trace: Trace) -> dict[str, bytes]:
    """Return the results files that the attempt found, by name."""
    names = results_among(trace.stock.files if trace.stock else ())
    files = {name: Path(traces.copy_of(folder, trace.copies, name)) for name in names}
    return {name: file.read_bytes() for name, file in files.items() if file.exists()}


def _as_copied(trace: Trace, folder: TrialFolder) -> Trace:
    """Return it with its stock's links as the import has them: relative, or the shared file."""
    stock = trace.stock
    if not stock:
        return trace
    texts = {name: made_relative(name, text, folder.path) for name, text in stock.links.items()}
    shared = [name for name, text in texts.items() if leads_out(name, text)]
    stock = stock._replace(
        files={**stock.files, **dict.fromkeys(shared, _UNKNOWN_FILE)},
        links={name: texts[name] for name in texts.keys() - shared},
    )
    return trace._replace(stock=stock)
