"""Links what jobs wrote in one snapshot into the next, where later stages look for it.

Nothing is moved, since an adopted job may still be writing in its own snapshot.
"""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from snaketune.model.ends import End
from snaketune.store import records
from snaketune.store.folder import TrialFolder

MANIFEST = ".snaketune-snapshot.json"


class Manifest(NamedTuple):
    """What a snapshot was made of. Whatever else lies in it is some job's output."""

    files: Mapping[str, tuple[int, str]]
    """The modification time and the digest of each copy."""
    links: Sequence[str]
    linked_at: Mapping[str, int] = {}
    """When the outputs of each other snapshot were last linked here, by the file system's clock."""


def digest_of(file: Path) -> str:
    with file.open("rb") as contents:
        return hashlib.file_digest(contents, "sha256").hexdigest()


def take_over(snapshot: Path, manifest: Manifest) -> None:
    """Make this the snapshot in use, with the outputs that the last one in use could see."""
    manifests = snapshot.parent.glob(f"*/{MANIFEST}")
    last = max(manifests, key=lambda path: path.stat().st_mtime_ns, default=None)
    manifest = _manifest(snapshot) or manifest
    if last and last.parent != snapshot:
        seen_there = _manifest(last.parent)
        manifest = manifest._replace(linked_at=seen_there.linked_at if seen_there else {})
        _link_outputs(last.parent, snapshot, manifest)
    else:
        records.write(str(snapshot / MANIFEST), manifest)


def catch_up(snapshot: Path, folder: TrialFolder) -> None:
    """Before a job in `folder`, link what its earlier jobs have since left in other snapshots."""
    has_others = len(records.listing(str(snapshot.parent))) > 1
    manifest = _manifest(snapshot) if has_others else None
    if not manifest:
        return
    for name, ended in _snapshots_of_ended_jobs(folder, snapshot.parent):
        if name != snapshot.name and ended >= manifest.linked_at.get(name, 0):
            manifest = _link_outputs(snapshot.with_name(name), snapshot, manifest)


def _manifest(snapshot: Path) -> Manifest | None:
    return records.read_if_whole(str(snapshot / MANIFEST), Manifest)


def _snapshots_of_ended_jobs(folder: TrialFolder, store: Path) -> Iterator[tuple[str, int]]:
    """Yield the snapshot of each job that the folder builds on, and the time of its end record."""
    for name in records.listing(folder.records):
        stage, _, rest = name.partition(".")
        number, _, kind = rest.partition(".")
        if kind != "end.json" or not number.isdigit():
            continue
        files = folder.attempt(stage, int(number))
        if job := files.job_if_whole():
            workdir = Path(job.folders.home or job.cwd)
            if workdir.parent.name == store.name and (end_file := records.stat(files.path("end"))):
                yield workdir.name, end_file.st_mtime_ns
        elif (end := files.read_if_whole("end", End)) and end.stands_for.shared:
            key = end.stands_for.shared
            run = TrialFolder(f"{store.parent}/shared/{stage}/{key}", is_shared=True)
            if run.path != folder.path:
                yield from _snapshots_of_ended_jobs(run, store)


def _link_outputs(old: Path, new: Path, manifest: Manifest) -> Manifest:
    """Link the outputs in `old` into `new`, and return the manifest of `new` that says so."""
    # The time is taken first, so that a job which ends meanwhile is caught up with.
    clock = new.parent / f".clock-{os.urandom(4).hex()}"
    clock.touch()
    began = clock.stat().st_mtime_ns
    clock.unlink()
    if old.is_dir():
        old_manifest = _manifest(old)
        outputs = _outputs(old, old_manifest) if old_manifest else _outputs_by_time(old, manifest)
        for path in outputs:
            _link(_origin(old, path), new / path, store=new.parent.resolve())
    manifest = manifest._replace(linked_at={**manifest.linked_at, old.name: began})
    records.write(str(new / MANIFEST), manifest)
    return manifest


def _outputs(snapshot: Path, manifest: Manifest) -> Iterator[Path]:
    """Yield what is not as the manifest has it. A folder that a job made counts as one."""
    links = set(manifest.links)
    for path in _entries(snapshot, manifest):
        entry = snapshot / path
        if str(path) in links and entry.is_symlink() and entry.readlink().is_absolute():
            continue
        if str(path) in manifest.files and entry.is_file() and not entry.is_symlink():
            time, digest = manifest.files[str(path)]
            # Copying the project may have changed the time alone.
            if entry.stat().st_mtime_ns == time or digest_of(entry) == digest:
                continue
        yield path


def _outputs_by_time(snapshot: Path, todays: Manifest) -> Iterator[Path]:
    """Yield what is newer than a snapshot of release 0.2.0, which has no manifest.

    Its links to the project tell its age. Nothing that is today's code counts as an output.
    """
    links = [entry for entry in snapshot.iterdir() if entry.is_symlink()]
    made = min((link.lstat().st_mtime_ns for link in links), default=0)
    for path in _entries(snapshot, todays):
        entry = snapshot / path
        if str(path) not in todays.files and not entry.is_symlink():
            files = entry.rglob("*") if entry.is_dir() else [entry]
            if any(_is_output_since(file, made) for file in files):
                yield path


def _is_output_since(file: Path, time: int) -> bool:
    return file.is_file() and file.parent.name != "__pycache__" and file.lstat().st_mtime_ns > time


def _entries(snapshot: Path, manifest: Manifest) -> Iterator[Path]:
    """Yield what lies in the folders that the manifest knows of, without those folders."""
    known = {parent for path in (*manifest.files, *manifest.links) for parent in Path(path).parents}
    folders = [Path()]
    for folder in folders:
        for name in records.listing(str(snapshot / folder)):
            entry = snapshot / folder / name
            if folder / name in known and entry.is_dir() and not entry.is_symlink():
                folders.append(folder / name)
            elif name not in ("__pycache__", MANIFEST):
                yield folder / name


def _origin(snapshot: Path, path: Path) -> Path:
    """Return where an output really lies, so that no chain of links grows with each snapshot."""
    entry = snapshot.resolve() / path
    if entry.is_symlink():
        origin = Path(os.path.normpath(entry.parent / entry.readlink()))
        is_in_store = origin.is_relative_to(snapshot.parent.resolve())
        if is_in_store and not origin.is_relative_to(snapshot.resolve()):
            return origin
    return entry


def _link(output: Path, target: Path, store: Path) -> None:
    """Link `output` at `target`, as if both had been written to one path.

    So two folders are joined, and of two files the newer is seen.
    """
    if not output.exists():
        return
    if target.exists():
        if target.samefile(output):
            return
        if output.is_dir() and target.is_dir() and not output.is_symlink():
            for name in records.listing(str(output)):
                _link(output / name, target / name, store)
            return
        is_older = target.stat().st_mtime_ns < output.stat().st_mtime_ns
        # A linked folder leads into the project, where nothing may be replaced.
        is_ours = target.parent.resolve().is_relative_to(store)
        if not is_older or not is_ours or (target.is_dir() and not target.is_symlink()):
            return
        target.unlink(missing_ok=True)
    with suppress(FileExistsError, NotADirectoryError):
        target.parent.mkdir(parents=True, exist_ok=True)
        target.symlink_to(os.path.relpath(output, target.parent.resolve()))
