"""A site's own profile, on the real schedulers."""

import os

import pytest
from support.project import RESULT, Project


@pytest.mark.cluster("slurm")
def test_set_threads_reaches_the_official_plugins_job(tmp_path, monkeypatch):
    project = Project(tmp_path / "plain")  # the plugin cannot quote a path
    project.wrap("srun", f'SLURM_CONF={os.environ["SLURM_CONF"]} exec $REAL "$@"', monkeypatch)
    project.configure(f"echo $SLURM_CPUS_PER_TASK $OMP_NUM_THREADS > cpus; {RESULT}", trials=1)
    quick = "--seconds-between-status-checks=1", "--slurm-init-seconds-before-status-checks=1"
    try:
        project.run("--profile", "profiles/slurm-plugin", *quick, "--set-threads", "train=2")
    finally:
        project.clean_up()
    assert (project / "cpus").read_text() == "2 2\n"


SITE = """
executor: snaketune
jobs: 100
retries: 2
slurm-qos: normal
default-resources:
  slurm_account: lab
  slurm_partition:
  mem_mb: max(2 * input.size_mb, 300) * attempt
  runtime: 5
  tmpdir: /var/tmp
set-resources:
  train:
    slurm_extra: ["--gres=gpu:1", "--nice=5"]
"""
OWN_RULE = """
rule mine:
    input: rules.collect.output
    output: "mine"
    shell: "echo $SLURM_MEM_PER_NODE > mine"
"""


@pytest.mark.cluster("slurm")
def test_a_sites_profile_needs_only_the_executor(project):
    project.write("site/config.yaml", SITE)
    project.write("Snakefile", (project / "Snakefile").read_text() + OWN_RULE)
    train = {"command": f"scontrol show job $SLURM_JOB_ID > job; {RESULT}", "timeout": "10m"}
    said = project.configure(train, trials=1).run("mine", "--profile", "site")
    job = (project / "job").read_text()
    for expected in ("Account=lab", "QOS=normal", "Nice=5", "gpu:1", "Node=287M", "=00:10:00"):
        assert expected in job
    assert (project / "mine").read_text() == "287\n"
    assert "'retries' has no effect" in said and "'tmpdir' has no effect" in said
