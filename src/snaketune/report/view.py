"""A sweep as it stands at one moment, read without any lock."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from snaketune.config import load
from snaketune.errors import SnaketuneError
from snaketune.model.config import Config
from snaketune.policy.outcomes import Outcome, outcome_of
from snaketune.policy.ranking import Ranking
from snaketune.store.folder import TrialFolder
from snaketune.store.tree import Tree
from snaketune.store.trial import StoredTrial


@dataclass(frozen=True)
class View:
    config: Config
    raw_config: dict[str, Any]
    tree: Tree
    outcomes: Sequence[Outcome]
    """By trial number."""
    ranking: Ranking
    lost: Mapping[int, str] = field(default_factory=dict)
    """Trials whose draw is damaged, and the file to name."""

    @classmethod
    def read(cls, config: Config, raw_config: dict[str, Any], tree: Tree) -> "View":
        stages, scan = list(config.stages.by_name), tree.scan()
        trials = (tree.trial(draw, stages) for draw in scan.draws.values())
        now = time.time()
        outcomes = [outcome_of(trial.state, config, trial.activity(now)) for trial in trials]
        return cls(config, raw_config, tree, outcomes, Ranking(config, outcomes), scan.lost)

    def folder(self, outcome: Outcome) -> TrialFolder:
        return self.tree.folder(outcome.draw.hash)

    def trial(self, outcome: Outcome) -> StoredTrial:
        return self.tree.trial(outcome.draw, list(self.config.stages.by_name))

    def find(self, name: str) -> Outcome:
        """By number, or else by a prefix of the hash."""
        found = [outcome for outcome in self.outcomes if str(outcome.number) == name]
        # A short number is not taken for a hash that happens to start with it.
        if not found and name and not (name.isdigit() and len(name) < 6):
            found = [o for o in self.outcomes if o.draw.hash.startswith(name.lower())]
        if not found:
            raise SnaketuneError(f"There is no trial {name!r}. 'snaketune status' lists them.")
        if len(found) > 1:
            raise SnaketuneError(f"{len(found)} trials start with {name!r}. Give more of the hash.")
        return found[0]


def find_sweep(
    path: Path, config_files: Sequence[Path] = ()
) -> tuple[Config, dict[str, Any], Tree]:
    """The sweep of a project's folder, a tune folder or a config file.

    Its config is the one that the last driver ran, which has that run's `--config` in it.
    """
    if path.is_file():
        config_files = [path]
        path = path.parent.parent if path.parent.name == "config" else Path()
    if not config_files and (path / load.DEFAULT_FILE).exists():
        config_files = [path / load.DEFAULT_FILE]
    for tree in [] if config_files else [Tree(path), Tree(path / "tune")]:
        if saved := tree.saved_config():
            return load.validate(saved, {}), saved, tree
    if not config_files:
        raise SnaketuneError(
            f"{path.absolute()} is not a snaketune project: it has no {load.DEFAULT_FILE}. "
            "Go to one, or make one with 'snaketune init DIR'."
        )
    try:
        raw, places = load.read(config_files)
    except SnaketuneError:
        # A config that is being edited must not keep anyone from seeing or stopping the sweep.
        raw, places = {}, {}
        if not Tree(path / "tune").saved_config():
            raise
    tree = Tree(path / Path(str(raw.get("tune_dir") or "tune")).expanduser())
    if saved := tree.saved_config():
        return load.validate(saved, {}), saved, tree
    return load.validate(raw, places), raw, tree


def open_view(path: Path, config_files: Sequence[Path] = ()) -> View:
    return View.read(*find_sweep(path, config_files))
