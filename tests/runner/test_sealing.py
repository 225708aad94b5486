"""The runner of a shared stage makes its files read-only, and the driver only where none has."""

from types import SimpleNamespace

import pytest

from snaketune.model.ends import TaskEnd
from snaketune.model.records import JobRecord
from snaketune.runner import sealing
from snaketune.runner.watch import Stopped
from snaketune.store import links
from snaketune.store.folder import TrialFolder

MAKE = {"command": "echo 1 > {trial_dir}/data", "uses": []}
FLOWS = {"command": "echo {start} > {output}", "range": 4, "shards": 2, "uses": []}
SCORE = "echo '{\"loss\": 1}' > {trial_dir}/results.json"


def is_writable(path):
    return bool(path.stat().st_mode & 0o222)


@pytest.fixture
def sealed_by_the_driver(monkeypatch):
    """The runners are other processes, so only the driver's calls are seen."""
    stages = []
    monkeypatch.setattr(links, "seal", lambda folder, stage: stages.append(stage))
    return stages


def test_the_runner_seals_and_the_driver_does_not(run_trial, project, sealed_by_the_driver):
    assert run_trial(None, stages={"prepare": MAKE, "score": SCORE}).status == "done"
    assert not is_writable(project.trial(0) / "data")
    assert is_writable(project.trial(0) / "results.json")
    assert sealed_by_the_driver == []


def test_the_last_shard_seals_a_fan_out(run_trial, project, sealed_by_the_driver):
    assert run_trial(None, stages={"sample": FLOWS, "score": SCORE}).status == "done"
    results = list(project.trial(0).glob("sample/results/*.json"))
    assert len(results) == 4 and not any(map(is_writable, results))


def test_the_files_of_a_failed_attempt_stay_writable(run_trial, project):
    run_trial(
        None, stages={"prepare": {**MAKE, "command": MAKE["command"] + "; false"}, "s": SCORE}
    )
    (data,) = project.path.glob("tune/shared/prepare/*/data")
    assert is_writable(data)


def test_a_sealing_that_is_cut_short_is_left_to_the_driver_or_undone(run_trial, project):
    run_trial(None, stages={"prepare": MAKE, "score": SCORE})
    (run,) = project.path.glob("tune/shared/prepare/*")
    folder = TrialFolder(str(run))
    first = folder.attempt("prepare", 1)
    job = first.read("job", JobRecord)

    sealing.undo_sealing(folder.attempt("prepare", 2))
    assert is_writable(run / "data") and not list(run.glob("records/*.sealing.*"))

    def terminated():
        raise Stopped(TaskEnd("interrupted"))

    watch = SimpleNamespace(command_ended=lambda: None, check=terminated)
    sealing.seal_if_done(first, job, 0, TaskEnd("done"), watch)
    assert [path.name for path in run.glob("records/*.sealing.*")] == ["prepare.1.sealing.begun"]
