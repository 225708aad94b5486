"""Reads a sweep from its files, and works out what is left to do."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from itertools import takewhile
from typing import NamedTuple

from snaketune.clock import Clock
from snaketune.config.load import Loaded
from snaketune.engine import changes, repair
from snaketune.engine.importing import refuse_unimported
from snaketune.engine.sweep import Sweep
from snaketune.jobs.tracker import FILE_DELAY
from snaketune.model.config import Config
from snaketune.model.records import End, Notices, Redo, Request
from snaketune.policy.places import place_of
from snaketune.policy.plan import Start, start_of
from snaketune.policy.position import Position
from snaketune.store.index import line_of
from snaketune.store.tree import Tree
from snaketune.store.trial import StoredTrial


class Plan(NamedTuple):
    starts: dict[int, Start]
    """For each trial that has work left."""
    new: list[int]
    """The numbers to draw."""
    used_inputs: Counter[tuple[str, str, str]]
    """How many trials' finished stages saw an input as it was: (stage, path, fingerprint)."""


def open_sweep(
    loaded: Loaded,
    tree: Tree,
    forced: Collection[str] = (),
    say: Callable[[str], None] | None = None,
    clock: Clock | None = None,
    tell: Callable[[str], None] = lambda _: None,
) -> tuple[Sweep, Plan]:
    """With `say`, the caller holds the tree's lock, and damage is repaired. Others may `tell`."""
    config = loaded.config
    sweep, scan = Sweep(config, loaded.raw, tree, clock or Clock()), tree.scan()
    refuse_unimported(tree, scan, config)
    unsaid_commands = changes.refuse_another_sweep(config, tree, bool(scan.draws))
    tree.requests.refresh()
    sweep.steer()
    sweep.lost.update(scan.lost)
    if say:
        repair.restore_draws(tree, scan, config, say)
    starts, used, other_commands = {}, Counter[tuple[str, str, str]](), Counter[str]()
    pending, shelved, placed = tree.pending_redo().trials, [], []
    for number, draw in scan.draws.items():
        trial = sweep.trial(draw)
        if say:
            repair.mend_records(trial, config, say)
        sweep.update(trial)
        position = trial.state.position
        if start := start_of(position, [*forced, *_unwanted(trial, config, pending)]):
            starts[number] = start
        elif say and (stamp := trial.shelve()):
            shelved.append(line_of(trial.state, stamp))
        for stage, end in position.done.items():
            if start == Start(stage, redo=True):
                break
            used.update((stage, *pair) for pair in end.used.items())
            if (ran := end.command or unsaid_commands.get(stage)) and end.submitted:
                other_commands[stage] += ran != config.stages.by_name[stage].digest
        placed += [(end, number, stage) for stage, end in _evidence(position) if place_of(end)]
    for end, number, stage in sorted(placed, key=lambda entry: entry[0].ended):
        sweep.places.add(number, stage, end)
    sweep.places.changed.clear()  # only this run's failures set anything aside
    plan = Plan(starts, sweep.undrawn(), used)
    changes.tell_what_changed(sweep, +other_commands, bool(plan.new), say or tell)
    if say:
        for request, keys in sweep.steering.outdated.items():
            say(f"The config's own {', '.join(keys)} has changed, and replaces 'snaketune set'.")
            tree.requests.send(Request("undo", values=dict.fromkeys(keys), request=request))
        tree.save_config(loaded.raw, unsaid_commands)
        tree.index.replace(shelved)
        tree.post(Notices())
    limit = config.search.max_initial_failures
    sweep.first_numbers = sorted([*starts, *plan.new[:limit]])[:limit]
    return sweep, plan


def reopen(sweep: Sweep, plan: Plan, stages: Collection[str]) -> list[int]:
    """Get the trials ready that start at one of `stages`, and return their numbers."""
    starts = {number: start for number, start in plan.starts.items() if start.stage in stages}
    redone = {n: sweep.trial(sweep.outcomes[n].draw) for n, own in starts.items() if own.redo}
    stage_of = {number: starts[number].stage for number in redone}
    # In one record first, or a kill would leave some trials with the old results for good.
    later = {k: v for k, v in sweep.tree.pending_redo().trials.items() if int(k) in plan.starts}
    now = {str(n): (stage, redone[n].state.next_number(stage)) for n, stage in stage_of.items()}
    sweep.tree.set_pending_redo(Redo({**later, **now}))
    for number in starts:
        sweep.tree.furnish(sweep.outcomes[number].draw, sweep.config.params_format)
    for number, trial in redone.items():
        trial.folder.note(stage_of[number], "to be redone: it was forced, or its file was deleted")
        trial.reopen(stage_of[number], "redo", sweep.clock.now())
        sweep.update(trial)
    sweep.tree.set_pending_redo(Redo({k: v for k, v in later.items() if k not in now}))
    return list(starts)


def _unwanted(
    trial: StoredTrial, config: Config, pending: Mapping[str, tuple[str, int]]
) -> list[str]:
    """The stages whose file was deleted, and one that a killed driver was about to redo."""
    stages = trial.emptied_stages(config.stages.results_stage, config.file_timeout or FILE_DELAY)
    stage, number = pending.get(str(trial.draw.number), ("", 0))
    return [*stages, stage] if trial.state.next_number(stage) == number else stages


def _evidence(position: Position) -> list[tuple[str, End]]:
    """A failure that has been retried since tells nothing more of its node."""
    fresh = takewhile(lambda end: end.outcome != "retry", reversed(position.ends))
    failures = [(position.stage, end) for end in fresh if end.outcome == "failed"]
    return [*position.done.items(), *failures]
