"""Reads a user's HTCondor submit file, so that its queue items can run on other backends."""

import glob
import json
import os
import re
import shlex
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from snaketune.backends.submit_macros import AFTER_ITS_QUEUE, ELSEWHERE, built_in, expand, whole
from snaketune.decoding import decode
from snaketune.errors import SnaketuneError

_QUEUE = re.compile(
    r"(?is)queue\b\s*(?P<count>[\d$(][^\s]*(?:\s*[-+*/]\s*\S+)*)?\s*"
    r"(?:(?P<names>[\w\s,]*?)\s*\b(?P<verb>in|from|matching)\b\s*(?P<items>.*))?"
)
# Commands that change what runs or what counts as success, with the values that change nothing.
_ONLY_HTCONDOR = {
    "universe": ("vanilla", "local", "scheduler"),
    "success_exit_code": ("0",),
    **dict.fromkeys(["noop_job", "hold"], ("false",)),
    **dict.fromkeys(["container_image", "docker_image", "my.singularityimage", "shell"], ()),
    **dict.fromkeys(["remote_initialdir", "output_destination", "output_directory"], ()),
    **dict.fromkeys(["checkpoint_exit_code", "my.precmd", "my.postcmd"], ()),
}
_SANDBOX = str(Path(__file__).with_name("sandbox.py"))
_Macros = dict[str, str]


class Item(NamedTuple):
    """One job. The executable is relative to the submit folder; the other files, to `folder`."""

    executable: str
    arguments: list[str]
    environment: list[str]
    folder: str
    input: str
    output: str
    error: str
    transfer: dict[str, Any] | None
    """What sandbox.py needs, if the job does not run in place."""


class _Line(NamedTuple):
    number: int
    text: str

    def fault(self, why: object) -> SnaketuneError:
        first = self.text.partition("\n")[0]
        return SnaketuneError(f"line {self.number}, '{first[:200]}': {why}")


class _Settings(NamedTuple):
    macros: _Macros
    lines: dict[str, _Line]
    folder: str

    def get(self, *names: str) -> str:
        name = next((name for name in names if name in self.lines), "")
        try:
            return expand(self.macros[name], self.macros, self.folder) if name else ""
        except ValueError as error:
            raise self.fault(error, name) from None

    def fault(self, why: object, *names: str) -> SnaketuneError:
        return next(self.lines[name] for name in names if name in self.lines).fault(why)


def item_scripts(file: Path, folder: Path, most: int) -> list[str]:
    """A bash script for each queue item, to be run in `folder`. At most `most` are read."""
    return [_script(item) for item in islice(items(file, folder), most)]


def items(file: Path, folder: Path) -> Iterator[Item]:
    try:
        yield from map(_item, _queued(decode(file.read_bytes()).splitlines(), file, folder))
    except SnaketuneError as error:
        raise SnaketuneError(f"{file}: {error}") from None


def _statements(lines: list[str]) -> Iterator[_Line]:
    rest = ((n, line.strip()) for n, line in enumerate(lines, 1) if line.lstrip()[:1] != "#")
    for number, line in rest:
        while line.endswith("\\"):
            line = line[:-1] + next(rest, (0, ""))[1]
        if _is_queue(line) and line.count("(") > line.count(")"):
            for _, more in rest:
                line += f"\n{more}"
                if more.startswith(")") or (" in " in line and more.endswith(")")):
                    break
        if line:
            yield _Line(number, line)


def _is_queue(line: str) -> bool:
    return bool(re.match(r"(?i)queue\b(?!\s*=)", line))


def _queued(text: list[str], file: Path, folder: Path) -> Iterator[_Settings]:
    macros = built_in(str(file))
    lines = dict[str, _Line]()
    cluster = 0
    process = 0
    executable = None
    for line in _statements(text):
        if _is_queue(line.text) and (queue := _QUEUE.fullmatch(line.text)):
            names = re.findall(r"\w+", (queue["names"] or "").lower())
            names = names or ["item"] * bool(queue["verb"])
            try:
                count = whole(expand(queue["count"] or "1", macros, str(folder)))
                rows = _rows(queue, names, macros, folder)
            except ValueError as error:
                raise line.fault(error) from None
            lines |= dict.fromkeys(names, line)
            for row, values in rows:
                for step in range(count):
                    own = {"step": str(step), "itemindex": str(row), "row": str(row)}
                    settings = _Settings(own | macros | values, lines, str(folder))
                    # Another executable starts another cluster.
                    if (named := settings.macros.get("executable")) != executable:
                        cluster = cluster + 1
                        process = 0
                        executable = named
                    settings.macros.update(dict.fromkeys(["cluster", "clusterid"], str(cluster)))
                    settings.macros.update(dict.fromkeys(["process", "procid"], str(process)))
                    settings.macros["jobid"] = f"{cluster}.{process}"
                    yield settings
                    process += 1
            macros |= dict.fromkeys(names, AFTER_ITS_QUEUE)
        elif setting := re.fullmatch(r"(\+?[\w.]+)\s*=\s*(.*)", line.text):
            name = setting[1].lower().replace("+", "my.")
            itself = re.compile(rf"(?i)\$\({re.escape(name)}\)")
            macros[name], lines[name] = macros.get(name, "").join(itself.split(setting[2])), line
        else:
            raise line.fault(f"only HTCondor itself understands it. {ELSEWHERE}")


def _rows(
    queue: re.Match[str], names: list[str], macros: _Macros, folder: Path
) -> list[tuple[int, _Macros]]:
    if not queue["verb"]:
        return [(0, {})]
    verb = queue["verb"].lower()
    text = queue["items"].strip()
    first, newline, rest = text.partition("\n")
    text = expand(first, macros, str(folder)) + newline + rest
    only = re.match(r"(?i)(files|dirs|any)\s+", text) if verb == "matching" else None
    text = text[only.end() :] if only else text
    window = re.match(r"\[(-?\d*)(?::(-?\d*)(?::([1-9]\d*)?)?)?\]\s*", text)
    text = text[window.end() :] if window else text
    inline = text.startswith("(")
    text = text[1:].removesuffix(")") if inline else text
    if verb == "from" and not inline:
        rows = _lines_of(text, folder)
    elif verb == "from":
        rows = [row.strip() for row in text.lstrip(" ").removeprefix("\n").splitlines()]
    else:
        rows = re.findall(r"[^,\s]+", text)
    if verb == "matching":
        rows = _matching(rows, only[1].lower() if only else "any", folder)
    bounds = window.groups() if window else ("",)
    chosen = slice(*(int(part) if part else None for part in bounds))
    found = []
    for index, row in list(enumerate(rows))[chosen]:
        cells = re.split(r"\s*,\s*|\s+", row, maxsplit=len(names) - 1) if names[1:] else [row]
        if len(cells) < len(names):  # HTCondor 23 would take the others from the row before
            raise ValueError(f"'{row}' has fewer than {len(names)} values. Give each row all")
        found.append((index, dict(zip(names, cells, strict=True))))
    return found


def _lines_of(name: str, folder: Path) -> list[str]:
    if name.endswith("|"):
        raise ValueError(f"only HTCondor itself queues from a command. {ELSEWHERE}")
    try:
        return [row.strip() for row in decode((folder / name).read_bytes()).splitlines()]
    except (FileNotFoundError, IsADirectoryError):
        raise ValueError(f"there is no file {folder / name}") from None


def _matching(patterns: list[str], only: str, folder: Path) -> list[str]:
    paths = []
    for pattern in patterns:
        found = glob.glob(pattern, root_dir=folder)
        paths += sorted(os.path.join(p, "") if (folder / p).is_dir() else p for p in found)
    kept = (path for path in paths if only == "any" or path.endswith("/") == (only == "dirs"))
    return list(dict.fromkeys(kept))


def _item(settings: _Settings) -> Item:
    get = settings.get
    for name in _ONLY_HTCONDOR.keys() & settings.lines.keys():
        if get(name).lower() not in ("", *_ONLY_HTCONDOR[name]):
            raise settings.fault(f"only HTCondor itself can do that. {ELSEWHERE}", name)
    if not get("executable"):
        raise SnaketuneError("it names no executable")
    return Item(
        get("executable"),
        _words(settings, ("arguments", "args"), None),
        _words(settings, ("environment", "env"), ";"),
        get("initialdir", "initial_dir", "iwd", "job_iwd"),
        get("input", "stdin"),
        get("output", "stdout"),
        get("error", "stderr"),
        _transfer(settings),
    )


def _words(settings: _Settings, names: tuple[str, ...], old_separator: str | None) -> list[str]:
    """HTCondor's two syntaxes: the new one is in double quotes, and groups with single ones."""
    text = settings.get(*names).strip()
    if not text.startswith('"'):
        if old_separator:
            return [word.lstrip() for word in text.split(old_separator) if word.strip()]
        if not re.search(r'(?<!\\)"', text):
            return text.replace('\\"', '"').split()
    elif re.fullmatch(r'"([^"]|"")*+"', text) and text.count("'") % 2 == 0:
        words = re.findall(r"(?:'(?:[^']|'')*'|[^\s'])+", text[1:-1].replace('""', '"'))
        return [re.sub(r"'((?:[^']|'')*)'", lambda m: m[1].replace("''", "'"), w) for w in words]
    raise settings.fault("its quotes do not pair up. Write \"a 'b c'\"", *names)


def _transfer(settings: _Settings) -> dict[str, Any] | None:
    get = settings.get
    when = settings.get("should_transfer_files").lower()
    lists = {}
    for key, separator in (("input_files", ","), ("output_files", ","), ("output_remaps", ";")):
        text = get(f"transfer_{key}", f"transfer{key.replace('_', '')}").strip('"')
        if "://" in text or "\\" in text:
            names = f"transfer_{key}", f"transfer{key.replace('_', '')}"
            raise settings.fault(f"only HTCondor itself transfers that. {ELSEWHERE}", *names)
        lists[key] = [own.strip() for own in text.split(separator) if own.strip()]
    always = when in ("yes", "true")
    if when in ("no", "false") or not (always or any(lists.values())):
        return None
    remaps = (remap.partition("=") for remap in lists["output_remaps"])
    return {
        "inputs": lists["input_files"],
        "outputs": lists["output_files"] if get("transfer_output_files") else None,
        "remaps": {name.strip(): target.strip() for name, _, target in remaps},
        "keep_paths": get("preserve_relative_paths").lower() == "true",
        "in_place": not always,
    }


def _script(item: Item) -> str:
    quote = shlex.quote
    program = "" if os.path.isabs(item.executable) else '"$TRIAL_DIR"/'
    lines = [f"_st_program={program}{quote(item.executable)}", 'cd "$TRIAL_DIR"']
    lines += [f"cd -- {quote(item.folder or '.')}"]
    lines += [f"export {quote(word)}" for word in item.environment]
    # HTCondor makes the executable that it transfers executable.
    lines.append('{ [[ -x $_st_program ]] || chmod u+x "$_st_program"; }')
    words = ["exec", '"$_st_program"', *map(quote, item.arguments)]
    if item.transfer:
        words[1:1] = '"$SNAKETUNE_PYTHON"', shlex.join(["-IS", _SANDBOX, json.dumps(item.transfer)])
    redirects = {"<": item.input, ">": item.output, "2>": item.error}
    words += [sign + quote(path) for sign, path in redirects.items() if path]
    if item.error and item.error == item.output:
        words.append("2>&1")
    return " && ".join([*lines, " ".join(words)])
