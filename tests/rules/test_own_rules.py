"""A user's rules do with the include just what they do without it."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.project import ALONE, BLOCK, Project
from support.waiting import until

INCLUDE = "import snaketune\ninclude: snaketune.snakefile()\nSWEEP = [rules.collect.output]\n"
RULES = """
rule all:
    input: "b.txt", "c.txt", SWEEP
rule a:
    input: "source"
    output: temp("a.txt")
    params: word="one"
    shell: "echo a >> own; echo {params.word} > {output}"
rule b:
    input: "a.txt"
    output: "b.txt"
    shell: "echo b >> own; cat {input} > {output}"
rule c:
    output: "c.txt"
    run:
        import os, time
        parent = open(f"/proc/{os.getppid()}/cmdline").read()
        open("own", "a").write(f"c {'snakemake' in parent}\\n")
        open(output[0], "w").write("half")
        assert not os.path.exists("fail")
        while os.path.exists("hang"):
            open("hanging", "w"); time.sleep(0.05)
"""
OURS = re.compile(r"collect|suggest|train|results/|\.snakemake/snaketune")


@pytest.fixture
def both(tmp_path):
    """Plays the same steps in two projects, and compares what they return."""
    pair = [Project(tmp_path / name).configure(ALONE) for name in ("with", "without")]
    for project, head in zip(pair, (INCLUDE, "SWEEP = []\n"), strict=True):
        project.write("Snakefile", head + RULES)
        project.write("source", "")

    def play(steps):
        with ThreadPoolExecutor(2) as pool:
            included, plain = pool.map(lambda project: list(steps(project)), pair)
        assert included == plain
        assert len(pair[0].ran()) == len(set(pair[0].ran()))
        return plain

    play.included = pair[0]
    yield play
    for project in pair:
        project.clean_up()


def ran(project, *arguments, **options):
    project.write("own", "")
    project.run(*arguments, **options)
    return sorted((project / "own").read_text().splitlines())


def edit(project, old, new):
    project.write("Snakefile", (project / "Snakefile").read_text().replace(old, new))


@pytest.mark.oldest
def test_rerun_triggers_and_touch(both):
    def steps(project):
        yield ran(project)
        edit(project, "cat {input}", "tac {input}")
        yield ran(project)
        edit(project, '"one"', '"two"')
        yield ran(project, "--rerun-triggers", "mtime")
        yield ran(project)
        project.write("source", "changed")
        yield ran(project, "--touch")
        yield ran(project)

    assert both(steps) == [["a", "b", "c True"], ["a", "b"], [], ["a", "b"], [], []]


def test_keep_going_and_the_scheduler(both):
    def steps(project):
        project.write("fail", "")
        one_by_one = ["--cores", "1", "--prioritize", "c", "--scheduler", "ilp"]
        yield ran(project, *one_by_one, code=1)
        yield ran(project, *one_by_one, "--keep-going", code=1), (project / "c.txt").exists()

    assert both(steps) == [["c True"], (["a", "b", "c True"], False)]


@pytest.mark.oldest
def test_locks_and_incomplete_outputs(both):
    def steps(project):
        project.write("hang", "")
        driver = project.start("c.txt")
        project.wait_for("hanging")
        os.killpg(driver.pid, signal.SIGKILL)
        driver.wait()
        (project / "hang").unlink()
        yield "cannot be locked" in project.run("c.txt", "--rerun-incomplete", code=1)
        project.run("--unlock")
        yield "seem to be incomplete" in project.run(code=1)
        yield ran(project, "--rerun-incomplete")

    assert both(steps) == [True, True, ["a", "b", "c True"]]


def test_summary_dag_and_deleting_outputs(both):
    def steps(project):
        project.run()
        rows = [line.split("\t") for line in project.run("--summary").splitlines()]
        yield sorted((r[0], *r[2:]) for r in rows if len(r) > 3 and not OURS.search(r[0]))
        labels = re.findall(r'label = "(\w+)', project.run("--dag"))
        yield sorted(label for label in labels if not OURS.search(label))
        kept = {path: data for path, data in project.files().items() if "tune" in path.parts}
        project.run("--delete-all-output")
        yield [(project / name).exists() for name in ("b.txt", "c.txt", "results/trials.csv")]
        yield kept.items() <= project.files().items()
        yield ran(project)

    summary, dag, *rest = both(steps)
    assert ("b.txt", "b", "", "ok", "no update") in summary and dag == ["a", "all", "b", "c"]
    assert rest == [[False] * 3, True, ["a", "b", "c True"]]
    assert both.included.statuses() == ["done"] * 2


def test_a_killed_driver_needs_no_unlock_and_a_failed_rule_spares_the_sweep(project):
    project.configure(f"{BLOCK}; {ALONE}", trials=3).write("source", "")
    project.write("Snakefile", INCLUDE + RULES)
    driver = project.start("--cores", "4")
    project.wait_for("started.0", "started.1", "b.txt", "c.txt")
    driver.kill()
    driver.wait()
    assert list(project.path.glob(".snakemake/locks/*"))
    (project / "c.txt").unlink()
    project.write("fail", "")
    driver = project.start("--cores", "4", "--rerun-incomplete")
    until(lambda: "Error in rule c" in project.log())
    project.write("go", "")
    assert driver.wait() == 1 and project.statuses() == ["done"] * 3
