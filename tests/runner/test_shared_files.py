"""What the runner says of a stage that writes where a shared stage has."""

import pytest

from snaketune.errors import SnaketuneError


def test_a_refused_write_names_the_cause_and_the_fix(run_trial):
    # Root is refused nothing, so the message is that which another user would get.
    score = "echo 'bash: big/mine: Permission denied' >&2; exit 1"
    outcome = run_trial(None, stages={"prepare": {"command": "true", "uses": []}, "score": score})
    assert outcome.status == "failed"
    assert "Permission denied. A shared stage's files and large folders are read-only" in (
        outcome.reason
    )


def test_an_edit_of_hard_linked_data_ends_the_job_for_any_user(run_trial, project):
    data = project.write("data/rows", "1\n")
    prepare = {"command": "cp -al data {trial_dir}/", "uses": []}
    with pytest.raises(SnaketuneError, match=r"the shared .*data/rows was changed"):
        run_trial(None, stages={"prepare": prepare, "score": "echo 2 >> {trial_dir}/data/rows"})
    assert data.stat().st_mode & 0o200
