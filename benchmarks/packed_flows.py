"""Time, memory and files of one trial with many trivial function flows in one packed file."""

import argparse
import os

from projects import RESULT, project, sweep


def run(flows: int, shards: int) -> float:
    stages = {
        "train": f"mkdir {{trial_dir}}/flows; seq {flows} > {{trial_dir}}/flows/inputs.jsonl",
        "flows": {"function": "operator:neg", "inputs": "flows/inputs.jsonl", "shards": shards},
        "metric": f"[[ $(cat {{trial_dir}}/flows/results/* | wc -l) == {flows} ]] && {RESULT}",
    }
    with project(stages) as folder:
        cost = sweep(folder)
        files = len(list(folder.glob("tune/trials/*/**/*")))
    print(
        f"{flows:,} flows in {shards} shard(s): {cost.seconds:.1f} s, {cost.megabytes:.0f} MB, "
        f"{files} files and folders; load average {os.getloadavg()[0]:.1f}",
        flush=True,
    )
    return cost.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=2)
    shards = parser.parse_args().shards
    run(5000, shards)
    small = run(100_000, shards)
    large = run(1_000_000, shards)
    print(f"Ten times the flows take {large / small:.1f} times as long.")


if __name__ == "__main__":
    main()
