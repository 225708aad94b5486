"""Which files hold a job's `results` or `progress`: those that it wrote, and no other trial."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from snaketune.errors import nearest
from snaketune.model.records import JobRecord
from snaketune.model.source_kinds import KINDS, PROJECT_MARK, TRIAL_MARK, UNSHARE, UNSHARE_CASES
from snaketune.model.stage_files import PROGRESS
from snaketune.model.written import Stamp
from snaketune.readers.growing import Reader
from snaketune.store import records, wandb_runs
from snaketune.store.folder import TrialFolder, results_among
from snaketune.store.starts import Start, starts_of
from snaketune.store.written import began_at, stamp_of

Source = Mapping[str, Any]
"""A job record's `results` or `progress`."""

_CHECKSUMS = 20
"""How many of a source's newest files get a checksum, which shows if one is appended to."""
_MOST_FOR_A_HINT = 200
"""How many folders, and files in each, are searched for the file that the user may mean."""
_STREAMS = ("err", "out")
"""Loggers write to stderr. Where both match, stdout wins."""
_ENDINGS = {"csv": (".csv", ".tsv"), "json": (".json",), "jsonl": (".jsonl", ".json")}


class Log(NamedTuple):
    """A file that numbers are read from, or the part of it that one attempt wrote."""

    path: str
    start: int = 0
    """Where this try's part begins."""
    shared: bool = False
    """Whether any trial would write to this same path."""
    below: bool = False
    """Whether it was found by looking through a folder."""
    end: int | None = None
    """Where a later attempt's part begins."""
    attempt: int = 0
    """Which attempt wrote this part, if the records say so."""
    continues: bool = False
    """Whether it was appended to what the same script wrote before."""
    restart: int = 0
    """How often that attempt had been started before."""

    @property
    def run(self) -> tuple[int, int]:
        """Which run of the script wrote this part. Later runs sort later."""
        return self.attempt, self.restart


_Match = tuple[Log, os.stat_result]


def kind_of(source: Source) -> str:
    return next(kind for kind in KINDS if kind in source)


def reader_for(log: Log, source: Source) -> Reader:
    reader = _new_reader(log, source)
    reader.stop_at(log.end)
    return reader


def _new_reader(log: Log, source: Source) -> Reader:
    """Return the reader for the source's kind. Only that one is imported, for a quick start."""
    kind = kind_of(source)
    if kind == "regex":
        from snaketune.readers.output import OutputReader

        return OutputReader(log.path, log.start, source["regex"])
    if kind == "csv":
        from snaketune.readers.tables import TableReader

        return TableReader(log.path, log.start, source.get("names", ()))
    if kind == "tensorboard":
        from snaketune.readers.events import EventReader

        return EventReader(log.path, log.start, log.below)
    if kind == "wandb":
        from snaketune.readers.wandb_logs import HistoryReader, SummaryReader

        if source.get("with_summary"):
            return SummaryReader(log.path, log.start, source.get("names", ()))
        return HistoryReader(log.path, log.start, source.get("step"), source.get("names", ()))
    from snaketune.readers.json_logs import JsonReader

    return JsonReader(log.path, log.start, lines=kind == "jsonl")


def logs_of(
    folder: TrialFolder, job: JobRecord, source: Source, earlier_tries: bool = False
) -> list[Log]:
    """Return the logs that the job has written to, the oldest first.

    With `earlier_tries`, also return what those left in the trial's own folder.
    """
    if "regex" in source:
        starts = job.outputs.output_from
        return [Log(folder.log(job.stage, stream), starts.get(stream, 0)) for stream in _STREAMS]
    for matches in _matches(folder, job, source):
        fresh = []
        for log, status in matches:
            key = _key(folder, log.path)
            stamp = None if earlier_tries and not is_outside(key) else job.outputs.stale.get(key)
            if not stamp or list(stamp[:2]) != [status.st_size, status.st_mtime_ns]:
                fresh.append(log._replace(start=began_at(log.path, status.st_size, stamp)))
        if fresh:
            return fresh
    return []


def jobs_so_far(folder: TrialFolder, job: JobRecord) -> list[JobRecord]:
    """Return the jobs that this one goes on from, and itself, the earliest first."""
    numbers = job.stock.earlier if job.stock else ()
    earlier = (folder.attempt(job.stage, number).job_if_whole() for number in numbers)
    return [*filter(None, earlier), job]


def parts_of(folder: TrialFolder, jobs: Sequence[JobRecord], source: Source) -> list[Log]:
    """Return what each of `jobs_so_far` wrote of the source's files, the earliest first."""
    if not jobs[-1].stock:
        return logs_of(folder, jobs[-1], source, earlier_tries=True)
    starts = starts_of(folder, jobs)
    if "regex" in source:
        return _printed(folder, starts)
    of_the_last_job = [start for start in starts if start.job is jobs[-1]]
    for matches in _matches(folder, jobs[-1], source):
        parts: list[Log] = []
        for log, status in matches:
            # Between two attempts, other trials may have written to a shared file.
            writers = of_the_last_job if log.shared else starts
            parts += _parts(log, _key(folder, log.path), status, writers)
        if parts:
            return sorted(parts, key=lambda part: part.run)
    return []


def parts_of_progress(folder: TrialFolder, jobs: Sequence[JobRecord]) -> list[Log]:
    """Return each job's part of progress.jsonl. The last job has one even before it writes."""
    log = Log(folder.progress)
    status = records.stat(folder.progress)
    if not jobs or not jobs[-1].stock:
        return [log]
    starts = starts_of(folder, jobs)
    log_of_the_last = _of(starts[-1], log)
    parts = list(_parts(log, PROGRESS, status, starts))[::-1] if status else []
    if parts and parts[-1].run == log_of_the_last.run:
        return parts
    size = status.st_size if status else 0
    if parts:
        parts[-1] = parts[-1]._replace(end=size)
    return [*parts, log_of_the_last._replace(start=size, continues=size > 0)]


def with_beginnings(folder: TrialFolder, job: JobRecord, first: JobRecord | None) -> JobRecord:
    """Note in a new job what is there already, and so is not its result.

    `first` is the first job of this try, if an interrupted one came before. What that wrote in the
    folder is this try's. Elsewhere, another trial may have written since.
    """
    outputs = job.outputs
    logs = _stamps(folder, job)
    if first:
        stale = {**first.outputs.stale, **{k: stamp for k, stamp in logs.items() if is_outside(k)}}
    else:
        names = results_among(records.listing(folder.path))
        stale = {**{name: stamp_of(f"{folder.path}/{name}") for name in names}, **logs}
    output_from = first.outputs.output_from if first else {}
    if not output_from and (outputs.results or outputs.progress):
        output_from = {kind: folder.log_size(job.stage, kind) for kind in ("out", "err")}
    return job._replace(
        outputs=outputs._replace(stale=stale, output_from=output_from),
        stock=job.stock._replace(logs=logs) if job.stock else None,
    )


def stamps_with_output(folder: TrialFolder, job: JobRecord) -> dict[str, Stamp]:
    """Return the files that the job's numbers may be read from, and the sizes of its output."""
    output = {f"{job.stage}.{stream}": [folder.log_size(job.stage, stream)] for stream in _STREAMS}
    return {**output, **_stamps(folder, job)}


def _stamps(folder: TrialFolder, job: JobRecord) -> dict[str, Stamp]:
    """Return the files that the job's numbers may be read from, as they are before it runs."""
    found: dict[str, Stamp] = {}
    for source in (job.outputs.results, job.outputs.progress):
        if not source or "regex" in source:
            continue
        for matches in _matches(folder, job, source):
            for age, (log, status) in enumerate(reversed(matches)):
                stamp = stamp_of(log.path) if age < _CHECKSUMS else []
                found[_key(folder, log.path)] = stamp or [status.st_size, status.st_mtime_ns]
    if stamp := stamp_of(folder.progress):
        found[PROGRESS] = stamp
    return found


def find(root: str, pattern: str) -> Iterator[str]:
    """Yield what the glob matches. Its `**` does not search a shared run, which may be huge."""
    parts = pattern.split("/")
    if "**" not in parts:
        yield from glob.iglob(pattern, root_dir=root)
        return
    at = parts.index("**")
    above = "".join(f"{part}/" for part in parts[:at])
    below = "/".join(parts[at + 1 :]) or "*"
    for top in glob.iglob(above, root_dir=root) if above else [""]:
        for folder in _folders_from(root, top):
            yield from (folder + name for name in find(os.path.join(root, folder), below))


def _folders_from(root: str, top: str) -> Iterator[str]:
    """Yield `top` and the folders below it, each with a slash at its end."""
    from snaketune.store.links import leads_to_shared

    yield top
    for name in glob.iglob("*/", root_dir=os.path.join(root, top)):
        if not leads_to_shared(os.path.join(root, top, name[:-1])):
            yield from _folders_from(root, top + name)


def is_outside(key: str) -> bool:
    """Return whether a file lies outside the trial's folder, given its path from there."""
    return key.startswith("../")


def why_shared(folder: TrialFolder, job: JobRecord) -> str | None:
    """Return why the job's numbers cannot be told from those of the trials beside it, or None."""
    if not job.folders.shares_project:
        return None
    for key, source in (("results", job.outputs.results), ("progress", job.outputs.progress)):
        if not source:
            continue
        for log in logs_of(folder, job, source):
            if log.shared:
                problem = f"{key}.{kind_of(source)} matches {log.path}"
                if folder.trial is not folder:
                    return f"{problem}, where other cases write too. {UNSHARE_CASES}"
                return f"{problem}, where the other trials in flight write too. {UNSHARE}"
    return None


def why_none(folder: TrialFolder, job: JobRecord, source: Source) -> str:
    """Return the message for a source that matches no file of this attempt."""
    kind = kind_of(source)
    if kind == "wandb":
        return wandb_runs.WHY_NONE
    trial, project = _roots(folder, job)
    old = [log.path for matches in _matches(folder, job, source) for log, _ in matches]
    if old:
        return f"{old[-1]} was there before this attempt, which did not write it"
    pattern = source[kind].replace(TRIAL_MARK, trial).replace(PROJECT_MARK, project)
    missing = f"no {pattern}"
    if not os.path.isabs(pattern):
        missing += f" in {trial} or {project}"
    others = [
        name
        for name in _files_in(trial)
        if name.lower().endswith(_ENDINGS.get(kind, ()))
        or (kind == "tensorboard" and "tfevents" in name)
    ]
    if guess := nearest(pattern.removeprefix(f"{trial}/"), others, cutoff=0):
        return f"{missing}; the trial's folder has {guess}"
    return missing


def _files_in(trial: str) -> Iterator[str]:
    for count, (parent, folders, names) in enumerate(os.walk(trial)):
        if count > _MOST_FOR_A_HINT:
            return
        if parent == trial:
            folders[:] = set(folders) - {"records", "previous"}
            names = [name for name in names if not name.startswith("params.")]
        for name in names[:_MOST_FOR_A_HINT]:
            yield os.path.relpath(f"{parent}/{name}", trial)


def _roots(folder: TrialFolder, job: JobRecord) -> tuple[str, str]:
    """Return the trial's folder and the project's."""
    project = os.path.join(folder.real_path, job.folders.home or job.cwd)
    return folder.path, os.path.normpath(project)


def _key(folder: TrialFolder, path: str) -> str:
    """Return the name by which records know a file: its real path from the trial's folder."""
    return os.path.relpath(os.path.realpath(path), folder.real_path)


def _matches(folder: TrialFolder, job: JobRecord, source: Source) -> Iterator[list[_Match]]:
    """Yield a list of the source's files in the trial's folder, and then one for the project's."""
    if "wandb" in source:
        yield _oldest_first(folder, _wandb_logs(folder, job), is_per_trial=True)
        return
    trial, project = _roots(folder, job)
    pattern = source[kind_of(source)].replace(TRIAL_MARK, glob.escape(trial))
    pattern = pattern.replace(PROJECT_MARK, glob.escape(project))
    roots = [trial] if os.path.isabs(pattern) else [trial, project]
    for root in roots:
        records.listing(root)  # which makes NFS look again
        logs = _logs_under(root, pattern, source)
        yield _oldest_first(folder, logs, is_per_trial=bool(source.get("own")))


def _wandb_logs(folder: TrialFolder, job: JobRecord) -> list[Log]:
    """Return the logs of the W&B runs in the trial's folder, and of the stage's runs elsewhere."""
    records.listing(folder.path)  # which makes NFS look again
    paths = [f"{folder.path}/{name}" for name in find(folder.path, wandb_runs.IN_A_FOLDER)]
    starts = starts_of(folder, jobs_so_far(folder, job))
    cwd = os.path.join(folder.real_path, job.cwd)
    for stream in _STREAMS:
        offsets = [start.size_before(f"{job.stage}.{stream}") for start in starts]
        paths += wandb_runs.announced(folder.log(job.stage, stream), offsets, cwd)
    return [Log(path) for path in paths]


def _logs_under(root: str, pattern: str, source: Source) -> list[Log]:
    kind = kind_of(source)
    logs = []
    for name in find(root, pattern):
        path = os.path.join(root, name)
        if kind == "tensorboard" and os.path.isdir(path):
            for inner in find(path, "**/*tfevents*"):
                logs.append(Log(os.path.join(path, inner), below="/" in inner))
        elif kind != "tensorboard" or "tfevents" in os.path.basename(path):
            logs.append(Log(path, below=glob.has_magic(os.path.dirname(source[kind]))))
    return logs


def _oldest_first(folder: TrialFolder, logs: Sequence[Log], is_per_trial: bool) -> list[_Match]:
    """Return those logs that can be this trial's, each once and with its status."""
    siblings = f"{os.path.dirname(folder.trial.real_path)}/"
    found: dict[str, _Match] = {}
    for log in logs:
        key = _key(folder, log.path)
        # `**` also reaches what was moved aside, and from the project, the other trials.
        if key.startswith(("previous/", "records/")):
            continue
        if is_outside(key) and os.path.realpath(log.path).startswith(siblings):
            continue
        try:
            if not os.path.isdir(log.path):
                shared = is_outside(key) and not is_per_trial
                found.setdefault(key, (log._replace(shared=shared), os.stat(log.path)))
        except FileNotFoundError:
            continue
    return sorted(found.values(), key=lambda match: (match[1].st_mtime_ns, match[0].path))


def _parts(log: Log, key: str, status: os.stat_result, starts: Sequence[Start]) -> Iterator[Log]:
    """Yield each start's part of one file, the latest first, back to the one that wrote it anew."""
    after: Stamp = [status.st_size, status.st_mtime_ns]
    for start in reversed(starts):
        before = start.stamp_before(key)
        if list(before[:2]) == list(after[:2]):
            continue
        offset = began_at(log.path, after[0], before)
        yield _of(start, log)._replace(start=offset, continues=offset > 0)
        if not offset:
            return
        log = log._replace(end=offset)
        after = before


def _printed(folder: TrialFolder, starts: Sequence[Start]) -> list[Log]:
    """Return each start's part of the stage's stderr and stdout."""
    parts = []
    for start, later in zip(starts, [*starts[1:], None], strict=True):
        job = start.job
        for stream in _STREAMS:
            name = f"{job.stage}.{stream}"
            offset = start.size_before(name)
            end = later.size_before(name) if later else None
            # After a failure, nothing tells whether the script resumed or started again.
            continues = offset > job.outputs.output_from.get(stream, 0)
            log = Log(folder.log(job.stage, stream), offset, end=end, continues=continues)
            parts.append(_of(start, log))
    return parts


def _of(start: Start, log: Log) -> Log:
    return log._replace(attempt=start.job.attempt, restart=start.restart)
