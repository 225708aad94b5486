"""The config that `init --command` writes, from what reading the script can tell of it."""

import ast
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from snaketune.cli.named_files import named_files
from snaketune.decoding import decode, printable
from snaketune.model import placeholders

_MAX_OPTIONS = 40
_MAX_SCRIPT_BYTES = 1_000_000
_LOSS = r"'(?i)loss\W+?(?P<loss>-?\d[-+.\deE]*)'"
_TEMPLATE = """\
name: {name}
objective: {{metric: loss, mode: min}}
{folders}
search:
  algorithm: auto
  trials: 20 # a total: raise it to extend a finished sweep
  parallel: 2 # trials in flight
  # prune: auto # needs `progress` below

space: # a plain value is a constant
{space}

stages:
  train:
    command: {command}
{stage}
    # progress: {{regex: 'epoch (?P<step>\\d+).*loss (?P<loss>[-+.\\deE]+)'}}
    # extra_params: {{out_dir: "{{trial_dir}}/out"}} # so that trials keep their files apart
    # gpus: 1
    # mem: 8GB
    # timeout: 12h
"""


class _Option(NamedTuple):
    """A command-line option that the user's script declares."""

    name: str
    default: Any
    is_switch: bool
    is_list: bool


def config_text(folder: Path, command: str, folders: dict[str, str]) -> str:
    """Return a config for a command. `folders` holds `tune_dir` and `results_dir`, if needed."""
    script = _script_of(folder, command)
    options = list(_options(script))
    style = []
    if any(option.is_switch for option in options):
        style.append("bool: switch")
    if any(option.is_list for option in options):
        style.append("list: spread")
    stage = []
    if style and "{flags}" in command:
        stage.append(f"flag_style: {{{', '.join(style)}}}")
    if re.search(r"results\.(json|pkl)", f"{command} {script}"):
        stage.append(f"# results: {{regex: {_LOSS}}}")
    else:
        stage.append("# The last loss that it prints. There are also csv, json and tensorboard.")
        stage.append(f"results: {{regex: {_LOSS}}}")
    return _TEMPLATE.format(
        name=_quoted(folder.resolve().name or "sweep"),
        folders="".join(f"{key}: {value}\n" for key, value in folders.items()),
        space="\n".join(f"  {line}" for line in _space(command, options)),
        command=_quoted(command),
        stage="\n".join(f"    {line}" for line in stage),
    )


def _space(command: str, options: list[_Option]) -> Iterator[str]:
    """Yield the lines of `space`: what to search, and the script's other options as comments."""
    defaults = {option.name: option.default for option in options}
    named = [
        name.removeprefix("params.")
        for name in placeholders.names_in(command)
        if name.startswith("params.")
    ]
    rates = [name for name in defaults if re.fullmatch(r"lr|learning.?rate", name)]
    floats = [name for name, value in defaults.items() if isinstance(value, float)]
    # The parameters that the command names are searched, or else the one likeliest option.
    likeliest = [*rates, *floats, *defaults, "lr"][0]
    searched = dict.fromkeys(named or [likeliest])
    for name in searched:
        yield f"{_key(name)}: {_distribution_around(defaults.get(name), is_rate=name in rates)}"
    others = [name for name in defaults if name not in searched]
    for name in others[:_MAX_OPTIONS]:
        yield printable(f"# {_key(name)}: {_quoted(defaults[name])}")


def _distribution_around(default: Any, is_rate: bool) -> str:
    """Return, as YAML, a distribution to start from for an option with this default."""
    if default is None:
        return "{loguniform: [1e-5, 1e-2]} # a guess"
    is_continuous = isinstance(default, float) or (is_rate and isinstance(default, int))
    if is_continuous and default > 0:
        return f"{{loguniform: [{default / 10:g}, {default * 10:g}]}}"
    return f"{{choice: [{_quoted(default)}]}} # add the values to try"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_][\w.-]*", name) else _quoted(name)


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _script_of(folder: Path, command: str) -> str:
    """Return the text of the first script that the command names, or "" if none is found."""
    for named in named_files(command.replace("{project_dir}/", "")):
        path = folder / named.folder / named.name
        if path.is_file() and path.stat().st_size < _MAX_SCRIPT_BYTES:
            return decode(path.read_bytes())
    return ""


def _options(script: str) -> Iterator[_Option]:
    """Yield the options that a script declares with argparse or click, without running it."""
    try:
        calls = [node for node in ast.walk(ast.parse(script)) if isinstance(node, ast.Call)]
    except (SyntaxError, ValueError, RecursionError):
        return
    for call in sorted(calls, key=lambda call: call.lineno):
        names = [str(name) for name in map(_constant, call.args) if str(name).startswith("--")]
        if names and getattr(call.func, "attr", "") in ("add_argument", "option"):
            given = {keyword.arg: _constant(keyword.value) for keyword in call.keywords}
            is_switch = given.get("action") in ("store_true", "store_false") or "is_flag" in given
            default = False if is_switch else given.get("default")
            name = names[0].removeprefix("--").partition("/")[0]  # click writes --on/--off
            yield _Option(name, default, is_switch, given.get("nargs") not in (None, "?"))


def _constant(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return None
