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
_FUNCTION_NAME = re.compile(r"(?:function\s+|\b(?=[\w-]+\s*\(\)))([\w-]+)")
_PATH_ASSIGNMENT = re.compile(r"(PYTHON)?PATH\+?=")


class NamedFile(NamedTuple):
    kind: Literal["program", "script", "module"]
    name: str
    folder: str
    """The shell's working folder at that point, relative to the project's folder."""
    certain: bool
    """False if lines that were not run may provide it, or may keep it from being needed."""


@dataclass
class _ShellState:
    """What the commands so far may have changed."""

    folder: str | None = ""
    """The working folder, or None once it is somewhere that only running would tell."""
    changed_path: bool = False
    made_files: bool = False
    made_folders: bool = False
    branched: bool = False
    """Whether what follows may never run."""

    @property
    def is_sure_of_files(self) -> bool:
        return not (self.made_files or self.branched)

    @property
    def is_sure_of_path(self) -> bool:
        return not (self.changed_path or self.branched)


def named_files(command: str, folder: str = "") -> Iterator[NamedFile]:
    """Yield what a command needs to find, when the shell starts in `folder`."""
    text = f"{command}\n"
    # The functions that it defines and the files that it writes need not exist beforehand.
    provided = set(_FUNCTION_NAME.findall(text))
    shell = _ShellState(folder)
    words: list[str] = []
    folders_outside_subshells: list[str | None] = []
    after_redirect = False
    for kind, token, start, _ in tokens(text):
        if kind == "redirect":
            after_redirect = True
        elif kind == "word" and after_redirect:
            provided.add(os.path.normpath(_literal(token) or "."))
            after_redirect = False
        elif kind == "word":
            words.append(token)
        else:  # an operator, which ends a simple command or a pattern of `case`
            if not folders_outside_subshells and _END_OF_CASE_PATTERN.match(text, start):
                shell.branched = True
            else:
                for named in _in_command(words, shell):
                    if os.path.normpath(named.name) not in provided:
                        yield named
            if token == "||":
                shell.branched = True
            elif token == "(":
                folders_outside_subshells.append(shell.folder)
            elif token == ")" and folders_outside_subshells:
                shell.folder = folders_outside_subshells.pop()
            words = []


def _in_command(words: list[str], shell: _ShellState) -> Iterator[NamedFile]:
    """Yield what one simple command names, and note in `shell` what the command may change."""
    if any(map(_PATH_ASSIGNMENT.match, words)):
        shell.changed_path = True
    while words and (words[0] in _PREFIXES or _ASSIGNMENT.match(words[0])):
        if words[0] in ("then", "else"):
            shell.branched = True
        words = words[1:]
    if not words:
        return
    program, *arguments = map(_literal, words)
    if not program:
        return

    if program in ("cd", "pushd", "popd"):
        target = arguments[-1] if arguments and program != "popd" else None
        yield from _change_folder(target, shell)
    elif program in (".", "source") and arguments and "/" in (arguments[0] or ""):
        yield from _file("script", arguments[0], shell)
    elif "/" in program:
        yield from _file("program", program, shell)
    elif not _BUILT_IN.fullmatch(program):
        yield NamedFile("program", program, shell.folder or "", shell.is_sure_of_path)
    if _RUN_SCRIPTS.fullmatch(os.path.basename(program)):
        yield from _script_or_module(program, words[1:], shell)

    if program == "mkdir":
        shell.made_folders = True
    if program in _CHANGE_THE_PATH:
        shell.changed_path = True
    if _MAKES_FILES.fullmatch(program):
        shell.made_files = True


def _change_folder(target: str | None, shell: _ShellState) -> Iterator[NamedFile]:
    """Follow a `cd`, and yield its target as a path that has to exist."""
    folder = shell.folder
    shell.folder = None
    if folder is None or not target or target == "-":
        return
    yield NamedFile("script", target, folder, shell.is_sure_of_files and not shell.made_folders)
    path = os.path.normpath(os.path.join(folder, os.path.expanduser(target)))
    if os.path.isdir(path):
        shell.folder = path


def _script_or_module(program: str, words: list[str], shell: _ShellState) -> Iterator[NamedFile]:
    """Yield what an interpreter or a wrapper such as `srun` is told to run by these words."""
    arguments = [_literal(word) for word in words]
    if program == _PYTHON and "-m" in arguments[:2] and shell.folder is not None:
        after_flag = arguments[arguments.index("-m") + 1 :]
        if after_flag and after_flag[0]:
            is_sure = shell.is_sure_of_path and shell.is_sure_of_files
            yield NamedFile("module", after_flag[0], shell.folder, is_sure)
    elif "-c" not in arguments[:1]:
        scripts = [word for word in words if _SCRIPT.fullmatch(word.strip("'\""))]
        # Only the first: what follows it is the script's own business, and may be an output.
        if scripts:
            yield from _file("script", _literal(scripts[0]), shell)


def _file(
    kind: Literal["program", "script"], name: str | None, shell: _ShellState
) -> Iterator[NamedFile]:
    """Yield a file that is named by its path, unless only running would tell where it is."""
    if not name or name == _PYTHON:
        return
    if shell.folder is not None or name.startswith(("/", "~")):
        yield NamedFile(kind, name, shell.folder or "", shell.is_sure_of_files)


def _literal(word: str) -> str | None:
    """Return the word as the shell would pass it on, or None if that depends on the run."""
    if word.strip("'\"") == _PYTHON:
        return _PYTHON
    if word != "[" and re.search(r"[$`*?{(\[]", word):
        return None
    try:
        return "".join(shlex.split(word))
    except ValueError:
        return None
