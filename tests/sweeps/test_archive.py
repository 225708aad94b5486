"""Archived trials keep their shared files, and bring them along when they are imported."""

import os
import shutil

import pytest
from support.sharing import ShellCluster, is_writable, links_in, shared

from snaketune.config.load import from_mapping
from snaketune.sweeps.archive import archive_all
from snaketune.sweeps.importing import import_trials

PREPARE = """mkdir out big; echo 1 > out/a; touch big/{1..600}; ln -s a out/latest; ln -s . out/here
    ln -s "$PWD/out/a" own; ln -s "$PROJECT/raw" absolute; ln -sr "$PROJECT/raw" relative"""
FIT = "echo 2 > model; touch big.lock"
SCORE = "cat out/a out/here/latest big/600 model absolute relative own > saw"


@pytest.mark.parametrize("on_scratch", [None, "tune", "tune/trials", "tune/shared", "tune/old"])
def test_archived_trials_can_be_imported_and_run_on(tmp_path, on_scratch):
    (project := tmp_path / "project").mkdir()
    (project / "raw").write_text("3\n")
    if on_scratch:
        (tmp_path / "scratch/me/sweep").mkdir(parents=True)
        (project / on_scratch).parent.mkdir(exist_ok=True)
        (project / on_scratch).symlink_to(tmp_path / "scratch/me/sweep")
    cluster = ShellCluster(project, prepare=shared(PREPARE), fit=shared(FIT), score=SCORE)
    cluster.run()
    for number in (0, 1):
        (cluster.trial(number) / "results.json").write_text('{"loss": 1}')

    moved = archive_all(cluster.tree)
    assert len(moved) == 2 and (not on_scratch or (project / on_scratch).is_symlink())
    assert [link for trial in moved for link in links_in(trial) if not os.path.exists(link)] == []

    import_trials(project / "tune/old", from_mapping(cluster.raw), cluster.said.append)
    shutil.move((project / "tune/old").resolve(), tmp_path / "deleted")
    cluster.restart(["score"])
    jobs = len(cluster.scheduler.jobs)
    assert cluster.run() == ["done"] * 2 and len(cluster.scheduler.jobs) == jobs + 2
    trial = cluster.trial(1)
    assert (trial / "saw").read_text() == "1\n1\n2\n3\n3\n1\n"
    assert is_writable(trial / "big") and is_writable(trial / "model")
