"""Reads a sweep from its files, and works out what is left to do."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from itertools import takewhile
from typing import NamedTuple

from snaketune.backends.tracker import FILE_DELAY
from snaketune.clock import Clock
from snaketune.config.load import Loaded
from snaketune.engine.cleaner import refuse_cleaned
from snaketune.engine.sweep import Sweep
from snaketune.model.ends import End, Verdict
from snaketune.model.records import Notices, Redo, Request
from snaketune.model.stages import difference
from snaketune.policy.node_health import place_of
from snaketune.policy.plan import Start, start_of
from snaketune.policy.position import Position
from snaketune.store.index import line_of
from snaketune.store.tree import Tree
from snaketune.store.trial import StoredTrial
from snaketune.sweeps import changes, repair
from snaketune.sweeps.importing import refuse_unimported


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
    starts, used, edits = {}, Counter[tuple[str, str, str]](), Counter[tuple[str, str]]()
    passed_over, reruns = Counter[str](), Counter[str]()
    renamed, is_reordered = changes.stages_moved(config, tree)
    pending, shelved, placed = tree.pending_redo().trials, [], []
    for number, draw in scan.draws.items():
        trial = sweep.trial(draw)
        if say:
            repair.mend_records(trial, config, say)
        sweep.update(trial)
        position = trial.state.position
        if start := _start_of(trial, sweep, forced, pending):
            starts[number], attempts = start, trial.state.attempts
            if not start.redo and start.stage not in forced and not position.round:
                own = attempts[start.stage]
                reruns[start.stage] += is_reordered if own else any(map(attempts.get, renamed))
        elif say and (stamp := trial.shelve()):
            shelved.append(line_of(trial.state, stamp))
        for stage, end in position.done.items():
            if start and start.redo and start.stage == stage:
                break
            passed_over[stage] += not end.attempt
            used.update((stage, *pair) for pair in end.ran.used.items())
            if (ran := end.ran.command or unsaid_commands.get(stage)) and (
                end.times.submitted or end.stands_for.shared
            ):
                how = difference(ran, config.stages.by_name[stage].digest)
                edits[stage, how] += bool(how)
        placed += [
            (end, number, stage)
            for stage, end in _evidence(position)
            if place_of(end) and end.times.submitted
        ]
    changes.refuse_reruns(renamed, reruns, config)
    refuse_cleaned(sweep, starts)
    for end, number, stage in sorted(placed, key=lambda entry: entry[0].times.ended):
        sweep.places.add(number, stage, end)
    sweep.places.changed.clear()  # only this run's failures set anything aside
    plan = Plan(starts, sweep.undrawn(), used)
    for stage, count in (+passed_over).items():
        (say or tell)(
            f"Warning: {count} trial(s) began before {stage} was added, and have not run it. "
            f"To run it, and the later stages again, use '--forcerun {stage}'."
        )
    changes.tell_what_changed(sweep, +edits, bool(plan.new), say or tell)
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
    # In one record first, or a kill would leave some trials with the old results for good.
    later = {k: v for k, v in sweep.tree.pending_redo().trials.items() if int(k) in plan.starts}
    now = {
        str(number): (own.stage, redone[number].state.next_number(own.stage), own.forced)
        for number, own in starts.items()
        if own.redo
    }
    sweep.tree.set_pending_redo(Redo({**later, **now}))
    for number in starts:
        sweep.tree.furnish(sweep.outcomes[number].draw, sweep.config.params_format)
    for number, trial in redone.items():
        stage, _, forced = starts[number]
        source = sweep.shared.asking(trial, stage) if forced else ""
        if stage not in sweep.outcomes[number].keys:
            trial.folder.note(stage, "to be redone: it was forced, or its file was deleted")
        trial.close(stage, Verdict("redo"), sweep.clock.now(), source=source)
        sweep.update(trial)
    sweep.tree.set_pending_redo(Redo({k: v for k, v in later.items() if k not in now}))
    for number in starts if sweep.config.stages.shared else ():
        sweep.shared.reopen_for(sweep.trial(sweep.outcomes[number].draw), sweep.clock.now())
    return list(starts)


def _start_of(
    trial: StoredTrial,
    sweep: Sweep,
    forced: Collection[str],
    pending: Mapping[str, tuple[str, int, bool]],
) -> Start | None:
    config, position = sweep.config, trial.state.position
    emptied = trial.emptied_stages(config.stages.results_stage, config.file_timeout or FILE_DELAY)
    stage, number, was_forced = pending.get(str(trial.draw.number), ("", 0, False))
    if trial.state.next_number(stage) == number:  # a killed driver was about to redo it
        forced, emptied = [*forced, *[stage] * was_forced], [*emptied, stage]
    start = start_of(position, forced, emptied)
    if start and config.stages.shared:
        start = start_of(position, forced, [*emptied, sweep.shared.outdated_stage(trial) or ""])
        if start and not start.redo and start.stage in forced:
            if (run := sweep.shared.awaited_by(trial)) and run.state.position.round:
                return Start(start.stage, redo=True, forced=True)
    return start


def _evidence(position: Position) -> list[tuple[str, End]]:
    """A failure that has been retried since tells nothing more of its node."""
    fresh = takewhile(lambda end: end.outcome != "retry", reversed(position.ends))
    failures = [(position.stage, end) for end in fresh if end.outcome == "failed"]
    return [*position.done.items(), *failures]
