import os

import pytest
from support.servers import private_sshd, private_tmux, private_tsp, require


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The working folder, with an awkward name."""
    folder = tmp_path / "my pröject"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.delenv("WORLD_SIZE", raising=False)
    return folder


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.setenv("SNAKETUNE_SCRATCH", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


@pytest.fixture
def tsp(monkeypatch):
    require("rsync", "rsync")
    with private_tsp(monkeypatch) as run:
        yield run


@pytest.fixture
def tmux(monkeypatch):
    with private_tmux(monkeypatch) as run:
        yield run


@pytest.fixture
def server(monkeypatch, tsp, tmux):
    """A host whose queues, temporary folder and GPUs are the test's own."""
    names = ["TS_SOCKET", "TS_SLOTS", "TMUX_TMPDIR", "TMPDIR"]
    names += ["FAKE_GPUS", "PYTHONPATH", "SNAKETUNE_LEASE_DIR"]
    with private_sshd(monkeypatch, {name: os.environ[name] for name in names}) as host:
        yield host


@pytest.fixture
def only_on_path(tmp_path, monkeypatch):
    """Leaves these programs on PATH, and none of the others."""

    def keep(*programs):
        folder = tmp_path / "bare-bin"
        folder.mkdir()
        for program in programs:
            (folder / program).symlink_to(require(program, program))
        monkeypatch.setenv("PATH", str(folder))

    return keep


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a bash script first on PATH under a program's name."""

    def install(program, script):
        path = tmp_path / "stand-ins" / program
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/bash\n{script}\n")
        path.chmod(0o755)
        monkeypatch.setenv("PATH", str(path.parent), prepend=os.pathsep)

    return install
