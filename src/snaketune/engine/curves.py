"""The learning curves that pruning and the sampler judge by. Each file is read once."""

from contextlib import suppress

from snaketune.model.config import Config
from snaketune.model.search import Prune
from snaketune.model.searching import pruning_direction
from snaketune.policy.outcomes import Outcome
from snaketune.policy.pruning import Progress, progress_of
from snaketune.search.curves import LossCurve
from snaketune.store.progress import ProgressReader, reader_of
from snaketune.store.tree import Tree


class Curves:
    """The thread that draws uses it too. A reader belongs to whoever has popped it."""

    def __init__(self, config: Config, tree: Tree) -> None:
        self._tree, self.stage = tree, config.stages.training
        self._spec = config.stages.by_name[self.stage]
        self._place = list(config.stages.by_name).index(self.stage)
        self._rule, self._direction = config.search.prune or Prune(), pruning_direction(config)
        self._growing: dict[int, ProgressReader] = {}
        self._whole: dict[int, Progress] = {}
        self.running: dict[int, LossCurve] = {}
        """The forecasts of the trials in flight, where pruning has found that they tell."""

    def has_passed(self, outcome: Outcome) -> bool:
        return outcome.passed > self._place

    def forecasts(self, outcome: Outcome) -> LossCurve:
        if outcome.is_open:
            return self.running.get(outcome.number, ())
        if outcome.status == "pruned" and outcome.stage != self.stage:
            return ()  # it was not stopped for its curve
        with suppress(OSError):  # the next draw reads it again
            return self.read(outcome).forecasts
        return ()

    def read(self, outcome: Outcome) -> Progress:
        key, is_over = outcome.number, not outcome.is_open or self.has_passed(outcome)
        if is_over and (known := self._whole.get(key)):
            return known
        self._whole.pop(key, None)
        folder = self._tree.folder(outcome.draw.hash)
        reader = self._growing.pop(key, None) or reader_of(folder, self._spec, outcome.draw)
        metric, sign, _ = self._direction
        points = [(at, sign * own[metric]) for at, own in reader.update(is_over) if metric in own]
        progress = progress_of(self._rule, points)
        if is_over:
            self._whole[key] = progress
        else:
            self._growing[key] = reader
        return progress
