import pytest
from support.project import Project


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path / "my projé")
    yield made
    made.clean_up()
