import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from support.schedulers import CLUSTERS
from support.waiting import until

from snaketune import SnaketuneError
from snaketune.launchers import process_in_parallel
from snaketune.processes import identify, is_alive

SCRIPT = """
import os, pickle, sys, time
start, end = map(int, sys.argv[2:4])
with open(f"new-{start}", "w") as file:
    file.write(str(os.getpid()))
os.rename(f"new-{start}", f"pid-{start}")
def await_file(name):
    while not os.path.exists(name):
        time.sleep(0.02)
%s
folder = sys.argv[sys.argv.index("--output_dir") + 1]
result = {"items": list(range(start, end)), "gpu": os.environ.get("CUDA_VISIBLE_DEVICES"),
          "argv": sys.argv[1:]}
with open(f"{folder}/t_range_{start}_{end}.pkl", "wb") as file:
    pickle.dump(result, file)
"""


def write_script(body=""):
    Path("infer.py").write_text(SCRIPT % body)


def run(size, body="", **options):
    write_script(body)
    return process_in_parallel("t", size, "infer.py", "out put", **options)


def cli(*arguments, **options):
    argv = [sys.executable, "-m", "snaketune", "shard", "t", *arguments]
    return subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)


def process_of(start):
    until(Path(f"pid-{start}").exists)
    return identify(int(Path(f"pid-{start}").read_text()))


def test_each_gpu_gets_its_part_and_the_documented_command(gpus, project):
    ids = gpus.install(3)
    opts = ["A.B", "a b; $(touch x)", 5]
    cfg = {"A": {"B": np.array([1, 2]), "C": (3,)}}
    together = "[await_file(f'pid-{other}') for other in (0, 4, 7)]"
    results = run(10, together, opts=opts, load_ckpt="m.pth", cfg=cfg)
    assert [r["items"] for r in results] == [p.tolist() for p in np.array_split(range(10), 3)]
    assert [r["gpu"] for r in results] == ids
    config = project / "out put/t_range_config.yaml"
    assert results[1]["argv"] == [
        *("--range", "4", "7", "--cfg", str(config), "--set", "A.B", "a b; $(touch x)", "5"),
        *("--output_dir", str(config.parent), "--load_ckpt", "m.pth"),
    ]
    assert yaml.safe_load(config.read_text()) == {"A": {"B": [1, 2], "C": [3]}}
    assert len(os.listdir(config.parent)) == 7


@pytest.mark.parametrize(("size", "count", "shards"), [(2, 4, None), (7, 2, 5), (0, 2, None)])
def test_no_item_is_dropped_and_no_shard_is_empty(size, count, shards, gpus):
    gpus.install(count)
    results = run(size, shards=shards)
    assert [item for r in results for item in r["items"]] == list(range(size))
    assert len(results) == min(size, shards or count)


def test_a_busy_gpus_shard_runs_on_another(gpus):
    ids = gpus.install(2)
    gpus.fill(0, 0.9)
    assert [(r["items"], r["gpu"]) for r in run(2)] == [([0], ids[1]), ([1], ids[1])]


@pytest.mark.parametrize(
    ("visible", "expected"),
    [("GPU-b,MIG-x", ["GPU-bb", "MIG-x"]), ("1,-1,0", ["GPU-bb"]), ("MIG-y", ["MIG-y"])],
)
def test_cuda_visible_devices_is_honoured(visible, expected, gpus, monkeypatch):
    split = {"uuid": "GPU-cc", "mig": [{"uuid": "MIG-x"}, {"uuid": "MIG-y"}]}
    gpus.install(cards=[{"uuid": "GPU-aa"}, {"uuid": "GPU-bb"}, split])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    together = f"[await_file(f'pid-{{other}}') for other in range({len(expected)})]"
    assert [r["gpu"] for r in run(len(expected), together)] == expected


def test_without_a_gpu_there_is_a_shard_for_each_cpu(monkeypatch, gpus):
    gpus.install(2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2})
    assert [(r["items"], r["gpu"]) for r in run(3)] == [([i], "-1") for i in range(3)]


def test_the_first_shard_shows_live_and_the_others_afterwards(gpus):
    gpus.install(3)
    write_script(
        "sys.stdout.buffer.write(f'from {start} é 漢'.encode() + b' \\xff\\n')\n"
        "if start == 0: await_file('go'); print('end of 0', file=sys.stderr)"
    )
    with cli("3", "infer.py", "out", env={**os.environ, "PYTHONIOENCODING": "latin-1"}) as driver:
        next(line for line in driver.stdout if line.startswith(b"from"))
        Path("go").touch()
        rest = driver.stdout.read().decode("latin-1").splitlines()
    assert driver.returncode == 0
    assert [line for line in rest if line.startswith(("from", "end"))] == [
        "end of 0",
        *(f"from {start} é \\u6f22 \\ufffd" for start in (1, 2)),
    ]
    assert Path("out/t_range_1_2.stdout").read_bytes() == "from 1 é 漢".encode() + b" \xff\n"


def test_one_failure_stops_the_others(gpus):
    gpus.install(2)
    body = "await_file('pid-0' if start else 'never'); sys.exit('out of luck')"
    with pytest.raises(SnaketuneError, match=r"(?s)\[1, 2\) failed \(exit code 1\).*out of luck"):
        run(2, body)
    assert not is_alive(process_of(0))


def test_a_stale_result_is_not_taken_for_a_new_one():
    run(1)
    with pytest.raises(SnaketuneError, match=r"without writing .*t_range_0_1\.pkl"):
        run(1, "sys.exit(0)")


def test_ending_the_command_ends_its_shards():
    write_script("await_file('never')")
    with cli("1", "infer.py", "out") as driver:
        shard = process_of(0)
        driver.terminate()
        driver.communicate()
    assert driver.returncode == 143
    assert not is_alive(shard)


def test_the_command_passes_its_options_on():
    write_script("print(sys.argv[6:])")
    Path("base.yaml").write_text("A: no  # as written\n")
    options = ["--cfg", "base.yaml", "--load_detectron", "d.pkl", "--", "LOW", "-1"]
    refused = cli("1", "infer.py", "out", "--resource", "gpus=many").communicate()[0]
    assert b"gpus: got 'many'" in refused
    output = cli("1", "infer.py", "out", *options).communicate()[0].decode()
    folder = str(Path("out").absolute())
    assert (
        str(["--set", "LOW", "-1", "--output_dir", folder, "--load_detectron", "d.pkl"]) in output
    )
    assert output.endswith(f"{folder}/t_range_0_1.pkl\n")
    assert Path("out/t_range_config.yaml").read_text() == "A: no  # as written\n"


@pytest.mark.parametrize("backend", ["tsp", *CLUSTERS])
def test_other_backends(backend, request):
    if backend == "tsp":
        request.getfixturevalue("tsp")
    assert [r["items"] for r in run(3, backend=backend, shards=2)] == [[0, 1], [2]]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"load_ckpt": "a", "load_detectron": "b"}, "one of them"),
        ({"total_range_size": -1}, "0 or more"),
        ({"binary": "missing.py"}, "no script"),
        ({"tag": "a/b"}, "without a slash"),
        ({"shards": 0}, "1 or more"),
        ({"cfg": "missing.yaml"}, "Cannot read"),
        ({"output_dir": "infer.py"}, "Cannot create"),
    ],
)
def test_mistakes_are_explained(change, words):
    write_script()
    given = {"tag": "t", "total_range_size": 1, "binary": "infer.py", "output_dir": "out"}
    with pytest.raises(SnaketuneError, match=words):
        process_in_parallel(**given | change)
