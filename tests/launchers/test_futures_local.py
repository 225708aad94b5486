import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.waiting import until

from snaketune import SnaketuneError
from snaketune.devices.gate import gated
from snaketune.devices.gpus import visible_gpus
from snaketune.devices.leases import lease_gpus
from snaketune.launchers import LocalExecutor, LocalGpuExecutor
from snaketune.launchers._futures import local
from snaketune.processes import identify, is_alive


def meeting(count):
    """A function whose first `count` calls must run at the same time."""

    def meet(index):
        Path(f"here-{index}").touch()
        while len(list(Path().glob("here-*"))) < count:
            time.sleep(0.02)
        return os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"]

    return meet


def all_free():
    lease = lease_gpus(visible_gpus(), len(visible_gpus()))
    if lease:
        lease.release()
    return bool(lease)


@pytest.mark.parametrize("executor", [LocalGpuExecutor, LocalExecutor])
def test_one_worker_for_each_visible_gpu(executor, gpus, monkeypatch):
    ids = gpus.install(4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1")
    with executor(max_workers=8) as pool:
        workers = set(pool.map(meeting(2), range(10)))
        assert not all_free()
    assert sorted(gpu for _, gpu in workers) == [ids[1], ids[3]]
    assert all_free()


def test_a_colleagues_gpu_is_passed_over_and_waited_for(gpus, caplog):
    ids = gpus.install(2)
    gpus.fill(0, 0.9)
    gpus.fill(1, 0.9)
    with LocalGpuExecutor() as pool:
        results = pool.map(meeting(1), range(4))
        until(lambda: "waiting for a GPU" in caplog.text)
        gpus.fill(1, 0.1)
        assert {gpu for _, gpu in results} == {ids[1]}


def test_an_idle_worker_frees_its_gpu(gpus, monkeypatch):
    gpus.install(1)
    monkeypatch.setattr(local, "IDLE_SECONDS", 0.01)
    with LocalGpuExecutor() as pool:
        first = pool.submit(os.getpid).result()
        until(all_free)
        assert pool.submit(os.getpid).result() != first


def test_a_job_shares_out_the_gpus_that_it_has_leased(gpus):
    ids = gpus.install(2)
    script = """
import os
from snaketune.launchers import LocalGpuExecutor
print(LocalGpuExecutor().submit(os.getenv, "CUDA_VISIBLE_DEVICES").result())
"""
    output = subprocess.check_output(gated([sys.executable, "-c", script], 2), text=True)
    assert output.strip() in ids


def test_workers_end_with_a_killed_driver(gpus):
    gpus.install(1)
    script = """
import os, time
from snaketune.launchers import LocalGpuExecutor
LocalGpuExecutor().submit(lambda: print(os.getpid(), flush=True) or time.sleep(300)).result()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as driver:
        worker = identify(int(driver.stdout.readline()))
        driver.kill()
    until(lambda: not is_alive(worker) and all_free())


def test_without_a_gpu_the_error_names_the_alternative():
    with pytest.raises(SnaketuneError, match="use LocalExecutor"):
        LocalGpuExecutor()


@pytest.mark.parametrize(
    ("count", "workers", "world"), [(0, None, None), (1, 4, None), (2, 1, None), (2, None, "2")]
)
def test_local_executor_is_serial(count, workers, world, gpus, monkeypatch):
    gpus.install(count)
    if world:
        monkeypatch.setenv("WORLD_SIZE", world)
    seen = []
    with LocalExecutor(workers) as pool:
        assert list(pool.map(seen.append, "abc", chunksize=2)) == [None] * 3
        assert isinstance(pool.submit(int, "x").exception(), ValueError)
    assert seen == list("abc")
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(int)
