"""Makes results.json from the output or the log of a script that writes no results file."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from snaketune.model.ends import Measured
from snaketune.model.records import JobRecord
from snaketune.params import is_number
from snaketune.readers.final_metrics import Best, Last
from snaketune.readers.growing import Reader
from snaketune.readers.metrics import BadResults, as_values
from snaketune.runner.watch import Watch
from snaketune.store import records, source_files, starts
from snaketune.store.folder import TrialFolder
from snaketune.store.source_files import Log

_Scraped = tuple[dict[str, object], dict[str, str]]
"""The values by name, and why others cannot be used."""


def scrape(folder: TrialFolder, job: JobRecord, watch: Watch) -> Measured:
    """Return the metrics that the stage's `results` key points at, and write them to a file."""
    source = job.outputs.results
    kind = source_files.kind_of(job.outputs.results)
    takes_best = source.get("take") == "best"
    jobs = source_files.jobs_so_far(folder, job)

    def find() -> list[Log]:
        if takes_best and job.stock:
            return source_files.parts_of(folder, jobs, source)
        return source_files.logs_of(folder, job, source)

    if not watch.wait_for(find):
        raise BadResults(f"missing file: {source_files.why_none(folder, job, source)}")
    logs = find()
    readers = [source_files.reader_for(log, source) for log in logs]
    left_out: starts.Leaders = ()
    if takes_best:
        best, left_out = _best_of(folder, jobs, logs, readers, watch.check)
        values, unclear = best.result()
    elif kind in ("regex", "tensorboard", "wandb"):
        values, unclear = _last_values(readers, watch)
    else:
        values, unclear = _last_in_newest_files(readers, job, watch)
    if why := readers[-1].why_incomplete():
        raise BadResults(why)
    if not values and not unclear:
        problem = "matches nothing" if kind == "regex" else "finds no values"
        newest_two = reversed(readers[-2:])
        said = (f"{reader.path}: {reader.contents()}" for reader in newest_two)
        raise BadResults(f"results.{kind} {problem} in {'; nor in '.join(said)}")
    path = f"{folder.path}/results.json"
    if path not in (reader.path for reader in readers):
        folder.move_aside(["results.json"], f"{job.stage}.{job.attempt}")
        records.write_file(path, json.dumps(values).encode())
    found = as_values(values)
    caveat = _caveat_on(left_out, found.metrics, job)
    return Measured(found.metrics, {**found.unusable, **unclear}, caveat=caveat)


def keep_leaders(folder: TrialFolder, job: JobRecord, has_ended: bool = False) -> None:
    """Store an unfinished start's best records for `take: best`. The next may overwrite them.

    If the attempt `has_ended`, they are stored only if its runner was killed before it could.
    """
    source = job.outputs.results
    latest = starts.starts_of(folder, [job])[-1]
    if has_ended and (starts.leaders_of(folder, latest) is not None or _is_seen_from_afar(job)):
        return
    logs = source_files.parts_of(folder, [job], source)
    if any(log.shared for log in logs) and (job.folders.shares_project or has_ended):
        return  # another trial may have written there
    best = _new_best(job)
    readers = [
        source_files.reader_for(log, source) for log in logs if log.restart == latest.restart
    ]
    with suppress(BadResults):  # what was read so far stands
        _feed(readers, best, lambda: None, final=False)
    starts.keep_leaders(folder.attempt(job.stage, job.attempt), best.leaders())


def _best_of(
    folder: TrialFolder,
    jobs: Sequence[JobRecord],
    logs: Sequence[Log],
    readers: Sequence[Reader],
    between: Callable[[], object],
) -> tuple[Best, starts.Leaders]:
    """Return the best of what the stage has logged since its last redo, and what cannot count."""
    best = _new_best(jobs[-1])
    left_out = []
    is_appended = any(log.continues for log in logs)
    so_far = starts.starts_of(folder, jobs)
    for start in so_far:
        leaders = starts.leaders_of(folder, start)
        if leaders is None and start is not so_far[-1] and _is_seen_from_afar(start.job):
            continue  # its files never came back
        best.resume()
        measured = best.count()
        for log, reader in zip(logs, readers, strict=True):
            if not log.attempt or log.run == (start.job.attempt, start.restart):
                if "regex" in start.job.outputs.results:
                    best.next_stream()
                # The file of a run that was cut short may end in half a number.
                is_whole = log.end is not None or log.run == logs[-1].run
                _feed([reader], best, between, final=is_whole)
        if leaders and best.count() == measured:  # a later run has written over its log
            for record in leaders:
                # Without a step, a log that was written anew may show a new start and no resume.
                if is_appended or best.step_of(record) is not None:
                    best.add(record)
                else:
                    left_out.append(record)
    return best, left_out


def _is_seen_from_afar(job: JobRecord) -> bool:
    """Return whether the driver copies the job's numbers from its node before its files."""
    return bool(job.travel) and "regex" in job.outputs.results


def _caveat_on(left_out: starts.Leaders, taken: Mapping[str, Any], job: JobRecord) -> str:
    """Return a warning if a record that `take: best` left out is better than the one it took."""
    objective = _objective(job)
    if not left_out or not is_number(taken.get(objective)):
        return ""
    sign = job.outputs.results["sign"]
    earlier = min((record[objective] for record in left_out), key=lambda value: sign * value)
    if sign * earlier >= sign * taken[objective]:
        return ""
    return (
        f"'take: best' gives {objective} {taken[objective]}, though an earlier run had {earlier}. "
        "Its log has no step and was written anew, so only the last run counts. "
        "If the script resumes, have it log an 'epoch' or a 'step'."
    )


def _new_best(job: JobRecord) -> Best:
    return Best(_objective(job), job.outputs.results["sign"], job.outputs.progress.get("step"))


def _objective(job: JobRecord) -> str:
    return next(iter(job.outputs.results.get("names", ())), "")


def _last_in_newest_files(readers: list[Reader], job: JobRecord, watch: Watch) -> _Scraped:
    """Return the last values of the newest file, and of older ones until the objective is found.

    The newest file may be that of a later step, such as a test after the training.
    """
    values, unclear = _last_values(readers[-1:], watch)
    objective = _objective(job)
    if objective and job.outputs.gives_results:
        for reader in reversed(readers[:-1]):
            if objective in values or objective in unclear:
                break
            older, unclear = _last_values([reader], watch)
            values = older | values
    return values, unclear


def _last_values(readers: list[Reader], watch: Watch) -> _Scraped:
    last = Last()
    _feed(readers, last, watch.check)
    return last.result()


def _feed(
    readers: Sequence[Reader], taker: Last, between: Callable[[], object], final: bool = True
) -> None:
    """Give `taker` all the readers' records, and call `between` after each piece of a long file."""
    for reader in readers:
        while True:
            for record in reader.read(final):
                taker.add(record)
            if not reader.behind:
                break
            between()
