"""The same sweeps in Ray Tune: `ray_tune.py uneven|empty TRIALS`. run.py cuts off its network."""

import subprocess
import sys
from pathlib import Path

import ray
from ray import tune
from uneven import durations


def shell(command: str) -> None:
    subprocess.run(["bash", "-c", command], check=True)


def uneven(config: dict[str, float]) -> dict[str, float]:
    shell(f"sleep {config['seconds']}")
    # As plain processes: Ray tasks would each wait for a worker to start.
    for flow in [subprocess.Popen(["bash", "-c", "sleep 1"]) for _ in range(4)]:
        flow.wait()
    shell("true")
    return {"loss": config["seconds"]}


def empty(config: dict[str, float]) -> dict[str, float]:
    for _ in ("train", "flows", "metric"):
        shell("true")
    return {"loss": config["seconds"]}


def main(workload: str, trials: int) -> None:
    ray.init(num_cpus=8, include_dashboard=False, _node_ip_address="127.0.0.1")  # 8 at a time
    results = tune.Tuner(
        {"uneven": uneven, "empty": empty}[workload],
        param_space={"seconds": tune.grid_search(durations(trials))},
        tune_config=tune.TuneConfig(reuse_actors=True),
        run_config=tune.RunConfig(storage_path=str(Path.cwd()), verbose=0),
    ).fit()
    sys.exit(results.num_errors)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
