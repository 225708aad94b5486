"""`snaketune logs`."""

import os
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress

from snaketune.cli.terminal import console, line, show
from snaketune.decoding import printable
from snaketune.errors import SnaketuneError, alternatives
from snaketune.policy.outcomes import Outcome, outcome_of
from snaketune.policy.position import INTERRUPTED
from snaketune.report.driver_job import driver_job_status
from snaketune.sweeps.view import View

_KINDS = ("log", "out", "err")
_CHUNK = 2**20
_PAUSE = 0.5


def show_driver_log(view: View, follow: bool, last: int | None) -> None:
    files = view.tree.driver_jobs
    if not (submission := files.submission()):
        raise SnaketuneError("Name a trial. Only a driver from 'snaketune submit' has a log here.")
    printer = _Printer([_Log(files.log)])
    with suppress(KeyboardInterrupt):
        while follow and not files.ending(submission.key):
            printer.catch_up(last, final=False)
            last = None
            time.sleep(4 * _PAUSE)
        printer.catch_up(last, final=True)
        print(
            driver_job_status(view.tree, bool(view.tree.driver_lock.holder()))[0], file=sys.stderr
        )


def show_logs(view: View, trial: str, stage: str | None, follow: bool, last: int | None) -> None:
    stages = list(view.config.stages.by_name)
    if stage is not None and stage not in stages:
        raise SnaketuneError(f"This sweep has no stage {stage!r}. {alternatives(stage, stages)}")
    if not view.outcomes:
        raise SnaketuneError("There are no trials yet. Start the sweep with 'snakemake'.")
    outcome = view.find(trial)
    first = stage or _latest_with_logs(view, outcome, stages)
    shown = stages[stages.index(first) :] if follow and not stage else [first]
    logs = [(view.tree.folder_of(outcome, name), name, kind) for name in shown for kind in _KINDS]
    printer = _Printer([_Log(folder.log(name, kind)) for folder, name, kind in logs])

    def of_shards() -> list[str]:
        return [path for folder, name, kind in logs for path in folder.shard_logs(name, kind)]

    with suppress(KeyboardInterrupt):
        while follow and _may_grow(view, outcome, stage):
            printer.add(of_shards())
            printer.catch_up(last, final=False)
            last = None
            time.sleep(_PAUSE)
            stored = view.trial(outcome)
            outcome = outcome_of(
                stored.state, view.config, view.worker(outcome).activity(time.time())
            )
        printer.add(of_shards())
        printer.catch_up(last, final=True)
        if follow or not printer.current:
            nothing = "" if printer.current else f"Nothing to show for {first}. "
            print(printable(nothing + _standing(outcome)), file=sys.stderr)


def _latest_with_logs(view: View, outcome: Outcome, stages: list[str]) -> str:
    """A trial between two stages, or stopped by its gate, has none yet where it stands."""
    for stage in reversed(stages[: stages.index(outcome.stage) + 1]):
        folder = view.tree.folder_of(outcome, stage)
        if any(os.path.exists(folder.log(stage, kind)) for kind in _KINDS):
            return stage
    return outcome.stage


def _may_grow(view: View, outcome: Outcome, stage: str | None) -> bool:
    if not outcome.is_open or stage in list(view.config.stages.by_name)[: outcome.passed]:
        return False
    has_job = bool(outcome.activity) and outcome.reason != INTERRUPTED
    return has_job or bool(view.tree.driver_lock.holder())


def _standing(outcome: Outcome) -> str:
    if outcome.status == "done":
        return f"Trial {outcome.number} is done."
    state = "failed" if outcome.status == "failed" else f"is {outcome.status}"
    why = f": {outcome.reason}" if outcome.reason else "."
    return f"Trial {outcome.number} {state} in {outcome.stage}{why}"


class _Log:
    def __init__(self, path: str) -> None:
        self.path = path
        self._offset = 0
        self._inode = 0
        self._unended = b""
        self._after_return = False

    def new_lines(self, final: bool) -> Iterator[bytes]:
        """A carriage return ends a line too, so a progress bar shows as it moves."""
        try:
            file = open(self.path, "rb")  # noqa: SIM115
        except FileNotFoundError:
            return
        with file:
            stat = os.fstat(file.fileno())
            # A stage that is redone has its logs moved aside.
            if stat.st_ino != self._inode or stat.st_size < self._offset:
                self._inode = stat.st_ino
                self._offset = 0
                self._unended = b""
            file.seek(self._offset)
            while self._offset < stat.st_size and (chunk := file.read(_CHUNK)):
                self._offset += len(chunk)
                data = self._unended + (chunk.removeprefix(b"\n") if self._after_return else chunk)
                self._after_return = chunk.endswith(b"\r")
                lines = data.splitlines()
                whole = not lines or data.endswith((b"\n", b"\r")) or len(lines[-1]) > _CHUNK
                self._unended = b"" if whole else lines.pop()
                yield from lines
        if final and self._unended:
            yield self._unended


class _Printer:
    """Like tail with several files, it names a file whenever it turns to another."""

    def __init__(self, logs: list[_Log]) -> None:
        self._logs = logs
        self._screen = console()
        self.current: _Log | None = None

    def add(self, paths: Iterable[str]) -> None:
        known = {log.path for log in self._logs}
        self._logs += [_Log(path) for path in paths if path not in known]

    def catch_up(self, last: int | None, final: bool) -> None:
        for log in self._logs:
            lines = log.new_lines(final)
            for data in lines if last is None else deque(lines, last):
                if log is not self.current:
                    gap = [line()] if self.current else []
                    show(self._screen, [*gap, line(f"==> {log.path} <==", "bold")])
                    self.current = log
                text = data.decode(errors="backslashreplace")
                if not text.isprintable():
                    text = "\t".join(map(printable, text.split("\t")))
                sys.stdout.write(f"{text}\n")
        sys.stdout.flush()
