"""What can go wrong with a job that travels, and the fix that the user is given."""

import os
import subprocess

import pytest
from support.waiting import until

pytestmark = pytest.mark.cluster("htcondor")

RESULT = """echo '{"loss": '{params.x}'}' > {trial_dir}/results.json"""


def stops(project, arguments):
    """Return what a sweep says that stops, and blames no trial."""
    said = " ".join(project.run(*arguments, code=1).split())
    assert "No trial is marked failed" in said
    return said


def test_a_script_that_names_an_absolute_path_into_the_project(project, pool):
    project.write("data.txt", "1")
    project.write("fit.py", f"open({str(project / 'data.txt')!r})")
    project.configure("{python} fit.py 2>&1 | tail -1 >&2", trials=1)
    said = stops(project, pool())
    assert f"its script names {project / 'data.txt'}, which with 'transfer' is not on" in said
    assert "$SNAKETUNE_PROJECT" in said


def test_a_file_that_was_not_sent_is_named_and_goes_once_it_is_an_input(project, pool):
    project.write("src/a", "")
    project.write("data/rows", "1")
    train = {"command": f"cat data/rows && {RESULT}"}
    project.configure(train, trials=1, snapshot=["src"])
    assert "data/rows was not sent to its node. Add it to the stage's 'input'" in stops(
        project, pool()
    )
    project.configure({**train, "input": "data"}, trials=1, snapshot=["src"]).run(*pool())
    assert project.statuses() == ["done"]


def test_a_file_that_is_missing_everywhere_is_the_trials_own_failure(project, pool):
    project.configure("cat nothing/here", trials=1).run(*pool(), code=1)
    assert project.statuses() == ["failed"]


def test_a_path_that_an_earlier_job_stored(project, pool):
    stages = {
        "fit": "touch {trial_dir}/model; echo {trial_dir}/model > {trial_dir}/where",
        "score": 'cat "$(cat {trial_dir}/where)"',
    }
    project.configure(stages=stages, trials=1)
    assert "a path on the node of an earlier job" in stops(project, pool())


def test_a_path_that_a_script_stored_before_an_eviction(project, pool, box):
    first = f"touch ckpt; echo {{trial_dir}}/ckpt > last; {box.tell('saved')}; {box.wait('never')}"
    command = f'cd {{trial_dir}}; if [ -e last ]; then cat "$(cat last)"; else {first}; fi'
    driver = project.configure(command, trials=1).start(*pool())
    until(lambda: box.heard)
    subprocess.run(["condor_vacate_job", project.job_id(0)], check=True)
    assert driver.wait(90) == 1
    said = " ".join(project.log().split())
    assert "a path on the node of an earlier job" in said and "No trial is marked failed" in said


def test_a_link_to_a_file_that_stayed_behind(project, pool):
    large = project.path.parent / "large.npy"
    large.write_text("1")
    stages = {"a": f"ln -s {large} {{trial_dir}}/data", "b": f"cat {{trial_dir}}/data && {RESULT}"}
    arguments = pool(a={"backend": "local"})
    said = stops(project.configure(stages=stages, trials=1), arguments)
    assert f"data leads to {large.resolve()}, which was not sent" in said
    stages["b"] = {"command": stages["b"], "input": str(large)}
    project.configure(stages=stages, trials=1).run(*arguments)


def test_an_earlier_attempts_complaint_does_not_stop_the_sweep(project, pool):
    command = "cat {trial_dir}/ckpt; touch {trial_dir}/ckpt; "
    command += f"[ {{number}} = 1 ] || {{ echo diverged >&2; exit 3; }}; {RESULT}"
    project.configure({"command": command, "retries": 1}).run(*pool())
    assert project.statuses() == ["failed", "done"]


def test_a_node_whose_python_cannot_read_the_results(project, pool):
    writer = pytest.importorskip("tensorboard.summary").Writer(str(project / "made"))
    writer.add_scalar("loss", 1, step=1)
    writer.close()
    train = {"command": "cp -r made {trial_dir}/logs", "results": {"tensorboard": "logs"}}
    said = stops(project.configure(train, trials=1), pool())
    assert "the Python that starts its job lacks tensorboard" in said


def test_a_url_that_cannot_be_fetched(project, pool, box):
    project.configure({"command": RESULT, "input": f"{box.url}/gone"}, trials=1)
    said = stops(project, pool())
    assert "HTCondor could not bring its files to the node" in said
    assert "404" in said
    assert "Check each URL" in said


@pytest.mark.parametrize("megabytes", [50, 20], ids=["while it runs", "while it packs"])
def test_a_full_scratch_disk(project, pool, megabytes):
    project.configure(f"head -c {megabytes}M /dev/zero > {{trial_dir}}/big && {RESULT}", trials=1)
    here = {"classad_SmallDisk": True, "requirements": 'Machine == "small"'}
    said = stops(project, pool(here))
    assert "the scratch disk of small is full. Raise 'request_disk'" in said
    assert not (project.trial(0) / "big").exists()


@pytest.mark.parametrize("way", ["input", "output"])
def test_more_files_than_the_pool_will_move(project, pool, way):
    (project / "data").write_bytes(os.urandom(3_000_000))
    project.configure(f"cp data {{trial_dir}} && {RESULT}", trials=1)
    said = stops(project, pool({"htcondor_extra": f"max_transfer_{way}_mb = 2"}))
    assert "its files are more than the pool will move" in said
    assert "ask the pool for a higher limit" in said
    assert len(list(project.trial(0).glob("records/*.job.json"))) == 1
    assert not (project.trial(0) / "results.json").exists()


def test_a_node_without_python_is_named(project, pool):
    project.configure(RESULT, trials=1)
    said = stops(project, pool({"classad_NoPython": True, "requirements": 'Machine == "bare"'}))
    assert "it needs python3, 3.9 or newer, and bare has none" in said


@pytest.mark.parametrize("folder", ["{trial_dir}", '"$(dirname {output})"'])
def test_shards_that_write_one_file_stop_the_sweep_and_lose_nothing(project, pool, folder):
    command = f"echo {{start}} | tee {{output}} >> {folder}/all"
    flows = {"range": 2, "shards": 2, "command": command}
    project.configure("true", flows, RESULT, trials=1)
    assert "two shards wrote" in stops(project, pool())
    assert len(list(project.trial(0).glob("previous/flows.1/task-*.tar"))) == 1


def test_a_flow_that_reads_the_whole_file_of_inputs_stops_the_sweep(project, pool):
    flows = {"inputs": "in.jsonl", "command": "grep -vcf {input} {trial_dir}/in.jsonl > {output}"}
    project.configure("seq 2 > {trial_dir}/in.jsonl", {**flows, "shards": 2}, RESULT, trials=1)
    said = stops(project, pool(train={"backend": "local"}))
    assert "a shard gets only its own lines of in.jsonl" in said


def test_jobs_that_idle_for_want_of_a_shared_file_system_name_the_profile(project, pool):
    project.configure(RESULT, trials=1)
    needs = {"transfer": False, "requirements": 'Machine == "far1"'}
    project.start(*pool(needs))
    until(lambda: "htcondor-transfer" in project.log())
    assert "htcondor-transfer" in project.snaketune("check", *pool(needs))


def test_an_image_that_cannot_start(project, pool):
    project.write("broken.sif", "no image")
    project.configure({"command": RESULT, "container": "broken.sif"}, trials=1)
    assert "its container failed to start" in stops(project, pool())


@pytest.mark.parametrize(
    ("stage", "keys", "words"),
    [
        ({"conda": "env.yaml"}, {}, "cannot see a conda environment. Use 'container'"),
        ({"setup": "cd PROJECT/x"}, {}, "is not on its node. Write {project_dir}"),
        ({"input": "osdf:///a,b"}, {}, "a comma as %2C"),
        ({"input": ["osdf:///a/x", "osdf:///b/x"]}, {}, "both arrive as x"),
        ({"input": ["/etc/passwd", "/usr/bin/passwd"]}, {}, "both arrive as passwd"),
        ({"input": "/usr/share/config"}, {}, "in the place of the project's config. Rename"),
        ({"input": "osdf:///a"}, {"transfer": False}, "only a pool can fetch its input"),
        ({}, {"checkpoint_interval": "1h"}, "Give the stage a 'timeout'"),
        (
            {"timeout": "9h", "silence_timeout": "2h"},
            {"checkpoint_interval": "1h"},
            "Make it shorter than 'checkpoint_interval'",
        ),
        ({}, {"transfer": "maybe"}, "transfer: got 'maybe'. Write true or false"),
    ],
)
def test_what_cannot_work_is_refused_before_any_job(project, pool, stage, keys, words):
    if "setup" in stage:
        stage = {"setup": stage["setup"].replace("PROJECT", f"'{project.path}'")}
    project.configure({"command": RESULT, **stage})
    assert words in " ".join(project.snaketune("check", *pool(keys), code=1).split())


def test_a_sweep_with_a_missing_input_does_not_start(project, pool):
    project.configure({"command": RESULT, "input": "data"})
    assert "mend the stage's 'input'" in project.run(*pool(), code=1)
    assert not list(project.path.glob("tune/trials/*"))


def test_check_says_how_much_each_job_sends_and_warns_above_a_gigabyte(project, pool):
    project.write("src/a.py", "x" * 5000)
    for name, size in (("small", 3 * 10**6), ("large", 1100 * 10**6)):
        with open(project / name, "wb") as file:
            file.truncate(size)
    stages = {
        "fit": {"command": "true", "input": ["small", "osdf:///data"]},
        "score": {"command": RESULT, "input": "large"},
    }
    project.configure(stages=stages, snapshot=["src"])
    said = " ".join(project.snaketune("check", *pool()).split())
    assert "ok fit: each job sends 0.005MB of code, 3MB of input, and what it needs" in said
    assert "warning score: each job sends 0.005MB of code, 1.1GB of input" in said
    assert "The pool fetches 1 URL. These stay behind: Snakefile, config, htcondor" in said
    assert "large, local-gpu, profiles, slurm, slurm-allocation warning" in said
    assert "The largest file is large. Pools ask for at most 1 GB" in said


def test_cases_that_write_one_file_stop_the_sweep_and_their_log_is_joined(project, pool):
    command = "echo {case} | tee -a {trial_dir}/../all.log >> {trial_dir}/../all.%s; " + RESULT
    project.configure({"command": command % "out", "cases": ["a", "b"]}, trials=1).run(*pool())
    assert sorted((project.trial(0) / "train/all.log").read_text().split()) == ["a", "b"]
    project.configure({"command": command % "txt", "cases": ["a", "b"]}, trials=2)
    output = project.run(*pool(), code=1)
    assert "two cases wrote" in output and "all.txt" in output
    assert "Have each case write below its own {trial_dir}" in output
