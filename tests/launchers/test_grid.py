import gc
import json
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
from snaketune.launchers import GinLauncher, Launcher

AWKWARD = "a b; $(touch x) 'q' {y} \"é\"\n@z %w \\"
TRAIN = """
import json, os, sys, time
seen = {"argv": sys.argv, "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
        "ssh": "SSH_CONNECTION" in os.environ}
with open("new", "w") as file:
    json.dump(seen, file)
os.rename("new", "seen.json")
print("trained", flush=True)
while "wait" in sys.argv and not os.path.exists("go"):
    time.sleep(0.05)
sys.exit(7 if "fail" in sys.argv else 0)
"""


@pytest.fixture(autouse=True)
def code(project):
    (project / "train.py").write_text(TRAIN)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "the runs [1] $x"


def grid(tunable, **options):
    launcher = Launcher("exp", **options)
    for name, values in tunable.items():
        launcher.add_hyperparameters(name, values, tunable=True)
    return launcher


def seen(run):
    until((run.folder / "seen.json").exists)
    return json.loads((run.folder / "seen.json").read_text())


def finished(runs):
    assert [run.wait().exit_code for run in runs] == [0] * len(runs)
    return runs


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def dry_names(launcher):
    return [run.name for run in launcher.launch("train.py", dry=True)]


def test_names_hold_the_tunable_values_in_the_order_added():
    launcher = Launcher("exp")
    launcher.hyperparameters_from_config({"lr": [0.1, 0.2], "layers": [8, 8], "depth": (3, 4)})
    assert list(launcher.generate_configs()) == [""]
    launcher.set_tunable("depth")
    launcher.set_tunable("lr")
    configs = launcher.generate_configs()
    assert list(configs) == [f"lr-{lr}-depth-{depth}" for lr in (0.1, 0.2) for depth in (3, 4)]
    assert configs["lr-0.2-depth-3"] == {"lr": 0.2, "layers": [8, 8], "depth": 3}


def test_values_that_are_spelt_alike_stay_apart(tsp, root):
    launcher = grid({"x": [1, "1", 1, True, "a/b", "a:b"]}, experiment_root=root)
    assert list(launcher.generate_configs()) == ["x-1", "x-1+2", "x-True", "x-a/b", "x-a:b"]
    runs = finished(launcher.launch("train.py"))
    values = [yaml.safe_load((r.folder / seen(r)["argv"][1]).read_text())["x"] for r in runs]
    assert list(map(repr, values)) == ["1", "'1'", "True", "'a/b'", "'a:b'"]


def test_tunable_values_of_other_kinds():
    launcher = grid({"a": np.array([0.5, 1.5]), "b": "text", "c.d": range(1), "e": [{"k": 1}]})
    assert dry_names(launcher) == [f"exp-a-{a}-b-text-c.d-0-e-{{'k': 1}}" for a in (0.5, 1.5)]


@pytest.mark.parametrize(
    ("rules", "left"),
    [
        ([("n", 1), ("layers", [[3]])], ["layers-[1, 2]-n-2"]),
        ([("layers", [1, 2])], ["layers-[3]-n-1", "layers-[3]-n-2"]),
        ([("n", ["1", 2.0])], ["layers-[1, 2]-n-1", "layers-[3]-n-1"]),
        ([("fixed", {"k": Path("p")})], []),
    ],
)
def test_any_one_match_skips_a_run_and_lists_are_values_too(rules, left):
    launcher = grid({"layers": [[1, 2], [3]], "n": [1, 2]})
    launcher.add_hyperparameters("fixed", {"k": Path("p")})
    for rule in rules:
        launcher.skip_for(*rule)
    assert dry_names(launcher) == [f"exp-{name}" for name in left]


def test_each_run_has_its_own_folder_code_config_and_label(tsp, project, root):
    for name in ("pkg/model.py", "pkg/data/big.bin", "notes.log", ".git/HEAD", "top", "pkg/top"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).touch()
    ignores = ["data/", "*.log", "/top"]
    launcher = grid({"p": ["a/>|:& b", "c"]}, sync=".", ignores=ignores, experiment_root=root)
    launcher.add_hyperparameters("text", AWKWARD)
    before = files(project)
    first, second = finished(launcher.launch("train.py", [AWKWARD, 5]))

    assert (first.folder, second.folder) == (root / "exp-p-a%%%%%%b", root / "exp-p-c")
    assert seen(second)["argv"] == ["train.py", "exp-p-c.yaml", AWKWARD, "5"]
    assert yaml.safe_load((second.folder / "exp-p-c.yaml").read_text())["text"] == AWKWARD
    assert {name for name in files(second.folder) if not name.startswith(".snaketune")} == {
        *("train.py", "pkg/model.py", "pkg/top", "exp-p-c.yaml"),
        *("seen.json", "stdout.log", "stderr.log"),
    }
    assert "[exp-p-a/>|:& b]" in tsp("-l")
    until(lambda: tsp("-c", first.id) == "trained\n")
    assert (Path.cwd(), files(project)) == (project, before)


@pytest.mark.parametrize(
    ("sync", "script", "ignores", "copied"),
    [
        (["src", "train.py"], "src/a.py", "src/sub", {"src/a.py", "train.py"}),
        ("src/", "a.py", "sub/b.py", {"a.py"}),
        (Path("src"), "a.py", None, {"a.py", "sub/b.py"}),
        ("src/", "src/a.py", "**/b.py", {"a.py"}),
        (None, "src/a.py", None, set()),
    ],
)
def test_sync_follows_rsync(sync, script, ignores, copied, tsp, project, root):
    (project / "src/sub").mkdir(parents=True)
    (project / "src/sub/b.py").touch()
    (project / "src/a.py").write_text(TRAIN)
    launcher = Launcher("exp", sync, ignores, experiment_root=root)
    (run,) = finished(launcher.launch_no_config(script, "--flag 'two words'"))
    assert run.name == "exp-default"
    assert seen(run)["argv"][1:] == ["--flag", "two words"]
    assert os.path.isabs(seen(run)["argv"][0]) == (sync is None)
    assert {name for name in files(run.folder) if name.endswith(".py")} == copied


@pytest.mark.parametrize("place", ["runs", "."])
def test_a_second_launch_overwrites_nothing_and_copies_no_earlier_run(tsp, place):
    launcher = Launcher("exp", ".", experiment_root=place, tmp_configs_folder="configs")
    (first,) = finished(launcher.launch("train.py", ["one"]))
    (second,) = finished(launcher.launch("train.py", ["two"]))
    assert [first.folder.name, second.folder.name] == ["exp-default", "exp-default+2"]
    assert (seen(first)["argv"][2], seen(second)["argv"][2]) == ("one", "two")
    assert not list(second.folder.rglob("exp-default")) and not files(second.folder / "configs")


def test_the_default_root_is_private_and_a_long_name_fits(tsp):
    (run,) = finished(grid({"x": ["é" * 300]}).launch("train.py"))
    assert run.folder.parent == Path(os.environ["TMPDIR"], f"snaketune-{os.getuid()}")
    assert run.folder.parent.stat().st_mode & 0o777 == 0o700


def test_the_users_config_folder_keeps_its_files(project):
    (project / "configs").mkdir()
    (project / "configs/exp-default.yaml").write_text("mine")
    Launcher("exp", tmp_configs_folder="configs").launch("train.py", dry=True)
    gc.collect()
    assert os.listdir(project / "configs") == ["exp-default.yaml"]
    assert (project / "configs/exp-default.yaml").read_text() == "mine"


def test_a_dry_run_creates_nothing_and_needs_no_queue(root, only_on_path, capsys):
    only_on_path()
    launcher = grid({"x": [1]}, sync=".", experiment_root=root, interpreter="python -u")
    (run,) = launcher.launch("train.py", dry=True)
    assert "python -u train.py exp-x-1.yaml" in capsys.readouterr().out
    assert not root.exists()
    with pytest.raises(SnaketuneError, match="dry run"):
        run.wait()


def test_the_config_format_can_be_overridden(tsp, root):
    class JsonLauncher(Launcher):
        def load_config(self, path):
            return json.loads(Path(path).read_text())

        def save_config(self, config_name, config):
            path = os.path.join(self.tmp_folder, "config.json")
            Path(path).write_text(json.dumps(config))
            return path

    Path("base.json").write_text('{"x": [1, 2]}')
    launcher = JsonLauncher("exp", experiment_root=root)
    launcher.hyperparameters_from_config(launcher.load_config("base.json"))
    launcher.set_tunable("x")
    runs = finished(launcher.launch("train.py"))
    assert [(run.folder / "config.json").read_text() for run in runs] == ['{"x": 1}', '{"x": 2}']


def test_yaml_is_read_by_the_newer_rules():
    Path("base.yaml").write_text("lr: 1e-3\ncountry: no\n")
    assert Launcher("exp").load_config("base.yaml") == {"lr": 0.001, "country": "no"}


def test_gin_reads_what_the_gin_launcher_writes(tsp, root):
    Path("use_gin.py").write_text("""
import gin, json, sys
@gin.configurable
def train(**values): return values
@gin.configurable
def Model(depth): return depth
gin.parse_config_file(sys.argv[1])
json.dump([sys.argv[1], train(), Model()], open("seen.json", "w"))
""")
    launcher = GinLauncher("it's", "train", experiment_root=root)
    launcher.hyperparameters_from_config({"text": AWKWARD, "Model.depth": 3, "m": {"a": [None]}})
    launcher.add_hyperparameters("data", ["a/b"], tunable=True)
    (run,) = finished(launcher.launch("use_gin.py"))
    values = {"text": AWKWARD, "m": {"a": [None]}, "data": "a/b"}
    own = {"name": "it's", "experiment": "data-a/b"}
    assert seen(run) == ["it's-data-a%b.gin", {**own, **values}, 3]


def test_runs_lease_gpus_and_wait_their_turn(tsp, root, gpus):
    ids = gpus.install(2)
    runs = grid({"x": [1, 2, 3]}, num_gpus=1, experiment_root=root).launch("train.py", ["wait"])

    def waiting():
        logs = [run.folder / "stderr.log" for run in runs]
        return [log.parent for log in logs if log.exists() and "waiting" in log.read_text()]

    (late,) = until(waiting)
    assert sorted(seen(run)["gpus"] for run in runs if run.folder != late) == ids
    for run in runs:
        (run.folder / "go").touch()
    assert all(seen(run)["gpus"] in ids for run in finished(runs))


def test_the_gpu_fork_assigns_gpus_itself(tsp, root, stand_in, gpus):
    gpus.install(1)
    fork = """
        [[ $1 == -h ]] && echo '  --gpus || -G [num]  number of GPUs required by the job'
        [[ $4 == -G ]] && export CUDA_VISIBLE_DEVICES=fork-gave-$5 && set -- "${@:1:3}" "${@:6}"
        exec tsp "$@"
    """
    stand_in("ts", fork)
    (run,) = finished(Launcher("exp", num_gpus=2, experiment_root=root).launch("train.py"))
    assert seen(run)["gpus"] == "fork-gave-2"


def test_the_ts_that_prints_timestamps_is_not_taken_for_the_queue(tsp, root, stand_in):
    stand_in("ts", "echo 'usage: ts [-r] [format]' >&2; exit 255")
    finished(Launcher("exp", experiment_root=root).launch("train.py"))


def test_handles_tell_the_end_and_cancel(tsp, root):
    tsp("-S", 1)
    launcher = grid({"x": [1, 2]}, experiment_root=root)
    first, second = launcher.launch("train.py", ["wait", "fail"])
    seen(first)
    assert (first.status().state, second.status().state) == ("running", "queued")
    with pytest.raises(TimeoutError):
        first.wait(timeout=0)
    second.cancel()
    (first.folder / "go").touch()
    assert (first.wait().exit_code, second.wait().cause) == (7, "cancelled")
    tsp("-C")
    assert first.status().exit_code == 7
    assert not (second.folder / "seen.json").exists()


@pytest.mark.parametrize("backend", ["local", "tmux", *CLUSTERS])
def test_other_backends(backend, tsp, request, scratch):
    if backend == "tmux":
        request.getfixturevalue("tmux")
    choice = {"backend": backend, "mem": "200M"}
    runs = finished(grid({"x": [1, 2]}, sync=".").launch("train.py", backend=choice))
    assert [(run.folder / "stdout.log").read_text() for run in runs] == ["trained\n"] * 2
    assert runs[0].folder.is_relative_to(scratch) == (backend in ("slurm", "htcondor"))


def test_a_server_gets_the_copy_and_the_job(server, root, monkeypatch, gpus):
    ids = gpus.install(1)
    monkeypatch.setenv("SNAKETUNE_SERVERS", f"unused, {server}")
    options = {"server": 1, "num_gpus": 1, "experiment_root": root, "interpreter": sys.executable}
    run, _ = finished(grid({"x": [[1], 1]}, sync=".", **options).launch("train.py", [AWKWARD]))
    assert run.folder == root / "exp-x-[1]"
    assert seen(run) == {
        "argv": ["train.py", "exp-x-[1].yaml", AWKWARD],
        "gpus": ids[0],
        "ssh": True,
    }


@pytest.mark.parametrize("backend", ["tsp", "tmux"])
def test_a_server_gets_a_script_outside_sync_and_can_cancel_it(server, backend):
    launcher = Launcher("exp", server=server, interpreter=sys.executable)
    (run,) = launcher.launch_no_config("train.py", ["wait"], backend=backend)
    assert seen(run)["argv"][0] == "train.py"
    run.cancel()
    assert run.wait().cause == "cancelled"


def test_a_refused_login_is_reported(server):
    with pytest.raises(SnaketuneError, match=r"Cannot reach .*Permission denied"):
        Launcher("exp", server=f"nobody@{server}").launch("train.py")


def test_an_rsync_error_queues_nothing(tsp, root, stand_in):
    stand_in("rsync", '[[ $* == *x-1* ]] || { echo "No space left on device" >&2; exit 11; }')
    with pytest.raises(SnaketuneError, match="No space left"):
        grid({"x": [1, 2]}, experiment_root=root).launch("train.py")
    assert "exp-x" not in tsp("-l")


def test_a_queue_error_says_how_far_the_launch_got(tsp, root, stand_in):
    stand_in("ts", '[[ $* == *x-2* ]] && echo "Error, queue full" >&2 && exit 2; exec tsp "$@"')
    with pytest.raises(SnaketuneError, match=r"1 of 2 runs are queued.*is full"):
        grid({"x": [1, 2]}, experiment_root=root).launch("train.py")


@pytest.mark.parametrize(
    ("programs", "options", "backend", "words"),
    [
        ([], {}, None, "apt install task-spooler"),
        ([], {}, "tmux", "apt install tmux"),
        (["mkdir"], {}, "local", "apt install rsync"),
        ([], {"server": "somewhere"}, None, "Install openssh-client"),
    ],
)
def test_a_missing_program_says_what_to_install(programs, options, backend, words, only_on_path):
    only_on_path("bash", "grep", *programs)
    launcher = Launcher("exp", experiment_root=Path("runs").absolute(), **options)
    with pytest.raises(SnaketuneError, match=words):
        launcher.launch("train.py", backend=backend)


def test_too_few_gpus_are_refused_before_anything_is_made(tsp, root, gpus):
    gpus.install(1)
    with pytest.raises(SnaketuneError, match="needs 2 GPUs"):
        Launcher("exp", num_gpus=2, experiment_root=root).launch("train.py")
    assert not root.exists()


def skipping_a_typo():
    launcher = grid({"depth": [1]})
    launcher.skip_for("dept", 1)
    dry_names(launcher)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: grid({"depth": [1]}).set_tunable("dept"), "Did you mean 'depth'"),
        (skipping_a_typo, "Did you mean 'depth'"),
        (lambda: grid({"x": []}), "no values"),
        (lambda: dry_names(grid({"x": [object()]})), "YAML cannot hold"),
        (lambda: dry_names(Launcher("e", "nothing")), "sync: there is no"),
        (lambda: Launcher("e").launch("trian.py", dry=True), "no script trian.py"),
        (lambda: Launcher("e").launch("train.py", backend="slrum"), "Did you mean 'slurm'"),
        (lambda: Launcher("e").launch("train.py", backend={"memory": "1G"}), "no key 'memory'"),
        (lambda: Launcher("e", server="h").launch("train.py", backend="slurm"), "cannot queue"),
        (lambda: Launcher("e", server="h", experiment_root="runs"), "absolute"),
        (lambda: Launcher("e", server=5), "SNAKETUNE_SERVERS lists"),
        (lambda: Launcher("e", server="-v"), "as ssh takes it"),
        (lambda: Launcher("e", num_gpus=1.5), "whole number"),
    ],
)
def test_mistakes_are_explained(mistake, words):
    with pytest.raises(SnaketuneError, match=words):
        mistake()


def test_queued_runs_outlive_the_script_and_do_not_hold_its_output_open(tsp, root):
    script = f"""
from snaketune.launchers import Launcher
Launcher("exp", experiment_root={str(root)!r}).launch("train.py", ["wait"])
"""
    subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    until((root / "exp-default/seen.json").exists)
    assert tsp("-s").strip() == "running"
    (root / "exp-default/go").touch()
    until(lambda: tsp("-s").strip() == "finished")
