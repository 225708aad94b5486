"""Earlier releases, installed so that a test can upgrade them to today's code at any moment.

Each archive is `git archive COMMIT src workflow profiles examples/starter`. Never regenerate one.
"""

import subprocess
import sys
import tarfile

from support.project import REPO, Project

COMMITS = {"0.1.0": "1d44927", "0.2.0": "0c901fb"}
RELEASES = list(COMMITS)

_OWN_RULE = """
rule lines:
    input: rules.collect.output
    output: "lines.txt"
    run:
        with open(output[0], "w") as file:
            file.write(f"{config['extra']['word']} {len(open(input[0]).readlines())}")
"""


def unpack(release, folder):
    """Unpack a release below `folder`, once, and return its source folder."""
    if not (folder / release).exists():
        with tarfile.open(REPO / f"tests/fixtures/release-{release}.tar.gz") as archive:
            assert archive.pax_headers["comment"].startswith(COMMITS[release])
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(folder / release)
    return folder / release / "src"


class Installation:
    """One path, as in an environment, that holds a release until it is upgraded."""

    def __init__(self, path, source):
        self.path = path
        self.path.symlink_to(source)

    def upgrade(self, source=REPO / "src"):
        link = self.path.with_suffix(".new")
        link.symlink_to(source)
        link.replace(self.path)

    def new_project(self, folder):
        """Return a project with the installed Snakefile and profiles, and a rule of its own."""
        subprocess.run([sys.executable, "-m", "snaketune", "init", folder], check=True)
        project = Project(folder)
        project.write("Snakefile", (project / "Snakefile").read_text() + _OWN_RULE)
        return project
