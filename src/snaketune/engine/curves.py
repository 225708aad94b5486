"""The learning curves that pruning and the sampler judge by. Each file is read once."""

from snaketune.model.config import Config
from snaketune.model.searching import pruned_by
from snaketune.policy.outcomes import Outcome
from snaketune.search.curves import LossCurve, best_so_far
from snaketune.store.progress import ProgressReader, reader_of
from snaketune.store.tree import Tree


class Curves:
    def __init__(self, config: Config, tree: Tree) -> None:
        self._tree, self._training = tree, config.stages.training
        self._spec = config.stages.by_name[self._training]
        self._place = list(config.stages.by_name).index(self._training)
        self.metric, self.sign = pruned_by(config)
        self._growing: dict[int, ProgressReader] = {}
        self._curves: dict[int, LossCurve] = {}

    def of(self, outcome: Outcome) -> LossCurve:
        """As it was last read. That of a training which has ended since is read to its end."""
        is_over = not outcome.is_open or outcome.passed > self._place
        if outcome.number not in self._curves or (is_over and outcome.number in self._growing):
            self.read(outcome, is_over)
        return self._curves[outcome.number]

    def read(self, outcome: Outcome, is_over: bool = False) -> LossCurve:
        folder = self._tree.folder(outcome.draw.hash)
        reader = self._growing.pop(outcome.number, None) or reader_of(
            folder, self._spec, outcome.draw
        )
        if not is_over:
            self._growing[outcome.number] = reader
        points = ((step, values.get(self.metric)) for step, values in reader.update(is_over))
        curve = best_so_far((step, self.sign * v) for step, v in points if v is not None)
        self._curves[outcome.number] = curve
        return curve
