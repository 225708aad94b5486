"""The stage runs that are under way, each once however many trials wait for it."""

from collections.abc import Iterable, Iterator

from snaketune.engine.stage_run import StageRun
from snaketune.model.ends import Verdict
from snaketune.store.trial import StoredTrial
from snaketune.sweeps.sweep import Sweep

UNNEEDED = Verdict("interrupted", "unneeded", "no trial needs it any more")


class StageRuns:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._runs: dict[tuple[str, str], StageRun] = {}
        """By folder and stage."""

    def __iter__(self) -> Iterator[StageRun]:
        return iter(self._runs.values())

    def __bool__(self) -> bool:
        return bool(self._runs)

    def find(self, folder: str, stage: str) -> StageRun | None:
        return self._runs.get((folder, stage))

    def take_up(self, stored: StoredTrial, stage: str, may_start: bool) -> StageRun:
        name = stored.folder.path, stage
        if name not in self._runs:
            self._runs[name] = StageRun(stored, stage, self._sweep, may_start)
        return self._runs[name]

    def remove(self, run: StageRun) -> None:
        del self._runs[run.stored.folder.path, run.stage]

    def halt_shared(self, why: Verdict, among: Iterable[tuple[str, str]] | None = None) -> None:
        """Halt those with these stages and keys, or all. `UNNEEDED` spares any that is needed."""
        shared = self._sweep.shared
        named = [(stage, shared.find(stage, key)) for stage, key in among or ()]
        for stage, stored in shared.every() if among is None else named:
            if not stored or not (stored.state.live or self.find(stored.folder.path, stage)):
                continue
            if why != UNNEEDED or not self._sweep.needs(stage, stored.draw.hash):
                self.take_up(stored, stage, may_start=False).halt(why)
