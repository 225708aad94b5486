"""History does not matter.

After any edits, forces, retries, kills, cleans, archives, imports, moves and restarts, each number
in the table is what a fresh sweep of today's config gives for that setting. Where it is not, the
user was told. And no work ran twice unasked.
"""

import math
import re
from dataclasses import replace
from itertools import combinations_with_replacement

from hypothesis import given

from properties import answer, answer_faults, faults, model, observations, project, strategies
from properties.faults import Fault
from properties.outcomes import Cleaning
from properties.sweep import STAGES

EXAMPLES = strategies.histories()
HARMLESS = {*project.RESOURCES, "retries", "shards", "only_if", "race", "progress"}
HARMLESS |= {"cases", "reduce"}


@faults.slice_of(6)
@given(EXAMPLES)
def test_history_does_not_matter(example):
    faults.require("history", examine, example)


def examine(example):
    return faults.examine_as_a_user(check, example)


def check(user, history):
    for event in user.play(history):
        if isinstance(event, Cleaning):
            yield from cleaned_the_best(event)
            continue
        yield from wrong_exit(user, event)
        if event.was_refused or (event.code and user.has_tampered):
            continue
        yield from wrong_states(user, event)
        yield from stray_draws(user, event)
        yield from wrong_numbers(user, event)
        for search in event.searches:
            yield from wrong_draws(user, search)
            yield from wrong_reruns(user, search)
            yield from faults.wrong_ranking(search)
            yield from answer_faults.wrong_answer(user, search)
            yield from unmentioned_seeds(search)
        yield from answer_faults.stale_files(event)
        yield from false_alarms(user, event)
        if not user.has_deleted_shared:
            yield from dangling_links(user, event)
        user.drawn |= event.table.keys()
        user.finished = {trial for trial, row in event.table.items() if row.status == "done"}


def states_in_space(run):
    return {row.status for trial, row in run.table.items() if model.in_space(run.sweep, trial)}


def has_reason_to_fail(user, search):
    has_no_mean = not model.means(search.sweep, observations.endings(search.table))
    may_give_up = search.sweep.stop == "failures" and "failed" in states_in_space(search)
    return has_no_mean or may_give_up or answer_faults.has_failed(user, search)


def has_only_a_baseline_from_outside(search):
    """Whether the search has run, but in another space. The baseline alone is no answer then."""
    sweep = search.sweep
    others = [trial for trial in search.table if not sweep.is_baseline(trial)]
    is_outside = sweep.baseline and tuple(sweep.baseline) not in model.settings(sweep)
    return is_outside and others and not any(model.in_space(sweep, trial) for trial in others)


def wrong_exit(user, run):
    last_words = run.output[-400:]
    if run.advised_stage:
        if all(version.extras == run.sweep.extras for version in user.versions):
            yield Fault("a sound run was refused or failed", last_words)
        elif run.advised_stage in run.arguments or run.advised_stage not in run.sweep.stages:
            yield Fault("the advice of a refusal does not help", last_words)
    elif run.code == 0:
        if not all("done" in states_in_space(search) for search in run.searches):
            yield Fault("exit 0 with no success in today's space", last_words)
    elif not any(has_reason_to_fail(user, search) for search in run.searches):
        lacks_an_answer = "so there would be no best" in run.output and all(
            map(has_only_a_baseline_from_outside, run.searches)
        )
        if not (user.has_tampered or lacks_an_answer or (run.was_refused and user.may_be_refused)):
            yield Fault("a sound run was refused or failed", last_words)
    elif run.was_refused and not run.table and not user.from_a_table:
        # A driver that was killed may have cleaned trials, and left no table of them.
        if not (user.drawn and user.may_be_refused):
            yield Fault("a sound run was refused or failed", last_words)
    has_lost_all = run.files_before.bests and not run.files.bests
    if has_lost_all and not states_in_space(run) and not run.did_work and run.table:
        yield Fault("best.json was removed by a run that ran nothing", last_words)


def is_acceptable(user, run, trial, sweep):
    """Whether the trial has the sweep's metrics, or earlier ones that the user was told of."""
    was_told = observations.stages_told_of(run.output) or trial in user.from_a_table
    if was_told and user.has_edited_cases:
        return True  # each case may be of another version, which the model does not follow
    choices = list(faults.versions_told_of(user, run, trial))
    if observations.warns_of_trials_that_run_alone(run.output):  # its training sees its seed
        choices += [
            choice | {"train": replace(choice.get("train", sweep), uses_omits="")}
            for choice in choices
        ]
    if observations.warns_of_steps_before_an_import(run.output):  # it is cut at its last step
        choices += [
            choice | {"train": replace(choice.get("train", sweep), take="last")}
            for choice in choices
        ]
    possible = (
        model.metrics(sweep, trial, choice, flow_stamps=stamps)
        for choice in choices
        for stamps in mixed_flows(user, trial, choice)
    )
    return any(faults.are_close(run.table[trial].metrics, each) for each in filter(None, possible))


def mixed_flows(user, trial, told):
    """Yield no mix, and then each that a retry after an edit may have left, if the user was told.

    A retry keeps the flows that have a result, and runs the others in today's version.
    """
    yield ()
    has_run_again = any(
        work.stage == "flows" and work.serves(trial) and event in ("crashed", "held")
        for event, work in user.log.read()
    )
    if "flows" in told and has_run_again:
        stamps = {model.stamp(version, "flows") for version in user.versions}
        yield from combinations_with_replacement(sorted(stamps), model.flow_count(told["flows"]))


def may_be_held_back(user, run, trial):
    """Whether the trial may have finished before a stage with a gate was appended."""
    is_spared_by_a_force = not (user.versions[0].audit or model.in_space(run.sweep, trial))
    is_gated = run.sweep.audit_gate and not trial.is_rerun
    return bool(is_gated) and (user.audit_is_new or is_spared_by_a_force)


def wrong_numbers(user, run):
    done = {trial for trial, row in run.table.items() if row.status == "done"}
    right = {trial for trial in done if is_acceptable(user, run, trial, run.sweep)}
    for trial in done - right:
        # A trial that is held back keeps its results, unless its rivals are ranked by a later loss.
        rivals = {other for other in right if model.are_rivals(run.sweep, trial, other)}
        is_outranked = run.sweep.audit == "loss" and rivals - user.from_a_table
        may_lack_audit = (may_be_held_back(user, run, trial) and not is_outranked) or (
            trial in user.from_a_table and not user.versions[0].audit
        )
        if not (may_lack_audit and is_acceptable(user, run, trial, replace(run.sweep, audit=""))):
            fresh = model.metrics(run.sweep, trial) or "a failure"
            yield Fault("wrong number", f"{trial} has {run.table[trial].metrics}, not {fresh}")


def unmentioned_seeds(run):
    means = model.means(run.sweep, observations.endings(run.table))
    if extra := [set(group) for group in means if len(group) > run.sweep.repeats]:
        if not observations.warns_of_extra_seeds(run.output):
            yield Fault("a mean has more seeds than repeats, with no warning", str(extra))


def false_alarms(user, run):
    """A warning excuses old numbers, so one must not come when nothing that matters has changed."""

    def definition(sweep, stage):
        config = project.config_of(sweep)
        keys = (config["stages"] | config.get("final", {})).get(stage, {}).items()
        taken_by = sweep.take == "best" and sweep.mode
        follows_cases = any(STAGES.index(one) < STAGES.index(stage) for one in sweep.case_stages)
        found = follows_cases and set(sweep.cases)
        matter = {key: value for key, value in keys if key not in HARMLESS}
        return matter, config.get("params_base"), taken_by, found

    output = run.output
    if user.from_a_table and user.has_edited_cases:  # it is true, though no definition shows it
        output = re.sub(r"Warning: .* came from a table without the cases .*", "", output)
    for stage in observations.stages_told_of(output):
        if all(definition(old, stage) == definition(run.sweep, stage) for old in user.versions):
            yield Fault("a warning of an edit that was not made", run.output[:600])
    if observations.warns_of_steps_before_an_import(run.output):
        if not (user.has_imported and run.sweep.take == "best"):
            yield Fault("a warning of an import that cut nothing short", run.output[:600])
    if observations.warns_of_trials_that_run_alone(run.output) and not user.has_imported:
        if all(sharing(old) == sharing(run.sweep) for old in user.versions):
            yield Fault("a warning of an import or an edit that was not made", run.output[:600])


def sharing(sweep):
    stages = project.config_of(sweep)["stages"]
    return [(stage, stages[stage]["uses"]) for stage in sweep.shared_stages]


def wrong_states(user, run):
    may_prune = user.has_killed or any(v.prune or v.gates or v.race for v in user.versions)
    may_run_out_of_retries = any(not version.retries for version in user.versions)
    versions = list(user.versions)
    if observations.warns_of_trials_that_run_alone(run.output):
        versions += [replace(version, uses_omits="") for version in user.versions]
    for trial, row in run.table.items():
        about = f"{trial} is {row.status}: {row.reason}"
        if row.status == "failed":
            crashed = may_run_out_of_retries and any(w.serves(trial) for w in user.log.crashed)
            if not crashed and all(model.metrics(version, trial) for version in versions):
                yield Fault("a sound trial failed", about)
        elif row.status == "pruned":
            is_outranked = run.sweep.audit == "loss" and may_be_held_back(user, run, trial)
            if trial in user.finished and not is_outranked:
                yield Fault("a finished trial lost its result", about)
            elif not may_prune:
                yield Fault("a trial was pruned by no rule", about)
        elif row.status != "done" and run.code == 0 and model.in_space(run.sweep, trial):
            yield Fault("a trial was left open", about)
    if missing := user.finished - run.table.keys():
        yield Fault("a finished trial left the table", str(missing))


def stray_draws(user, run):
    new = run.table.keys() - run.before.keys() - user.drawn
    wanted = {*model.trials(run.sweep), *model.baseline_trials(run.sweep)}
    if outside := {trial for trial in new if not trial.is_rerun} - wanted:
        yield Fault("trials were drawn outside the space", str(outside))
    if user.drawn_in_a_pause:
        yield Fault("trials were drawn during a pause", str(user.drawn_in_a_pause))


def wrong_draws(user, run):
    sweep = run.sweep
    searched = {trial for trial in run.table if not trial.is_rerun}
    new = searched - run.before.keys() - user.drawn
    if not any(map(sweep.is_baseline, searched - new)):
        user.on_top.add(tuple(sweep.baseline))

    limit = model.trial_limit(sweep) or math.inf
    trials_set = max(user.trials_set[""], user.trials_set[sweep.label])
    # The total is rounded up to whole settings, and added ones come on top.
    too_many = max(limit, trials_set) + (1 + user.added) * sweep.repeats
    counted = {t for t in searched if not any(v.is_baseline(t) for v in user.versions)}
    if new & counted and len(counted) >= too_many:
        yield Fault("more trials than search.trials", f"{len(counted)}, not {limit}")
    was_told = observations.warns_of_an_unfinished_grid(run.output)
    may_end_early = run.code or sweep.stop or trials_set or was_told
    has_room = sum(trial[:2] not in user.on_top for trial in searched) + sweep.repeats <= limit
    drawn = {trial[:2] for trial in run.table if model.in_space(sweep, trial)}
    if has_room and not may_end_early and (left := set(model.settings(sweep)) - drawn):
        yield Fault("settings were left out", str(left))


def wrong_reruns(user, run):
    new = {trial for trial in run.table.keys() - run.before.keys() - user.drawn if trial.is_rerun}
    candidates = answer.candidates(run.sweep, observations.endings(run.table))
    if needless := new.difference(*(candidate.reruns for candidate in candidates)):
        yield Fault("confirm ran what it does not need", str(needless))


def cleaned_the_best(cleaning):
    parts = [search.part_of(cleaning.table) for search in cleaning.searches]
    if lost := cleaning.lost_files.difference(*parts):
        yield Fault("clean deleted the files of another search", str(lost))
    for search, table in zip(cleaning.searches, parts, strict=True):
        ended = observations.endings(table)
        best = answer.best(search, ended)
        if cleaning.keep_top and best and all(group & cleaning.lost_files for group in best):
            yield Fault("clean deleted the best trial's files", str(best))
        if lost := answer.spared_by_clean(search, ended) & cleaning.lost_files:
            yield Fault("clean deleted the files of the baseline or a candidate", str(lost))


def dangling_links(user, run):
    for row in run.table.values():
        links = [path for path in user.folder_of(row).rglob("*") if path.is_symlink()]
        if user.sweep.cases:  # the links of a case that was moved aside are relative ones
            links = [path for path in links if "previous" not in path.parts]
        if user.sweep.snapshot and user.sweep.prepare_leaves == "links":
            # The script has copied a snapshot's link to the data, which names the old path.
            links = [path for path in links if not path.resolve().match("data/corpus.txt")]
        if dangling := [path.name for path in links if not path.exists()]:
            yield Fault("links dangle", f"trial {row.number}: {dangling}")
            return
