"""A shard's flows in each of their two layouts: what its worker is asked, and what is kept."""

import errno
import json
import os
from codecs import BOM_UTF8
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from snaketune.faults import patiently
from snaketune.model.records import JobRecord
from snaketune.store import packed, records
from snaketune.store.folder import TrialFolder

# The worker's descriptors.
REQUESTS = 7
REPLIES = 8
PACKED_INPUTS = 20
PACKED_RESULTS = 21

_NO_OUTPUT = "missing file: it wrote nothing to {output}"


class ShardFlows:
    """What the two layouts have in common. A `position` is an index into `left`."""

    left: Sequence[Any]
    """The flows that had no result at the start, and had not failed before a checkpoint."""
    finished: int
    """How many had a result."""
    one_at_a_time = False
    """Whether the worker gets each flow only once it has answered the last."""

    def __init__(self, folder: TrialFolder, job: JobRecord) -> None:
        assert job.flows
        self._folder = folder
        self._job = job
        self._counts = job.flows
        self._fan_out = folder.flows(job.stage)
        self.is_function = job.flows.form == "function"
        records.make_folder(self._fan_out.partial)

    def _requests(self, flows: Iterable[Iterable[str]]) -> int:
        """Return the descriptor of a nameless file that holds these flows' requests."""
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
    """Flows that have a file for each result. It is moved out of partial/ once it is whole."""

    def __init__(
        self,
        folder: TrialFolder,
        job: JobRecord,
        scripts: Mapping[str, str],
        failed: Collection[str],
    ) -> None:
        super().__init__(folder, job)
        self._scripts = scripts
        self._form = self._counts.form
        self._kept = (
            self._fan_out.finished if self._form == "submit_file" else self._fan_out.results
        )
        records.make_folder(self._kept)
        finished = set(records.listing(self._kept))  # by this job, before a requeue
        self.left = [name for name in scripts if name not in finished and name not in failed]
        self.finished = len(finished.intersection(scripts))

    def have_arrived(self) -> bool:
        """Return whether this node sees the flows' inputs."""
        has_inputs = self._form in ("command", "function")
        return not has_inputs or set(records.listing(self._fan_out.path)).issuperset(self.left)

    def open(self, position: int) -> dict[int, int]:
        """Return the descriptors for a worker that starts at `position`. The caller closes them."""
        unfinished = self._fan_out.partial
        stage = self._job.stage
        left = self.left[position:]
        for name in set(records.listing(unfinished)).intersection(left):
            self._folder.move_aside([f"{stage}/partial/{name}"], f"{stage}.{self._job.attempt}")
        requests = ([*self._fields(name), f"{unfinished}/{name}"] for name in left)
        return {REQUESTS: self._requests(requests)}

    def ask(self, position: int) -> None:
        pass

    def has_output(self, position: int) -> bool:
        name = self.left[position]
        return any(_has_content(f"{at}/{name}") for at in (self._fan_out.partial, self._kept))

    def keep(self, position: int) -> str | None:
        """Keep a finished flow's result, or return why it cannot be kept."""
        kept = f"{self._kept}/{self.left[position]}"
        try:
            _move(f"{self._fan_out.partial}/{self.left[position]}", kept)
        except FileNotFoundError:
            if not records.stat(kept):
                if self._counts.takes_output:
                    return _NO_OUTPUT
                records.write_file(kept, b"null\n", sync=False)
        return None

    def discard(self, position: int) -> None:
        """Make sure that a failed flow has no result."""
        name = self.left[position]
        if records.stat(f"{self._kept}/{name}"):  # written by its real name, and not finished
            _move(f"{self._kept}/{name}", f"{self._fan_out.partial}/{name}")

    def discard_from(self, position: int) -> None:
        """Make sure that the flows which a stopped worker has not answered for have no result."""
        for name in set(records.listing(self._kept)).intersection(self.left[position:]):
            _move(f"{self._kept}/{name}", f"{self._fan_out.partial}/{name}")

    def cut_off(self, position: int) -> None:
        """Do nothing, since no result of a function leaves partial/ without `keep`."""

    def flush(self) -> None:
        pass

    def close(self, worker_ended_cleanly: bool) -> None:
        pass

    def _fields(self, name: str) -> list[str]:
        """Return the first two fields of a flow's request."""
        if self._form == "range":
            return name.removesuffix(".json").split("-")
        if self._form == "submit_file":
            return [self._scripts[name], ""]
        return [f"{self._fan_out.path}/{name}", ""]


class PackedFlows(ShardFlows):
    """Flows whose inputs are the lines of one file, with one file of results for each shard.

    A function's worker appends its own results. A command gets two files for each flow.
    """

    def __init__(
        self, folder: TrialFolder, job: JobRecord, lines: Mapping[str, Any], failed: Collection[str]
    ) -> None:
        from array import array
        from itertools import compress

        super().__init__(folder, job)
        records.make_folder(self._fan_out.results)
        self._inputs = os.path.join(folder.path, self._counts.packed or "")
        self._size = lines["size"]
        self._path = f"{self._fan_out.results}/{lines['file']}"
        self.one_at_a_time = self._counts.form == "command"
        self._results = -1
        self._request_pipe = -1
        self._failed = set(map(int, failed))
        finished = self._take_over()
        indexes = packed.from_text(lines["indexes"])
        starts = packed.from_text(lines["starts"])
        is_left = bytes(not finished[index] and index not in self._failed for index in indexes)
        self.left = array("Q", compress(indexes, is_left))
        self._starts = array("Q", compress(starts, is_left))
        self.finished = len(indexes) - len(self.left) - len(self._failed)

    def have_arrived(self) -> bool:
        folder, name = os.path.split(self._inputs)
        found = records.stat(self._inputs) if name in records.listing(folder) else None
        return found is not None and found.st_size == self._size

    def open(self, position: int) -> dict[int, int]:
        if self.one_at_a_time:
            self._close_request_pipe()
            requests, self._request_pipe = os.pipe()
            self.ask(position)
            return {REQUESTS: requests}
        if position:
            self._take_over()  # the last worker may have died in the middle of a line
        pairs = zip(self.left[position:], self._starts[position:], strict=True)
        return {
            REQUESTS: self._requests((str(index), str(start), "") for index, start in pairs),
            PACKED_INPUTS: os.open(self._inputs, os.O_RDONLY),
            PACKED_RESULTS: os.dup(self._results),
        }

    def ask(self, position: int) -> None:
        """Request one flow from a worker that gets them one at a time."""
        if not self.one_at_a_time or position == len(self.left):
            self._close_request_pipe()
            return
        self._remove_files(position)
        source, target = self._files(position)
        patiently(
            partial(_copy_line, self._inputs, self._starts[position], source), records.patience
        )
        try:  # noqa: SIM105  (contextlib is slow to import)
            os.write(self._request_pipe, _request([source, "", target]))
        except BrokenPipeError:
            pass  # the worker's exit code will tell

    def has_output(self, position: int) -> bool:
        return _has_content(self._files(position)[1])

    def keep(self, position: int) -> str | None:
        if not self.one_at_a_time:
            return None
        from snaketune.decoding import parse_json

        try:
            data = patiently(partial(read_bytes, self._files(position)[1]), records.patience)
            result = json.dumps(parse_json(data))
        except FileNotFoundError:
            if self._counts.takes_output:
                return _NO_OUTPUT
            result = "null"
        except ValueError as error:
            return f"what it wrote to {{output}} is not JSON: {error}"
        with open(self._results, "wb", closefd=False) as results:
            results.write(packed.result_line(self.left[position], result))
        self._remove_files(position)
        return None

    def discard(self, position: int) -> None:
        self._failed.add(self.left[position])
        if self.one_at_a_time:
            self._remove_files(position)

    def discard_from(self, position: int) -> None:
        """Take out the results that a stopped worker has appended for these flows."""
        if not self.is_function or not self._is_own_file():
            return
        is_unanswered = bytearray(self._counts.total)
        for index in self.left[position:]:
            is_unanswered[index] = 1
        if cut_short := patiently(partial(self._stored_among, is_unanswered), records.patience):
            self._failed.update(cut_short)
            self._take_over()

    def cut_off(self, position: int) -> None:
        """Discard what a running worker has appended from here on, and all that it will."""
        if self._is_own_file():
            self._take_over()  # the worker keeps the old file
            self.discard_from(position)

    def flush(self) -> None:
        """Let other hosts see the results so far."""
        os.fsync(self._results)

    def close(self, worker_ended_cleanly: bool) -> None:
        """Finish the file once the worker is gone.

        If it was cut short, its last line may not count.
        """
        self._close_request_pipe()
        if not self._is_own_file():
            raise OSError(errno.ESTALE, "it was replaced while this shard wrote to it", self._path)
        if not worker_ended_cleanly and not self.one_at_a_time:
            self._take_over()
        self.flush()

    def _is_own_file(self) -> bool:
        return os.path.samestat(os.fstat(self._results), os.stat(self._path))

    def _stored_among(self, marks: bytearray) -> list[int]:
        """Return the marked flows that have a line in the file of results."""
        stored = (index for index, _ in packed.lines_of(self._path) if index is not None)
        return [index for index in stored if index < len(marks) and marks[index]]

    def _take_over(self) -> bytearray:
        """Open the file of results for appending, and return whether each flow has one in it."""
        copies = self._fan_out.partial
        name = os.path.basename(self._path)
        if self._results >= 0:
            os.close(self._results)
        take_over = partial(packed.take_over, self._path, self._counts.total, self._failed)
        self._results, finished = patiently(take_over, records.patience)
        for old in records.listing(copies):
            if old.startswith(f"{name}."):
                records.remove(f"{copies}/{old}")
        return finished

    def _files(self, position: int) -> tuple[str, str]:
        """Return the paths of a command's input and output."""
        stem = f"{self._fan_out.partial}/{self.left[position]}"
        return f"{stem}.input.json", f"{stem}.json"

    def _remove_files(self, position: int) -> None:
        for path in self._files(position):
            records.remove(path)

    def _close_request_pipe(self) -> None:
        if self._request_pipe >= 0:
            os.close(self._request_pipe)
            self._request_pipe = -1


def _request(fields: Iterable[str]) -> bytes:
    return os.fsencode("\0".join([*fields, ""]))


def read_bytes(path: str | bytes) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _has_content(path: str) -> bool:
    status = records.stat(path)
    return bool(status and status.st_size)


def _copy_line(path: str, start: int, target: str) -> None:
    with open(path, "rb") as inputs, open(target, "wb") as file:
        inputs.seek(start)
        file.write(inputs.readline().removeprefix(BOM_UTF8))


def _move(source: str, target: str) -> None:
    patiently(partial(os.replace, source, target), records.patience)
