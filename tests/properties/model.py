"""What a fresh sweep gives, worked out without snaketune. scripts/stages.sh is its counterpart."""

import math
import re
from dataclasses import replace
from itertools import product
from statistics import fmean, median
from typing import NamedTuple

from properties.sweep import EXTRAS, FINAL, STAGES

# What a revised key adds to its stage's output. Neighbouring settings are 1,000 apart.
STAMPS = {"command": 1, "setup": 2, "cwd": 4, "extra_params": 8, "flag_style": 16, "base": 32}
B_OF_THE_REFIT = 7


class Trial(NamedTuple):
    a: int
    b: int
    seed: int | None = None
    is_rerun: bool = False
    """Whether it is a run of `confirm`."""


def searches(sweep):
    """Return each search of a study as the sweep that it would be alone. Else it is this one."""
    if not sweep.for_each:
        return [sweep]
    limit = trial_limit(sweep)
    alike = {
        "for_each": "",
        "one_value_of": sweep.for_each,
        "narrowed_by": narrowing(sweep),
        "trials": limit and limit // sweep.repeats,
    }
    return [
        replace(sweep, **alike, **{sweep.for_each: [value]}, baseline=sweep.baseline_at(value))
        for value in sweep.values
    ]


def narrowing(sweep):
    """Return `narrowed_by`, unless it does not go with the rest of the sweep."""
    if sweep.narrowed_by == "zip":
        return "zip" if len(sweep.a) == len(sweep.b) and not sweep.for_each else ""
    leaves_a_search_empty = sweep.for_each and not all(_settings_by_value(sweep))
    return "" if leaves_a_search_empty else sweep.narrowed_by


def _settings_by_value(sweep):
    return [settings(replace(sweep, for_each="", **{sweep.for_each: [v]})) for v in sweep.values]


def trial_limit(sweep):
    """Return `search.trials`, which only a grid may leave out."""
    if sweep.trials:
        return sweep.trials * sweep.repeats
    if sweep.algorithm == "grid":
        return None
    if sweep.for_each:
        narrowed = replace(sweep, narrowed_by=narrowing(sweep))
        return max(map(len, _settings_by_value(narrowed))) * sweep.repeats
    return len(trials(sweep))


def settings(sweep):
    narrowed_by = narrowing(sweep)
    if narrowed_by == "zip":
        return list(zip(sweep.a, sweep.b, strict=True))
    ruled_out = {"skip": [(2, 1)], "require": [(1, 3), (2, 2), (3, 1)]}.get(narrowed_by, [])
    return [pair for pair in product(sweep.a, sweep.b) if pair not in ruled_out]


def trials(sweep):
    return [Trial(a, b, seed) for a, b in settings(sweep) for seed in sweep.search_seeds]


def baseline_trials(sweep):
    baselines = [search.baseline for search in searches(sweep) if search.baseline]
    return [Trial(*baseline, seed) for baseline in baselines for seed in sweep.search_seeds]


def in_space(sweep, trial):
    """Return whether the search can rank it. A run without a seed is no repeat."""
    is_wanted = trial[:2] in settings(sweep) or sweep.is_baseline(trial)
    return is_wanted and not trial.is_rerun and (trial.seed is not None or sweep.repeats == 1)


def are_rivals(sweep, one, other):
    """Return whether two trials are of the same search."""
    return not sweep.for_each or getattr(one, sweep.for_each) == getattr(other, sweep.for_each)


def stamp(sweep, stage):
    return sum(value for key, value in STAMPS.items() if f"{stage}.{key}" in sweep.revised)


def extra(version, stage):
    return EXTRAS[stage] + stamp(version[stage], stage) if stage in version[stage].extras else 0


def metrics(sweep, trial, versions=None, until="audit", flow_stamps=()):
    """Return the trial's metrics, or None if it fails.

    `versions` gives an earlier sweep for each stage that is to be taken as it was then.
    `flow_stamps` gives the stamp of each flow, if they did not all run in one version.
    """
    version = dict.fromkeys(STAGES, sweep) | (versions or {})
    stages = [stage for stage in sweep.stages if STAGES.index(stage) <= STAGES.index(until)]
    is_unlucky = trial.a == sweep.unlucky

    if "prepare" in stages and version["prepare"].shared and sweep.uses_omits == "a":
        return None
    if is_unlucky and sweep.always_fails == "training":
        return None
    if is_unlucky and sweep.always_fails == "seed" and _seed_of(version, trial) % 1000 == 1:
        return None
    cases = list(sweep.cases)
    if has_a_failed_case(sweep, trial) and set(sweep.case_stages).intersection(stages):
        cases.remove(1)
        if not sweep.max_failed or not cases:
            return None
    weights, found = training(version, trial)
    of_one_case = dict.fromkeys(cases, weights)
    if "train" in sweep.case_stages:
        of_one_case = {case: weights + hardness(case) for case in cases}
        weights = sum(of_one_case.values()) // len(cases)
        found |= _reduced(sweep, {case: found["loss"] + hardness(case) for case in cases})

    if "flows" in stages:
        flows = version["flows"]
        numbers = set(range(flow_count(flows)))
        if is_unlucky and sweep.always_fails == "flow":
            if not flows.max_failed:
                return None
            numbers.remove(1)
        stamps = flow_stamps or [stamp(flows, "flows")] * flow_count(flows)
        weights += sum(stamps[number] + 10 * number for number in numbers) // len(numbers)
    weights += extra(version, "polish")
    if "score" in stages:
        read = found["loss"] if sweep.score_reads_results else weights
        added = 50 + stamp(version["score"], "score")
        found["loss"] = read + added
        if "score" in sweep.case_stages:
            if "polish" in version["polish"].extras:  # so a case does not build on its namesake
                of_one_case = dict.fromkeys(cases, weights)
            found |= _reduced(sweep, {c: of_one_case[c] + hardness(c) + added for c in cases})
    if "audit" in stages:
        found[sweep.audit] = weights + 70 + stamp(version["audit"], "audit")

    with_loss = [stage for stage in stages if stage != "audit" or sweep.audit == "loss"]
    is_nan = is_unlucky and with_loss[-1] in sweep.nan_stages
    return None if is_nan else found


def flow_count(sweep):
    return sweep.flow_count + 2 if "flows.inputs" in sweep.revised else sweep.flow_count


def number_of(case):
    return int(re.sub(r"\D", "", str(case)))


def hardness(case):
    return 1200 * ((number_of(case) % 5) ** 2 - 5)


def has_a_failed_case(sweep, trial):
    return trial.a == sweep.unlucky and sweep.always_fails == "case" and 1 in sweep.cases


def _reduced(sweep, losses):
    """Return the loss of each case and of all. A failed case is at best as good as the worst."""
    worst = max(losses.values(), key=lambda loss: sweep.sign * loss)
    reduce = {"mean": fmean, "median": median, "min": min, "max": max}[sweep.reduce]
    whole = reduce([losses.get(case, worst) for case in sweep.cases])
    return {"loss": whole} | {f"loss.{case}": loss for case, loss in losses.items()}


def tested(sweep, best, versions, has_checkpoint=True):
    """Return the final run's metric. It looks for a checkpoint only at the top of `{best_dir}`."""
    version = dict.fromkeys(STAGES, sweep) | versions
    is_at_the_top = sweep.checkpoint != "runs" and "train" not in sweep.case_stages
    weights = training(version, best)[0] if has_checkpoint and is_at_the_top else 0
    refitted = 100 * best.a + 11 * B_OF_THE_REFIT
    return weights + refitted + sum(stamp(version[stage], stage) for stage in FINAL)


def _seed_of(version, trial):
    sweep = version["train"]
    is_hidden = "train" in sweep.shared_stages and sweep.uses_omits == "seed"
    return 0 if is_hidden else trial.seed or 0


def training(version, trial):
    """Return the number in the checkpoint, and the training's metrics."""
    sweep = version["train"]
    data_stamp = extra(version, "augment") + extra(version, "enrich")
    if sweep.prepare:
        data_stamp += stamp(version["prepare"], "prepare")
    # The seed 1001 is as lucky as 1, but gives a number of its own.
    thousands, seed = divmod(_seed_of(version, trial), 1000)
    rank = 3 * ((trial.a + sweep.landscape) % 3) + (trial.b + sweep.landscape // 3) % 3
    worse = -1 if sweep.rising else 1
    # With lucky seeds, b = 2 leads on two of them and is far behind on the other.
    luck = worse * (30_000 if seed == 1 else -9000) if trial.b == 2 else 0
    noise = {"close": 100 * seed, "wide": 3000 * seed, "lucky": luck}[sweep.seeds] + 300 * thousands
    weights = 50_000 + 1000 * rank + noise + data_stamp + stamp(sweep, "train")

    gaps = [3, -1, 2, 0] if sweep.curve == "dips" else [3, 2, 1, 0]
    curve = [weights + worse * 10_000 * gap for gap in gaps]
    if sweep.curve == "crossing":
        curve[:3] = [value + 2000 * (4 - rank) for value in curve[:3]]
    if sweep.curve == "sparse" and trial.b == 1:
        curve = curve[1::2]
    loss = curve[-1]
    if sweep.take == "best":
        loss = min(curve) if sweep.mode == "min" else max(curve)

    # Better settings are mostly larger, so that a front has several and a constraint bites.
    size = 100 - worse * 10 * (rank - 4) + 6 * seed + (25 if trial.b == 2 else 0)
    return weights, {"loss": loss, "size": size}


def groups(sweep, ended):
    """Return the trials of each setting that the search can rank."""
    found = {}
    for trial in ended:
        if in_space(sweep, trial):
            found.setdefault(trial if trial.seed is None else trial[:2], []).append(trial)
    return list(map(frozenset, found.values()))


def means(sweep, ended):
    """Return the mean metrics of each setting that has them, under the trials that they are of.

    `ended` maps a trial to its metrics, or to its status if it is not done. Seeds from before
    `repeats` was lowered stay in the mean, which the user must be told.
    """
    found = {}
    for group in groups(sweep, ended):
        done = [ended[trial] for trial in group if isinstance(ended[trial], dict)]
        failed = [trial for trial in group if ended[trial] == "failed"]
        is_whole = len(done) + len(failed) == len(group) >= sweep.repeats
        if is_whole and len(done) > len(failed):
            found[group] = {name: fmean(row[name] for row in done) for name in ("loss", "size")}
    return found


def is_feasible(sweep, found):
    return (sweep.size_above or -math.inf) <= found["size"] <= (sweep.size_below or math.inf)


def ranked(sweep, ended):
    """Return the losses of each feasible setting: one for each objective, and less is better."""
    return {
        group: (sweep.sign * mean["loss"], mean["size"])[: 1 + sweep.two_objectives]
        for group, mean in means(sweep, ended).items()
        if is_feasible(sweep, mean)
    }


def leaders(sweep, ended):
    """Return the search's best settings. There is one, unless there is none or a tie."""
    losses = ranked(sweep, ended)
    return [group for group in losses if losses[group] == min(losses.values())]


def front(sweep, ended):
    losses = ranked(sweep, ended)

    def beats(one, other):
        return one != other and all(x <= y for x, y in zip(one, other, strict=True))

    return [g for g in losses if not any(beats(other, losses[g]) for other in losses.values())]


def fresh(sweep):
    """Return how each trial ends in a sweep of the whole space that saves nothing."""
    searched = [*baseline_trials(sweep), *trials(sweep)]
    return {trial: metrics(sweep, trial) or "failed" for trial in searched}


def misleads(sweep):
    """Whether the early evidence may speak against the true best."""
    if not (sweep.prune or sweep.gates or sweep.race):
        return False
    truth = fresh(sweep)
    if sweep.seeds == "lucky" or sweep.curve == "crossing" or "failed" in truth.values():
        return True
    return any(
        sweep.sign * metrics(sweep, trial, until=STAGES[STAGES.index(stage) - 1])["loss"]
        > sweep.sign * sweep.bound
        for stage, kind in sweep.gates.items()
        if kind == "bound"
        for group in leaders(sweep, truth)
        for trial in group
    )
