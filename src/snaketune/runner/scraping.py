"""Makes results.json from the output or the log of a script that writes no results file."""

import json

from snaketune.model.records import JobRecord, Values
from snaketune.readers.final_metrics import Best, Last
from snaketune.readers.growing import Reader
from snaketune.readers.metrics import BadResults, as_values
from snaketune.runner.watch import Watch
from snaketune.store import records, source_files
from snaketune.store.folder import TrialFolder


def scrape(folder: TrialFolder, job: JobRecord, watch: Watch) -> Values:
    source, kind = job.outputs.results, source_files.kind_of(job.outputs.results)
    if not watch.wait_for(lambda: source_files.logs_of(folder, job, source)):
        raise BadResults(f"missing file: {source_files.why_none(folder, job, source)}")
    readers = [
        source_files.reader_for(log, source) for log in source_files.logs_of(folder, job, source)
    ]
    objective = next(iter(source.get("names", ())), "")
    if source.get("take") == "best":
        values, unclear = _fold(readers, Best(objective, source["sign"]), watch)
    elif kind in ("regex", "tensorboard"):
        values, unclear = _fold(readers, Last(), watch)
    else:
        values, unclear = _fold(readers[-1:], Last(), watch)
        # The newest file may be that of a later step, such as a test after the training.
        for reader in readers[-2::-1] if objective and job.outputs.gives_results else ():
            if objective not in values and objective not in unclear:
                older, unclear = _fold([reader], Last(), watch)
                values = older | values
    if not values and not unclear:
        problem = "matches nothing" if kind == "regex" else "finds no values"
        said = (f"{reader.path}: {reader.contents()}" for reader in readers[:-3:-1])
        raise BadResults(f"results.{kind} {problem} in {'; nor in '.join(said)}")
    path = f"{folder.path}/results.json"
    if path not in (reader.path for reader in readers):
        folder.move_aside(["results.json"], f"{job.stage}.{job.attempt}")
        records.write_file(path, json.dumps(values).encode())
    found = as_values(values)
    return found._replace(unusable={**found.unusable, **unclear})


def _fold(
    readers: list[Reader], taker: Last, watch: Watch
) -> tuple[dict[str, object], dict[str, str]]:
    for reader in readers:
        while True:
            for record in reader.read(final=True):
                taker.add(record)
            if not reader.behind:
                break
            watch.check()
    return taker.result()
