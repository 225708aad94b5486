"""SlurmExecutor.map beside submitit's map_array, on 1,000 small items in the same chunks.

Run it on the test bed: tests/clusters/testbed run .venv/bin/python benchmarks/futures_map.py
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time

import submitit

from snaketune.launchers import SlurmExecutor

ITEMS = list(range(1000))
JOB_NAME = f"futures-map-{os.getpid()}"


def square(item: int) -> int:
    return item * item


def square_each(chunk: list[int]) -> list[int]:
    return [square(item) for item in chunk]


def with_snaketune(chunksize: int) -> list[int]:
    with SlurmExecutor(slurm_cfg={"time": 5, "job-name": JOB_NAME}) as executor:
        return list(executor.map(square, ITEMS, chunksize=chunksize))


def with_submitit(chunksize: int) -> list[int]:
    executor = submitit.SlurmExecutor(folder="submitit")
    executor.update_parameters(time=5, job_name=JOB_NAME)
    chunks = [ITEMS[start : start + chunksize] for start in range(0, len(ITEMS), chunksize)]
    return [value for job in executor.map_array(square_each, chunks) for value in job.result()]


def await_own_jobs() -> None:
    """Wait for the queue to empty, so that one contender takes no CPU from the next."""
    while JOB_NAME in subprocess.check_output(["squeue", "--me", "--format=%j"], text=True):
        time.sleep(0.2)


def compare(chunksize: int, rounds: int) -> None:
    seconds = {with_snaketune: [], with_submitit: []}
    for number in range(rounds):
        contenders = list(seconds)
        if number % 2:  # they take turns at going first
            contenders.reverse()
        for contender in contenders:
            start = time.perf_counter()
            results = contender(chunksize)
            seconds[contender].append(time.perf_counter() - start)
            assert results == square_each(ITEMS)
            await_own_jobs()
    ours, theirs = seconds.values()
    print(f"{len(ITEMS)} items in chunks of {chunksize}, median (range) of {rounds} rounds")
    for name, times in (("snaketune", ours), ("submitit", theirs)):
        print(f"  {name:10}{statistics.median(times):6.2f} s ({min(times):.2f}-{max(times):.2f})")
    print(f"  ratio     {statistics.median(ours) / statistics.median(theirs):6.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    # submitit cannot split an array, and the test bed's largest has 21 tasks.
    parser.add_argument("--chunksize", type=int, nargs="+", default=[50, 250])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="futures-map-", dir=os.path.expanduser("~")) as folder:
        os.chdir(folder)
        for chunksize in arguments.chunksize:
            compare(chunksize, arguments.rounds)


if __name__ == "__main__":
    main()
