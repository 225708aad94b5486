"""The programs, scripts and modules that a stage's shell lines name, as far as reading can tell."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from snaketune.shell_syntax import tokens

_END_OF_CASE_PATTERN = re.compile(r"(\|\s*[^\s;|()]+\s*)*\)")
_ASSIGNMENT = re.compile(r"\w+\+?=")
_PREFIXES = {"!", "{", "}", "if", "then", "elif", "else", "while", "until", "do", "time", "exec"}
_BUILT_IN = re.compile(
    r"[:.[]|alias|break|builtin|case|cd|command|continue|declare|disown|done|echo|esac|eval|exit"
    r"|export|false|fi|for|function|getopts|hash|jobs|kill|let|local|mapfile|popd|printf|pushd|pwd"
    r"|read|readarray|readonly|return|select|set|shift|shopt|source|test|trap|true|type|typeset"
    r"|ulimit|umask|unset|wait"
    r"|module|ml|conda|mamba|micromamba|deactivate|\{python\}"
)
_CHANGE_THE_PATH = {".", "source", "eval", "module", "ml", "spack", "conda", "mamba", "micromamba"}
_MAKES_FILES = re.compile(
    r"cp|mv|ln|rsync|scp|tar|unzip|git|curl|wget|chmod|tee|pip3?"
    r"|c?make|ninja|gcc|g\+\+|cc|nvcc|gfortran|cargo|go"
)
_RUN_SCRIPTS = re.compile(
    r"\{python\}|python[\d.]*|pypy3?|(ba|z|da)?sh|Rscript|julia|perl|ruby|node|octave|lua"
    r"|srun|mpirun|mpiexec|torchrun|accelerate|deepspeed|env|nice|nohup|timeout|stdbuf|taskset"
    r"|uv|poetry|pixi|conda|mamba|micromamba"
)
_SCRIPT = re.compile(r"[^-=][^=]*\.(py|sh|bash|[rR]|jl|pl|rb|m?js|m|lua)")
_PYTHON = "{python}"


class NamedFile(NamedTuple):
    kind: Literal["program", "script", "module"]
    name: str
    folder: str
    """Where the shell is by then, from the project's folder."""
    certain: bool
    """False if lines that were not run may provide it, or may keep it from being needed."""


@dataclass
class _Shell:
    folder: str | None = ""
    """None once it has gone somewhere that only running would tell."""
    same_path: bool = True
    same_files: bool = True
    same_folders: bool = True
    branched: bool = False


def named_files(command: str, folder: str = "") -> Iterator[NamedFile]:
    text = f"{command}\n"
    # Its own functions, and the files that it writes.
    own = set(re.findall(r"(?:function\s+|\b(?=[\w-]+\s*\(\)))([\w-]+)", text))
    shell = _Shell(folder)
    words: list[str] = []
    outer: list[str | None] = []
    redirected = False
    for kind, token, start, _ in tokens(text):
        if kind == "redirect":
            redirected = True
        elif kind == "word" and redirected:
            own.add(os.path.normpath(_literal(token) or "."))
            redirected = False
        elif kind == "word":
            words.append(token)
        else:
            is_pattern = not outer and _END_OF_CASE_PATTERN.match(text, start)
            for named in () if is_pattern else _in_command(words, shell):
                if os.path.normpath(named.name) not in own:
                    yield named
            shell.branched |= token == "||" or bool(is_pattern)
            if token == "(":
                outer.append(shell.folder)
            elif token == ")" and outer:
                shell.folder = outer.pop()
            words = []


def _in_command(words: list[str], shell: _Shell) -> Iterator[NamedFile]:
    shell.same_path &= not any(re.match(r"(PYTHON)?PATH\+?=", word) for word in words)
    while words and (words[0] in _PREFIXES or _ASSIGNMENT.match(words[0])):
        shell.branched |= words[0] in ("then", "else")
        words = words[1:]
    if not words:
        return
    program, *arguments = map(_literal, words)
    sure_of_files = shell.same_files and not shell.branched
    sure_of_path = shell.same_path and not shell.branched
    folder = shell.folder

    def file(kind: Literal["program", "script"], name: str | None) -> Iterator[NamedFile]:
        if name and name != _PYTHON and (folder is not None or name.startswith(("/", "~"))):
            yield NamedFile(kind, name, folder or "", sure_of_files)

    if program in ("cd", "pushd", "popd"):
        target = arguments[-1] if arguments and program != "popd" else None
        shell.folder = None
        if folder is not None and target and target != "-":
            yield NamedFile("script", target, folder, sure_of_files and shell.same_folders)
            target = os.path.normpath(os.path.join(folder, os.path.expanduser(target)))
            shell.folder = target if os.path.isdir(target) else None
    elif program in (".", "source") and arguments and "/" in (arguments[0] or ""):
        yield from file("script", arguments[0])
    elif program and "/" in program:
        yield from file("program", program)
    elif program and not _BUILT_IN.fullmatch(program):
        yield NamedFile("program", program, folder or "", sure_of_path)
    runs_scripts = program and _RUN_SCRIPTS.fullmatch(os.path.basename(program))
    if runs_scripts and program == _PYTHON and "-m" in arguments[:2] and folder is not None:
        for module in filter(None, arguments[arguments.index("-m") + 1 :][:1]):
            yield NamedFile("module", module, folder, sure_of_path and sure_of_files)
    elif runs_scripts and "-c" not in arguments[:1]:
        # Only the first: what follows it is the script's own business, and may be an output.
        scripts = (word for word in words[1:] if _SCRIPT.fullmatch(word.strip("'\"")))
        yield from file("script", next(map(_literal, scripts), None))
    shell.same_folders &= program != "mkdir"
    shell.same_path &= program not in _CHANGE_THE_PATH
    shell.same_files &= not _MAKES_FILES.fullmatch(program or "")


def _literal(word: str) -> str | None:
    """The word as the shell would pass it on, or None if that depends on the run."""
    if word.strip("'\"") == _PYTHON:
        return _PYTHON
    if word != "[" and re.search(r"[$`*?{(\[]", word):
        return None
    try:
        return "".join(shlex.split(word))
    except ValueError:
        return None
