"""The learning curves that pruning and the sampler judge by. Each file is read once."""

from collections import OrderedDict
from contextlib import suppress

from snaketune.model.config import Config
from snaketune.model.search import Prune
from snaketune.model.searching import pruning_direction
from snaketune.policy.outcomes import Outcome
from snaketune.search.curves import LossCurve
from snaketune.store.curves import ProgressReader, reader_of
from snaketune.store.tree import Tree
from snaketune.tuning.pruning import Key, Progress, key_of, progress_of, trainings_of

# More than the sampler's history holds, or every draw would read some again.
_MOST_KEPT = 6000


class Curves:
    """The thread that draws uses it too. A reader belongs to whoever has popped it."""

    def __init__(self, config: Config, tree: Tree) -> None:
        self._config, self._tree = config, tree
        self._places = {stage: place for place, stage in enumerate(config.stages.by_name)}
        self._rule, self._direction = config.search.prune or Prune(), pruning_direction(config)
        self._growing: dict[tuple[str, Key], ProgressReader] = {}
        self._whole: OrderedDict[tuple[str, Key], Progress] = OrderedDict()
        self.complaint = ""
        """Why the first trial whose last training ended without a curve has none."""
        self.running: dict[tuple[str, Key], LossCurve] = {}
        """The forecasts of the trainings under way, where pruning has found that they tell."""

    def has_passed(self, outcome: Outcome, stage: str) -> bool:
        return outcome.passed > self._places[stage]

    def has_ended(self, outcome: Outcome, stage: str) -> bool:
        return self.has_passed(outcome, stage) or (outcome.stage == stage and not outcome.is_open)

    def forecasts(self, outcome: Outcome, stage: str) -> LossCurve:
        if stage not in trainings_of(outcome, self._config):
            return ()
        if not self.has_ended(outcome, stage):
            return self.running.get((stage, key_of(outcome, stage)), ())
        with suppress(OSError):  # the next draw reads it again
            return self.read(outcome, stage, at_once=True).forecasts
        return ()

    def is_behind(self, outcome: Outcome, stage: str) -> bool:
        """Whether the last `read` left some of a long file for the next."""
        reader = self._growing.get((stage, key_of(outcome, stage)))
        return bool(reader and reader.behind)

    def read(self, outcome: Outcome, stage: str, at_once: bool = False) -> Progress:
        key, is_over = (stage, key_of(outcome, stage)), self.has_ended(outcome, stage)
        if is_over and (known := self._whole.get(key)) is not None:
            return known
        self._whole.pop(key, None)
        folder, spec = self._tree.folder_of(outcome, stage), self._config.stages.by_name[stage]
        reader = self._growing.pop(key, None) or reader_of(folder, spec, outcome.draw)
        curve = reader.update()
        if is_over := is_over and (at_once or not reader.behind):
            curve = reader.update(final=True)
        metric, sign, _ = self._direction
        points = [(step, sign * values[metric]) for step, values in curve if metric in values]
        progress = progress_of(self._rule, points)
        if not is_over:
            self._growing[key] = reader
            return progress
        self._whole[key] = progress
        if len(self._whole) > _MOST_KEPT:
            self._whole.popitem(last=False)
        self.running.pop(key, None)
        is_last = stage == trainings_of(outcome, self._config)[-1]
        if not points and is_last and self.has_passed(outcome, stage) and not self.complaint:
            self.complaint = reader.complaint([metric]) or f"{folder.path} has no progress"
        return progress
