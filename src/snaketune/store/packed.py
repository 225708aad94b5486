"""Packed flows: a flow on each line of one file, and one file of results for each shard.

A flow stays with its shard through every attempt, and each run of the shard replaces the shard's
file with a copy of its own. So no index comes twice, and no two hosts append to one file.
"""

import os
import re
from array import array
from binascii import a2b_base64, b2a_base64
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from snaketune.store import records

_SHARD_FILE = re.compile(r"(\d+)-of-(\d+)(-shuffled)?\.jsonl")
# A host that lost power may have left a hole of NULs.
_WHOLE_LINE = re.compile(rb'\{"index": (\d+), "result": [^\0]+\}\n')

# White space, the end-of-file mark of DOS, and the byte-order mark.
_BLANK_BYTES = b" \t\r\n\x1a\xef\xbb\xbf"


class Layout(NamedTuple):
    """How the flows are dealt. The files' names hold it, since it may not change half-way."""

    shards: int
    shuffled: bool

    def file_of(self, shard: int) -> str:
        suffix = "-shuffled" if self.shuffled else ""
        return f"{shard}-of-{self.shards}{suffix}.jsonl"


def layout_in(results: str) -> Layout | None:
    """Return the layout of the files in the folder `results`, or None if it has none yet."""
    for name in records.listing(results):
        if match := _SHARD_FILE.fullmatch(name):
            return Layout(shards=int(match[2]), shuffled=bool(match[3]))
    return None


def shard_files(results: str) -> list[str]:
    return [f"{results}/{name}" for name in filter(_SHARD_FILE.fullmatch, records.listing(results))]


def line_starts(path: str, most: int) -> "array[int]":
    """Return the offsets of the lines that are not blank, up to `most` of them."""
    starts = array("Q")
    offset = 0
    with open(path, "rb") as file:
        if b"\0" in file.peek(4)[:4]:
            raise ValueError("it is not UTF-8. Save it as that")
        for line in file:
            if line.strip(_BLANK_BYTES):
                starts.append(offset)
                if len(starts) == most:
                    break
            offset += len(line)
    return starts


def result_line(index: int, result: str) -> bytes:
    return f'{{"index": {index}, "result": {result}}}\n'.encode()


def lines_of(path: str, start: int = 0) -> Iterator[tuple[int | None, bytes]]:
    """Yield each line with its flow's index, or with None if a kill has torn the line."""
    try:
        with open(path, "rb") as file:
            file.seek(start)
            for line in file:
                match = _WHOLE_LINE.fullmatch(line)
                index = int(match[1]) if match else None
                yield index, line
    except FileNotFoundError:
        return


def take_over(path: str, total: int, without: Container[int]) -> tuple[int, bytearray]:
    """Replace a shard's file with a copy of its whole lines, except for the flows `without`.

    Return a descriptor to append results to, and a mark at each index that has a result already.
    """
    folder, name = os.path.split(path)
    scratch = f"{os.path.dirname(folder)}/partial/{name}.{os.urandom(4).hex()}"
    finished = bytearray(total)
    descriptor = os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    with open(descriptor, "wb", closefd=False) as copy:
        earlier_lines = lines_of(path) if name in records.listing(folder) else ()
        for index, line in earlier_lines:
            if index is not None and index < total and not finished[index] and index not in without:
                finished[index] = 1
                copy.write(line)
    os.fsync(descriptor)
    os.replace(scratch, path)
    return descriptor, finished


def count_results(results: str) -> int:
    """Return how many flows this host sees a result of, packed or not."""
    names = records.listing(results)
    if not any(map(_SHARD_FILE.fullmatch, names)):
        return len(names)
    return sum(index is not None for path in shard_files(results) for index, _ in lines_of(path))


def as_text(numbers: Iterable[int]) -> str:
    """Compress numbers for a record. A JSON list of a million takes ten times the memory."""
    import zlib

    return b2a_base64(zlib.compress(array("Q", numbers), 1), newline=False).decode()


def from_text(text: str) -> "array[int]":
    import zlib

    return array("Q", zlib.decompress(a2b_base64(text)))
