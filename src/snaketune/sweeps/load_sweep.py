"""Reads a sweep from its files, and works out what is left to do."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from snaketune.backends.tracker import FILE_DELAY
from snaketune.clock import Clock
from snaketune.collector import collector_paused
from snaketune.config.load import Loaded
from snaketune.model.ends import End, Ran, Verdict
from snaketune.model.phases import is_final, trial_number
from snaketune.model.records import Notices, Redo, Request
from snaketune.policy.node_health import NodeHealth, node_of_end
from snaketune.policy.outcomes import outcome_of
from snaketune.policy.plan import Start, start_of
from snaketune.policy.position import Position
from snaketune.store.cleaning import mend_record
from snaketune.store.index import line_of
from snaketune.store.tree import Tree
from snaketune.store.trial import StoredTrial
from snaketune.sweeps import repair
from snaketune.sweeps.changes import Changes
from snaketune.sweeps.cleaning import refusal, refuse_cleaned
from snaketune.sweeps.edited_cases import force_kept_cases, warning_for_final
from snaketune.sweeps.imports.foreign import refuse_unimported
from snaketune.sweeps.prospects import refuse_a_run_with_no_answer, tell_of_prospects
from snaketune.sweeps.sweep import Sweep
from snaketune.sweeps.versions import Versions
from snaketune.tuning.tuner import Tuner


class Plan(NamedTuple):
    """What is left to do in a sweep that has just been read."""

    starts: dict[int, Start]
    """By number, where each trial that has work left starts."""
    turns: Mapping[Tuner, Sequence[int]]
    """The turns that each search is to draw."""
    reruns: int
    """About how many runs `confirm` will draw."""
    final: str
    """The stage at which a final run is to start, if one may."""
    used_inputs: Counter[tuple[str, str, str]]
    """How many trials' finished stages saw an input as it was: (stage, path, fingerprint)."""
    forced: Collection[str]
    """The stages that the user has forced."""

    @property
    def new(self) -> int:
        """How many trials the searches are to draw."""
        return sum(map(len, self.turns.values()))

    @property
    def trials(self) -> int:
        """How many trials have work left."""
        return sum(not is_final(number) for number in self.starts) + self.new + self.reruns


@collector_paused()
def open_sweep(
    loaded: Loaded,
    tree: Tree,
    forced: Collection[str] = (),
    say: Callable[[str], None] | None = None,
    clock: Clock | None = None,
    tell: Callable[[str], None] = lambda _: None,
) -> tuple[Sweep, Plan]:
    """Read the sweep, refuse a config that does not fit it, and return it with its plan.

    A caller that holds the tree's lock passes `say`. Damage is then repaired, and the config and
    the index are written. Any other caller changes nothing, and may pass `tell` for the warnings.
    """
    config = loaded.config
    scan = tree.scan()
    sweep = Sweep(config, loaded.raw, tree, say or tell, clock)
    refuse_unimported(tree, scan, config)
    changes = Changes(loaded, tree, bool(scan.draws))
    changes.refuse_another_sweep()
    changes.refuse_merged_searches()
    tree.requests.refresh()
    sweep.apply_requests()
    sweep.study.numbering.lost.update(scan.lost)
    if say:
        repair.restore_draws(tree, scan, config, say)
    starts: dict[int, Start] = {}
    used_inputs = Counter[tuple[str, str, str]]()
    versions = Versions(sweep.shared, forced)
    pending = tree.pending_redo().trials
    index_lines = []
    node_evidence = []
    for number, draw in scan.draws.items():
        trial = sweep.trial(draw)
        if say:
            repair.mend_records(trial, config, say)
        start = _start_of(trial, sweep, forced, pending)
        outcome = outcome_of(trial.state, config, sweep.shared.activity(trial, sweep.clock.now()))
        # A result that is about to go must not stop the drawing, or rank the others.
        sweep.study.on_trial(outcome.reopened() if start and start.redo else outcome)
        if start:
            starts[number] = start
        elif say and (stamp := trial.tidy_for_index()):
            index_lines.append(line_of(trial.state, stamp))
        changes.see(trial.state, start, is_forced=bool(start and start.stage in forced))
        if start and not start.redo and trial.state.position.has_own_job:
            changes.see_removed(number, start.stage, trial.removed_stages)
        if start and start.redo and not start.forced and (by := trial.made_way_for(start.stage)):
            changes.see_displaced(start.stage, by)
        for stage, ran in versions.of(trial, start):
            changes.see_versions(stage, ran)
            used_inputs.update(_inputs_used(stage, ran))
        node_evidence += [(end, number, stage) for stage, end in _evidence(trial.state.position)]
    changes.refuse_reruns(forced)
    refuse_cleaned(((sweep.trial(scan.draws[n]), start) for n, start in starts.items()), forced)
    _replay_node_health(sweep.node_health, node_evidence)
    starts |= _never_pruned(sweep)
    turns = sweep.undrawn()
    if not starts and not any(turns.values()):
        refuse_a_run_with_no_answer(sweep)
    study = sweep.study
    open_numbers = defaultdict(list)
    for number in starts:
        open_numbers[study.tuner_of(sweep.outcomes[number])].append(number)
    reruns = {tuner: tuner.drawing.reruns_expected(len(new)) for tuner, new in turns.items()}
    unfinished = {t for t in study.tuners if open_numbers[t] or turns[t] or reruns[t]}
    for run, start in _read_final_runs(sweep, forced, pending):
        if start:
            starts[run.draw.number] = start
        tuner = study.tuner_of(sweep.outcomes[run.draw.number])
        final = tuner.afterwards.final
        if final and final.draw == run.draw and config.stages.with_cases:
            best = sweep.trial(sweep.outcomes[trial_number(run.draw)].draw)
            if warning := warning_for_final(best, config):
                sweep.say(warning)
        # While trials have yet to run, any setting may turn out to be the best.
        may_be_wanted = tuner in unfinished and trial_number(run.draw) not in starts
        if may_be_wanted or (final and final.draw == run.draw):
            for stage, ran in versions.of(run, start):
                changes.see_versions(stage, ran)
                used_inputs.update(_inputs_used(stage, ran))
    final_starts = {_final_start(tuner, starts, tuner in unfinished) for tuner in study.tuners}
    final_start = next((stage for stage in config.all_stages if stage in final_starts), "")
    plan = Plan(starts, turns, sum(reruns.values()), final_start, used_inputs, forced)
    changes.tell(sweep, sweep.say)
    tell_of_prospects(sweep, turns, sweep.say)
    saved = changes.to_save()
    if say:
        _drop_outdated_sets(sweep)
        tree.save_config(saved)
        tree.index.replace(index_lines)
        tree.post(Notices())
    finished_before = {stage: set(numbers) for stage, numbers in saved.finished_before.items()}
    for tuner in study.with_strays:
        tuner.drawing.begin_with(open_numbers[tuner])
        tuner.held_back.finished_before = finished_before
    return sweep, plan


def reopen(sweep: Sweep, plan: Plan, stages: Collection[str]) -> list[int]:
    """Get the trials ready that start at one of `stages`, and return their numbers."""
    starts = {number: start for number, start in plan.starts.items() if start.stage in stages}
    redone = {
        number: sweep.trial(sweep.outcomes[number].draw)
        for number, start in starts.items()
        if start.redo
    }
    drawn = (outcome.draw for outcome in sweep.outcomes.values())
    force_kept_cases(map(sweep.trial, drawn), sweep.config, plan.forced, sweep.clock.now())
    pending = sweep.tree.pending_redo().trials
    pending = {key: redo for key, redo in pending.items() if int(key) in plan.starts}
    these_redos = {}
    for number, trial in redone.items():
        stage, _, forced = starts[number]
        these_redos[str(number)] = stage, trial.state.next_number(stage), forced
    # All go into one record first, or a kill would leave some trials with old results for good.
    sweep.tree.set_pending_redo(Redo({**pending, **these_redos}))
    for number in starts:
        sweep.tree.create_trial_folder(sweep.outcomes[number].draw, sweep.config.params_format)
    for number, trial in redone.items():
        _record_redo(sweep, trial, starts[number])
    still_pending = {key: redo for key, redo in pending.items() if key not in these_redos}
    sweep.tree.set_pending_redo(Redo(still_pending))
    if sweep.config.stages.shared:
        for number in starts:
            sweep.shared.reopen_for(sweep.trial(sweep.outcomes[number].draw), sweep.clock.now())
    sweep.shared.redo_all(set(plan.forced) & set(stages), sweep.clock.now())
    # A final run with no job waits until the Tuner says that its setting is still the best.
    return [number for number in starts if not is_final(number) or sweep.outcomes[number].activity]


def _never_pruned(sweep: Sweep) -> dict[int, Start]:
    """Return the pruned trials that the Tuner will order to go on, such as a new baseline."""
    pruned = (
        sweep.outcomes[number] for tuner in sweep.study.tuners for number in tuner.sparing.pruned
    )
    able = (one for one in pruned if not refusal(sweep.trial(one.draw), one.stage))
    return {outcome.number: Start(outcome.stage, redo=False) for outcome in able}


def _read_final_runs(
    sweep: Sweep, forced: Collection[str], pending: Mapping[str, tuple[str, int, bool]]
) -> list[tuple[StoredTrial, Start | None]]:
    """Tell the Tuner of each final run, and return those with where each would start."""
    found = []
    for draw in sweep.tree.final_draws() if sweep.config.final else ():
        run = sweep.trial(draw)
        start = _start_of(run, sweep, forced, pending)
        outcome = outcome_of(run.state, sweep.config, run.activity(sweep.clock.now()))
        sweep.study.on_trial(outcome.reopened() if start and start.redo else outcome)
        found.append((run, start if start and (start.redo or outcome.activity) else None))
    return found


def _final_start(tuner: Tuner, starts: Mapping[int, Start], has_trials_to_run: bool) -> str:
    """Return the first final stage that may have to run, or "" if none will."""
    afterwards = tuner.afterwards
    if not tuner.config.final or not (has_trials_to_run or afterwards.final_is_due):
        return ""
    if has_trials_to_run or not (run := afterwards.final):
        return next(iter(tuner.config.final.by_name))
    return starts[run.number].stage if run.number in starts else run.stage


def _record_redo(sweep: Sweep, trial: StoredTrial, start: Start) -> None:
    """Write the end record that voids the stage's work, so that the trial runs it afresh."""
    stage = start.stage
    source = sweep.shared.source_to_reopen(trial, stage) if start.forced else ""
    if stage not in sweep.outcomes[trial.draw.number].keys:
        trial.folder.note(stage, "to be redone: it was forced, or its file was deleted")
    mend_record(trial.folder, trial.state.position)
    trial.close(stage, Verdict("redo"), sweep.clock.now(), source=source)
    sweep.refresh(trial)


def _start_of(
    trial: StoredTrial,
    sweep: Sweep,
    forced: Collection[str],
    pending: Mapping[str, tuple[str, int, bool]],
) -> Start | None:
    """Return where the trial starts in this run, or None if it has no work left."""
    config = sweep.config.chain_of(trial.draw.number)
    position = trial.state.position
    emptied = trial.emptied_stages(config.stages.results_stage, config.file_timeout or FILE_DELAY)
    stage, number, was_forced = pending.get(str(trial.draw.number), ("", 0, False))
    if trial.state.next_number(stage) == number:  # a killed driver was about to redo it
        emptied = [*emptied, stage]
        if was_forced:
            forced = [*forced, stage]
    start = start_of(position, forced, emptied)
    if start and config.stages.shared:
        start = start_of(position, forced, [*emptied, sweep.shared.outdated_stage(trial) or ""])
        if start and not start.redo and start.stage in forced:
            run = sweep.shared.awaited_by(trial)
            if run and run.state.position.round:
                return Start(start.stage, redo=True, forced=True)
    return start


def _inputs_used(stage: str, versions: Iterable[Ran]) -> set[tuple[str, str, str]]:
    """Return the (stage, path, fingerprint) of each input that these versions saw."""
    return {
        (stage, path, fingerprint) for ran in versions for path, fingerprint in ran.used.items()
    }


def _replay_node_health(health: NodeHealth, evidence: Iterable[tuple[End, int, str]]) -> None:
    """Show it the ends of earlier runs, in the order in which they came."""
    for end, number, stage in sorted(evidence, key=lambda entry: entry[0].times.ended):
        health.add(number, stage, end)
    health.changed.clear()  # only this run's failures set anything aside


def _drop_outdated_sets(sweep: Sweep) -> None:
    """Undo each `snaketune set` of a key that the user has since edited in the config."""
    outdated: dict[int, list[str]] = {}
    for tuner in sweep.study.tuners:
        for request, keys in tuner.budget.steering.outdated.items():
            outdated[request] = list(dict.fromkeys([*outdated.get(request, ()), *keys]))
    for request, keys in outdated.items():
        sweep.say(f"The config's own {', '.join(keys)} has changed, and replaces 'snaketune set'.")
        sweep.tree.requests.send(Request("undo", values=dict.fromkeys(keys), request=request))


def _evidence(position: Position) -> list[tuple[str, End]]:
    """Return the ends that speak for or against a node. A failure that was retried does not."""
    fresh = takewhile(lambda end: end.outcome != "retry", reversed(position.ends))
    failures = [(position.stage, end) for end in fresh if end.outcome == "failed"]
    ends = [*position.done.items(), *failures]
    return [(stage, end) for stage, end in ends if end.times.submitted and node_of_end(end)]
