import os

import pytest
from support.releases import Installation, unpack


@pytest.fixture(scope="session")
def unpacked_releases(tmp_path_factory):
    return tmp_path_factory.mktemp("releases")


@pytest.fixture
def installation(release, unpacked_releases, tmp_path, monkeypatch):
    """The release that the test names as its parameter `release`, first on Python's path."""
    made = Installation(tmp_path / "site-packages", unpack(release, unpacked_releases))
    monkeypatch.setenv("PYTHONPATH", str(made.path), prepend=os.pathsep)
    return made


@pytest.fixture
def old(installation, tmp_path):
    """A project that the earlier release made."""
    project = installation.new_project(tmp_path / "old")
    yield project
    project.clean_up()
    if (project / "tune/submitted").exists():
        project.snaketune("stop")
