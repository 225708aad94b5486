"""Reads a sweep from its files, and works out what is left to do."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import NamedTuple

from snaketune.clock import Clock
from snaketune.config.load import Loaded
from snaketune.engine import repair
from snaketune.engine.importing import refuse_unimported
from snaketune.engine.sweep import Sweep
from snaketune.jobs.tracker import FILE_DELAY
from snaketune.policy.plan import Start, start_of
from snaketune.store.tree import Tree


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
) -> tuple[Sweep, Plan]:
    """With `say`, the caller holds the tree's lock, and damage is repaired."""
    config = loaded.config
    sweep, scan = Sweep(config, loaded.raw, tree, clock or Clock()), tree.scan()
    refuse_unimported(tree, scan, config)
    sweep.lost.update(scan.lost)
    if say:
        repair.restore_draws(tree, scan, config, say)
    starts, used = {}, Counter[tuple[str, str, str]]()
    for draw in scan.draws.values():
        trial = sweep.trial(draw)
        if say:
            repair.mend_records(trial, config, say)
        sweep.update(trial)
        position = trial.state.position
        emptied = trial.emptied_stages(
            config.stages.results_stage, config.file_timeout or FILE_DELAY
        )
        if start := start_of(position, [*forced, *emptied]):
            starts[draw.number] = start
        for stage, end in position.done.items():
            if start and start.redo and stage == start.stage:
                break
            used.update((stage, *pair) for pair in end.used.items())
    if say:
        _tell_what_changed(sweep, say)
        tree.save_config(loaded.raw)
    plan = Plan(starts, sweep.undrawn(), used)
    sweep.expected = len(sweep.outcomes) + len(plan.new)
    limit = config.search.max_initial_failures
    sweep.first_numbers = sorted([*starts, *plan.new[:limit]])[:limit]
    return sweep, plan


def reopen(sweep: Sweep, plan: Plan, stages: Collection[str]) -> list[int]:
    """Get the trials ready that start at one of `stages`, and return their numbers."""
    starts = {number: start for number, start in plan.starts.items() if start.stage in stages}
    for number, (stage, redo) in starts.items():
        draw = sweep.outcomes[number].draw
        sweep.tree.furnish(draw, sweep.config.params_format)
        if redo:
            trial = sweep.trial(draw)
            trial.folder.note(stage, "to be redone: it was forced, or its file was deleted")
            trial.reopen(stage, "redo", sweep.clock.now())
            sweep.update(trial)
    return list(starts)


def _tell_what_changed(sweep: Sweep, say: Callable[[str], None]) -> None:
    saved, outcomes = sweep.tree.saved_config(), sweep.outcomes.values()
    if saved and saved.get("objective") != sweep.raw["objective"] and outcomes:
        lacking = sum(outcome.cause.endswith("objective") for outcome in outcomes)
        ranked = sum(outcome.status == "done" for outcome in outcomes)
        line = f"The objective has changed: {ranked} finished trial(s) are ranked by the new one"
        if lacking:
            stage = sweep.config.stages.results_stage
            line += f"; {lacking} lack it, and count as failed until you force '{stage}'"
        say(f"{line}.")
