import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from support.waiting import until

from snaketune.backends.backend import Job, Rejected
from snaketune.backends.local import LocalBackend
from snaketune.devices import leases
from snaketune.devices.gpus import Gpu, visible_gpus
from snaketune.devices.leases import lease_cpus, lease_gpus
from snaketune.errors import SnaketuneError
from snaketune.model.resources import Resources

# Imports before it changes user, since that user may not be able to read this checkout.
HOLDER = """
import os, sys
from snaketune.devices.gpus import visible_gpus
from snaketune.devices.leases import lease_gpus
gpus = visible_gpus()
os.umask(0o077)
if user := int(sys.argv[2]):
    os.setgid(user), os.setuid(user)
print("ready", flush=True)
input()
lease = lease_gpus(gpus, float(sys.argv[1]))
print(",".join(lease.gpus) if lease else "none", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def take():
    with ExitStack() as held:

        def take(amount):
            if lease := lease_gpus(visible_gpus(), amount):
                held.callback(lease.release)
                return list(lease.gpus)
            return None

        yield take


@pytest.fixture
def race():
    """Processes that each ask for a lease at the same instant, and keep it."""
    with ExitStack() as started:

        def race(count, amount, user=0):
            argv = [sys.executable, "-c", HOLDER, str(amount), str(user)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            holders = [started.enter_context(subprocess.Popen(argv, **pipes)) for _ in range(count)]
            assert [holder.stdout.readline() for holder in holders] == ["ready\n"] * count
            for holder in holders:
                print(file=holder.stdin, flush=True)
            return holders, [holder.stdout.readline().strip() for holder in holders]

        yield race


@pytest.fixture
def start(tmp_path):
    """Submits a job that stays until the test ends. Gives its status and what it was assigned."""
    jobs = []

    def start(backend, **needs):
        out = tmp_path / f"{len(jobs)}.out"
        argv = ["bash", "-c", 'echo "$$ $CUDA_VISIBLE_DEVICES"; exec sleep 600']
        handle = backend.submit(
            Job(argv, tmp_path, tmp_path, out, out, resources=Resources(**needs))
        )
        jobs.append((backend, handle))

        def assigned():
            return until(lambda: out.exists() and out.read_text()).split()

        return lambda: backend.peek(handle)[0], assigned

    yield start
    for backend, handle in reversed(jobs):
        backend.cancel([handle])


def test_processes_that_start_at_once_get_different_gpus(gpus, race):
    cards = gpus.install(3)
    assert sorted(race(4, 1)[1]) == [*cards, "none"]


def test_four_quarters_share_one_gpu(gpus, race):
    cards = gpus.install(1)
    assert sorted(race(5, 0.25)[1]) == [*cards * 4, "none"]


def test_a_killed_holders_lease_frees_itself(gpus, race, take):
    cards = gpus.install(1)
    (holder,), _ = race(1, 1)
    assert take(0.1) is None
    holder.kill()
    holder.wait()
    assert take(1) == cards


@pytest.mark.parametrize(("share", "fit"), [(0.1, 10), (1 / 3, 3), (0.34, 2), (1 / 7, 7), (0.6, 1)])
def test_shares_add_up_to_one_gpu(gpus, take, share, fit):
    cards = gpus.install(1)
    assert [take(share) for _ in range(fit + 1)] == [cards] * fit + [None]


def test_several_gpus_are_taken_together_or_not_at_all(gpus, take):
    cards = gpus.install(3)
    assert take(0.5) == cards[:1]
    assert take(3) is None
    assert take(2) == cards[1:]


@pytest.mark.parametrize("amount", [1, 0.25])
def test_a_gpu_that_a_colleague_fills_is_passed_over_until_it_is_free(gpus, take, amount):
    cards = gpus.install(2)
    gpus.fill(0, 0.6)
    assert take(amount) == cards[1:]
    gpus.fill(0, 0.02)
    assert take(amount) == cards[:1]


def test_a_shared_gpu_is_joined_only_while_it_has_room(gpus, take):
    cards = gpus.install(1)
    take(0.25)
    gpus.fill(0, 0.6)
    assert take(0.25) == cards
    gpus.fill(0, 0.95)
    assert take(0.25) is None


def test_looking_at_a_filled_gpu_does_not_make_it_seem_ours(gpus, take, monkeypatch):
    gpus.install(1)
    gpus.fill(0, 0.6)
    measure, others = leases.memory_in_use, []

    def measure_while_another_asks(cards):
        monkeypatch.setattr(leases, "memory_in_use", measure)
        others.append(take(0.25))
        return measure(cards)

    monkeypatch.setattr(leases, "memory_in_use", measure_while_another_asks)
    assert (take(0.25), others) == (None, [None])


def test_an_unusable_lease_file_is_named_and_leaves_nothing_held(gpus, take):
    cards = gpus.install(2)
    Path(os.environ["SNAKETUNE_LEASE_DIR"], f"gpu-{cards[1]}").mkdir(parents=True)
    with pytest.raises(SnaketuneError, match=f"gpu-{cards[1]}.*SNAKETUNE_LEASE_DIR"):
        take(2)
    assert take(1) == cards[:1]


def test_an_old_style_mig_id_can_be_leased():
    lease = lease_gpus([Gpu("MIG-GPU-a/1/0")], 1)
    lease.release()
    assert lease.gpus == ("MIG-GPU-a/1/0",)


def test_cpus_are_counted_by_pool():
    held = [lease_cpus("a1", 4, 3), lease_cpus("b2", 4, 99)]
    assert (lease_cpus("a1", 4, 2), lease_cpus("b2", 4, 1)) == (None, None)
    held.append(lease_cpus("a1", 4, 1))
    for lease in held:
        lease.release()
    lease_cpus("a1", 4, 4).release()


def test_two_sweeps_share_the_gpus_and_a_killed_job_makes_room(gpus, start, monkeypatch):
    cards = gpus.install(4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    (_, first), (_, second), (status, third) = (start(LocalBackend(), gpus=1) for _ in range(3))
    assert [first()[1], second()[1]] == cards[2:]
    assert status().reason == "waiting for a GPU"
    os.kill(int(second()[0]), signal.SIGKILL)
    assert third()[1] == cards[3]


def test_too_few_gpus_are_refused_at_the_start(gpus):
    with pytest.raises(Rejected, match="needs 1 GPU"):
        LocalBackend().check(Resources(gpus=1, site={"must_have_gpu": "true"}))
    gpus.install(1)
    with pytest.raises(Rejected, match="needs 2 GPU"):
        LocalBackend().check(Resources(gpus=2))


def test_a_schedulers_assignment_is_left_alone(gpus, start, take, monkeypatch):
    cards = gpus.install(2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert start(LocalBackend(lease_gpus=False), gpus=1)[1]()[1] == "1"
    assert take(1) == cards[1:]


@pytest.mark.root
@pytest.mark.skipif(os.getuid() != 0, reason="only root can act as two users")
def test_leases_hold_across_unix_users(gpus, race, monkeypatch):
    cards = gpus.install(2)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o1777)
        monkeypatch.setenv("SNAKETUNE_LEASE_DIR", f"{folder}/leases")
        monkeypatch.setenv("FAKE_GPUS", shutil.copy(gpus.path, folder))
        os.chmod(os.environ["FAKE_GPUS"], 0o644)
        (first,), taken = race(1, 1, user=60001)
        assert taken == cards[:1]
        assert sorted(race(2, 1, user=60002)[1]) == [cards[1], "none"]
        first.kill()
        first.wait()
        assert race(1, 1, user=60002)[1] == cards[:1]


@pytest.mark.gpu
def test_a_job_is_given_a_real_gpu_by_its_uuid(start):
    cards = [gpu.id for gpu in visible_gpus()]
    if not any(card.startswith(("GPU-", "MIG-")) for card in cards):
        pytest.skip("there is no GPU")
    status, assigned = start(LocalBackend(), gpus=1)
    if status().state == "queued":
        pytest.skip("every GPU is busy")
    assert assigned()[1] in cards
