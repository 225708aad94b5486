"""A sweep on the fake cluster whose stages leave real files."""

import os
import subprocess
from pathlib import Path

from support.fake_cluster import FakeCluster


class ShellCluster(FakeCluster):
    """A single task's command is run by bash, in its folder, with the project as $PROJECT."""

    def __init__(self, folder, trials=2, **stages):
        """A stage is a private one's command, or a mapping."""
        specs = {k: {"command": v} if isinstance(v, str) else v for k, v in stages.items()}
        super().__init__(folder, specs, trials)

    def succeed(self, task):
        if not task.record.flows:
            script = self.raw["stages"][task.stage]["command"]
            environment = {**os.environ, "PROJECT": str(self.folder)}
            subprocess.run(
                ["bash", "-ec", script], cwd=task.files.folder.path, env=environment, check=True
            )
        return super().succeed(task)

    def trial(self, number):
        return Path(self.tree.folder(self.sweep.outcomes[number].draw.hash).path)

    def shared_run(self, stage):
        (run,) = Path(self.tree.shared, stage).iterdir()
        return run


def shared(command):
    return {"command": command, "uses": []}


def links_in(folder):
    """No link is followed."""
    paths = (
        os.path.join(parent, name)
        for parent, folders, files in os.walk(folder)
        for name in (*folders, *files)
    )
    return list(filter(os.path.islink, paths))


def is_writable(path):
    """For its owner, also in a test that root runs."""
    return bool(os.stat(path).st_mode & 0o200)
