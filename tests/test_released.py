"""What is kept for the runners of earlier releases. end_to_end/test_upgrade.py runs those."""

import json
import subprocess
import sys
import zipfile

import pytest
from support.project import REPO
from support.releases import RELEASES, unpack


@pytest.mark.parametrize("release", RELEASES)
def test_the_kept_modules_are_those_of_the_release(release, tmp_path):
    package = unpack(release, tmp_path) / "snaketune"
    with zipfile.ZipFile(REPO / f"src/snaketune/_released/{release}.zip") as archive:
        kept = {name: archive.read(name) for name in archive.namelist() if name[-1] != "/"}
    assert "store/progress.py" in kept
    assert kept == {name: (package / name).read_bytes() for name in kept}


@pytest.mark.torch
def test_tensors_are_read_by_the_command_that_earlier_runners_give(tmp_path):
    torch = pytest.importorskip("torch")
    torch.save({"loss": torch.tensor(0.5)}, tmp_path / "results.pkl")
    command = [sys.executable, "-m", "snaketune.store.tensors", tmp_path / "results.pkl"]
    assert json.loads(subprocess.check_output(command)) == {"loss": 0.5}
