import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest
from support.waiting import until

from snaketune import SnaketuneError
from snaketune.backends import supervised
from snaketune.launchers import Options, TmuxLauncher
from snaketune.processes import identify, is_alive

AWKWARD = "a b; $(touch x) 'q' {y} \"é\" #(touch x) --name wrong\n\\;"
PYTHON = f"{shlex.quote(sys.executable)} train.py"
TRAIN = """
import json, os, signal, sys, time
name = sys.argv[sys.argv.index("--name") + 1]
seen = {"argv": sys.argv[1:], "env": dict(os.environ), "pid": os.getpid(),
        "terminal": os.isatty(0) and os.isatty(1)}
if "--deaf" in sys.argv:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
try:
    with open(f"{name}.new", "w") as file:
        json.dump(seen, file)
    os.rename(f"{name}.new", f"{name}.json")
    print("hello from", name)
    while "--wait" in sys.argv and not os.path.exists(f"{name}.go"):
        time.sleep(0.05)
except KeyboardInterrupt:
    open(f"{name}.saved", "w").close()
    raise
sys.exit(7 if "--fail" in sys.argv else 0)
"""


@pytest.fixture(autouse=True)
def code(project):
    (project / "train.py").write_text(TRAIN)


class Listed(TmuxLauncher):
    def __init__(self, commands=(), tests=()):
        self.commands, self.test_commands = lambda: commands, lambda: tests


class Another(Listed):
    pass


def train(name, *words, **options):
    return Options(PYTHON, *words, name=name, **options)


def seen(name):
    until(Path(f"{name}.json").exists)
    return json.loads(Path(f"{name}.json").read_text())


def process_of(name):
    return identify(seen(name)["pid"])


def test_options_chain_clone_and_print():
    base = Options("python train.py", lr=0.1)
    assert str(base) == "python train.py --gpu_ids 0 --lr 0.1"
    changed = base.clone().set("--fast", "-v", flip="", sizes=[1, 2], gpu_ids=[0, 1])
    changed.remove("lr", "-v", "absent").update(Options("x", name="a b").remove("gpu_ids"))
    assert str(changed) == "python train.py --fast x --gpu_ids 0,1 --flip --sizes 1 2 --name 'a b'"
    assert str(base.update({"lr": 2})) == "python train.py --gpu_ids 0 --lr 2"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("t.py", "t.py {}"),
        ("t.py --name 'a | b' 2>&1 | tee log", "t.py --name 'a | b' {} 2>&1 | tee log"),
        ("cd x && t.py --name=a; echo done", "cd x && t.py --name=a {}; echo done"),
        ("t.py -x \\\n  -y  # it's slow\n", "t.py -x \\\n  -y {}  # it's slow\n"),
        ("t.py --name $(date +%s) -x | cat", "t.py --name $(date +%s) -x {} | cat"),
        ("t.py --gpu_ids=2,3", "t.py --gpu_ids=0,1 {}"),
        ("t.py --gpu_ids -1", "t.py --gpu_ids -1 {}"),
    ],
)
def test_added_options_go_to_the_program(command, expected):
    refined = TmuxLauncher().refine_command(command, "a b", True)
    assert refined == expected.format("--epoch 'a b' --continue_train")


def test_a_window_shows_its_command_and_keeps_its_exit_code(tmux, monkeypatch):
    monkeypatch.setenv("STALE", "from the server's start")
    subprocess.run(["tmux", "new-session", "-d", "-s", "mine", "sleep", "300"], check=True)
    monkeypatch.delenv("STALE")
    monkeypatch.setenv("FRESH", AWKWARD)
    commands = [train("a", note=AWKWARD), "unused", f"{train('c', '--fail')} | cat"]
    launcher = Listed(commands)
    runs = launcher.launch([0, 2], continue_train=True)
    assert [run.wait().exit_code for run in runs] == [0, 7]
    a = seen("a")
    assert a["argv"] == ["--gpu_ids", "0", "--name", "a", "--note", AWKWARD, "--continue_train"]
    assert (a["env"]["FRESH"], "STALE" in a["env"], a["terminal"]) == (AWKWARD, False, True)
    assert not Path("x").exists()
    until(lambda: "[exit code 7]" in tmux("capture-pane", "-p", "-t", runs[1].id))
    assert "hello from c" in tmux("capture-pane", "-p", "-S", "-", "-t", runs[1].id)
    launcher.close()
    assert tmux("list-sessions", "-F", "#S") == "mine\n"


def test_commands_wait_for_free_gpus_and_release_them(tmux, gpus):
    ids = gpus.install(3)
    gpus.fill(0, 0.6)
    launcher = Listed([train("two", "--wait", gpu_ids="0,1"), train("one"), train("c", gpu_ids=-1)])
    launcher.launch(0)
    assert seen("two")["env"]["CUDA_VISIBLE_DEVICES"] == ",".join(ids[1:])
    one, cpu = launcher.launch("1-2")
    until(lambda: "waiting for 1 free GPU" in tmux("capture-pane", "-p", "-t", one.id))
    assert cpu.wait().exit_code == 0
    assert not Path("one.json").exists()
    Path("two.go").touch()
    assert one.wait().exit_code == 0
    assert seen("one")["env"]["CUDA_VISIBLE_DEVICES"] in ids[1:]


def test_stop_heeds_ids_and_misses_no_window(tmux):
    names = [f"n{number}" for number in range(12)]
    launcher = Listed([train(name, "--wait") for name in names], [train("t", "--wait")])
    launcher.launch([1, 10, 11])
    launcher.launch(None, test=True)
    processes = {name: process_of(name) for name in ("n1", "n10", "n11", "t")}

    def alive():
        return [name for name, process in processes.items() if is_alive(process)]

    launcher.stop(1)
    assert alive() == ["n10", "n11", "t"]
    assert Path("n1.saved").exists()
    Listed().stop()  # as a later process does, whose file lists fewer commands
    assert alive() == []


def test_stop_kills_a_command_that_ignores_ctrl_c(tmux, monkeypatch):
    monkeypatch.setattr(supervised, "KILL_AFTER", 1)
    launcher = Listed([train("a", "--wait", "--deaf")])
    launcher.launch(0)
    process = process_of("a")
    launcher.stop()
    until(lambda: not is_alive(process))


def test_two_launchers_keep_apart(tmux):
    mine, theirs = Listed([train("a", "--wait")]), Another([train("b", "--wait")])
    mine.launch(0)
    theirs.launch(0)
    a, b = process_of("a"), process_of("b")
    assert len(set(tmux("list-windows", "-a", "-F", "#W").split())) == 2
    mine.close()
    assert (is_alive(a), is_alive(b)) == (False, True)


def test_a_running_command_is_not_launched_twice_and_an_ended_one_gets_a_new_window(tmux):
    launcher = Listed([train("a"), train("b", "--wait")])
    (first,) = launcher.launch(1)
    with pytest.raises(SnaketuneError, match=r"Still running.*: 1\."):
        launcher.launch("all")
    assert len(tmux("list-windows", "-a").splitlines()) == 1
    process = process_of("b")
    until(lambda: "hello" in tmux("capture-pane", "-p", "-t", first.id))
    tmux("kill-window", "-t", first.id)
    assert first.wait().cause != "completed"
    until(lambda: not is_alive(process))
    Path("b.go").touch()
    for _ in range(2):
        assert launcher.launch(1)[0].wait().exit_code == 0
    assert len(tmux("list-windows", "-a").splitlines()) == 1


def test_the_overridable_methods_are_used(tmux):
    calls = []

    class Custom(Listed):
        def prepare_tmux_panes(self, num_experiments, dry=False):
            calls.append((num_experiments, dry))

        def refine_command(self, command, which_epoch, continue_train, gpu_id=None):
            return super().refine_command(command, which_epoch, continue_train, gpu_id) + " --own"

        def send_command(self, exp_id, command, dry=False, continue_train=False):
            calls.append(exp_id)
            super().send_command(exp_id, command, dry, continue_train)

    Custom([train("a"), train("b")]).launch(1)
    assert calls == [(2, False), 1]
    assert seen("b")["argv"][-1] == "--own"


def test_run_command_leases_and_reports_the_first_failure(gpus):
    ids = gpus.install(1)
    commands = [train("a", "--fail"), train("b"), "kill -9 $$"]
    assert TmuxLauncher().run_command(commands, None, which_epoch=0) == 7
    assert seen("b")["env"]["CUDA_VISIBLE_DEVICES"] == ids[0]
    assert seen("b")["argv"][-2:] == ["--epoch", "0"]
    assert TmuxLauncher().run_command(commands, 2) == 137


def test_dry_needs_no_tmux_and_a_launch_says_to_install_it(only_on_path, capsys):
    only_on_path("bash")
    Listed(["t.py --name a"]).dry()
    assert capsys.readouterr().out == "0: t.py --name a\n"
    with pytest.raises(SnaketuneError, match="apt install tmux"):
        Listed(["true"]).launch(0)


def test_too_few_gpus_start_nothing(tmux, gpus):
    gpus.install(1)
    with pytest.raises(SnaketuneError, match="needs 2 GPUs"):
        Listed([train("a"), train("b", gpu_ids="0,1")]).launch(None)
    assert tmux("list-windows", "-a") == ""


def add_images(folder, *names):
    for name in names:
        Path("results", folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path("results", folder, name).touch()


def test_the_comparison_page():
    hostile = "<script>&\"' #1.png"
    add_images("cut_lr0.11/val_latest/fake", "10.png", "2.png", hostile, "notes.txt")
    add_images("cut_lr0.12/val_20/fake", "2.jpg")
    tests = [
        train("cut_lr0.11"),
        train("cut_lr0.12", epoch=20),
        train("cut_lr0.13", easy_label="<b>ours"),
    ]
    page = Listed(tests=tests).create_comparison_html("cut", None, "fake", "a<i>", "val")
    assert page == Path("results/comparison_cut_a<i>/index.html")
    html = page.read_text()
    assert re.findall('"col">(.*?)<', html) == ["0.11", "0.12", "&lt;b&gt;ours"]
    assert re.findall('"row">(.*?)<', html)[:2] == ["2", "10"]
    sources = [page.parent / unquote(url) for url in re.findall('src="(.*?)"', html)]
    assert [path.name for path in sources] == ["2.png", "2.jpg", "10.png", hostile]
    assert all(path.is_file() for path in sources)
    assert not re.search("<script|<i>|<b>|://", html)


FILE = f"""
from snaketune.launchers import Options, TmuxLauncher

class Base(TmuxLauncher):
    def test_commands(self):
        return [Options({PYTHON!r}, "--fail", name="t", note={AWKWARD!r})]

class Sweep(Base):
    def commands(self):
        return [Options({PYTHON!r}, "--wait", name=name) for name in ("a", "b c")]
"""


def cli(*arguments, text=FILE):
    Path("cut_launcher.py").write_text(text)
    argv = [sys.executable, "-m", "snaketune", "tmux", "cut_launcher.py", *arguments]
    return subprocess.run(argv, capture_output=True, text=True)


def test_the_command_launches_relaunches_stops_and_closes(tmux, scratch):
    assert "tmux attach -t cut_launcher-" in cli("launch", "all").stdout
    a, b = process_of("a"), process_of("b c")
    os.unlink("a.json")
    assert cli("relaunch", "0", "--continue_train").returncode == 0
    assert "--continue_train" in seen("a")["argv"]
    assert (is_alive(a), is_alive(b)) == (False, True)
    assert cli("stop", "1").stdout == "Stopped 1\n"
    cli("launch_test")
    assert seen("t")["argv"][-1] == AWKWARD
    a = process_of("a")
    assert cli("close").returncode == 0
    assert (is_alive(a), tmux("list-sessions"), list(scratch.rglob("*.sh"))) == (False, "", [])


def test_the_command_runs_in_the_foreground_on_gpu_10():
    assert cli("test", "0", "--gpu_id", "10", "--which_epoch", "5").returncode == 7
    assert seen("t")["env"]["CUDA_VISIBLE_DEVICES"] == "10"
    assert seen("t")["argv"][-2:] == ["--epoch", "5"]


def test_the_command_prints_and_compares():
    assert cli("print_names").stdout == "a\nb c\n"
    assert cli("print_test_names", "0").stdout == "t\n"
    assert cli("dry", "1").stdout == f"1: {PYTHON} --wait --gpu_ids 0 --name 'b c'\n"
    add_images("t/test_latest/fake", "1.png")
    cli("create_comparison_html", "all", "--subdir", "fake", "--title", "x")
    assert "1.png" in Path("results/comparison_cut_x/index.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "text", "words"),
    [
        (["lanch"], FILE, "Did you mean 'launch'"),
        (["launch", "--gpu_id", "1"], FILE, "no effect on launch"),
        (["close", "1"], FILE, "takes no ids"),
        (["dry"], "", "no subclass"),
        (["dry"], f"{FILE}class Other(Base): pass", "Other, Sweep"),
    ],
    ids=range(5),
)
def test_the_command_explains_mistakes(arguments, text, words):
    result = cli(*arguments, text=text)
    assert result.returncode and "Traceback" not in result.stderr
    assert words in " ".join(result.stderr.split())


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: Listed(["a", "b"]).launch(2, dry=True), "from 0 to 1"),
        (lambda: Listed(["a"]).launch(-1, dry=True), "not an id"),
        (lambda: Listed(None).dry(), "missing 'return'"),
        (lambda: TmuxLauncher().dry(), r"no commands\(\)"),
        (lambda: Listed(["a"]).print_names(0), "no --name"),
        (lambda: Listed(["a 'b"]).dry(), "never closed"),
        (lambda: Listed().run_command("a --gpu_ids 0,1", 0, gpu_id=10), "needs 2 GPU"),
        (
            lambda: Listed(tests=[train("a")]).create_comparison_html("e", 0, "", "", ""),
            "no images",
        ),
    ],
)
def test_mistakes_are_explained(mistake, words):
    with pytest.raises(SnaketuneError, match=words):
        mistake()
