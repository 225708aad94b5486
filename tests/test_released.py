"""What is kept for the runners of earlier releases. end_to_end/test_upgrade.py runs those."""

import ast
import itertools
import json
import subprocess
import sys
import zipfile

import pytest
from support.project import REPO
from support.releases import RELEASES, Installation, unpack


@pytest.mark.parametrize("release", RELEASES)
def test_the_kept_modules_are_those_of_the_release(release, tmp_path):
    package = unpack(release, tmp_path) / "snaketune"
    with zipfile.ZipFile(REPO / f"src/snaketune/_released/{release}.zip") as archive:
        kept = {name: archive.read(name) for name in archive.namelist() if name[-1] != "/"}
    assert "store/progress.py" in kept
    assert kept == {name: (package / name).read_bytes() for name in kept}


def late_imports(package):
    """Yield the imports in functions that a release's runner may reach after its command began."""
    files = [*package.glob("runner/*.py"), *package.glob("store/metrics.py")]
    for file in [*files, *package.glob("store/sources.py")]:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.col_offset:
                if node.module.startswith("snaketune"):
                    yield ast.unparse(node)


LOADED = {
    "0.1.0": "runner.task runner.stage runner.shard",
    "0.2.0": "runner.task runner.single runner.shard store.links",
}
"""What a runner has imported by the time that its command starts."""


@pytest.mark.parametrize(
    ("release", "meanwhile"),
    [("0.1.0", ""), ("0.2.0", ""), ("0.2.0", "store.sources"), ("0.2.0", "store.progress")],
)
def test_each_late_import_of_a_running_runner_works(release, meanwhile, tmp_path):
    """While its command runs, a runner may have imported some of them from its own release."""
    source = unpack(release, tmp_path)
    statements = set(late_imports(source / "snaketune"))
    assert "from snaketune.runner.scrape import scrape" in statements
    early = [f"import snaketune.{name}" for name in f"{LOADED[release]} {meanwhile}".split()]
    for index, statement in enumerate(statements):
        installation = Installation(tmp_path / f"site-{index}", source)
        program = "; ".join([*early, "print(flush=True)", "input()", statement])
        with subprocess.Popen(
            [sys.executable, "-S", "-c", program],
            env={"PYTHONPATH": str(installation.path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as runner:
            runner.stdout.readline()
            installation.upgrade()
            runner.communicate(b"\n")
        assert runner.returncode == 0, statement


UPGRADES_MIDWAY = """
import os, sys

class Upgrade:
    modules_before = int(sys.argv[1])

    def find_spec(self, name, *_):
        if name.startswith("snaketune"):
            if self.modules_before == 0:
                os.replace(sys.argv[2], os.environ["PYTHONPATH"])
            self.modules_before -= 1

sys.meta_path.insert(0, Upgrade())
"""


@pytest.mark.parametrize("release", RELEASES)
def test_an_upgrade_may_fall_between_the_modules_of_a_late_import(release, tmp_path):
    """A module of the release is then half loaded, and asks today's folder for the next one."""
    source = unpack(release, tmp_path)
    early = [f"import snaketune.{name}" for name in LOADED[release].split()]
    for index, statement in enumerate(sorted(set(late_imports(source / "snaketune")))):
        for modules_before in itertools.count(1):
            installation = Installation(tmp_path / f"site-{index}-{modules_before}", source)
            today = Installation(installation.path.with_suffix(".new"), REPO / "src")
            program = "\n".join([*early, UPGRADES_MIDWAY, statement])
            runner = subprocess.run(
                [sys.executable, "-S", "-c", program, str(modules_before), today.path],
                env={"PYTHONPATH": str(installation.path)},
                capture_output=True,
                text=True,
            )
            assert runner.returncode == 0, runner.stderr
            if today.path.exists():  # the import ended before the upgrade's turn
                break


@pytest.mark.torch
def test_tensors_are_read_by_the_command_that_earlier_runners_give(tmp_path):
    torch = pytest.importorskip("torch")
    torch.save({"loss": torch.tensor(0.5)}, tmp_path / "results.pkl")
    command = [sys.executable, "-m", "snaketune.store.tensors", tmp_path / "results.pkl"]
    assert json.loads(subprocess.check_output(command)) == {"loss": 0.5}


def test_a_submit_files_job_that_0_2_0_has_queued_transfers_its_files(tmp_path):
    """Its stored script names the sandbox by the path that it had in that release."""
    installation = Installation(tmp_path / "site", unpack("0.2.0", tmp_path))
    (tmp_path / "f.sub").write_text(
        "executable = /bin/touch\narguments = made\nshould_transfer_files = YES\nqueue\n"
    )
    program = (
        "from pathlib import Path; from snaketune.jobs.submit_files import item_scripts; "
        "print(*item_scripts(Path('f.sub'), Path(), 1))"
    )
    script = subprocess.check_output(
        [sys.executable, "-S", "-c", program],
        env={"PYTHONPATH": str(installation.path)},
        cwd=tmp_path,
        text=True,
    )
    assert f"{installation.path}/snaketune/jobs/sandbox.py" in script
    installation.upgrade()
    env = {"TRIAL_DIR": str(tmp_path), "SNAKETUNE_PYTHON": sys.executable}
    subprocess.run(["bash", "-c", script], env=env, check=True)
    assert (tmp_path / "made").exists()
