"""The macros of a submit file, as condor_submit expands them.

HTCondor's Python bindings cannot stand in: they keep only the first `queue`, and list no jobs.
"""

import ast
import operator
import os
import re
import time
from collections.abc import Mapping
from typing import Any

ELSEWHERE = "Run the flows on HTCondor, or write it another way"
"""The advice that ends each refusal."""
AFTER_ITS_QUEUE = "\1"
"""What a queue statement leaves in its variables, so that a later use of one is noticed."""
_DOLLAR = "\0"
"""Stands for $(DOLLAR) until the end, so that it starts no further macro."""

# Past either of these, a macro is taken to refer to itself.
_MAX_DEPTH = 30
_MAX_LENGTH = 1_000_000

_MACRO = re.compile(r"(?<!\$)\$(ENV|INT|F[a-z]*|)\(([^()]*)\)")
_INTEGER_FORMAT = re.compile(r"[^%]*%[-+0 ]?\d{0,2}[dixXo][^%]*")
_SET_BY_THE_POOL = r"opsys\w*|arch|spool|condor(version|platform)|is(linux|windows)"
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: int(a / b),
    ast.Mod: lambda a, b: a - b * int(a / b),
}


def built_in_macros(file: str) -> dict[str, str]:
    formats = {"year": "%Y", "month": "%m", "day": "%d", "submit_time": "%s"}
    dates = {name: time.strftime(form) for name, form in formats.items()}
    return {"dollar": _DOLLAR, "submit_file": file, **dates}


def expand(text: str, macros: Mapping[str, str], folder: str) -> str:
    """Fill in the macros. Raise ValueError for what only HTCondor can work out.

    `macros` has its names in lower case. $Ff() takes a relative path to start at `folder`.
    """
    text = _expand(text, macros, folder, 0)
    if AFTER_ITS_QUEUE in text:
        raise ValueError("it uses a variable of an earlier queue statement. Set it again")
    return text.replace(_DOLLAR, "$")


def _expand(text: str, macros: Mapping[str, str], folder: str, depth: int) -> str:
    """Replace the innermost macros, pass after pass, until none is left."""

    def replace(match: re.Match[str]) -> str:
        """Return the value of $(name:rest), $ENV(name:rest), $INT(name,rest) or $F...(name).

        `rest` is the format for $INT, and a default for the first two.
        """
        function, inside = match.groups()
        name, has_rest, rest = inside.partition("," if function == "INT" else ":")
        if function == "ENV":
            return os.environ.get(name, rest if has_rest else "UNDEFINED")
        if name.lower() not in macros and re.fullmatch(_SET_BY_THE_POOL, name.lower()):
            raise ValueError(f"only HTCondor itself knows {match[0]}. {ELSEWHERE}")
        if not function:
            return macros.get(name.lower()) or rest
        value = _expand(macros.get(name.lower(), name), macros, folder, depth + 1)
        if function != "INT":
            return _path_parts(value, function[1:], folder)
        form = rest.strip() or "%d"
        if not _INTEGER_FORMAT.fullmatch(form):
            raise ValueError(f"only HTCondor itself knows the format of {match[0]}. {ELSEWHERE}")
        return form % evaluate_integer(value)

    for _ in range(_MAX_DEPTH - depth):
        if len(text) > _MAX_LENGTH:
            break
        if not _MACRO.search(text):
            if unknown := re.search(r"\$[$A-Z_]+\w*\(", text):
                raise ValueError(f"only HTCondor itself knows {unknown[0]}). {ELSEWHERE}")
            return text
        text = _MACRO.sub(replace, text)
    raise ValueError("a macro refers to itself")


def _path_parts(path: str, parts: str, submit_folder: str) -> str:
    """Return $F<parts>(path).

    The letters are: f, make it absolute; p, its whole folder; d, one more level of its folder;
    n, its name; x, its extension; b, without the last slash or the dot; q, in quotes.
    """
    if set(parts) - set("fpdnxbq") or {"p", "d"} <= set(parts):
        raise ValueError(f"only HTCondor itself knows $F{parts}(). {ELSEWHERE}")
    if len(path) > 1 and path[0] == path[-1] == '"':
        path = path[1:-1]
    if "f" in parts:
        path = os.path.join(submit_folder, path.removeprefix("./"))
    head, slash, name = path.rpartition("/")
    folder = head + slash
    stem, dot, extension = name.rpartition(".")
    suffix = dot + extension
    if not stem:  # it has no dot, or only one at its start
        stem = name
        suffix = ""
    if "p" not in parts:
        levels = parts.count("d")
        folder = "".join(re.findall(r"[^/]*/", folder)[-levels:]) if levels else ""

    if "n" in parts:
        path = folder + stem + (suffix if "x" in parts else "")
    elif "x" in parts and set(parts) & set("pd"):
        raise ValueError(f"only HTCondor itself knows $F{parts}(). {ELSEWHERE}")
    elif "x" in parts:
        path = suffix[1:] if "b" in parts else suffix
    elif set(parts) & set("pd"):
        path = folder.removesuffix("/") if "b" in parts else folder
    return f'"{path}"' if "q" in parts else path


def evaluate_integer(expression: str) -> int:
    """Work out arithmetic on integers, which is what counts and $INT() hold in practice."""

    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, how, right):
                return int(_OPERATORS[type(how)](value(left), value(right)))
        raise SyntaxError

    try:
        without_leading_zeros = re.sub(r"\b0+(?=\d)", "", expression.strip())
        return value(ast.parse(without_leading_zeros, mode="eval").body)
    except (SyntaxError, KeyError, ArithmeticError, RecursionError, MemoryError):
        raise ValueError(f"cannot work out the number '{expression}'. Write it plainly") from None
