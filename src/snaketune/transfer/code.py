"""Which files go to the node as a stage's code and its `input`."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from snaketune.errors import SnaketuneError
from snaketune.model.travel import Code, is_from_elsewhere, name_of_input
from snaketune.store import snapshots
from snaketune.store.paths import is_file, is_folder, is_link, is_there, retried
from snaketune.transfer.links import real_path
from snaketune.units import format_size

LARGE_BYTES = 10**9
"""The OSPool and CHTC ask that a job send no more than this through the access point."""
USE_A_URL = (
    "Pools ask for at most 1 GB: name large files as URLs in 'input' or 'container', and choose "
    "the code with 'snapshot'."
)
_ON_NODES_TOO = ("/cvmfs/", "/usr/")


class Entry(NamedTuple):
    name: str
    """Its path from the folder that commands run in."""
    source: str
    link: str = ""
    """Where it leads, if it stays a link."""
    size: int = 0
    stamp: tuple[int, ...] = ()
    """What changes when it is written to or replaced, if it is a file."""


def all_entries(code: Code) -> list[Entry]:
    return [*input_entries(code), *code_entries(code)]


def code_entries(code: Code) -> list[Entry]:
    """Return the files that a snapshot would copy, without those that are sent as `input`."""
    workdir = Path(code.workdir)
    inputs = [Path(name_of_input(path, code.project)) for path in code.inputs]
    entries = []
    for path, kind in snapshots.choose(
        workdir, code.paths, code.ignore, [*map(Path, code.outputs)]
    ):
        source = str(workdir / path)
        if kind == "left out" or any(_overlap(path, other) for other in inputs):
            continue
        if path.suffix == ".sif":
            continue  # HTCondor sends the stage's own image, and no other is of use there
        if kind == "file":
            entries.append(_file(str(path), source))
        elif is_folder(source, follow=True) and not retried(os.listdir, source):
            entries.append(Entry(str(path), source))
        elif is_link(source):
            entries.append(Entry(str(path), source, _link_text(code, path)))
    if (size := size_of(entries)) > snapshots.MAX_BYTES:
        fix = "Choose the code with 'snapshot', and name the data that a stage needs as its 'input'"
        raise SnaketuneError(f"Each job would take {format_size(size)} along as its code. {fix}.")
    return entries


def left_out(code: Code) -> list[str]:
    """Return the paths that the config's `snapshot` leaves out, and that are no `input`."""
    workdir = Path(code.workdir)
    outputs = [*map(Path, code.outputs)]

    def not_code(paths: Sequence[str], ignore: Sequence[str]) -> list[Path]:
        chosen = snapshots.choose(workdir, paths, ignore, outputs)
        return [path for path, kind in chosen if kind == "left out"]

    never_code = set(not_code(["."], ()))
    inputs = [Path(name_of_input(path, code.project)) for path in code.inputs]
    return [
        str(path)
        for path in not_code(code.paths, code.ignore)
        if path not in never_code and not any(map(path.is_relative_to, inputs))
    ]


def input_entries(code: Code) -> list[Entry]:
    """Return the files of the stage's `input`, with every link followed."""
    entries: list[Entry] = []
    for path in code.inputs:
        source = _source_of(code, path)
        if not is_there(source, follow=True):
            raise SnaketuneError(f"Its input {path} is not there. Make it, or mend 'input'.")
        entries += _followed(name_of_input(path, code.project), source, spared=code.outputs)
    return entries


def is_sent(code: Code, name: str) -> bool:
    """Return whether a path from the project's folder, or anything below it, goes to the node."""
    return _holds(all_entries(code), name)


def place_on_the_node(code: Code, entries: Sequence[Entry], path: str) -> str | None:
    """Return where the node has this absolute path of the user's, or None if it stays behind."""
    places = [(code.workdir, "."), (code.project, ".")]
    for given in code.inputs:
        source = os.path.normpath(os.path.join(code.project, given))
        places += [(form, name_of_input(given, code.project)) for form in _forms_of(source)]
    for form in _forms_of(path):
        for here, there in places:
            name = os.path.normpath(f"{there}/{os.path.relpath(form, here)}")
            if Path(form).is_relative_to(here) and _holds(entries, name):
                return os.path.normpath(f"{code.workdir}/{name}")
    return None


def links_that_lead_out(entries: Sequence[Entry]) -> list[str]:
    """Return the names of the code's links to folders that stay behind."""
    links = (entry for entry in entries if os.path.isabs(entry.link))
    return [entry.name for entry in links if may_be_missed(entry.source)]


def may_be_missed(link: str) -> bool:
    """Return whether a link leads to a folder that no node has. Searching that gives no error."""
    return is_folder(link, follow=True) and not real_path(link).startswith(_ON_NODES_TOO)


def size_of(entries: Sequence[Entry]) -> int:
    return sum(entry.size for entry in entries)


def _source_of(code: Code, path: str) -> str:
    """Return where an input is read from: the snapshot, if that has it, as for the code."""
    name = name_of_input(path, code.project)
    is_in_the_project = not is_from_elsewhere(path, code.project) and ".." not in Path(name).parts
    if is_in_the_project and is_there(f"{code.workdir}/{name}", follow=True):
        return os.path.normpath(f"{code.workdir}/{name}")
    return os.path.join(code.project, path)


def _file(name: str, source: str) -> Entry:
    status = retried(os.stat, source)
    stamp = status.st_ino, status.st_mtime_ns, status.st_ctime_ns
    return Entry(name, source, size=status.st_size, stamp=stamp)


def _holds(entries: Sequence[Entry], name: str) -> bool:
    names = (f"{entry.name}/" for entry in entries if not entry.link)
    return name == "." or any(one.startswith(f"{name}/") for one in names)


def _forms_of(path: str) -> tuple[str, str]:
    return path, real_path(path)


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def _link_text(code: Code, path: Path) -> str:
    """Return where a link in the code leads: by a relative path, if it stays in the project."""
    destination = Path(real_path(os.path.join(code.workdir, path)))
    for root in (code.workdir, real_path(code.project)):
        if destination.is_relative_to(root) and (inner := destination.relative_to(root)) != path:
            return os.path.relpath(inner, path.parent)
    return str(destination)


def _followed(name: str, source: str, spared: Sequence[str]) -> Iterator[Entry]:
    """Yield a file, or a folder and all below it, but for the `spared` folders."""
    if not is_folder(source, follow=True):
        if is_file(source, follow=True):
            yield _file(name, source)
        return
    yield Entry(name, source)
    spared = [*spared, real_path(source)]  # a link may lead back up
    for inner in sorted(retried(os.listdir, source)):
        if real_path(f"{source}/{inner}") not in spared:
            yield from _followed(f"{name}/{inner}", f"{source}/{inner}", spared)
