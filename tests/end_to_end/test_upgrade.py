"""Projects that release 0.1.0 made and left half finished go on under today's code.

The archive is `git archive 1d44927 src workflow profiles examples/starter`. Never regenerate it.
"""

import os
import subprocess
import sys
import tarfile

import pytest
from support.project import BLOCK, FLOW, METRIC, REPO, TRAIN, Project
from support.schedulers import BACKENDS, CLUSTERS
from support.waiting import until

OWN_RULE = """
rule lines:
    input: rules.collect.output
    output: "lines.txt"
    run:
        with open(output[0], "w") as file:
            file.write(f"{config['extra']['word']} {len(open(input[0]).readlines())}")
"""


class Installation:
    """One path, as in an environment, that holds 0.1.0 until it is upgraded."""

    def __init__(self, folder):
        with tarfile.open(REPO / "tests/fixtures/release-0.1.0.tar.gz") as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(folder / "0.1.0")
        self.path = folder / "site-packages"
        self.path.symlink_to(folder / "0.1.0/src")

    def upgrade(self):
        self.path.unlink()
        self.path.symlink_to(REPO / "src")


@pytest.fixture
def installation(tmp_path, monkeypatch):
    made = Installation(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(made.path), prepend=os.pathsep)
    return made


@pytest.fixture
def old(installation, tmp_path):
    """A project with the Snakefile and the profiles of 0.1.0, and a rule of its own."""
    subprocess.run([sys.executable, "-m", "snaketune", "init", tmp_path / "old"], check=True)
    project = Project(tmp_path / "old")
    project.write("Snakefile", (project / "Snakefile").read_text() + OWN_RULE)
    yield project
    project.clean_up()


def shipped_profile(backend):
    return [] if backend == "local" else ["--profile", backend]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_half_finished_project_goes_on_with_its_running_jobs(old, installation, backend):
    """Trial 0 is done, 1 has failed, 2 is in its last flow, 3 trains, and 4 is not drawn."""
    train = f"case {{number}} in 1) exit 3;; 3) {BLOCK};; esac; {TRAIN}"
    flow = f"[ {{number}}$(basename {{input}}) != 23.json ] || {{ {BLOCK}; }}; {FLOW}"
    old.configure(train, flow, METRIC, trials=5, extra={"word": "rows"})
    arguments = ["lines.txt", *shipped_profile(backend)]
    driver = old.start(*arguments)
    old.wait_for("started.2", "started.3")
    driver.kill()
    driver.wait()
    assert (old.trial(0) / "results.json").exists() and not (old / "tune/draws/4.json").exists()

    installation.upgrade()
    assert "1 done, 1 failed, 2 running" in old.snaketune("status")
    driver = old.start(*arguments)
    until(lambda: "3 trial(s) to run" in old.log() or driver.poll() is not None)
    (old / "go").touch()
    old.finish(driver)
    assert old.statuses() == ["done", "failed", "done", "done", "done"]
    assert len(old.ran()) == len(set(old.ran())) == 4 * 5
    assert (old / "lines.txt").read_text() == "rows 6"
    assert not list(old.path.glob("tune/trials/*/records/*.2.*"))


@pytest.mark.parametrize("backend", CLUSTERS)
def test_jobs_left_in_a_queue_start_on_the_new_code(old, installation, backend):
    hold = {"slurm_extra": "--hold", "htcondor_extra": "hold = true"}
    profile = old.configure(trials=3).profile(backend, train=hold)
    driver = old.start(*profile)
    old.wait_for("tune/draws/1.json")
    jobs = [old.job_id(number) for number in (0, 1)]
    driver.kill()
    driver.wait()

    installation.upgrade()
    driver = old.start(*old.profile(backend))
    until(lambda: old.log().count("trial(s) to run") == 2 or driver.poll() is not None)
    release = ["scontrol", "release"] if backend == "slurm" else ["condor_release"]
    old.command(*release, *jobs)
    old.finish(driver)
    assert old.statuses() == ["done"] * 3 and len(old.ran()) == 3 * 5
    assert [old.job_id(number) for number in (0, 1)] == jobs
    assert not list(old.path.glob("tune/trials/*/records/*.2.*"))


def test_a_finished_project_has_nothing_to_do_and_keeps_its_table(old, installation):
    old.configure(extra={"word": "rows"}).run("lines.txt")
    ran, files = old.ran(), old.files()
    installation.upgrade()
    assert "Nothing to be done" in old.run("-n", "lines.txt")
    old.run("lines.txt")
    del files[old / "tune/sweep.json"]
    assert old.ran() == ran and files.items() <= old.files().items()
