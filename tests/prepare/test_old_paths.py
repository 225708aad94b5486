"""Submit files whose absolute paths lead into another copy of the trial."""

import shutil

import pytest
from support.project import RESULT

from snaketune.config.load import load
from snaketune.sweeps.importing import import_trials

WRITER = "#!/bin/bash\necho ran > out\n"
SUBMIT_FILE = {"submit_file": "run_flow.cmd"}


@pytest.mark.parametrize("is_gone", [False, True])
def test_a_submit_file_that_names_the_old_tree_does_not_run(run_trial, project, is_gone):
    old = project.write("old/trials/a1/params.json", '{"x": 7}').parent
    project.write("old/trials/a1/training_done", "")
    project.write("old/trials/a1/run.sh", WRITER)
    project.write("old/trials/a1/run_flow.cmd", f"executable = run.sh\ninitialdir = {old}/\nqueue")
    project.configure("true", SUBMIT_FILE, RESULT)
    import_trials(project / "old", load([]), (said := []).append)
    assert f"names {old}, which is another copy" in said[0]
    if is_gone:
        shutil.rmtree(old)
    assert f"names {old}," in run_trial("true", SUBMIT_FILE, RESULT).reason
    assert not (old / "out").exists()


def test_paths_into_the_trial_itself_or_to_scratch_space_do_run(run_trial, project):
    project.write("run.sh", WRITER)
    lines = "executable = run.sh\ninitialdir = {trial_dir}\narguments = /scratch/{hash}\nqueue"
    train = f'cp run.sh {{trial_dir}}; echo "{lines}" > {{trial_dir}}/run_flow.cmd'
    assert run_trial(train, SUBMIT_FILE, RESULT).status == "done"
    assert (project.trial(0) / "out").exists()
