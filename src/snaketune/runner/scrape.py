"""Makes results.json from the output or the table of a script that writes no results file."""

import csv
import glob
import io
import json
import os
import re
from collections.abc import Mapping
from typing import Any

from snaketune.decoding import decode, parse_number
from snaketune.model.records import JobRecord
from snaketune.runner.watch import Watch
from snaketune.store import records
from snaketune.store.folder import TrialFolder
from snaketune.store.metrics import BadResults

_MOST_BYTES = 64_000_000
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def scrape(folder: TrialFolder, job: JobRecord, watch: Watch) -> None:
    source = job.results
    if "regex" in source:
        values = _from_output(folder, job.stage, source["regex"], job.output_from)
    else:
        pattern = source["csv"].replace("\0", glob.escape(folder.path))
        if not watch.wait_for(lambda: _newest(pattern, folder)):
            raise BadResults(f"missing file: no {pattern} in {folder.path} or {os.getcwd()}")
        values = _from_table(_newest(pattern, folder))
    if folder.results_file():
        folder.move_aside(["results.json"], f"{job.stage}.{job.attempt}")
    records.write_file(f"{folder.path}/results.json", json.dumps(values).encode())


def _from_output(
    folder: TrialFolder, stage: str, pattern: str, start: Mapping[str, int]
) -> dict[str, Any]:
    values = {}
    for kind in ("err", "out"):  # loggers write to stderr; stdout wins where both match
        with open(folder.log(stage, kind), "rb") as file:
            file.seek(max(start[kind], os.fstat(file.fileno()).st_size - _MOST_BYTES))
            text = _COLOURS.sub("", file.read().decode(errors="replace"))
        for match in re.finditer(pattern, re.sub(r"\r\n?", "\n", text), re.MULTILINE):
            values.update({k: _value(v) for k, v in match.groupdict().items() if v is not None})
    if not values:
        raise BadResults(f"results.regex matches nothing in {folder.log(stage, 'out')}")
    return values


def _newest(pattern: str, folder: TrialFolder) -> str:
    for root in (folder.path, os.getcwd()):
        names = glob.glob(pattern, root_dir=root, recursive=True)
        if paths := [os.path.join(root, name) for name in names]:
            return max(paths, key=os.path.getmtime)
    return ""


def _from_table(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            lines = io.StringIO(decode(file.read()), newline=None).readlines()
        lines = [line for line in lines if line.strip(",;\t \n") and not line.startswith("#")]
        declared = re.fullmatch(r"(?i)sep=(.)\s*", lines[0]) if lines else None
        lines = lines[1:] if declared else lines
        delimiter = declared.group(1) if declared else max(",;\t|", key="".join(lines[:1]).count)
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except (OSError, csv.Error) as error:
        raise BadResults(f"{path} cannot be read: {error}") from None
    values = {}
    for number, row in enumerate(rows[1:], 1):
        if any(cell.strip() for cell in row[len(rows[0]) :]):
            raise BadResults(f"{path}: row {number} has more cells than the first line has names")
        for name, cell in zip(rows[0], row, strict=False):
            if name.strip() and cell.strip():
                decimal_comma = delimiter == ";" and re.fullmatch(r"-?\d+,\d+([eE][-+]?\d+)?", cell)
                values[name.strip()] = _value(cell.replace(",", ".") if decimal_comma else cell)
    if not values:
        raise BadResults(f"{path} has no values under a line of names")
    return values


def _value(text: str) -> Any:
    number = parse_number(text)
    return text.strip() if number is None else number
