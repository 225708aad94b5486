"""The example with four stages, at a small size."""

import shutil

import pytest
from support.project import REPO


@pytest.mark.parametrize(
    "backend", ["local", pytest.param("slurm", marks=pytest.mark.cluster("slurm"))]
)
def test_two_trials_share_their_features(project, backend):
    skip = shutil.ignore_patterns("tune", "results", ".snakemake")
    shutil.copytree(REPO / "examples/digits", project.path, ignore=skip, dirs_exist_ok=True)
    project.run(*project.profile(backend), "--config", "search={trials: 2}")
    errors = {float(row["error"]) for row in project.rows()}
    assert len(errors) == 2 and max(errors) < 0.25  # guessing gives 0.9
    assert len(list(project.path.glob("tune/shared/*/*/records/*.end.json"))) == 3
    assert len({(project.trial(number) / "features.npy").resolve() for number in (0, 1)}) == 1
