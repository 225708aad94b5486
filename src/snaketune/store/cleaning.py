"""What `clean` deletes in one folder, and the record that it leaves there."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import NamedTuple

from snaketune.errors import SnaketuneError
from snaketune.model.pipeline import Stages
from snaketune.model.stage_files import PROGRESS, flag_of, submit_record_of
from snaketune.model.written import Wrote
from snaketune.policy.position import PASSED_OVER, Position
from snaketune.store import links, records
from snaketune.store.folder import TrialFolder
from snaketune.store.written import writers_of

CLEANED = "snaketune_cleaned.json"
_NEVER = re.compile(r"(?i)params\.\w+|(\w+_)?results\.(pkl|json)|.*\.(log|out|err)|records/.*")
_SET_ASIDE = re.compile(r"^previous/[^/]+/")


class Cleaned(NamedTuple):
    stage: str
    attempt: int
    """Files of this attempt are gone. Until it is redone, no later stage can run."""
    deleted: Sequence[str]
    """Empty for a trial that came from a table, and never had any."""


class Doomed(NamedTuple):
    """Paths are from the folder."""

    flows: dict[str, list[str]]
    """By the fan-out that they belong to."""
    matches: list[str]
    size: int

    @property
    def paths(self) -> list[str]:
        return [*(path for own in self.flows.values() for path in own), *self.matches]

    @property
    def summary(self) -> list[str]:
        flows = [f"{len(own):,} file(s) of {stage}" for stage, own in self.flows.items()]
        return [*flows, *self.matches]


def check_patterns(patterns: Sequence[str]) -> None:
    for pattern in patterns:
        if pattern.startswith(("/", "~")) or ".." in pattern.split("/") or "{" in pattern:
            raise SnaketuneError(
                f"Cannot clean '{pattern}'. Give a pattern inside a trial's folder, like '*.ckpt'."
            )


def doomed_in(folder: TrialFolder, stages: Stages, patterns: Sequence[str]) -> Doomed:
    """A link counts as a file, wherever it leads."""
    kept = {CLEANED, PROGRESS, *map(flag_of, stages.by_name)}
    kept |= {submit_record_of(name) for name in stages.fan_outs}
    logs = list(_metric_logs(stages))
    flows: dict[str, list[str]] = {}
    matches, size = [], 0
    for path, entry in _files(folder.path, ""):
        own = _SET_ASIDE.sub("", path)
        if stage := _fan_out_of(own, stages):
            flows.setdefault(stage, []).append(path)
        elif own in kept or _NEVER.fullmatch(own) or any(fnmatchcase(entry.name, p) for p in logs):
            continue
        elif any(_matches(name, pattern) for pattern in patterns for name in (own, path)):
            if entry.is_symlink() and links.leads_to_shared(entry.path):
                continue  # it would free nothing
            matches.append(path)
        else:
            continue
        with suppress(FileNotFoundError):
            size += entry.stat(follow_symlinks=False).st_size
    return Doomed(flows, sorted(matches), size)


def record(folder: TrialFolder, position: Position, stages: Stages, doomed: Doomed) -> None:
    """Before anything goes, so that a kill half-way leaves no trial that looks whole."""
    names = list(stages.by_name)
    makers = _makers(position, names, [p for p in doomed.matches if not _SET_ASIDE.match(p)])
    for name, paths in doomed.flows.items():
        if not all(map(_SET_ASIDE.match, paths)):
            makers.append(name if stages.fan_outs[name].range else stages.before(name) or name)
    if earlier := cleaned_record(folder, position):
        makers.append(earlier.stage)
    stage = next((name for name in names if name in makers), "")
    if stage and (shared := [name for name, end in position.done.items() if end.stands_for.shared]):
        # Their own files are whole, and the last of them to be used brings all links back.
        stage = max(stage, shared[-1], key=names.index)
    deleted = [*(earlier.deleted if earlier else ()), *doomed.summary]
    write_record(folder, Cleaned(stage, position.upstream.get(stage, 0), deleted))


def _makers(position: Position, stages: Sequence[str], paths: Sequence[str]) -> list[str]:
    """Return the stages that made these files. Where no record says, it may be the first."""
    own = [name for name in stages if not position.done.get(name, PASSED_OVER).stands_for.shared]
    ends = {stage: [end] for stage, end in position.done.items()} | {position.stage: position.ends}
    made = {
        stage: [Wrote(end.wrote.made) for end in ends.get(stage, ()) if end.wrote] for stage in own
    }
    return list({stage for path in paths for stage in writers_of(path, made) or own[:1]})


def write_record(folder: TrialFolder, cleaned: Cleaned) -> None:
    records.write(f"{folder.path}/{CLEANED}", cleaned)


def read_record(folder: TrialFolder) -> Cleaned | None:
    return records.read_if_whole(f"{folder.path}/{CLEANED}", Cleaned)


def cleaned_record(folder: TrialFolder, position: Position) -> Cleaned | None:
    """Unless the stage whose files went has run again since."""
    found = read_record(folder)
    return found if found and position.upstream.get(found.stage) == found.attempt else None


def delete(folder: TrialFolder, paths: Sequence[str]) -> Iterator[None]:
    """One file at each step. The folders that this empties go too."""
    for path in paths:
        with suppress(FileNotFoundError):
            os.unlink(f"{folder.path}/{path}")
        yield
    parents = {up for own in set(map(os.path.dirname, paths)) for up in _lineage(own)}
    for parent in sorted(parents, reverse=True):
        with suppress(OSError):  # it holds more
            os.rmdir(f"{folder.path}/{parent}")


def why_not_again(folder: TrialFolder, position: Position, stage: str) -> str | None:
    """Why this stage cannot run on what the folder holds, with the fix."""
    done = list(position.done)
    before = done[: done.index(stage)] if stage in done else done
    cleaned = cleaned_record(folder, position) if before else None
    if not cleaned or cleaned.stage not in before:
        return None
    why = "it was imported from a table, and has no files"
    if cleaned.deleted:
        why = f"its inputs were cleaned ({', '.join(cleaned.deleted[:3])})"
    fix = f"Run '{cleaned.stage}' again first: --forcerun {cleaned.stage} does so for every trial"
    if (flag := flag_of(cleaned.stage)) and not position.done[cleaned.stage].stands_for.shared:
        fix += f", and deleting {folder.path}/{flag} for this one"
    return f"{why}. {fix}"


def _files(root: str, inside: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    with suppress(FileNotFoundError), os.scandir(f"{root}/{inside}") as entries:
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                yield f"{inside}{entry.name}", entry
            elif inside or entry.name != "records":
                yield from _files(root, f"{inside}{entry.name}/")


def _fan_out_of(path: str, stages: Stages) -> str | None:
    top, _, rest = path.partition("/")
    if top in stages.fan_outs:
        inner, slash, _ = rest.partition("/")
        if inner in ("results", "partial", "finished") if slash else rest.lower().endswith(".json"):
            return top
    packed = {os.path.normpath(s.inputs): name for name, s in stages.fan_outs.items() if s.inputs}
    return packed.get(path)


def _matches(path: str, pattern: str) -> bool:
    """At any depth, and with all that lies in a folder that matches."""
    pattern = os.path.normpath(pattern)
    if "**" in pattern:
        wide = {pattern, pattern.replace("**/", "")}
        return any(fnmatchcase(own, one) for own in _lineage(path) for one in wide)
    return pattern != "." and any(PurePosixPath(own).match(pattern) for own in _lineage(path))


def _lineage(path: str) -> Iterator[str]:
    while path:
        yield path
        path = os.path.dirname(path)


def _metric_logs(stages: Stages) -> Iterator[str]:
    """Patterns for the names of the files that results and curves are read from."""
    for stage in stages.by_name.values():
        for source in (getattr(stage, key, None) for key in ("results", "progress")):
            if getattr(source, "tensorboard", None):
                yield "*tfevents*"
            for kind in ("csv", "json", "jsonl"):
                if path := dict(source or ()).get(kind):
                    yield re.sub(r"\{[^}]*\}", "*", os.path.basename(path))
