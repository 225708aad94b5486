"""The fixture `run_trial`, for the tests of what prepares a job and what runs it."""

from dataclasses import replace

import pytest

from snaketune.backends.local import LocalBackend
from snaketune.backends.registry import all_backends
from snaketune.config.load import load
from snaketune.config.profile import Profile
from snaketune.engine.loop import Engine
from snaketune.store.tree import Tree
from snaketune.sweeps.load_sweep import open_sweep


@pytest.fixture
def run_trial(project, monkeypatch):
    """One trial through the real engine and runner. Leaving Snakemake out saves a second."""
    monkeypatch.chdir(project.path)

    def run(train, flows=None, metric=None, **top):
        top = {"space": {"x": {"choice": [7]}}, "file_timeout": "0.1s", **top}
        project.configure(train, flows, metric, trials=1, **top)
        tree = Tree("tune")
        tree.create()
        sweep, plan = open_sweep(load([]), tree, tell=print)
        stages = sweep.config.stages.by_name
        resources = {name: Profile().for_rule(name, spec.needs) for name, spec in stages.items()}
        engine = Engine(sweep, all_backends(LocalBackend(4)))
        context = replace(engine.context, resources=resources, stages=stages)
        context = replace(context, workdir=str(project.path))
        engine.begin(context, list(plan.starts), draw=True)
        engine.run(until=lambda: engine.is_idle)
        return sweep.outcomes[0]

    return run
