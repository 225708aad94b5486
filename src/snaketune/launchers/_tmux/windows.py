"""One launcher's tmux session, and which job each of its windows has."""

import re
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from snaketune.backends.backend import Handle, Job
from snaketune.backends.tmux import TmuxBackend
from snaketune.errors import SnaketuneError
from snaketune.launchers._runs import Queued, Run
from snaketune.launchers._scratch import make_scratch, scratch_path
from snaketune.model.resources import Resources
from snaketune.processes import hostname

_TERMINAL = Path("/dev/tty")


class Slot(NamedTuple):
    """Names a window, by its command's position and by whether that is a test command."""

    number: int
    test: bool

    def __str__(self) -> str:
        return f"test{self.number}" if self.test else str(self.number)


class Windows:
    """The windows of one session. Each slot has a folder with the backend's files for its job."""

    def __init__(self, name: str, key: str) -> None:
        self.backend = TmuxBackend(session=f"{name}-{key}")
        self._key = key
        # With the host's name, since hosts may share a home folder.
        self._path_parts = ("tmux", hostname(), self.backend.session)

    def slots(self) -> list[Slot]:
        """Return the slots that have been launched."""
        names = [path.name for path in scratch_path(*self._path_parts).glob("*")]
        matches = filter(None, (re.fullmatch(r"(test)?(\d+)", name) for name in names))
        return sorted(Slot(int(match[2]), bool(match[1])) for match in matches)

    def require_idle(self, slots: Sequence[Slot]) -> None:
        if busy := self._busy(slots):
            raise SnaketuneError(
                f"Still running in the tmux session {self.backend.session}: "
                f"{', '.join(map(str, busy))}. Use 'stop' first, or 'relaunch'."
            )

    def start(self, slot: Slot, command: str, gpus: int, dry: bool) -> Run:
        name = f"{slot}-{self._key}"
        if dry:
            return Run(name, Path.cwd(), command)
        self.require_idle([slot])
        earlier = self._handles(slot)
        # With the terminal for all three streams, progress bars and debuggers work.
        argv = ["bash", "-o", "pipefail", "-c", f"exec <{_TERMINAL}; {command}"]
        folder = make_scratch(*self._path_parts, str(slot))
        job = Job(
            argv, Path.cwd(), folder, _TERMINAL, _TERMINAL, name, resources=Resources(gpus=gpus)
        )
        handle = self.backend.submit(job)
        # Only now, since a session ends with its last window, and the user may be attached.
        for old in earlier:
            self.backend.forget(old)
        return Run(name, job.cwd, command, Queued(self.backend, job, handle))

    def stop(self, slots: Sequence[Slot]) -> list[Slot]:
        """Cancel these slots' jobs, wait for their end, and return the slots that were running."""
        busy = self._busy(slots)
        self.backend.cancel([handle for slot in busy for handle in self._handles(slot)])
        while self._busy(busy):
            time.sleep(0.1)
        return busy

    def close(self) -> None:
        self.backend.close()
        shutil.rmtree(scratch_path(*self._path_parts), ignore_errors=True)

    def _handles(self, slot: Slot) -> list[Handle]:
        folder = scratch_path(*self._path_parts, str(slot))
        return [Handle(path.stem, folder) for path in folder.glob("*.run")]

    def _busy(self, slots: Sequence[Slot]) -> list[Slot]:
        jobs = [(slot, handle) for slot in slots for handle in self._handles(slot)]
        statuses = self.backend.poll([handle for _, handle in jobs])
        return sorted({slot for slot, h in jobs if statuses[h.token][0].state != "ended"})
