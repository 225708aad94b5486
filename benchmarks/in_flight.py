"""The engine's tick with 2,000 trials in flight, on the tests' fake scheduler and clock."""

import sys
import time
from statistics import quantiles

from projects import REPO, Figure, scratch


def in_flight() -> list[Figure]:
    """Time the ticks of a simulated quarter of an hour, in which four jobs end every second."""
    sys.path.append(str(REPO / "tests"))
    from support.fake_cluster import FakeCluster

    with scratch() as folder:
        cluster = FakeCluster(folder, trials=10_000, parallel=2000)
        ticks = []
        cluster.tick()
        for _ in range(900):
            for task in cluster.scheduler.tasks("running")[:4]:
                task.finish(cluster.succeed(task))
            for task in cluster.scheduler.tasks("queued"):
                task.start()
            cluster.clock.seconds += 1
            while True:
                began = time.perf_counter()
                cluster.engine.tick()
                pause = cluster.engine.pause()
                ticks.append(1000 * (time.perf_counter() - began))
                if pause:
                    break
    percentiles = quantiles(ticks, n=100)
    return [
        Figure("a tick with 2,000 in flight, median", percentiles[49], unit="ms"),
        Figure("its 99th percentile", percentiles[98], unit="ms"),
        Figure("the longest", max(ticks), unit="ms"),
    ]
