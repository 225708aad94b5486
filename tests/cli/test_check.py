import subprocess
import sys

import pytest
from support.project import ALONE

from snaketune.cli import findings
from snaketune.config.load import validate


def rows(text):
    return {words[0]: words[1:] for words in map(str.split, text.splitlines()) if words}


@pytest.fixture
def faults(tmp_path, monkeypatch):
    """What check finds wrong with these stages, among a few real files."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sub").mkdir()
    for name in ("train.py", "run.sh", "my file.py", "sub/inner.py"):
        (tmp_path / name).write_text("def solve(x): ...\n")
    (tmp_path / "broken.py").write_text("import no_such_library\n")

    def find(command, setup="", **stages):
        raw = {
            "objective": {"metric": "loss", "mode": "min"},
            "search": {"algorithm": "grid"},
            "space": {"x": {"choice": [1]}},
            "stages": {"train": {"command": command, "setup": setup}, **stages},
        }
        found = findings.commands(validate(raw, {}))
        return [f"{level}: {message}" for level, _, message in found if level != "ok"]

    return find


@pytest.mark.parametrize(
    "command",
    [
        "{python} -u train.py {flags} --save out.py > log.txt 2>&1",
        "A=1 B='x y' \"{python}\" 'my file.py' | tee {trial_dir}/log # not_a_program",
        "cd sub && {python} inner.py",
        "(cd sub; {python} inner.py); {python} \\\n train.py",
        "cd {trial_dir} && {python} made_by_training.py && ./made",
        "{python} {params.x}.py; $RUNNER x; ${HOME}/bin/{params.x}",
        "{python} -m json.tool",
        "{python} -c 'import os; nonsense()' other.py",
        "{python} - <<'END'\nimport nothing\nEND\nbash run.sh",
        "echo 'exit 0' > made.sh; bash made.sh",
        "f() { echo; }; f; for i in a b; do f $i; done; [ -e x ] && [[ a < b || c ]]; ((n = 1))",
        "case {params.x} in one|two) echo;; *) echo;; esac; a=(one two)",
        'x=$(cat "a b" | wc -l); echo "$(basename "a; b")" ";" word; diff <(echo a) <(echo b)',
        "env true /opt/inside/container {trial_dir}/x.py",
    ],
)
def test_a_sound_command_passes(faults, command):
    assert faults(command) == []


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("{python} trian.py {trial_dir}", "there is no trian.py. Did you mean train.py?"),
        ("cd sub && time {python} -u train.py", "there is no sub/train.py"),
        ("echo a\nX=1 pyhton train.py", "'pyhton' is not on PATH"),
        ("cd sbu && {python} inner.py", "there is no sbu"),
        ("run.sh", "Write ./run.sh"),
        ("./run.sh", "run.sh is not executable"),
        ("timeout 5 bash gone.sh", "there is no gone.sh"),
        ("source env/bin/activate", "there is no env/bin/activate"),
        ("{python} -m no_such.module", "finds no module 'no_such.module'"),
        ('echo "open', "bash cannot read it: unexpected EOF"),
    ],
)
def test_a_fault_is_named(faults, command, words):
    (fault,) = faults(command)
    assert fault.startswith("error") and words in fault


def test_what_unrun_lines_may_provide_is_only_a_warning(faults, tmp_path):
    setup = "touch ran; module load tools; conda activate lab"
    assert [fault[:7] for fault in faults("no_such_tool", setup)] == ["warning"]
    assert [fault[:7] for fault in faults("true || no_such_tool")] == ["warning"]
    assert [fault[:7] for fault in faults("cp run.sh copy.sh; bash copy.sh")] == ["warning"]
    assert [fault[:5] for fault in faults("{python} gone.py", setup)] == ["error"]
    assert not (tmp_path / "ran").exists()


def test_a_flows_function_is_imported(faults, tmp_path):
    assert faults("true", flows={"function": "sub/inner.py:solve"}) == []
    assert "no attribute 'slove'" in faults("true", flows={"function": "train:slove"})[0]
    assert "'no_such_library'" in faults("true", flows={"function": "broken:solve"})[0]
    assert not list(tmp_path.rglob("__pycache__"))


def test_it_shows_what_a_run_would_do_and_leaves_nothing(project, gpus):
    gpus.install(2)
    train = {"command": ALONE, "gpus": 1, "mem": "8GB", "timeout": "12h"}
    project.configure(train, trials=3, search={"algorithm": "tpe"})
    profile = project.profile("local", {"cpus": 2, "mem": "1GB"}, train={"gpus": 0.25})
    before = set(project.path.rglob("*"))
    shown = project.snaketune("check", *profile, "-d", project.path, cwd="/")
    assert set(project.path.rglob("*")) == before
    found = rows(shown)
    assert [found[key] for key in ("cpus", "gpus", "mem", "timeout")] == [
        *(["2"], ["0.25"], ["8GB"], ["12h"])
    ]
    assert "0.25 of this machine's 2 GPU(s)" in shown and "Ready to run" in shown
    project.run(*profile)
    assert found["x"] == [row["config.x"] for row in project.rows()]


def test_it_lists_every_problem(project, gpus):
    gpus.install(1)
    project.configure({"command": "{python} gone.py", "gpus": 2})
    shown = project.snaketune("check", "--config", "tune_dir=Snakefile/tune", code=1)
    assert "train: there is no gone.py" in shown and "It needs 2 GPU(s), and there are 1" in shown
    assert "Snakefile is no folder" in shown and "3 problems found" in shown


def test_a_bad_config_or_profile_is_one_line(project):
    def fault(*arguments):
        (line,) = project.snaketune("check", *arguments, code=1).splitlines()
        return line

    assert "There is no config/config.yaml" in fault()
    project.configure()
    assert "Did you mean 'profiles/slurm'?" in fault("--profile", "slrum")
    assert "Did you mean 'slurm_partition'?" in fault(*project.profile("slurm", {"partition": "a"}))
    project.write("profiles/odd/config.yaml", "executor: nowhere\n")
    assert "invalid choice: 'nowhere'" in fault("--profile", "profiles/odd")
    project.write("profiles/odd/config.yaml", "jobs: [\n")
    assert "cannot read the profile" in fault("--profile", "profiles/odd")


def test_a_new_project_passes(tmp_path):
    argv = [sys.executable, "-m", "snaketune"]
    subprocess.run([*argv, "init", tmp_path], check=True)
    shown = subprocess.check_output([*argv, "check"], cwd=tmp_path, text=True)
    assert "train: found train.py" in shown and "warning" not in shown


@pytest.mark.cluster("slurm")
def test_slurm_is_asked_and_nothing_is_queued(project, monkeypatch):
    project.wrap("sbatch", 'echo "$*" >> "$HERE/calls"; exec "$REAL" "$@"', monkeypatch)
    project.configure({"command": ALONE, "gpus": 1}, "cp {input} {output}", "true")
    for profile in ("slurm", "profiles/slurm-plugin"):
        assert project.snaketune("check", "--profile", profile).count("slurm would take") == 3
    profile = project.profile("slurm", train={"gpus": 64}, flows={"slurm_partition": "nowhere"})
    shown = project.snaketune("check", *profile, code=1)
    assert "train: SLURM refused it" in shown and "metric: slurm would take" in shown
    assert "flows: SLURM refused it" in shown and "invalid partition" in shown
    calls = (project / "calls").read_text().splitlines()
    assert calls and all("--test-only" in call for call in calls)


@pytest.mark.cluster("htcondor")
def test_htcondor_is_asked(project):
    project.configure({"command": ALONE, "gpus": 64}, None, "true")
    shown = project.snaketune("check", "--profile", "htcondor", code=1)
    assert "train: No machine in the HTCondor pool" in shown
    assert "metric: htcondor would take" in shown
