"""The samplers beside Optuna's and HyperOpt's own TPE. Prints Markdown tables."""

import argparse
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean, median

from bbob import bbob, failing
from rules import ASHA, GATE
from sklearn_tasks import TASKS
from speed import draw_seconds
from sweeps import Task, sweep
from threadpoolctl import threadpool_limits

OURS = ["tpe", "optuna-tpe", "cmaes", "gp", "auto"]
PEER = "optuna-default"
REFERENCE = [1, 3, 6, 8, 10, 15, 17, 21]
OTHERS = [function for function in range(1, 25) if function not in REFERENCE]
# The last function of each of BBOB's five groups, but for f5: its optimum is a corner.
FEW = [4, 9, 14, 19, 24]


@dataclass(frozen=True)
class Suite:
    tasks: Sequence[Task]
    trials: int
    parallel: int
    seeds: int = 3
    algorithms: Sequence[str] = ("auto",)


SUITES = {
    # On these, `auto` is `gp`.
    "reference": Suite(
        [bbob(function, 1, 5) for function in REFERENCE],
        trials=100,
        parallel=10,
        seeds=5,
        algorithms=["random", "hyperopt-default", "tpe", "optuna-tpe", "cmaes", "auto"],
    ),
    "sklearn": Suite(TASKS, trials=50, parallel=4, seeds=7),
    "other-functions": Suite([bbob(function, 2, 5) for function in OTHERS], 100, 10),
    "small": Suite([bbob(function, 3, 2) for function in FEW], 30, 2, seeds=5),
    "wide": Suite([bbob(function, 4, 15) for function in FEW], 100, 10),
    "crowded": Suite([bbob(function, 5, 5) for function in FEW], 150, 50),
    "long": Suite([bbob(function, 6, 3) for function in FEW], 300, 8),
    "mixed": Suite([bbob(function, 7, 6, mixed=True) for function in FEW], 100, 10),
    "failing": Suite([failing(bbob(function, 8, 5)) for function in FEW], 100, 10),
    "gated": Suite([replace(bbob(f, 10, 5), rule=GATE) for f in FEW], 100, 10, seeds=7),
    "pruned": Suite([replace(bbob(f, 11, 5), rule=ASHA) for f in FEW], 100, 10, seeds=7),
}


class Results:
    """Each sweep's best loss. With a file, an interrupted benchmark goes on where it was."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        lines = path.read_text().splitlines() if path and path.exists() else []
        self._best: dict[str, float] = dict(map(json.loads, lines))

    def best(self, name: str, task: Task, algorithm: str, seed: int) -> float:
        key, suite = f"{name}/{task.name}/{algorithm}/{seed}", SUITES[name]
        if key not in self._best:
            results = sweep(task, algorithm, suite.trials, suite.parallel, seed)
            self._best[key] = min((losses[0] for losses in results if losses), default=math.inf)
            if self._path:
                with self._path.open("a") as file:
                    print(json.dumps([key, self._best[key]]), file=file)
        return self._best[key]


def show(*cells: object) -> None:
    texts = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def head(title: str, *cells: object) -> None:
    print(f"\n{title}\n")
    show(*cells)
    show(*["---"] * len(cells))


def quality(name: str, results: Results, algorithms: Sequence[str], seeds: int) -> None:
    suite = SUITES[name]
    columns: dict[str, list[float]] = {algorithm: [] for algorithm in [PEER, *algorithms]}
    sizes = f"{suite.trials} trials, {suite.parallel} in flight"
    head(f"{name}: {sizes}; the best loss, median of {seeds} seeds", "task", *columns)
    for task in suite.tasks:
        for algorithm, column in columns.items():
            column.append(median(results.best(name, task, algorithm, s) for s in range(seeds)))
        show(task.name, *(column[-1] for column in columns.values()))
    for base in (base for base in ("random", PEER) if base in columns):
        ratios = [
            [ours / theirs for ours, theirs in zip(column, columns[base], strict=True)]
            for column in columns.values()
        ]
        show(f"geometric mean of ratios to {base}", *map(geometric_mean, ratios))
        show(f"median of ratios to {base}", *map(median, ratios))
        show(f"better than {base} on", *(sum(ratio < 1 for ratio in each) for each in ratios))


def speed(algorithms: Sequence[str]) -> None:
    head("speed: the slowest draw, in CPU ms", "trials", "axes", "objectives", *algorithms)
    for trials, axes, objectives in [(1000, 6, 1), (1000, 30, 1), (1000, 6, 3), (10000, 6, 1)]:
        times = (draw_seconds(algorithm, axes, objectives, trials) for algorithm in algorithms)
        show(trials, axes, objectives, *(round(1000 * max(seconds)) for seconds in times))


def main() -> None:
    names = [*SUITES, "speed"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=names, default=names)
    known = ["random", "hyperopt-default", *OURS]
    parser.add_argument("--algorithms", nargs="+", choices=known, help="default: each suite's own")
    parser.add_argument("--seeds", type=int, help="how many; default: each suite's own")
    parser.add_argument("--keep", type=Path, help="a file to keep results in and reuse them from")
    args = parser.parse_args()
    results = Results(args.keep)
    with threadpool_limits(1):
        for name in args.suites:
            if suite := SUITES.get(name):
                algorithms = args.algorithms or suite.algorithms
                quality(name, results, algorithms, args.seeds or suite.seeds)
            else:
                speed([name for name in OURS if name in (args.algorithms or OURS)])


if __name__ == "__main__":
    main()
