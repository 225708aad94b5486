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

_MOST_OPTIONS = 40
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
    name: str
    default: Any
    is_switch: bool
    is_list: bool


def config_text(folder: Path, command: str, folders: dict[str, str]) -> str:
    script = _script_of(folder, command)
    options = list(_options(script))
    style = ["bool: switch"] * any(option.is_switch for option in options)
    style += ["list: spread"] * any(option.is_list for option in options)
    stage = [f"flag_style: {{{', '.join(style)}}}"] * bool(style and "{flags}" in command)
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
    defaults = {option.name: option.default for option in options}
    named = [name[7:] for name in placeholders.names_in(command) if name.startswith("params.")]
    rates = [name for name in defaults if re.fullmatch(r"lr|learning.?rate", name)]
    numbers = [name for name, value in defaults.items() if isinstance(value, float)]
    searched = dict.fromkeys(named or [*rates, *numbers, *defaults, "lr"][:1])
    for name in searched:
        value = defaults.get(name)
        if (isinstance(value, float) or (name in rates and isinstance(value, int))) and value > 0:
            entry = f"{{loguniform: [{value / 10:g}, {value * 10:g}]}}"
        elif value is not None:
            entry = f"{{choice: [{_quoted(value)}]}} # add the values to try"
        else:
            entry = "{loguniform: [1e-5, 1e-2]} # a guess"
        yield f"{_key(name)}: {entry}"
    for name in [name for name in defaults if name not in searched][:_MOST_OPTIONS]:
        yield printable(f"# {_key(name)}: {_quoted(defaults[name])}")


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_][\w.-]*", name) else _quoted(name)


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _script_of(folder: Path, command: str) -> str:
    for named in named_files(command.replace("{project_dir}/", "")):
        if (path := folder / named.folder / named.name).is_file() and path.stat().st_size < 1e6:
            return decode(path.read_bytes())
    return ""


def _options(script: str) -> Iterator[_Option]:
    """Those of argparse and click. The script is read, and not run."""
    try:
        calls = [node for node in ast.walk(ast.parse(script)) if isinstance(node, ast.Call)]
    except (SyntaxError, ValueError, RecursionError):
        return
    for call in sorted(calls, key=lambda call: call.lineno):
        names = [str(name) for name in map(_constant, call.args) if str(name).startswith("--")]
        if names and getattr(call.func, "attr", "") in ("add_argument", "option"):
            given = {own.arg: _constant(own.value) for own in call.keywords}
            is_switch = given.get("action") in ("store_true", "store_false") or "is_flag" in given
            default = False if is_switch else given.get("default")
            name = names[0][2:].partition("/")[0]
            yield _Option(name, default, is_switch, given.get("nargs") not in (None, "?"))


def _constant(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return None
