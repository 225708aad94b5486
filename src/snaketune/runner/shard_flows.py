"""A shard's flows in each of their two layouts: what its worker is asked, and what is kept."""

import errno
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from snaketune.faults import patiently
from snaketune.model.records import JobRecord
from snaketune.store import packed, records
from snaketune.store.folder import TrialFolder

REQUESTS, REPLIES, PACKED_INPUTS, PACKED_RESULTS = 7, 8, 20, 21
"""The worker's descriptors."""
_NO_OUTPUT = "missing file: it wrote nothing to {output}"


class ShardFlows:
    """`left` holds those that had no result at the start. A place is an index into it."""

    left: Sequence[Any]
    finished: int
    in_step = False
    """Whether the worker gets each flow only once it has answered the last."""

    def __init__(self, folder: TrialFolder, job: JobRecord) -> None:
        assert job.flows
        self._folder = folder
        self._job = job
        self._counts = job.flows
        self._own = folder.flows(job.stage)
        records.make_folder(self._own.partial)

    def _requests(self, flows: Iterable[Iterable[str]]) -> int:
        # Not a memfd, which conda's builds of Python lack.
        scratch = f"{self._folder.records}/.requests-{os.urandom(4).hex()}"
        # Nor O_EXCL: the kernel itself opens again after ESTALE, and would find its own file.
        create = partial(os.open, scratch, os.O_RDWR | os.O_CREAT, 0o600)
        requests = patiently(create, records.patience)
        records.remove(scratch)
        with open(requests, "wb", closefd=False) as file:
            file.writelines(map(_request, flows))
        os.lseek(requests, 0, os.SEEK_SET)
        return requests


class FlowFiles(ShardFlows):
    """A file for each result."""

    def __init__(self, folder: TrialFolder, job: JobRecord, scripts: Mapping[str, str]) -> None:
        super().__init__(folder, job)
        self._scripts = scripts
        self._form = self._counts.form
        self._kept = self._own.finished if self._form == "submit_file" else self._own.results
        records.make_folder(self._kept)
        finished = set(records.listing(self._kept))  # by this job, before a requeue
        self.left = [name for name in scripts if name not in finished]
        self.finished = len(scripts) - len(self.left)

    def have_arrived(self) -> bool:
        has_inputs = self._form in ("command", "function")
        return not has_inputs or set(records.listing(self._own.path)).issuperset(self.left)

    def open(self, place: int) -> dict[int, int]:
        """Descriptors for a worker that starts at `place`. The caller closes them."""
        unfinished = self._own.partial
        stage = self._job.stage
        left = self.left[place:]
        for name in set(records.listing(unfinished)).intersection(left):
            self._folder.move_aside([f"{stage}/partial/{name}"], f"{stage}.{self._job.attempt}")
        return {REQUESTS: self._requests([*self._fields(n), f"{unfinished}/{n}"] for n in left)}

    def ask(self, place: int) -> None:
        pass

    def keep(self, place: int) -> str | None:
        """Why it cannot be kept, if so."""
        kept = f"{self._kept}/{self.left[place]}"
        try:
            _move(f"{self._own.partial}/{self.left[place]}", kept)
        except FileNotFoundError:
            if not records.stat(kept):
                if self._counts.takes_output:
                    return _NO_OUTPUT
                records.write_file(kept, b"null\n", sync=False)
        return None

    def discard(self, place: int) -> None:
        name = self.left[place]
        if records.stat(f"{self._kept}/{name}"):  # written by its real name, and not finished
            _move(f"{self._kept}/{name}", f"{self._own.partial}/{name}")

    def flush(self) -> None:
        pass

    def close(self, in_order: bool) -> None:
        pass

    def _fields(self, name: str) -> list[str]:
        if self._form == "range":
            return name.removesuffix(".json").split("-")
        if self._form == "submit_file":
            return [self._scripts[name], ""]
        return [f"{self._own.path}/{name}", ""]


class PackedFlows(ShardFlows):
    """A function's worker appends its own results. A command gets two files for each flow."""

    def __init__(self, folder: TrialFolder, job: JobRecord, lines: Mapping[str, Any]) -> None:
        from array import array
        from itertools import compress

        super().__init__(folder, job)
        records.make_folder(self._own.results)
        self._inputs = os.path.join(folder.path, self._counts.packed or "")
        self._size = lines["size"]
        self._path = f"{self._own.results}/{lines['file']}"
        self.in_step = self._counts.form == "command"
        self._results = self._asking = -1
        self._failed: set[int] = set()
        finished = self._take_over()
        indexes = packed.from_text(lines["indexes"])
        starts = packed.from_text(lines["starts"])
        is_left = bytes(not finished[index] for index in indexes)
        self.left = array("Q", compress(indexes, is_left))
        self._starts = array("Q", compress(starts, is_left))
        self.finished = len(indexes) - len(self.left)

    def have_arrived(self) -> bool:
        folder, name = os.path.split(self._inputs)
        found = records.stat(self._inputs) if name in records.listing(folder) else None
        return found is not None and found.st_size == self._size

    def open(self, place: int) -> dict[int, int]:
        if self.in_step:
            self._stop_asking()
            requests, self._asking = os.pipe()
            self.ask(place)
            return {REQUESTS: requests}
        if place:
            self._take_over()  # the last worker may have died in the middle of a line
        pairs = zip(self.left[place:], self._starts[place:], strict=True)
        return {
            REQUESTS: self._requests((str(index), str(start), "") for index, start in pairs),
            PACKED_INPUTS: os.open(self._inputs, os.O_RDONLY),
            PACKED_RESULTS: os.dup(self._results),
        }

    def ask(self, place: int) -> None:
        if not self.in_step or place == len(self.left):
            return self._stop_asking()
        self._remove_files(place)
        source, target = self._files(place)
        patiently(partial(_copy_line, self._inputs, self._starts[place], source), records.patience)
        try:  # noqa: SIM105  (contextlib is slow to import)
            os.write(self._asking, _request([source, "", target]))
        except BrokenPipeError:
            pass  # the worker's exit code will tell

    def keep(self, place: int) -> str | None:
        if not self.in_step:
            return None
        from snaketune.decoding import parse_json

        try:
            data = patiently(partial(contents, self._files(place)[1]), records.patience)
            result = json.dumps(parse_json(data))
        except FileNotFoundError:
            if self._counts.takes_output:
                return _NO_OUTPUT
            result = "null"
        except ValueError as error:
            return f"what it wrote to {{output}} is not JSON: {error}"
        with open(self._results, "wb", closefd=False) as results:
            results.write(packed.result_line(self.left[place], result))
        self._remove_files(place)
        return None

    def discard(self, place: int) -> None:
        self._failed.add(self.left[place])
        if self.in_step:
            self._remove_files(place)

    def flush(self) -> None:
        """Other hosts see nothing until then."""
        os.fsync(self._results)

    def close(self, in_order: bool) -> None:
        """Once the worker is gone. If it was cut short, its last line may not count."""
        self._stop_asking()
        if not os.path.samestat(os.fstat(self._results), os.stat(self._path)):
            raise OSError(errno.ESTALE, "it was replaced while this shard wrote to it", self._path)
        if not in_order and not self.in_step:
            self._take_over()
        self.flush()

    def _take_over(self) -> bytearray:
        copies = self._own.partial
        name = os.path.basename(self._path)
        if self._results >= 0:
            os.close(self._results)
        take_over = partial(packed.take_over, self._path, self._counts.total, self._failed)
        self._results, finished = patiently(take_over, records.patience)
        for old in (old for old in records.listing(copies) if old.startswith(f"{name}.")):
            records.remove(f"{copies}/{old}")
        return finished

    def _files(self, place: int) -> tuple[str, str]:
        stem = f"{self._own.partial}/{self.left[place]}"
        return f"{stem}.input.json", f"{stem}.json"

    def _remove_files(self, place: int) -> None:
        for path in self._files(place):
            records.remove(path)

    def _stop_asking(self) -> None:
        if self._asking >= 0:
            os.close(self._asking)
            self._asking = -1


def _request(fields: Iterable[str]) -> bytes:
    return os.fsencode("\0".join([*fields, ""]))


def contents(path: str | bytes) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _copy_line(path: str, start: int, target: str) -> None:
    with open(path, "rb") as inputs, open(target, "wb") as file:
        inputs.seek(start)
        file.write(inputs.readline().removeprefix(b"\xef\xbb\xbf"))


def _move(source: str, target: str) -> None:
    patiently(partial(os.replace, source, target), records.patience)
