"""The jobs that a dry run lists: one for each stage of each trial, and each shared run once."""

from collections.abc import Iterator
from itertools import islice

from snaketune.sweeps.load_sweep import Plan
from snaketune.sweeps.sweep import Sweep

WINDOW = 200
"""How many trials are listed."""
ALL = "all"

Job = tuple[str, str]
"""A step, and a trial's number or `ALL`."""


def spans(plan: Plan, steps: list[str]) -> list[list[Job]]:
    """For a run that executes: one job for each step, which lasts until all trials have passed."""
    firsts = {start.stage for start in plan.starts.values()} | ({steps[0]} if plan.new else set())
    return [[(step, ALL) for step in steps[min(map(steps.index, firsts)) :]]] if firsts else []


def chains(sweep: Sweep, plan: Plan, steps: list[str]) -> list[list[Job]]:
    """Each trial's jobs in order. A shared run has the number of the first trial that needs it."""
    runs: dict[tuple[str, str], str | None] = {}
    redone = {
        (stage, key)
        for number, start in plan.starts.items()
        for stage, key in sweep.outcomes[number].keys.items()
        if start.forced and steps.index(stage) >= steps.index(start.stage)
    }

    def number_for(stage: str, key: str, number: int) -> str | None:
        if (stage, key) not in runs:
            run = sweep.shared.find(stage, key)
            is_over = run and run.state.position.state != "open" and (stage, key) not in redone
            runs[stage, key] = None if is_over else str(number)
        return runs[stage, key]

    found = []
    for number, first, keys in islice(_trials(sweep, plan, steps[0]), WINDOW):
        jobs = [
            (step, number_for(step, keys[step], number) if step in keys else str(number))
            for step in steps[steps.index(first) :]
        ]
        found.append([(step, name) for step, name in jobs if name])
    return found


def _trials(sweep: Sweep, plan: Plan, draw: str) -> Iterator[tuple[int, str, dict[str, str]]]:
    """Where a sampler learns from results, the keys of trials to come are a guess."""
    stages = sweep.config.stages
    params = dict[str, object]()
    for number, start in plan.starts.items():
        outcome = sweep.outcomes[number]
        is_afresh = start.redo and start.stage == next(iter(stages.by_name))
        yield (
            number,
            start.stage,
            stages.keys_of(outcome.draw.params) if is_afresh else {**outcome.keys},
        )
    sampler = sweep.tuner.sampler
    for index, number in enumerate(plan.new):
        seed = index % sweep.config.search.repeats
        if stages.shared and not seed and (proposal := sampler.proposer.propose(number, [])):
            sampler.proposer.tell(*proposal)
            params = proposal.params
        repeat = {"seed": seed} if sweep.config.search.repeats > 1 else {}
        yield number, draw, stages.keys_of({**params, **repeat})
