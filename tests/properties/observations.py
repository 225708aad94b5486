"""Reads what a user can see. Every pattern for snaketune's own words is in this file."""

import csv
import html
import json
import re
from typing import NamedTuple
from urllib.parse import unquote

from properties.model import Trial

SEED_PARAMS = ("seed", "state", "rng.state")
METRICS = ("loss", "size", "bytes")
TRIAL_NUMBERS = r"trials? ((?:\d+, )*\d+)"
_RUN_ALONE = r"(?m)^Warning: \d+ trial\(s\) run \w+ by themselves.*"
_LOST_STEPS = r"(?m)^Warning: \d+ trial\(s\) were imported part way through train, .*"
# Not `to_json`, which rounds to ten decimals.
LOAD = """
import json, snaketune
sweep = snaketune.load(".", only={only})
table = sweep.table.astype(object).where(sweep.table.notna(), None)
print(json.dumps([table.to_dict(orient="records"), sweep.best], default=str))
"""
OPEN_STUDY = """
import json, optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
study = optuna.load_study(study_name=None, storage=JournalStorage(JournalFileBackend("study.log")))
states = {trial.user_attrs["number"]: trial.state.name for trial in study.trials}
print(json.dumps([list(states.items()), [t.user_attrs["number"] for t in study.best_trials]]))
"""
OPTUNA_STATES = {
    "COMPLETE": "done",
    "FAIL": "failed",
    "PRUNED": "pruned",
    "RUNNING": "running",
    "WAITING": "pending",
}


class Row(NamedTuple):
    number: int
    hash: str
    status: str
    reason: str
    metrics: dict
    mean: float | None
    on_front: bool
    is_baseline: bool


class ConfirmedRow(NamedTuple):
    number: int
    is_baseline: bool
    search_value: float | None
    mean: float | None
    runs: int
    failed: int


class Files(NamedTuple):
    """What the results folder holds. A search's label is "" if it is the whole sweep."""

    table: dict
    bests: dict
    """Each best.json, by the label of its search."""
    confirmed: dict
    """Each confirmed.csv, likewise."""
    comparison: dict
    """The rows of comparison.csv, likewise."""


def table_of(records):
    """Return the rows by trial, from those of trials.csv, `status --json` or `load`."""
    table = {}
    for record in records:
        cells = {name: cell for name, cell in record.items() if cell not in ("", None)}
        seeds = (int(cells[key]) for name in SEED_PARAMS if (key := f"config.{name}") in cells)
        trial = Trial(*_setting_of(cells), next(seeds, None), cells.get("phase") == "confirm")
        assert trial not in table, f"{trial} is in the table twice"
        table[trial] = Row(
            int(cells["number"]),
            cells["hash"],
            cells["status"],
            cells.get("reason", ""),
            {name: float(cell) for name, cell in cells.items() if _is_a_metric(name)},
            float(cells["loss.mean"]) if "loss.mean" in cells else None,
            cells.get("pareto") in (True, "True"),
            cells.get("baseline") in (True, "True"),
        )
    return table


def _is_a_metric(column):
    """Of the cases' own columns, only those of the loss are looked at."""
    return column in METRICS or bool(re.fullmatch(r"loss\.(?!mean|std).*", column))


def _read_confirmed(path):
    """Return the rows of confirmed.csv by setting, in their order."""
    return {
        _setting_of(cells): ConfirmedRow(
            int(cells["number"]),
            cells["baseline"] == "True",
            *(float(cells[name]) if cells[name] else None for name in ("search_value", "mean")),
            int(cells["runs"]),
            int(cells["failed"]),
        )
        for cells in _records_in(path)
    }


def _setting_of(cells):
    return int(cells["config.a"]), int(cells["config.b"])


def read_results(folder):
    """Return the `Files`, any of which may be absent."""
    folders = {"": folder} | {path.name: path for path in folder.glob("searches/*")}

    def each(name, read):
        return {label: read(at / name) for label, at in folders.items() if (at / name).exists()}

    return Files(
        table_of(_records_in(folder / "trials.csv")),
        each("best.json", lambda path: json.loads(path.read_text())),
        each("confirmed.csv", _read_confirmed),
        {_label_of(cells): cells for cells in _records_in(folder / "comparison.csv")},
    )


def _records_in(path):
    return csv.DictReader(path.read_text().splitlines()) if path.exists() else []


def _label_of(cells):
    column, value = next(iter(cells.items()))
    return f"{column.removeprefix('config.')}={value}"


def compared_in(text, name):
    """Return the loss and the mark of each search by its label, from the table as plain text."""
    table = re.findall(rf"(?m)^{name} +loss\n((?:\d .*\n)+)", text)
    rows = re.findall(r"(?m)^(\d) +([\d.e+]+).*?([*~]?)$", table[-1] if table else "")
    return {f"{name}={value}": (float(loss), mark) for value, loss, mark in rows}


def bests_by_search(text):
    """Return each search's best trial by its label, as `status` and `best` list them."""
    rows = re.findall(r"(?m)^ *([ab]=\d) +(?:\d+/\d+ +)?(\d+) ", text)
    return {label: int(number) for label, number in rows}


def part_of_report(page, label):
    """Return the part of the page that is about one search. A sweep's only search has it all."""
    if not label:
        return page
    part = page.partition(f"<summary><b>{label}</b>")[2]
    return part.partition('<details class="search"')[0]


def printed_json(command):
    """Return the JSON that a command ends with, after any warnings."""
    output = command.output
    return json.loads(output[re.search(r'(?m)^[\[{][\[\]{"\n]', output).start() :])


def endings(table):
    """Return a table in the form that the model ranks."""
    return {t: row.metrics if row.status == "done" else row.status for t, row in table.items()}


def has_traceback(output):
    """A script's own traceback is indented where the driver quotes it."""
    return bool(re.search(r"(?m)^Traceback \(most recent call last\)", output))


def has_begun(output):
    return " to run" in output


def stages_told_of(output):
    """Return the stages that the driver says have results from an earlier version."""
    # The advice for a stage that is gone names the next one, which has not changed.
    pattern = r"(?m)^Warning: (?:.* ran (\w+) before \w+, as the config|.*--forcerun (\w+))"
    edits = re.sub(_LOST_STEPS, "", re.sub(_RUN_ALONE, "", output))
    return {gone or edited for gone, edited in re.findall(pattern, edits)}


def warns_of_trials_that_run_alone(output):
    return bool(re.search(_RUN_ALONE, output))


def warns_of_steps_before_an_import(output):
    return bool(re.search(_LOST_STEPS, output))


def stage_to_go_back_to(output):
    """Return the stage to force, if the run was refused because stages have come or gone."""
    found = re.search(r"would now go back to .*--forcerun (\w+)", output)
    return found and found[1]


def warns_of_extra_seeds(output):
    return bool(re.search(r"(?m)^Warning: .* more than \d+ seed", output))


def warns_of_an_unfinished_grid(output):
    return bool(re.search(r"(?m)^Warning: .* grid will not run", output))


def warns_of_the_front(output):
    return bool(re.search(r"(?m)^Warning: .*(Pareto|front|objectives)", output))


def warns_of_a_cleaned_best(output):
    return bool(re.search(r"(?m)^Warning: .*\{best_dir\} may lack", output))


def says_final_failed(output):
    return "The final run failed" in output


def says_final_was_stopped(output):
    alone = r"Final: \w+ was stopped|The final run has ended in \w+: pruned"
    return bool(re.search(rf"{alone}|The final run of \[.* or was stopped", output))


def confirmed_mean_in(text):
    found = re.findall(r"Best\b[^:\n]*:\s+trial \d+, loss (\S+) \([^)]*new seeds", text)
    return float(found[-1]) if found else None


def final_metric_in(text):
    found = re.findall(r"Final:\s+tested ([\d.e+]+)", text)
    return float(found[-1]) if found else None


def mentions_failed_seeds(text, failed, repeats):
    return f"{failed} of {repeats} failed" in text


def mentions_broken_constraint(text, number):
    return f"(trial {number}) breaks" in text


def best_named(text):
    """Return the trial numbers after "Best", as the console, `status` and `best` print them."""
    found = re.findall(rf"Best(?: so far| by loss)?:\s+{TRIAL_NUMBERS}(?!\d)", text)
    return _numbers(found[-1]) if found else set()


def computed_in(folder, cases):
    """Return the last numbers that each stage printed in a trial's folder, and the flows' costs."""
    of_cases = (
        log
        for log in folder.glob("*/*/*.out")
        if log.stem == log.parents[1].name and unquote(log.parent.name) in map(str, cases)
    )
    printed = {
        log.relative_to(folder): found[-1]
        for log in (*folder.glob("*.out"), *of_cases)
        if (found := re.findall(r"(?:loss|scored|audited) (\S+)", log.read_text()))
    }
    results = "".join(path.read_text() for path in folder.glob("flows/results/*"))
    return printed, sorted(re.findall(r'"cost": (\S+?)}', results))


def states_on_console(output):
    lines = re.findall(r"(?m)^\[ *\d+/\d+\] trial (\d+) +(done|failed|pruned)", output)
    return {int(number): status for number, status in lines}


def runs_in_usage(output):
    """Return how many runs of each private or shared stage `usage` says have finished."""
    titles = re.findall(r"(?m)^(\w+): (\d+) of \d+ runs? finished", output)
    return {stage: int(count) for stage, count in titles}


def text_of_report(page):
    without_code = re.sub(r"(?s)<(svg|style|script)\b.*?</\1>", "", page)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", without_code)).split())


def states_in_report(page):
    rows = re.findall(r'<tr id="trial-(\d+)" class="(\w+)', page)
    return {int(number): status for number, status in rows}


def best_in_plots(page):
    """Return the trials that each plot of the first objective calls the best."""
    named = {}
    for name, figure in re.findall(r'(?s)<figure id="([a-z]+)"(.*?)</figure>', page):
        caption = text_of_report(figure[figure.find("<figcaption") :])
        pattern = rf"\bbest\b(?: loss is .*?, in| is|,) {TRIAL_NUMBERS}|best trial, (\d+)"
        if name != "pareto" and (found := re.search(pattern, caption)):
            named[name] = _numbers(found[1] or found[2])
    return named


def _numbers(text):
    return {int(word) for word in text.split(", ")}
