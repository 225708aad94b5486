"""What is valid in a config, but probably not what was meant."""

import re
from collections.abc import Iterator
from typing import Any

from snaketune.errors import BadKey, KeyPath
from snaketune.model import placeholders, templates
from snaketune.model.config import Config
from snaketune.model.stage_files import flag_of
from snaketune.params import flatten
from snaketune.search.entries import idle_skips
from snaketune.search.syntax import ARGUMENTS

_CALL = re.compile(rf"(?:\w+\.)?({'|'.join(ARGUMENTS)}) ?[(\[].*[)\]]")
_BOUNDS = ({"min", "max"}, {"low", "high"}, {"lower", "upper"})
_BESIDE_BOUNDS = {"distribution", "type", "log", "scale", "step", "q"}


def hints(config: Config) -> Iterator[BadKey]:
    space = config.search_space
    if not space.axes:
        for name, value in flatten(config.space).items():
            if isinstance(value, list):
                fix = "To search it, write {choice: [...]}."
                yield BadKey(("space", name), f"a plain list is one constant. {fix}")
    for key, value in config.space.items():
        yield from _other_syntax(value, ("space", key))
        names = (name for text in templates.texts_in(value) for name in templates.names_in(text))
        if name := next((name for name in names if name in templates.NAMES), ""):
            fix = "To have it filled in, move the key to the stage's extra_params."
            yield BadKey(("space", key), f"{{{name}}} reaches the script as it is. {fix}")
    for index, entry in enumerate(config.search.skip):
        yield from idle_skips(space, entry, ("search", "skip", index))
    yield from _truth_values(config)
    yield from _shared_by_repeats(config)
    commands = [f"{own.setup}\n{own.command or ''}" for own in config.stages.by_name.values()]
    if config.params_base and "params_file" not in placeholders.names_in("\n".join(commands)):
        yield BadKey(("params_base",), "no command has {params_file}, so it is not used. Add that.")


def _truth_values(config: Config) -> Iterator[BadKey]:
    drawn = [
        name
        for name, leaves in config.search_space.leaves.items()
        if any(isinstance(getattr(node, "value", None), bool) for _, node, _ in leaves)
    ]
    for stage, spec in config.stages.by_name.items():
        names = drawn + [k for k, v in flatten(spec.extra_params).items() if isinstance(v, bool)]
        chosen = spec.flag_style and "bool" in spec.flag_style.model_fields_set
        if names and not chosen and "flags" in placeholders.names_in(spec.command or ""):
            yield BadKey(
                ("stages", stage, "command"),
                f"{{flags}} passes a bool as '--{names[0]} false', which argparse's type=bool "
                "takes for True. Set flag_style: {bool: switch}, or python, negatable or value.",
            )


def _shared_by_repeats(config: Config) -> Iterator[BadKey]:
    """Prepared data may well be the same for every seed, but a training is not."""
    for name, uses in config.stages.shared.items() if config.search.repeats > 1 else ():
        spec = config.stages.by_name[name]
        trains = flag_of(name) or spec.gpus or "progress" in spec.sources
        if trains and "seed" not in uses:
            problem = "the repeats of a setting would share one run of it, and hide its noise"
            yield BadKey(("stages", name, "uses"), f"{problem}. Add 'seed'.")


def _other_syntax(value: Any, path: KeyPath) -> Iterator[BadKey]:
    """Other tools' ways to write a distribution, which are constants here."""
    if isinstance(value, str):
        if call := _CALL.fullmatch(value):
            fix = f"To search it, write {{{call[1]}: {ARGUMENTS[call[1]]}}}."
            yield BadKey(path, f"it is constant text. {fix}")
        elif re.fullmatch(r"-?0,\d\d+", value):
            yield BadKey(path, f"it is text. For a number, write {value.replace(',', '.')}.")
    elif isinstance(value, dict):
        keys = value.keys() - _BESIDE_BOUNDS
        constant = not any(isinstance(member, dict) for member in value.values())
        if constant and keys in _BOUNDS:
            yield BadKey(path, f"these are constants. To search it, write {_as_ours(value)}.")
        elif constant and keys in ({"values"}, {"options"}, {"grid"}):
            yield BadKey(path, "this is one constant. To search it, write {choice: [...]}.")
        for key, member in value.items():
            yield from _other_syntax(member, (*path, key))


def _as_ours(value: dict[str, Any]) -> str:
    """For W&B's, Optuna's and Ax's mappings of bounds."""
    said = " ".join(str(value.get(key, "")) for key in ("distribution", "type", "scale")).lower()
    log = "log" in said or value.get("log") is True
    step = bool(value.keys() & {"step", "q"})
    kind = "q" * step + "log" * log + "uniform"
    kind = "randint" if "int" in said and kind == "uniform" else kind
    return f"{{{kind}: {ARGUMENTS[kind]}{', type: int' * ('int' in said and log)}}}"
