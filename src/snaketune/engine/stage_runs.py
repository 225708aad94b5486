"""The stage runs that are under way, each once however many trials wait for it."""

from collections.abc import Iterable, Iterator

from snaketune.engine.stage_run import StageRun
from snaketune.model.ends import Verdict
from snaketune.store.stages import StoredStages
from snaketune.sweeps.sweep import Sweep

UNNEEDED = Verdict("interrupted", "unneeded", "no trial needs it any more")


class StageRuns:
    """The stage runs under way, at most one for each folder and stage."""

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

    def take_up(self, stored: StoredStages, stage: str, may_start: bool) -> StageRun:
        """Return the run of this stage in this folder, which is made if none is under way."""
        name = stored.folder.path, stage
        if name not in self._runs:
            self._runs[name] = StageRun(stored, stage, self._sweep, may_start)
        return self._runs[name]

    def remove(self, run: StageRun) -> None:
        del self._runs[run.stored.folder.path, run.stage]

    def halt_shared(self, why: Verdict, among: Iterable[tuple[str, str]] | None = None) -> None:
        """Halt those with these stages and keys, or all. `UNNEEDED` spares any that is needed."""
        shared = self._sweep.shared
        named = filter(None, (shared.find(stage, key) for stage, key in among or ()))
        for run in shared.every() if among is None else named:
            if not run.state.live and not self.find(run.folder.path, run.stage):
                continue
            if why != UNNEEDED or not self._sweep.needs(run.stage, run.key):
                self.take_up(run, run.stage, may_start=False).halt(why)
