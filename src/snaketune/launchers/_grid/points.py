"""A grid launcher's hyperparameters, and the named runs that they make."""

from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

from snaketune.errors import SnaketuneError, alternatives
from snaketune.model.params_files import plain
from snaketune.params import identity
from snaketune.search.entries import SkipRules
from snaketune.search.grid import grid_points
from snaketune.search.space import Choice, Constant, Group, Space


class Grid:
    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._tunable: set[str] = set()
        self._skips: list[tuple[str, list[str]]] = []

    def add(self, name: str, value: Any) -> None:
        self._values[name] = value
        self._tunable.discard(name)

    def tune(self, name: str) -> None:
        self._require(name, "set_tunable")
        if not _options(self._values[name]):
            raise SnaketuneError(f"'{name}' is tunable and has no values. List at least one.")
        self._tunable.add(name)

    def skip(self, name: str, value: Any) -> None:
        # A list offers alternatives, and may also be one value of a parameter that is a list.
        self._skips.append((name, [_key(item) for item in (value, *_options(value))]))

    def skips(self, config: Mapping[str, Any]) -> bool:
        """Return whether `skip` has ruled out a run with this config."""
        for name, _ in self._skips:
            self._require(name, "skip_for")
        rules = SkipRules([{name: keys} for name, keys in self._skips])
        return rules.matches({name: _key(value) for name, value in config.items()})

    def configs(self) -> dict[str, dict[str, Any]]:
        """Return the config of each combination of the tunable values, by the run's name."""
        axes = {name: _options(v) for name, v in self._values.items() if name in self._tunable}
        # The space holds positions, since the values may be any objects.
        choices = [Choice([Constant(i) for i in range(len(axis))]) for axis in axes.values()]
        space = Space(Group({str(number): choice for number, choice in enumerate(choices)}))
        configs: dict[str, dict[str, Any]] = {}
        for point in grid_points(space):
            chosen = {name: axes[name][i] for name, i in zip(axes, point.values(), strict=True)}
            wanted = "-".join(f"{name}-{value}" for name, value in chosen.items())
            run = next(name for name in variants(wanted) if name not in configs)
            configs[run] = {**self._values, **chosen}
        return configs

    def _require(self, name: str, caller: str) -> None:
        if name not in self._values:
            hint = alternatives(str(name), map(str, self._values))
            raise SnaketuneError(f"{caller}: there is no hyperparameter '{name}'. {hint}")


def variants(name: str) -> Iterator[str]:
    """Yield `name`, then names for later runs that are spelt the same, as 1 and "1" are."""
    yield name
    for number in count(2):
        yield f"{name}+{number}"


def _options(value: Any) -> list[Any]:
    """Return the values that a tunable `value` lists, each once."""
    if hasattr(value, "tolist") or isinstance(value, set | frozenset):
        value = plain(value)
    if not isinstance(value, list | tuple | range):
        return [value]
    return list({(type(item), repr(item), _key(item)): item for item in value}.values())


def _key(value: Any) -> str:
    """Return a text by which to compare a value, which may be any object."""
    try:
        return identity(plain(value))
    except TypeError:
        return repr(value)
