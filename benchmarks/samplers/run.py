"""Mean regret, with its standard error, of each method on a suite of recorded tasks."""

import argparse
import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import tasks
from ours import Snaketune
from peers import PEERS
from sweeps import sweep
from tasks import Task
from threadpoolctl import threadpool_limits

LCBENCH_KINDS = {
    "lcbench-even": lambda task: task,
    "misleading": tasks.misleading,
    "late-bloomers": tasks.late_bloomers,
    "noisy": tasks.noisy,
}
SUITES = ["lcbench", *LCBENCH_KINDS, "hpobench", "power-flow", "learn-from", "pipelines", "speed"]


class Results:
    """With a file, a later run adds seeds to what an earlier one measured."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        lines = path.read_text().splitlines() if path and path.exists() else []
        self._known = dict(map(json.loads, lines))

    def get(self, key: str, measure: Callable[[], object]) -> object:
        if key not in self._known:
            self._known[key] = measure()
            if self._path:
                with self._path.open("a") as file:
                    print(json.dumps([key, self._known[key]]), file=file)
        return self._known[key]


def regret(task: Task, method: str, seed: int) -> float:
    """A method is a peer, or `ALGORITHM[+PRUNE[@GRACE_STEPS]]`. A sweep without results has 1."""
    if method in PEERS:
        searcher = PEERS[method](task, seed)
    else:
        algorithm, _, rule = method.partition("+")
        rule, _, grace = rule.partition("@")
        prune = {"algorithm": rule, "grace_steps": int(grace or 1)} if rule else None
        searcher = Snaketune(task, seed, algorithm=algorithm, prune=prune)
    return min((task.regret(loss) for _, loss in sweep(task, searcher)), default=1.0)


def summary(table: Sequence[Sequence[float]]) -> str:
    """Of a row for each task and a column for each seed. The tasks are taken as given."""
    values = np.array(table)
    error = np.sqrt(values.var(axis=1, ddof=1).sum() / values.shape[1]) / len(values)
    return f"{values.mean():.3f} ± {error:.3f}"


def tasks_of(suite: str, folder: Path | None) -> list[Task]:
    if suite == "hpobench":
        return tasks.hpobench()
    if suite == "power-flow":
        return tasks.power_flow()
    if folder is None:
        raise SystemExit(f"{suite} needs --lcbench FOLDER: see docs/samplers.md.")
    if suite in LCBENCH_KINDS:
        return [LCBENCH_KINDS[suite](task) for task in tasks.lcbench(folder)]
    return tasks.lcbench(folder, timed=suite == "lcbench")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("methods", nargs="*", default=["auto"], help="like auto+asha@3, or optuna")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--lcbench", type=Path, help="the folder of YAHPO Gym's LCBench model")
    parser.add_argument("--keep", type=Path, help="a file to keep results in and reuse them from")
    args = parser.parse_args()
    results = Results(args.keep)
    suite = tasks_of(args.suite, args.lcbench)
    for method in args.methods:
        table = [
            [
                results.get(
                    f"{args.suite}/{task.name}/{method}/{seed}",
                    partial(regret, task, method, 1000 * place + seed),
                )
                for seed in range(args.seeds)
            ]
            for place, task in enumerate(suite)
        ]
        print(f"{args.suite}, {method}: {summary(table)}", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
