"""Reads a user's HTCondor submit file, so that its queue items can run on other backends."""

import glob
import os
import re
import shlex
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from snaketune.decoding import decode
from snaketune.errors import SnaketuneError

_MACRO = re.compile(r"(?<!\$)\$(ENV|INT|F[pdnxqfb]*|)\(([^()]*)\)")
_QUEUE = re.compile(
    r"(?is)queue\b\s*(?P<count>[\d$(][^\s]*(?:\s*[-+*/]\s*\S+)*)?\s*"
    r"(?:(?P<names>[\w\s,]*?)\s*\b(?P<verb>in|from|matching)\b\s*(?P<items>.*))?"
)
_Macros = dict[str, str]


def item_scripts(file: Path, folder: Path, most: int) -> list[str]:
    """A bash script for each queue item, to be run in `folder`. At most `most` are read."""
    try:
        lines = decode(file.read_bytes()).splitlines()
        return [_script(macros) for macros in islice(_items(lines, folder), most)]
    except (OSError, ValueError) as error:
        raise SnaketuneError(f"{file}: {getattr(error, 'strerror', None) or error}") from None


def _statements(lines: list[str]) -> Iterator[str]:
    rest = (line.strip() for line in lines if not line.lstrip().startswith("#"))
    for line in rest:
        while line.endswith("\\"):
            line = line[:-1] + next(rest, "")
        if _is_queue(line) and line.count("(") > line.count(")"):
            for more in rest:
                line += f"\n{more}"
                if more.startswith(")") or (" in " in line and more.endswith(")")):
                    break
        if line:
            yield line


def _is_queue(line: str) -> bool:
    return bool(re.match(r"(?i)queue\b(?!\s*=)", line))


def _items(lines: list[str], folder: Path) -> Iterator[_Macros]:
    macros = {"dollar": "\0", "cluster": "0", "clusterid": "0"}
    process = 0
    for line in _statements(lines):
        if _is_queue(line) and (queue := _QUEUE.fullmatch(line)):
            count = _whole(_expand(queue["count"] or "1", macros))
            for row, values in enumerate(_rows(queue, macros, folder)):
                for step in range(count):
                    own = {"process": process, "procid": process, "step": step, "itemindex": row}
                    yield {
                        **macros,
                        **{k: str(v) for k, v in own.items()},
                        "row": str(row),
                        **values,
                    }
                    process += 1
        elif setting := re.fullmatch(r"\+?([\w.]+)\s*=\s*(.*)", line):
            name = setting[1].lower()
            itself = re.compile(rf"(?i)\$\({re.escape(name)}\)")
            if not line.startswith("+"):
                macros[name] = macros.get(name, "").join(itself.split(setting[2]))
        else:
            raise ValueError(f"only HTCondor itself understands '{line}'. Run the flows there")


def _rows(queue: re.Match[str], macros: _Macros, folder: Path) -> list[_Macros]:
    if not queue["verb"]:
        return [{}]
    names = re.findall(r"\w+", queue["names"].lower()) or ["item"]
    verb, text = queue["verb"].lower(), _expand(queue["items"], macros).strip()
    only = re.match(r"(?i)(files|dirs)\s+", text) if verb == "matching" else None
    text = text[only.end() :] if only else text
    window = re.match(r"\[(-?\d*):(-?\d*)(?::(\d*))?\]\s*", text)
    text = text[window.end() :] if window else text
    inline = text.startswith("(")
    text = text[1:].removesuffix(")") if inline else text
    if verb == "from":
        if not inline and text.endswith("|"):
            raise ValueError("only HTCondor itself queues from a command. Run the flows there")
        rows = (text if inline else decode((folder / text).read_bytes())).splitlines()
    elif verb == "in":
        rows = re.split(r"[,\s]+", text)
    else:
        rows = [p for word in text.split() for p in sorted(glob.glob(word, root_dir=folder))]
        if only:
            rows = [p for p in rows if (folder / p).is_dir() == (only[1].lower() == "dirs")]
    rows = [row.strip() for row in rows if row.strip()]
    if window:
        rows = rows[slice(*(int(part) if part else None for part in window.groups()))]
    split = re.compile(r"\s*,\s*|\s+")
    cells = ([row] if len(names) == 1 else split.split(row, len(names) - 1) for row in rows)
    return [dict(zip(names, row, strict=False)) for row in cells]


def _expand(text: str, macros: _Macros) -> str:
    def replace(match: re.Match[str]) -> str:
        function, inside = match.groups()
        if function == "ENV":
            return os.environ.get(inside, "")
        name, _, rest = inside.partition("," if function == "INT" else ":")
        if function == "INT":
            number = _whole(_expand(macros.get(name.lower(), name), macros))
            return (rest.strip() or "%d") % number
        value = macros.get(name.lower(), rest)
        return _path_parts(_expand(value, macros), function[1:]) if function else value

    for _ in range(30):
        if not _MACRO.search(text):
            if unknown := re.search(r"\$[$A-Z_]+\w*\(", text):
                raise ValueError(f"only HTCondor itself knows {unknown[0]}). Run the flows there")
            return text
        text = _MACRO.sub(replace, text)
    raise ValueError(f"a macro in '{text[:80]}' refers to itself")


def _path_parts(path: str, parts: str) -> str:
    folder, name = path[: path.rfind("/") + 1], path[path.rfind("/") + 1 :]
    stem, suffix = os.path.splitext(name)
    if "p" not in parts:
        folder = "".join(re.findall(r"[^/]*/", folder)[-1:]) if "d" in parts else ""
    chosen = folder + stem * ("n" in parts) + suffix * ("x" in parts)
    chosen = chosen if set(parts) & set("pdnx") else path
    return f'"{chosen}"' if "q" in parts else chosen


def _whole(expression: str) -> int:
    """Sums of products, which is what counts and $INT() hold in practice."""
    if not re.fullmatch(r"\s*-?\d+(\s*[-+*]\s*\d+)*\s*", expression):
        raise ValueError(f"cannot work out the number '{expression}'. Write it plainly")
    total = 0
    for term in re.findall(r"[-+]?[\d*]+", expression.replace(" ", "")):
        product = 1
        for factor in term.split("*"):
            product *= int(factor)
        total += product
    return total


def _words(text: str, old_separator: str | None) -> list[str]:
    """HTCondor's two syntaxes: the new one is in double quotes, and groups with single ones."""
    if not (len(text) > 1 and text[0] == text[-1] == '"'):
        return [word for word in text.replace('\\"', '"').split(old_separator) if word]
    words = re.findall(r"(?:'(?:[^']|'')*'|[^\s'])+", text[1:-1].replace('""', '"'))
    return [re.sub(r"'((?:[^']|'')*)'", lambda m: m[1].replace("''", "'"), word) for word in words]


def _script(macros: _Macros) -> str:
    def get(*names: str) -> str:
        value = next((macros[name] for name in names if name in macros), "")
        return _expand(value, macros).replace("\0", "$")

    if not (program := get("executable")):
        raise ValueError("it names no executable")
    quote = shlex.quote
    # The executable is relative to the submit folder; the other files, to initialdir.
    lines = [f"_st_program={'' if os.path.isabs(program) else chr(34) + '$TRIAL_DIR/' + chr(34)}"]
    lines[0] += quote(program)
    lines += ['cd "$TRIAL_DIR"', f"cd -- {quote(get('initialdir', 'initial_dir') or '.')}"]
    redirects = [(sign, get(name)) for sign, name in (("<", "input"), (">", "output"))]
    redirects.append(("2>", get("error")))
    command = " ".join(
        [
            *map(quote, _words(get("arguments", "args"), None)),
            *(sign + quote(path) for sign, path in redirects if path),
        ]
    )
    if get("error") and get("error") == get("output"):
        command += " 2>&1"
    lines += [f"export {quote(word)}" for word in _words(get("environment"), ";")]
    # HTCondor makes the executable that it transfers executable.
    lines.append('{ [[ -x $_st_program ]] || chmod u+x "$_st_program"; }')
    return " && ".join([*lines, f'exec "$_st_program" {command}'])
