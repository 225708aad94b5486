"""Recorded and made-up trainings, each of which takes microseconds to look up."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from random import Random
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from snaketune.params import Params, identity
from snaketune.search.syntax import parse_space

LCBENCH = "3945 34539 126025 146212 167104 167168 167185 168329 168868 189862 189873 189905"
EPOCHS = 52


class Training(NamedTuple):
    loss: float
    curve: Sequence[float]
    """A value for each step."""
    time: float = 1.0
    """As a multiple of the median training's. Its steps share it equally."""


@dataclass(frozen=True)
class Task:
    name: str
    space: Mapping[str, Any]
    train: Callable[[Params], Training]
    losses: Callable[[list[Params]], Sequence[float]] | None = None
    """Returns the losses of many settings at once, where that is quicker."""
    budget: int = 20
    """In full trainings."""
    samples: int = 50_000
    shortest: float = 1.0
    """The least `time` of a training."""

    @cached_property
    def scale(self) -> tuple[float, float]:
        """The best and the median loss of random settings."""
        space = parse_space(self.space)
        rng = Random(0)
        settings = [space.decode({}, rng) for _ in range(self.samples)]
        found = self.losses(settings) if self.losses else [self.train(p).loss for p in settings]
        return float(min(found)), float(median(found))

    def regret(self, loss: float) -> float:
        best, middle = self.scale
        return (loss - best) / (middle - best)


def lcbench(folder: Path, timed: bool = False) -> list[Task]:
    """Return the LCBench tasks. Unless `timed`, every epoch takes the same time."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = onnxruntime.InferenceSession(str(folder / "model.onnx"), options)
    codes = json.loads((folder / "encoding.json").read_text())["OpenML_task_id"]
    space = {
        "batch_size": {"loguniform": [16, 512], "type": "int"},
        "learning_rate": {"loguniform": [1e-4, 0.1]},
        "momentum": {"uniform": [0.1, 0.99]},
        "weight_decay": {"uniform": [1e-5, 0.1]},
        "num_layers": {"randint": [1, 5]},
        "max_units": {"loguniform": [64, 1024], "type": "int"},
        "max_dropout": {"uniform": [0, 1]},
    }

    def task(name: str) -> Task:
        def run(settings: list[Params], epochs: Sequence[int] = (EPOCHS,)) -> Any:
            rows = [[epoch, *map(params.get, space)] for params in settings for epoch in epochs]
            code = np.full((len(rows), 1), codes[name], np.int32)
            (found,) = model.run(None, {"x_cat": code, "x_cont": np.array(rows, np.float32)})
            return found[:, 0].tolist(), (100 - found[:, 1]).tolist()

        parsed = parse_space(space)
        rng = Random(0)
        usual = median(run([parsed.decode({}, rng) for _ in range(2000)])[0])

        def train(params: Params) -> Training:
            times, curve = run([params], range(1, EPOCHS + 1))
            return Training(curve[-1], curve, times[-1] / usual if timed else 1.0)

        return Task(
            name, space, train, lambda settings: run(settings)[1], shortest=0.0 if timed else 1.0
        )

    return [task(name) for name in LCBENCH.split()]


def misleading(task: Task) -> Task:
    """The better a training ends, the worse it starts. The curves cross half-way."""

    def train(params: Params) -> Training:
        loss, _, time = task.train(params)
        best, middle = task.scale
        curve = []
        for step in range(1, EPOCHS + 1):
            early = 1 - step / EPOCHS
            curve.append(loss + 2 * early * (middle - loss) + 3 * early**2 * (middle - best))
        return Training(loss, curve, time)

    return replace(task, train=train)


def unrelated_start(task: Task) -> Task:
    """A training starts as some other setting's would, and turns into its own by the end."""
    space = parse_space(task.space)

    def train(params: Params) -> Training:
        real = task.train(params)
        other = task.train(space.decode({}, Random(identity(params))))
        shares = (np.arange(1, EPOCHS + 1) / EPOCHS) ** 2
        return real._replace(curve=(shares * real.curve + (1 - shares) * other.curve).tolist())

    return replace(task, train=train)


def late_bloomers(task: Task) -> Task:
    """Early steps tell the poor from the fair truly, but the best fifth or so start slowest."""

    def train(params: Params) -> Training:
        loss, curve, time = task.train(params)
        best, middle = task.scale
        lag = 3 * max((best + middle) / 2 - loss, 0)
        return Training(loss, [v + lag * (1 - s / EPOCHS) for s, v in enumerate(curve, 1)], time)

    return replace(task, train=train)


def hpobench() -> list[Task]:
    """Neural networks on eight data sets: a table of results without curves."""
    from hpo_benchmarks import HPOBench

    values = HPOBench.search_space
    space = {name: {"randint": [0, len(options) - 1]} for name, options in values.items()}

    def task(name: str) -> Task:
        table = cache(lambda: HPOBench(name)._dataset)

        def train(params: Params) -> Training:
            loss = 1 - float(np.mean(table()["".join(str(params[k]) for k in space)]["val_acc"]))
            return Training(loss, [loss])

        return Task(name, space, train, budget=48, samples=20_000)

    return [task(name) for name in HPOBench.available_dataset_names]


def power_flow() -> list[Task]:
    """The recorded trials in a random order, judged by each of the two curves that they report."""
    recording = dict(np.load(Path(__file__).with_name("power_flow.npz")))
    losses = recording["score"].mean(axis=1).tolist()
    space = {"trial": {"choice": list(range(len(losses)))}}

    def task(metric: str) -> Task:
        def train(params: Params) -> Training:
            return Training(losses[params["trial"]], recording[metric][params["trial"]].tolist())

        return Task(metric, space, train, samples=5000)

    return [task("val_loss"), task("est_weighted")]


def noisy(task: Task) -> Task:
    """Each step but the last is off by about a tenth of the way from the best to the median."""

    def train(params: Params) -> Training:
        loss, curve, time = task.train(params)
        rng = Random(identity(params))
        size = (task.scale[1] - task.scale[0]) / 10
        return Training(loss, [*(value + rng.gauss(0, size) for value in curve[:-1]), loss], time)

    return replace(task, train=train)
