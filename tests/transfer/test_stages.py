"""Each kind of stage on real HTCondor nodes that cannot see the project."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import hosts
from support.waiting import until

pytestmark = pytest.mark.cluster("htcondor")

RESULT = """echo '{"loss": '{params.x}'}' > {trial_dir}/results.json"""
SOLVE = """
import os
def solve(flow):
    seen = os.environ["TRIAL_DIR"] + "/flows"
    assert not os.path.exists(seen + "/inputs.jsonl")
    if os.path.exists(lines := seen + "/../records/inputs.jsonl"):
        return {"i": flow["i"], "seen": len(open(lines).readlines())}
    return {"i": flow["i"], "seen": len([n for n in os.listdir(seen) if n.endswith(".json")])}
"""
SUM = """
import glob, json, sys
rows = [json.loads(line) for name in glob.glob(sys.argv[1] + "/flows/results/*") for line in open(name)]
rows = [row.get("result", row) for row in rows]
result = {"loss": sum(row["i"] for row in rows), "seen": max(row["seen"] for row in rows)}
json.dump(result, open(sys.argv[1] + "/results.json", "w"))
"""  # noqa: E501


@pytest.mark.parametrize("layout", ["files", "packed"])
def test_three_stages_and_each_shard_gets_only_its_own_flows(project, pool, layout):
    project.write("lib/flow.py", SOLVE)
    project.write("sum.py", SUM)
    target = "> {trial_dir}/flows/$i.json"
    flows = {"function": "lib/flow.py:solve", "shards": 3}
    if layout == "packed":
        target = ">> {trial_dir}/flows/inputs.jsonl"
        flows["inputs"] = "flows/inputs.jsonl"
    train = (
        "mkdir {trial_dir}/flows; echo out; echo err >&2; "
        f'for i in 1 2 3 4 5 6; do echo "{{\\"i\\": $((i + {{params.x}}))}}" {target}; done'
    )
    project.configure(train, flows, "{python} sum.py {trial_dir}")
    said = project.run(*pool())
    assert "Warning" not in said
    assert [(row["loss"], row["seen"]) for row in project.rows()] == [("21", "2"), ("27", "2")]
    trial = project.trial(0)
    assert [(trial / f"train.{kind}").read_text() for kind in ("out", "err")] == ["out\n", "err\n"]
    assert "started on far" in (trial / "train.log").read_text()
    end = project.record(0, "train.1.end")
    assert end["node"] in hosts.UNSHARED_NODES
    assert end["wrote"]["made"] == ["flows", "training_done"]
    left = {name.rpartition(".")[2] for name in os.listdir(trial / "records")}
    assert left == {"json"}
    assert "{" not in project.snaketune("command", "0").split("\n")[0]
    assert "SNAKETUNE_NODE_ROOT" not in project.snaketune("command", "0")


def test_a_chain_with_a_shared_stage_cases_and_a_stage_that_runs_here(project, pool, box):
    stages = {
        "prepare": {
            "uses": [],
            "command": f"{box.tell('prepare')}; cd {{trial_dir}}; mkdir big; touch big/{{1..600}}; "
            "echo 100 > base; echo 'loss' > log.csv; echo 999 >> log.csv",
        },
        "fit": {
            "cases": [1, 2],
            "command": "cd {trial_dir}; ls big/600; test ! -e ../$((3 - {case})); "
            "echo $(($(cat base) + {params.x} + {case})) > model",
        },
        "here": f"test -d '{project.path}/tune' && cd {{trial_dir}} && cat fit/*/model > all",
        "score": {
            "cases": [1, 2],
            "command": 'cd {trial_dir}; echo "loss $(($(cat fit/{case}/model) + $(wc -l < all)))"',
            "results": {"regex": r"loss (?P<loss>\d+)"},
        },
    }
    project.configure(stages=stages)
    project.run(*pool(here={"backend": "local"}))
    assert box.heard == ["prepare"]
    assert [(row["loss.1"], row["loss"]) for row in project.rows()] == [
        ("103", "103.5"),
        ("104", "104.5"),
    ]
    assert (project.trial(0) / "big").is_symlink()
    assert (project.trial(0) / "fit/1/big/600").exists()
    (base,) = project.path.glob("tune/shared/prepare/*/base")
    assert not base.stat().st_mode & 0o222

    base.chmod(0o644)
    base.write_text("7\n")
    project.configure(stages=stages, trials=3)
    assert "base was changed" in project.run(*pool(here={"backend": "local"}), code=1)


def test_a_job_finds_what_a_stage_here_has_just_written_and_linked(project, pool):
    project.write("data/rows", "row\n" * 50_000)
    outside = project.path.parent / "outside"
    for name in ("sent", "unsent"):
        (outside / name).mkdir(parents=True)
        (outside / name / "a").write_text("row\n")
    links = f"ln -s {{project_dir}}/data {outside}/* {{trial_dir}}"
    count = "$(cat {trial_dir}/data/* {trial_dir}/sent/* | wc -l)"
    stages = {
        "here": f"echo {{params.x}} > now; {links}",
        "there": {
            "command": f"echo loss $(($(cat now) + {count}))",
            "input": str(outside / "sent"),
            "results": {"regex": r"loss (?P<loss>\d+)"},
        },
    }
    project.configure(stages=stages, search={"parallel": 1})
    said = " ".join(project.run(*pool(here={"backend": "local"})).split())
    assert [row["loss"] for row in project.rows()] == ["50001", "50002"]
    assert said.count("does not go to the node") == 1
    assert f"If there reads it, add {outside}/unsent to its 'input'" in said


def test_shards_see_the_large_folder_of_their_inputs_and_their_log_is_joined(project, pool):
    count = "ls {trial_dir}/big/ | wc -l"
    stages = {
        "prepare": {
            "uses": [],
            "command": "cd {trial_dir}; mkdir big; touch big/{1..600}; seq 4 > big/in.jsonl",
        },
        "score": {
            "inputs": "big/in.jsonl",
            "shards": 2,
            "command": f"echo $(cat {{input}}) $({count}) >> {{trial_dir}}/scores.out",
        },
        "sum": RESULT,
    }
    project.configure(stages=stages, trials=1)
    project.run(*pool(prepare={"backend": "local"}, sum={"backend": "local"}))
    lines = (project.trial(0) / "scores.out").read_text().splitlines()
    assert sorted(lines) == ["1 601", "2 601", "3 601", "4 601"]


def test_a_shared_stages_log_is_not_taken_for_a_later_stages(project, pool):
    stages = {
        "prepare": {"uses": [], "command": "printf 'loss\\n1\\n' > {trial_dir}/log.csv"},
        "fit": {"command": "true", "results": {"csv": "log.csv"}},
    }
    project.configure(stages=stages, trials=1)
    project.run(*pool(), code=1)
    assert "was there before this attempt" in project.rows()[0]["reason"]


def test_paths_in_flags_and_files_lead_to_the_nodes_copy(project, pool):
    project.write(
        "fit.py",
        "import json, sys\n"
        "given = json.load(open(sys.argv[1]))\n"
        "json.dump({'loss': int(open(given['data']).read())}, open(sys.argv[-1], 'w'))\n",
    )
    project.write("data", "7")
    train = {
        "command": "cd /; {python} {project_dir}/fit.py {params_file} {flags}",
        "extra_params": {"data": "{project_dir}/data", "z": "{trial_dir}/results.json"},
    }
    final = {"test": {"command": "cp {best_dir}/results.json {trial_dir}/again.json"}}
    project.configure(train, trials=1, final=final)
    project.run(*pool())
    assert project.best()["metrics"]["loss"] == 7
    given = json.loads((project.trial(0) / "train.params.json").read_text())
    assert given["data"] == str(project / "data")
    assert len(list(project.path.glob("tune/final/*/again.json"))) == 1


def test_only_the_code_the_inputs_and_named_variables_go_along(project, pool, box, monkeypatch):
    monkeypatch.setenv("SECRET", "hidden")
    monkeypatch.setenv("WANTED", "it's\n$here")
    box.files["from the web.txt"] = b"web"
    for name in ("src/a.py", "notes.txt", "src/huge.ckpt"):
        project.write(name, name)
    outside = project.path.parent / "elsewhere"
    outside.mkdir()
    (outside / "rows").write_text("rows")
    (project / "data").symlink_to(outside)
    look = "find -L . -type f ! -path './tune/*' | sort; echo \"${SECRET-}|$WANTED\"; cat *.txt"
    train = {
        "command": f"({look}) > {{trial_dir}}/seen; {RESULT}",
        "input": ["data", f"{box.url}/from%20the%20web.txt", str(outside / "rows")],
    }
    project.configure(train, trials=1, snapshot={"paths": ["src"], "ignore": ["*.ckpt"]})
    project.run(*pool({"getenv": "WANT*"}))
    assert (project.trial(0) / "seen").read_text().splitlines() == [
        *("./data/rows", "./from%20the%20web.txt", "./rows", "./src/a.py"),
        *("|it's", "$here", "web"),
    ]


def test_the_setup_chooses_the_python_and_files_outside_the_trial_are_named(project, pool):
    setup = (
        "mkdir bin; printf '#!/bin/sh\\necho own' >bin/python3; chmod +x bin/*; PATH=$PWD/bin:$PATH"
    )
    project.write("a file that is only linked", "")
    command = f"ln 'a file'* {{trial_dir}}; {{python}} > {{trial_dir}}/python; {RESULT}"
    train = {"setup": setup, "command": command}
    project.configure(train)
    said = project.run(*pool())
    assert (project.trial(0) / "python").read_text() == "own\n"
    assert said.count("train wrote outside the trial's folder, such as bin/python3") == 1


def test_a_retry_has_the_files_of_the_try_before_and_what_it_removes_is_gone(project, pool):
    command = (
        'cd {trial_dir}; if [ -e half ]; then rm -r half; ln -s "$PWD/kept" last; '
        f"{RESULT}; else mkdir half; touch half/a kept; chmod 0 half kept; exit 3; fi"
    )
    project.configure({"command": command, "retries": 1}, trials=1)
    project.run(*pool())
    assert project.statuses() == ["done"]
    assert not (project.trial(0) / "half").exists()
    assert os.readlink(project.trial(0) / "last") == "kept"


@pytest.mark.skipif(not shutil.which("apptainer"), reason="apptainer is not on PATH")
def test_the_pool_starts_a_stage_in_its_container(project, pool, tmp_path, monkeypatch):
    root = tmp_path / "image"
    python = Path("/usr/bin/python3").resolve()
    library = Path("/usr/lib", python.name)
    unneeded = shutil.ignore_patterns("__pycache__", "config-*", "test", "pydoc_data", "idlelib")
    shutil.copytree(library, root / library.relative_to("/"), ignore=unneeded)
    programs = {"usr/bin/python3": python, "bin/bash": "/bin/bash", "bin/sh": "/bin/sh"}
    needed = subprocess.check_output(["ldd", *programs.values(), *library.glob("*/_ctypes*.so")])
    libraries = {path[1:]: path for path in re.findall(r"(/\S+) \(0x", needed.decode())}
    for name, source in {**programs, **libraries}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / name)
    (root / "only-inside").write_text('{"loss": 4}')
    monkeypatch.setenv(
        "PATH", f"{os.environ['PATH']}:{Path(shutil.which('apptainer')).resolve().parent}"
    )
    monkeypatch.setenv("APPTAINER_CACHEDIR", str(tmp_path / "cache"))
    subprocess.run(["apptainer", "-s", "build", project / "my image.sif", root], check=True)
    command = 'echo "$(</only-inside)" > {trial_dir}/results.json; test ! -e "my image.sif"'
    project.configure({"command": command, "container": "my image.sif"}, trials=1)
    project.run(*pool())
    assert project.best()["metrics"] == {"loss": 4}


def test_command_repeats_cases_that_travelled_from_a_linked_folder(project, pool, tmp_path):
    (tmp_path / "scratch").mkdir()
    (project / "tune").symlink_to(tmp_path / "scratch")
    project.write("fit.sh", 'echo "loss 4$1"')
    fit = {
        "cases": [2],
        "command": "bash {project_dir}/fit.sh {case}",
        "results": {"regex": r"loss (?P<loss>\d+)"},
    }
    project.configure(fit, trials=1).run(*pool())
    script = project.snaketune("command", "0")
    assert ".root/" not in script
    assert "loss 42" in project.command("bash", project.write("again.sh", script))


def test_a_retried_flow_replaces_what_its_first_try_left(project, pool):
    command = (
        "date +%N | tee {output} > {output}.note; "
        "[ -e {trial_dir}/tried.{start} ] || { touch {trial_dir}/tried.{start}; exit 3; }"
    )
    flows = {"range": 2, "shards": 2, "retries": 1, "command": command}
    project.configure("true", flows, "echo '{\"loss\": 1}' > {trial_dir}/results.json", trials=1)
    assert "Warning" not in project.run(*pool())
    assert len(list(project.trial(0).glob("flows/results/*.json"))) == 2


def test_a_snapshot_freezes_a_script_that_is_also_an_input(project, pool, box):
    project.write("src/fit.sh", "echo loss 1")
    command = f"{box.tell('started')}; {box.wait()}; bash src/fit.sh"
    train = {"command": command, "input": "src", "results": {"regex": r"loss (?P<loss>\d+)"}}
    driver = project.configure(train, search={"parallel": 1}, snapshot=True).start(*pool())
    until(lambda: box.heard)
    project.write("src/fit.sh", "echo loss 200")
    box.files["go"] = b""
    project.finish(driver)
    assert [row["loss"] for row in project.rows()] == ["1", "1"]
