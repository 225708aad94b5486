"""The least that function flows can do: read each input and write its result. No records."""

import json
import os
from concurrent.futures import ProcessPoolExecutor


def work(names: list[str]) -> None:
    for name in names:
        with open(f"inputs/{name}") as source, open(f"results/{name}", "w") as target:
            target.write(json.dumps(len(json.load(source))))


if __name__ == "__main__":
    os.mkdir("results")
    names = sorted(os.listdir("inputs"), key=lambda n: (len(n), n))
    shards = os.cpu_count() or 1
    with ProcessPoolExecutor(shards) as pool:
        list(pool.map(work, (names[index::shards] for index in range(shards))))
