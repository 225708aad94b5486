"""The tune/ tree as a whole: its draws, its trial folders and the driver's files."""

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from snaketune.errors import SnaketuneError
from snaketune.model import params_files
from snaketune.model.records import Draw, Holder, SavedConfig, StopRequest
from snaketune.params import Params
from snaketune.processes import hostname
from snaketune.store import records
from snaketune.store.folder import TrialFolder, free_name
from snaketune.store.locks import STALE_SECONDS, Lock
from snaketune.store.trial import StoredTrial


class Scan(NamedTuple):
    draws: dict[int, Draw]
    lost: dict[int, str]
    """Numbers whose draw is damaged in both its copies, and the file to name."""
    restorable: list[Draw]
    """Those with one good copy of two: the record in draws/ or the trial's folder is not whole."""
    foreign: list[str]
    """Trial folders that have no draw."""


class Tree:
    """A draw is stored twice, in draws/ and in its folder, so that either can restore the other."""

    def __init__(self, path: str | Path) -> None:
        self.path = os.path.abspath(path)
        self.trials = f"{self.path}/trials"
        self.snapshots = Path(self.path, "snapshots")
        self.driver_lock = Lock(f"{self.path}/driver.json")
        self._draws = f"{self.path}/draws"
        self._sweep = f"{self.path}/sweep.json"
        self._stop = f"{self.path}/stop.json"

    def create(self) -> None:
        records.make_folder(self._draws)
        records.make_folder(self.trials)

    def take_lock(self) -> None:
        """One process at a time may draw, run or move trials."""
        self.create()
        while not self.driver_lock.acquire():
            if holder := self.driver_lock.holder():
                message = (
                    f"A driver is already running this sweep: host {holder.host}, "
                    f"pid {holder.pid}. Wait for it, or end it with 'snaketune stop'."
                )
                if holder.host != hostname():
                    message += f" If it was killed, its lock lapses in {STALE_SECONDS:g} s."
                raise SnaketuneError(message)

    def folder(self, name: str) -> TrialFolder:
        return TrialFolder(f"{self.trials}/{name}")

    def trial(self, draw: Draw, stages: Sequence[str]) -> StoredTrial:
        return StoredTrial(draw, self.folder(draw.hash), stages)

    def draw_path(self, number: int) -> str:
        return f"{self._draws}/{number}.json"

    def read_draw(self, number: int) -> Draw | None:
        return _read_draw(self.draw_path(number))

    def scan(self) -> Scan:
        # Folders first: a draw is recorded before its folder is made.
        folders = {name for name in records.listing(self.trials) if not name.startswith(".")}
        scan = Scan({}, {}, [], [])
        for name in records.listing(self._draws):
            if name.endswith(".json") and name[:-5].isdigit():
                if draw := _read_draw(f"{self._draws}/{name}"):
                    scan.draws[draw.number] = draw
                    if draw.hash not in folders:
                        scan.restorable.append(draw)
                else:
                    scan.lost[int(name[:-5])] = f"{self._draws}/{name}"
        for name in sorted(folders - {draw.hash for draw in scan.draws.values()}):
            draw = _read_draw(f"{self.folder(name).records}/draw.json")
            if draw and draw.hash == name and draw.number not in scan.draws:
                scan.draws[draw.number] = draw
                scan.restorable.append(draw)
                scan.lost.pop(draw.number, None)
            elif os.path.isdir(self.folder(name).path):
                scan.foreign.append(name)
        return scan._replace(draws=dict(sorted(scan.draws.items())))

    def add(self, draw: Draw, params_format: str = "json") -> None:
        records.write(self.draw_path(draw.number), draw)
        self.furnish(draw, params_format)

    def furnish(self, draw: Draw, params_format: str) -> None:
        """Make whatever is missing of the trial's folder."""
        folder = self.folder(draw.hash)
        records.make_folder(folder.records)
        for name in {"json", params_format}:
            if not os.path.exists(path := f"{folder.path}/params.{name}"):
                records.write_file(path, _params_text(draw, name).encode())
        if _read_draw(path := f"{folder.records}/draw.json") != draw:
            records.write(path, draw, sync=False)

    def archive(self, name: str) -> str:
        records.make_folder(f"{self.path}/old")
        return str(shutil.move(self.folder(name).path, free_name(f"{self.path}/old/{name}")))

    def archive_all(self) -> list[str]:
        """Move every trial to old/, and return where each went."""
        self.take_lock()
        try:
            draws = self.scan().draws.values()
            if live := [str(draw.number) for draw in draws if self.trial(draw, [""]).state.live]:
                numbers = ", ".join(live[:10])
                raise SnaketuneError(
                    f"Jobs may be live for trial {numbers}. Run 'snaketune stop' first."
                )
            # Until a folder has moved, its own copy restores its draw, so a crash loses nothing.
            for name in records.listing(self._draws):
                os.unlink(f"{self._draws}/{name}")
            return [self.archive(name) for name in sorted(records.listing(self.trials))]
        finally:
            self.driver_lock.release()

    def save_config(self, raw: dict[str, Any]) -> None:
        records.write(self._sweep, SavedConfig(raw))

    def saved_config(self) -> dict[str, Any] | None:
        """As the last driver ran it, overrides included. The next one writes it anew."""
        saved = records.read_if_whole(self._sweep, SavedConfig)
        return saved.config if saved else None

    def take_news(self) -> list[str]:
        """The tokens of the jobs that have rung since this was last called."""
        tokens = records.listing(f"{self.path}/news")
        for token in tokens:
            os.unlink(f"{self.path}/news/{token}")
        return tokens

    def request_stop(self, driver: Holder) -> None:
        records.write(self._stop, StopRequest(driver.key))

    def stop_requested(self) -> bool:
        """Whether the driver that holds the lock now was asked to stop. Takes the request."""
        if "stop.json" not in records.listing(self.path):
            return False
        request, holder = records.read_if_whole(self._stop, StopRequest), self.driver_lock.read()
        os.unlink(self._stop)
        return bool(request and holder and request.key == holder.key)


def _read_draw(path: str) -> Draw | None:
    return records.read_if_whole(path, Draw)


def _params_text(draw: Draw, params_format: str) -> str:
    params: Params = {**draw.params, "hash": draw.hash}
    if params_format == "json":
        return json.dumps(params, indent=2) + "\n"
    if params_format == "yaml":
        return params_files.yaml_text(params)
    return params_files.gin_text(draw.params)
