"""Rules before and after a sweep, modules, directives on our rules, and the window."""

import json
import re

import pytest
from support.project import ALONE, RESULT

INCLUDE = "import snaketune\ninclude: snaketune.snakefile()\n"
AROUND = """
rule features:
    output: "data/features.csv"
    shell: "echo features >> ran; echo 1 > {output}"
rule refit:
    input: "results/small/best.json"
    output: report("results/final.txt", category="Final <b>")
    shell: "echo refit >> ran; cp {input} {output}"
rule later:
    output: report("results/later.txt")
    shell: "touch {output}"
"""
CPUS = f"echo {{number}} $OMP_NUM_THREADS >> cpus; {RESULT}"


def module(project, name, train=ALONE, extra="", **top):
    top = {"tune_dir": f"tune/{name}", "results_dir": f"results/{name}", "name": name, **top}
    project.configure(train, **top)
    (project / "config/config.yaml").rename(project / f"config/{name}.yaml")
    return f"""
module {name}:
    snakefile: snaketune.snakefile()
    config: snaketune.read_config("config/{name}.yaml")
    {extra}
use rule * from {name} as {name}_*
"""


def snakefile(project, *parts):
    project.write("Snakefile", "".join(["import snaketune\n", *parts]))


@pytest.mark.oldest
def test_rules_before_and_after_two_sweeps(project):
    small = {"command": f"cat data/features.csv && {ALONE}", "input": "data/features.csv"}
    large = module(project, "large", CPUS, objective={"metric": "loss", "mode": "max"})
    snakefile(project, module(project, "small", small), large, AROUND)
    targets = "results/final.txt", "results/large/trials.csv"
    project.run(*targets)
    order = (project / "ran").read_text().splitlines()
    assert order[0] == "features" and order[-1] == "refit" and len(order) == 4
    assert json.loads((project / "results/final.txt").read_text())["number"] == 0
    assert json.loads((project / "results/large/best.json").read_text())["number"] == 1
    assert "Nothing to be done" in project.run("-n", *targets)

    edited = (project / "Snakefile").read_text().replace("echo 1 >", "echo 2 >")
    project.write("Snakefile", edited)
    output = project.run(*targets)
    assert "data/features.csv has changed since 2 trial(s) used it in train" in output
    assert [line for line in project.ran() if line != "refit"] == [
        *("features", "features", "train 0", "train 1")
    ]

    project.run("--report", "report.html")
    page = (project / "report.html").read_text()
    assert "results/final.txt" in page and "Final &lt;b&gt;" in page and "later.txt" not in page
    ids = re.findall(r' id="([^"]+)"', re.sub(r"(?s)<svg.*?</svg>", "", page))
    assert {"trial-0", "s2-trial-0"} <= set(ids) and len(ids) == len(set(ids))


@pytest.mark.oldest
def test_an_input_that_nothing_makes_is_named_also_beside_an_old_table(project):
    project.write("data", "")
    project.configure({"command": ALONE, "input": ["data"]}).run()
    (project / "data").unlink()
    project.run()
    assert "needs data, which no rule" in project.run("--config", "search={trials: 3}", code=1)
    assert project.ran() == ["train 0", "train 1"]


def test_a_prefix_moves_the_sweep_and_a_mapping_will_do(project):
    config = json.loads((project.configure(ALONE) / "config/config.yaml").read_text())
    head = f"module m:\n    snakefile: snaketune.snakefile()\n    config: {config}\n"
    snakefile(project, head, "    prefix: 'runs/one'\nuse rule * from m\n")
    project.run()
    assert len(list(project.path.glob("runs/one/tune/trials/*"))) == 2
    assert (project / "runs/one/results/best.json").exists() and not (project / "tune").exists()


def test_commands_beside_several_sweeps_list_them(project):
    snakefile(project, module(project, "a"), module(project, "b", trials=3))
    project.configure(ALONE).run("results/a/best.json", "results/b/best.json")
    for command in ("status", "best", "check", "archive"):
        said = project.snaketune(command, code=1)
        assert "--configfile config/a.yaml  (a, 2 trial(s))" in said
        assert "--configfile config/b.yaml  (b, 3 trial(s))" in said
    assert "3 done" in project.snaketune("status", "--configfile", "config/b.yaml")
    assert "Ready to run" in project.snaketune("check", "--configfile", "config/b.yaml")


def test_two_sweeps_may_not_share_a_folder(project):
    snakefile(project, module(project, "a"), module(project, "b", tune_dir="tune/a"))
    assert "Two sweeps have the tune_dir 'tune/a'" in project.run(code=1)


@pytest.mark.parametrize(
    ("more", "arguments", "cpus"),
    [
        ("use rule train from m as m_train with:\n    threads: 3\n", [], 3),
        ("use rule m_train as big with:\n    resources: cpus_per_task=5\n", [], 5),
        ("use rule m_train as big with:\n    threads: 3\n", ["--set-threads", "big=6"], 6),
        ("", ["--set-resources", "m_train:cpus=7"], 7),
    ],
)
def test_threads_and_resources_reach_the_job(project, monkeypatch, more, arguments, cpus):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    snakefile(project, module(project, "m", {"command": CPUS, "cpus": 2}), more)
    project.run(*arguments)
    assert sorted((project / "cpus").read_text().splitlines()) == [f"0 {cpus}", f"1 {cpus}"]


@pytest.mark.parametrize(
    "directive", ["benchmark: 'b/{run}{number}'", "input: 'x'", "threads: lambda wildcards: 2"]
)
def test_a_directive_that_cannot_apply_is_refused_by_name(project, directive):
    project.configure(ALONE).write(
        "Snakefile", f"{INCLUDE}use rule train as t with:\n    {directive}"
    )
    assert f"rule t: '{directive.partition(':')[0]}'" in project.run(code=1)
    assert not project.ran()


def test_a_dry_run_gives_what_lies_beyond_its_window_as_a_count(project):
    project.configure(ALONE, trials=100_000, space={"x": {"uniform": [0, 1]}})
    output = project.run("-n", "--config", "search={algorithm: random}")
    assert re.search(r"(?m)^train +200$", output) and "99,800 more trial(s)" in output
