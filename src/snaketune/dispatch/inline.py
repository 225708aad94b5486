"""Runs a stage inside a job that another Snakemake executor submitted."""

import os
import signal
import sys
from dataclasses import replace

from snaketune.config.load import validate
from snaketune.dispatch.context import Context, Profile
from snaketune.dispatch.dispatcher import see_through
from snaketune.dispatch.stage_run import StageRun
from snaketune.errors import SnaketuneError
from snaketune.jobs.local import LocalBackend
from snaketune.jobs.registry import all_backends
from snaketune.store import records
from snaketune.store.tree import Tree


def run_inline(run_file: str, stage: str, number: str, cores: str) -> None:
    # The scheduler signals the runners too. Do not answer their end with a new attempt.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(128 + signal.SIGTERM))
    run = records.read(run_file)
    if run is None:
        raise SnaketuneError(f"{run_file} is gone: a later driver has taken over.")
    config = validate(run["config"], {})
    resources = Profile({}, {}).for_stages(config)
    context = Context(
        config,
        {name: replace(needs, queue_timeout=None) for name, needs in resources.items()},
        all_backends(LocalBackend(int(cores), lease_gpus=False)),
        run["workdir"],
        say=lambda line: print(line, file=sys.stderr),
        inside_job=True,
    )
    tree = Tree(run["tree"])
    draw = tree.read_draw(int(number))
    if draw is None:
        raise SnaketuneError(f"{tree.draw_path(int(number))} cannot be read on this node.")
    trial = tree.trial(draw, list(config.stages.by_name))
    see_through([StageRun(trial, stage, context)], context)
