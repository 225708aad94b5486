"""Which jobs a sweep puts in Snakemake's DAG, as chains in which each job follows the one before.

A step is `suggest` or a stage. A real run has one job for each step. A dry run has one for each
step of each trial, and lists a shared stage run once.
"""

from collections.abc import Iterator
from itertools import islice

from snaketune.sweeps.load_sweep import Plan
from snaketune.sweeps.sweep import Sweep

MAX_LISTED_TRIALS = 200
ALL = "all"

Job = tuple[str, str]
"""A step, and a trial's number or `ALL`."""


def chain_for_all_trials(plan: Plan, steps: list[str]) -> list[Job]:
    """Return the jobs of a real run: one for each step, from the first that any trial needs."""
    first_steps = {start.stage for start in plan.starts.values()}
    if plan.new:
        first_steps.add(steps[0])
    if not first_steps:
        return []
    earliest = min(map(steps.index, first_steps))
    return [(step, ALL) for step in steps[earliest:]]


def chains_by_trial(sweep: Sweep, plan: Plan, steps: list[str]) -> list[list[Job]]:
    """Return the jobs of a dry run: each trial's, in order.

    The job of a shared stage run has the number of the first trial that needs it.
    """
    shared_jobs: dict[tuple[str, str], str | None] = {}
    redone = {
        (stage, key)
        for number, start in plan.starts.items()
        for stage, key in sweep.outcomes[number].keys.items()
        if start.forced and steps.index(stage) >= steps.index(start.stage)
    }

    def shared_job(stage: str, key: str, number: int) -> str | None:
        """Return the number that the shared run is listed under, or None if it is over."""
        if (stage, key) not in shared_jobs:
            run = sweep.shared.find(stage, key)
            is_over = run and run.state.position.state != "open" and (stage, key) not in redone
            shared_jobs[stage, key] = None if is_over else str(number)
        return shared_jobs[stage, key]

    chains = []
    for number, first_step, keys in islice(_trials(sweep, plan, steps[0]), MAX_LISTED_TRIALS):
        chain = []
        for step in steps[steps.index(first_step) :]:
            name = shared_job(step, keys[step], number) if step in keys else str(number)
            if name:
                chain.append((step, name))
        chains.append(chain)
    return chains


def _trials(sweep: Sweep, plan: Plan, draw_step: str) -> Iterator[tuple[int, str, dict[str, str]]]:
    """Yield each trial's number, its first step to run, and the keys of its shared stages.

    Where a sampler learns from results, the keys of trials that are not drawn yet are a guess.
    """
    stages = sweep.config.stages
    params: dict[str, object] = {}
    for number, start in plan.starts.items():
        outcome = sweep.outcomes[number]
        is_afresh = start.redo and start.stage == next(iter(stages.by_name))
        keys = stages.keys_of(outcome.draw.params) if is_afresh else dict(outcome.keys)
        yield number, start.stage, keys
    sampler = sweep.tuner.sampler
    for index, number in enumerate(plan.new):
        seed = index % sweep.config.search.repeats
        if stages.shared and seed == 0:
            proposal = sampler.proposer.propose(number, [])
            if proposal:
                sampler.proposer.tell(*proposal)
                params = proposal.params
        repeat = {"seed": seed} if sweep.config.search.repeats > 1 else {}
        yield number, draw_step, stages.keys_of({**params, **repeat})
