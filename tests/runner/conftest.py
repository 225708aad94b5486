import pytest

from snaketune.config.load import load
from snaketune.dispatch.context import Context, Profile
from snaketune.dispatch.dispatcher import see_through
from snaketune.dispatch.stage_run import StageRun
from snaketune.jobs.local import LocalBackend
from snaketune.jobs.registry import all_backends
from snaketune.sweep.state import Sweep


@pytest.fixture
def run_trial(project, monkeypatch):
    """One trial through the real dispatcher and runner. Leaving Snakemake out saves a second."""
    monkeypatch.chdir(project.path)

    def run(train, flows=None, metric=None, **top):
        top = {"space": {"x": {"choice": [7]}}, "file_timeout": "0.1s", **top}
        project.configure(train, flows, metric, trials=1, **top)
        sweep = Sweep(load([]))
        sweep.tree.create()
        sweep.draw(0)
        resources = Profile({}, {}).for_stages(sweep.config)
        backends = all_backends(LocalBackend(4))
        context = Context(sweep.config, resources, backends, str(project.path), print)
        while (outcome := sweep.refresh(sweep.outcomes[0].trial.draw)).is_open:
            see_through([StageRun(outcome.trial, outcome.stage, context)], context)
        return outcome

    return run
