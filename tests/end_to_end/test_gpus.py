"""Whole sweeps on a stand-in NVML."""

from support.project import BLOCK, METRIC, RESULT, Project
from support.waiting import until

SEE = 'echo "$CUDA_VISIBLE_DEVICES" > {trial_dir}/saw'


def seen(project, count):
    return [(project.trial(number) / "saw").read_text().strip() for number in range(count)]


def test_two_sweeps_that_start_at_once_get_different_gpus(project, gpus, tmp_path):
    cards = gpus.install(4)
    projects = [project, Project(tmp_path / "other")]
    train = {"command": f"{SEE}; {BLOCK}; {RESULT}", "gpus": 1}
    drivers = [p.configure(train).start("--profile", "local-gpu", "--cores", "8") for p in projects]
    try:
        for each in projects:
            each.wait_for("started.0", "started.1")
        assert sorted(uuid for each in projects for uuid in seen(each, 2)) == cards
    finally:
        for each, driver in zip(projects, drivers, strict=True):
            (each / "go").touch()
            each.finish(driver)


def test_four_quarters_share_the_gpu_that_no_colleague_fills(project, gpus):
    cards = gpus.install(2)
    gpus.fill(0, 0.9)
    train = {"command": f"{SEE}; {BLOCK}; {RESULT}", "gpus": 0.25}
    project.configure(train, trials=5, search={"parallel": 5})
    driver = project.start("--profile", "local-gpu", "--cores", "8")
    project.wait_for(*(f"started.{number}" for number in range(4)), "tune/draws/4.json")
    until(lambda: project.record(4, "train.1.wait"))
    assert "waiting for a GPU" in project.record(4, "train.1.wait")["reason"]
    gpus.fill(0, 0)
    project.wait_for("started.4")
    (project / "go").touch()
    project.finish(driver)
    assert seen(project, 5) == [cards[1]] * 4 + [cards[0]]


def test_range_flows_spread_over_the_visible_gpus(project, gpus, monkeypatch):
    cards = gpus.install(4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", f"{cards[2]},{cards[3]}")
    meet = "touch {start}-{end}; until [ -e 0-5 -a -e 5-9 ]; do sleep 0.05; done"
    command = f'{meet}; echo "$CUDA_VISIBLE_DEVICES" > {{output}}'
    flows = {"command": command, "range": 9, "shards": 2, "gpus": 1}
    project.configure({"command": SEE, "gpus": 2}, flows, f"{SEE}.later; {METRIC}", trials=1)
    project.run("--profile", "local-gpu", "--cores", "4")
    results = {p.name: p.read_text().strip() for p in project.trial(0).glob("flows/results/*")}
    assert sorted(results) == ["0-5.json", "5-9.json"] and sorted(results.values()) == cards[2:]
    assert sorted(seen(project, 1)[0].split(",")) == cards[2:]
    assert (project.trial(0) / "saw.later").read_text() == "\n"


def test_too_few_gpus_are_refused_at_the_start(project, gpus):
    project.configure({"command": RESULT, "gpus": 2})
    for count in (0, 1):
        gpus.install(count)
        output = project.run("--profile", "local-gpu", code=1)
        assert f"needs 2 GPU(s), and there are {count}" in output
    assert not list(project.path.glob("tune/trials/*"))
