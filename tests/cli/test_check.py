import re
import subprocess
import sys

import pytest
from support.project import ALONE

from snaketune.cli import command_findings
from snaketune.config.load import load, validate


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
        found = command_findings.commands(validate(raw, {}))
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


def test_what_unrun_lines_may_provide_is_only_a_warning(faults):
    assert [fault[:7] for fault in faults("true || no_such_tool")] == ["warning"]
    assert [fault[:7] for fault in faults("cp run.sh copy.sh; bash copy.sh")] == ["warning"]


def test_the_setup_is_run_and_programs_are_sought_in_its_shell(faults, tmp_path):
    (tmp_path / "sub/tool").touch(0o755)
    setup = "export PATH=$PWD/sub:$PATH; helper() { :; }; cd sub; sleep 99 &"
    assert faults("tool; helper; {python} inner.py", setup) == []
    assert faults("no_such_tool", setup)[0].startswith("error: 'no_such_tool' is not on PATH")
    (fault,) = faults("true", "conda activate nope")
    assert fault.startswith("error: its setup fails: exit code")
    later = {"command": "true", "setup": "source {trial_dir}/left_by_train.sh"}
    assert [fault[:7] for fault in faults("true", metric=later)] == ["warning"]


def test_a_script_is_not_in_the_trials_folder(faults):
    def in_trial(command):
        return faults("true", metric={"command": command, "cwd": "trial"})

    assert in_trial("{python} {project_dir}/train.py; bash made_by_train.sh") == []
    assert "Write {project_dir}/train.py" in in_trial("{python} train.py")[0]
    assert "Did you mean train.py?" in in_trial("{python} {project_dir}/trian.py")[0]


def test_the_command_shown_is_the_one_that_runs(project):
    command = "printf '%s\\n' {flags} \"<{params.s}>\" '{params.s}' {trial_dir} >> argv"
    space = {"x": {"uniform": [-1e-5, 0]}, "s": 'it\'s $(a) "b"'}
    train = {"command": f"{command}; echo 1", "results": {"regex": "(?P<loss>1)"}}
    project.configure(train, trials=1, space=space, search={"algorithm": "random"})
    (shown,) = re.findall(r"(?m)^  train: (.*)", project.snaketune("check"))
    project.command("bash", "-c", shown)
    by_hand = (project / "argv").read_text()
    project.run()
    assert (project / "argv").read_text() == by_hand * 2


def test_a_trial_run_shows_what_was_read_and_leaves_the_sweep_alone(project):
    source = {"regex": r"epoch (?P<step>\d+) loss (?P<loss>\S+)"}
    train = {"command": "echo epoch 1 loss 0.9; echo epoch 5 loss 0.4"}
    project.configure({**train, "results": source, "progress": source})
    shown = project.snaketune("check", "--run")
    assert "loss has 2 values: 0.9 at step 1 to 0.4 at step 5" in shown
    assert "results: step 5, loss 0.4" in shown
    assert not (project / "tune").exists() and not list((project / ".snakemake").iterdir())


def test_a_trial_run_finds_what_would_go_wrong_in_a_sweep(project):
    command = r"printf 'val_los,loss\n1,2\n' > log.csv; touch model.pt"
    train = {"command": command, "results": {"csv": "log.csv"}, "progress": {"csv": "log.csv"}}
    project.configure(train, search={"prune": {"metric": "val_loss"}})
    shown = project.snaketune("check", "--run", code=1)
    assert "the other trials in flight write too" in shown and "Did you mean 'val_los'?" in shown
    assert "it wrote log.csv, model.pt in the project" in shown


def test_a_flows_function_is_imported(faults, tmp_path):
    assert faults("true", flows={"function": "sub/inner.py:solve"}) == []
    assert "no attribute 'slove'" in faults("true", flows={"function": "train:slove"})[0]
    assert "'no_such_library'" in faults("true", flows={"function": "broken:solve"})[0]
    (tmp_path / "early.py").write_text("import os\nos.environ['TRIAL_DIR']\nsolve = len\n")
    (doubt,) = faults("true", flows={"function": "early:solve"})
    assert doubt.startswith("warning: early:solve needs a trial")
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


@pytest.mark.parametrize(
    ("command", "finding"),
    [
        ('cat | tee "$SNAKETUNE_EVENT"', "ok: found cat, tee"),
        ('no-mailer -s "$SNAKETUNE_SUBJECT" me', "error: 'no-mailer' is not on PATH. Install it"),
        ("./tell.sh", "error: there is no tell.sh"),
        ("cat 'open", "error: bash cannot read it"),
        ("{python} -V", "error: it takes no placeholders, such as {python}"),
    ],
)
def test_the_notify_command_is_looked_for_and_not_run(project, monkeypatch, command, finding):
    monkeypatch.chdir(project.configure(ALONE, notify=command).path)
    ((level, _, message),) = command_findings.notify(load([], []).config)
    assert f"{level}: {message}".startswith(finding)


def test_several_config_files_and_overrides_are_taken_as_snakemake_takes_them(project):
    project.configure(ALONE)
    project.write("my extra.yml", "space: {extra: {choice: [from-the-file]}}")
    files = ["--configfile", "config/config.yaml", "my extra.yml"]
    overrides = ["--config", "name=renamed", "space={more: {choice: [from-the-line]}}"]
    shown = project.snaketune("check", *files, *overrides)
    assert "from-the-file" in shown and "from-the-line" in shown
