"""Reads the statements of a submit file, and gives the settings of each job that it queues."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from snaketune.decoding import decode
from snaketune.errors import SnaketuneError
from snaketune.submit_files.macros import (
    AFTER_ITS_QUEUE,
    ELSEWHERE,
    built_in_macros,
    evaluate_integer,
    expand,
)

_QUEUE = re.compile(
    r"(?is)queue\b\s*(?P<count>[\d$(][^\s]*(?:\s*[-+*/]\s*\S+)*)?\s*"
    r"(?:(?P<names>[\w\s,]*?)\s*\b(?P<verb>in|from|matching)\b\s*(?P<items>.*))?"
)
_ASSIGNMENT = re.compile(r"(\+?[\w.]+)\s*=\s*(.*)")
_SLICE = re.compile(r"\[(-?\d*)(?::(-?\d*)(?::([1-9]\d*)?)?)?\]\s*")
_Macros = dict[str, str]


class _Statement(NamedTuple):
    number: int
    """That of its first line."""
    text: str

    def fault(self, why: object) -> SnaketuneError:
        first_line = self.text.partition("\n")[0]
        return SnaketuneError(f"line {self.number}, '{first_line[:200]}': {why}")


class Settings(NamedTuple):
    """The commands and macros that are in force for one job, by their names in lower case."""

    macros: _Macros
    statements: dict[str, _Statement]
    """The statement that set each name."""
    folder: str

    def get(self, *names: str) -> str:
        """Return the expanded value of the first of these synonyms that is set, or ""."""
        name = next((name for name in names if name in self.statements), "")
        if not name:
            return ""
        try:
            return expand(self.macros[name], self.macros, self.folder)
        except ValueError as error:
            raise self.fault(error, name) from None

    def fault(self, why: object, *names: str) -> SnaketuneError:
        """Return an error that quotes the statement which set one of these synonyms."""
        name = next(name for name in names if name in self.statements)
        return self.statements[name].fault(why)


def queued_jobs(file: Path, folder: Path) -> Iterator[Settings]:
    """Yield the settings of each job that condor_submit would queue, if it ran in `folder`."""
    macros = built_in_macros(str(file))
    statements: dict[str, _Statement] = {}
    cluster = 0
    process = 0
    executable = None
    for statement in _statements(decode(file.read_bytes()).splitlines()):
        queue = _QUEUE.fullmatch(statement.text) if _is_queue(statement.text) else None
        if not queue:
            _assign(statement, macros, statements)
            continue

        variables = _variables_of(queue)
        try:
            count = evaluate_integer(expand(queue["count"] or "1", macros, str(folder)))
            rows = _rows(queue, variables, macros, folder)
        except ValueError as error:
            raise statement.fault(error) from None
        statements |= dict.fromkeys(variables, statement)

        for row, values in rows:
            for step in range(count):
                counters = {"step": str(step), "itemindex": str(row), "row": str(row)}
                job_macros = counters | macros | values
                # Another executable starts another cluster.
                if job_macros.get("executable") != executable:
                    executable = job_macros.get("executable")
                    cluster += 1
                    process = 0
                yield Settings(job_macros | _id_macros(cluster, process), statements, str(folder))
                process += 1
        macros |= dict.fromkeys(variables, AFTER_ITS_QUEUE)


def _statements(lines: list[str]) -> Iterator[_Statement]:
    """Drop the comments, and join the lines of a statement that spans several."""
    rest = (
        (number, line.strip())
        for number, line in enumerate(lines, 1)
        if not line.lstrip().startswith("#")
    )
    for number, line in rest:
        while line.endswith("\\"):
            _, continuation = next(rest, (0, ""))
            line = line[:-1] + continuation
        if _is_queue(line) and line.count("(") > line.count(")"):
            for _, more in rest:
                line += f"\n{more}"
                if more.startswith(")") or (" in " in line and more.endswith(")")):
                    break
        if line:
            yield _Statement(number, line)


def _is_queue(line: str) -> bool:
    return bool(re.match(r"(?i)queue\b(?!\s*=)", line))


def _assign(statement: _Statement, macros: _Macros, statements: dict[str, _Statement]) -> None:
    """Apply a `name = value` statement. In its value, $(name) stands for the earlier value."""
    assignment = _ASSIGNMENT.fullmatch(statement.text)
    if not assignment:
        raise statement.fault(f"only HTCondor itself understands it. {ELSEWHERE}")
    name = assignment[1].lower().replace("+", "my.")
    itself = re.compile(rf"(?i)\$\({re.escape(name)}\)")
    macros[name] = macros.get(name, "").join(itself.split(assignment[2]))
    statements[name] = statement


def _id_macros(cluster: int, process: int) -> _Macros:
    return {
        "cluster": str(cluster),
        "clusterid": str(cluster),
        "process": str(process),
        "procid": str(process),
        "jobid": f"{cluster}.{process}",
    }


def _variables_of(queue: re.Match[str]) -> list[str]:
    names = re.findall(r"\w+", (queue["names"] or "").lower())
    if queue["verb"] and not names:
        return ["item"]
    return names


def _rows(
    queue: re.Match[str], variables: list[str], macros: _Macros, folder: Path
) -> list[tuple[int, _Macros]]:
    """Return the index of each row that a queue statement chooses, with its variables' values."""
    if not queue["verb"]:
        return [(0, {})]
    verb = queue["verb"].lower()
    first_line, newline, rest = queue["items"].strip().partition("\n")
    text = expand(first_line, macros, str(folder)) + newline + rest

    kind = "any"
    if verb == "matching" and (only := re.match(r"(?i)(files|dirs|any)\s+", text)):
        kind = only[1].lower()
        text = text[only.end() :]
    chosen = slice(None)
    if bounds := _SLICE.match(text):
        chosen = slice(*(int(bound) if bound else None for bound in bounds.groups()))
        text = text[bounds.end() :]

    rows = _split_rows(verb, text, folder)
    if verb == "matching":
        rows = _matching(rows, kind, folder)
    return [(index, _values_in(row, variables)) for index, row in list(enumerate(rows))[chosen]]


def _split_rows(verb: str, text: str, folder: Path) -> list[str]:
    is_inline = text.startswith("(")
    if is_inline:
        text = text[1:].removesuffix(")")
    if verb != "from":
        return re.findall(r"[^,\s]+", text)
    if is_inline:
        return [row.strip() for row in text.lstrip(" ").removeprefix("\n").splitlines()]
    return _lines_of(text, folder)


def _values_in(row: str, variables: list[str]) -> _Macros:
    """Split a row among the variables. The last of them takes all that is left."""
    cells = [row]
    if len(variables) > 1:
        cells = re.split(r"\s*,\s*|\s+", row, maxsplit=len(variables) - 1)
    if len(cells) < len(variables):  # HTCondor 23 would take the others from the row before
        raise ValueError(f"'{row}' has fewer than {len(variables)} values. Give each row all")
    return dict(zip(variables, cells, strict=True))


def _lines_of(name: str, folder: Path) -> list[str]:
    if name.endswith("|"):
        raise ValueError(f"only HTCondor itself queues from a command. {ELSEWHERE}")
    try:
        return [row.strip() for row in decode((folder / name).read_bytes()).splitlines()]
    except (FileNotFoundError, IsADirectoryError):
        raise ValueError(f"there is no file {folder / name}") from None


def _matching(patterns: list[str], kind: str, folder: Path) -> list[str]:
    """Return the "files", "dirs" or "any" that match, each once. Folders end in a slash."""
    paths = []
    for pattern in patterns:
        found = glob.glob(pattern, root_dir=folder)
        paths += sorted(os.path.join(p, "") if (folder / p).is_dir() else p for p in found)
    if kind != "any":
        wants_folders = kind == "dirs"
        paths = [path for path in paths if path.endswith("/") == wants_folders]
    return list(dict.fromkeys(paths))
