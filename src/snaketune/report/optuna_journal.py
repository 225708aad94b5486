"""A sweep as a journal file, which Optuna and its dashboard open."""

import json
import os
import tempfile
import warnings
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from snaketune.errors import SnaketuneError
from snaketune.model.searching import pruned_by
from snaketune.params import flatten, identity, is_number, spell
from snaketune.policy.outcomes import Outcome
from snaketune.report.standing import INFEASIBLE, why_excluded
from snaketune.search.distributions import Normal, Range
from snaketune.search.space import Constant
from snaketune.store import records
from snaketune.store.curves import Curve, reader_of
from snaketune.sweeps.view import View
from snaketune.tuning.curves import trainings_of
from snaketune.tuning.ranking import Setting

_MARK = "snaketune_config"
_DIRECTIONS = {1: StudyDirection.MINIMIZE, -1: StudyDirection.MAXIMIZE}
_STATES = {
    "done": TrialState.COMPLETE,
    "failed": TrialState.FAIL,
    "pruned": TrialState.PRUNED,
    "running": TrialState.RUNNING,
    "pending": TrialState.WAITING,
}


def write_journal(view: View, path: Path) -> str | None:
    """Returns the name of the metric that its curves show."""
    if not view.outcomes:
        raise SnaketuneError("There is no trial to export. Start the sweep with 'snakemake'.")
    if path.exists() and not _is_untouched_export(path):
        raise SnaketuneError(
            f"{path} exists, and holds more than an earlier export. Delete it or name another file."
        )
    config, distributions = view.config, _distributions(view)
    metric = _curve_metric(view)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        journal = os.path.join(scratch, "journal")
        storage = JournalStorage(JournalFileBackend(journal, JournalFileOpenLock(journal)))
        directions = [_DIRECTIONS[objective.sign] for objective in config.objective]
        study = optuna.create_study(storage=storage, study_name=config.name, directions=directions)
        study.set_metric_names([objective.metric for objective in config.objective])
        study.set_user_attr(_MARK, view.raw_config)
        settings = {n: setting for setting in view.ranking.settings for n in setting.numbers}
        constraints = _constraints(view)
        study.add_trials(
            _trial(view, o, settings[o.number], constraints.get(o.number), distributions, metric)
            for o in view.outcomes
        )
        records.make_folder(str(path.parent))
        records.write_file(str(path), Path(journal).read_bytes())
    return metric


def _is_untouched_export(path: Path) -> bool:
    """Trials or notes that someone has added come from another worker."""
    try:
        entries = [json.loads(line) for line in path.read_bytes().splitlines()]
        workers = {entry["worker_id"] for entry in entries}
    except (ValueError, KeyError, TypeError):
        return False
    return not entries or (
        len(workers) == 1 and any(_MARK in e.get("user_attr", ()) for e in entries)
    )


def _constraints(view: View) -> dict[int, list[float]]:
    """Return what Optuna is to take for each done trial's constraints, by the trial's number.

    Only a broken constraint keeps a complete trial from being Optuna's best. So if some trials
    cannot be the best for another reason, all get one more constraint, which those break.
    """
    settings = [setting for setting in view.ranking.settings if setting.succeeded]
    needs_another = any(why_excluded(setting) not in ("", INFEASIBLE) for setting in settings)
    constraints = {}
    for setting in settings:
        another = [float(why_excluded(setting) not in ("", INFEASIBLE))] if needs_another else []
        for trial in setting.succeeded:
            # Of equal values Optuna takes the first, so seeds before the one that stands for the
            # setting keep the violations for which they were passed over.
            is_passed_over = trial.number < setting.first.number
            violations = setting.violations if setting.losses and not is_passed_over else None
            constraints[trial.number] = [*(violations or trial.violations), *another]
    return constraints


def _trial(
    view: View,
    outcome: Outcome,
    setting: Setting,
    constraints: list[float] | None,
    distributions: dict[str, BaseDistribution],
    metric: str | None,
) -> FrozenTrial:
    params = {
        name: _as_option(value, distributions[name])
        for name, value in flatten(outcome.draw.params).items()
        if name in distributions
    }
    state, spans = _STATES[outcome.status], outcome.all_spans
    objectives = [objective.metric for objective in view.config.objective]
    about = {"number": outcome.number, "hash": outcome.draw.hash, "reason": outcome.reason}
    metrics = {name: value for name, value in outcome.metrics.items() if name not in objectives}
    values = None
    if outcome.losses:
        # With repeats Optuna has to rank by the setting's mean, or the luckiest seed would win.
        means = setting.metrics if setting.losses else outcome.metrics
        values = [means[name] for name in objectives]
        if view.config.search.repeats > 1:
            metrics = dict(outcome.metrics)
        about["excluded"] = why_excluded(setting)
    system: dict[str, Any] = {"constraints": constraints} if constraints else {}
    curve = _curve(view, outcome) if metric else []
    points = [(step, row[metric]) for step, row in curve if metric and metric in row]
    if not all(step >= 0 and step == int(step) for step, _ in points):  # Optuna's are whole
        points = list(enumerate(value for _, value in points))
    trial = optuna.trial.create_trial(
        state=state,
        values=values,
        params=params,
        distributions={name: distributions[name] for name in params},
        user_attrs={**{key: value for key, value in about.items() if value != ""}, **metrics},
        system_attrs={"fixed_params": params} if state == TrialState.WAITING else system,
        intermediate_values={int(step): value for step, value in points},
    )
    if spans and state != TrialState.WAITING:
        trial.datetime_start = datetime.fromtimestamp(min(span.started for span in spans))
    if spans and state.is_finished():
        trial.datetime_complete = datetime.fromtimestamp(max(span.ended for span in spans))
    return trial


def _curve(view: View, outcome: Outcome) -> Curve:
    stages = view.config.stages
    stage = trainings_of(outcome, view.config)[-1]
    reader = reader_of(view.tree.folder_of(outcome, stage), stages.by_name[stage], outcome.draw)
    return reader.update(final=not outcome.is_open)


def _curve_metric(view: View) -> str | None:
    """Optuna has one curve for a trial. It is the one that pruning would use, or the likeliest."""
    reported: Counter[str] = Counter()
    for outcome in view.outcomes:
        reported.update(list({name: 0 for _, values in _curve(view, outcome) for name in values}))
        if max(reported.values(), default=0) == 3:
            break
    pruning, _ = pruned_by(view.config)

    def fitness(name: str) -> tuple[bool, ...]:
        return name == pruning, pruning in name, "val" in name, "loss" in name, "epoch" not in name

    return max(reported, key=fitness, default=None)


def _distributions(view: View) -> dict[str, BaseDistribution]:
    """One for each parameter that varies, widened to hold trials from before an edit."""
    space, seen = view.config.search_space, dict[str, dict[str, Any]]()
    for outcome in view.outcomes:
        for name, value in flatten(outcome.draw.params).items():
            seen.setdefault(name, {})[identity(value)] = value
    found: dict[str, BaseDistribution] = {}
    for name, values in seen.items():
        leaves = space.leaves.get(name, [])
        constants = [node.value for _, node, _ in leaves if isinstance(node, Constant)]
        numeric = [node for _, node, _ in leaves if not isinstance(node, Constant)]
        every = list({**{identity(own): own for own in constants}, **values}.values())
        if numeric and all(map(is_number, every)):
            found[name] = _numeric(numeric, every)
        elif len(every) > 1 or any(requires for _, _, requires in leaves):
            # Optuna finds an option by ==, to which true is 1.
            as_text = len(set(map(_plain, every))) < len(every)
            found[name] = CategoricalDistribution(list(map(identity if as_text else _plain, every)))
    return found


def _numeric(nodes: list[Range | Normal], values: list[float]) -> BaseDistribution:
    """Optuna has no normal distribution, so that spans three deviations each way."""
    tails = [(0, 1) if isinstance(node, Range) else (0.00135, 0.99865) for node in nodes]
    ends = [node.from_unit(unit) for node, own in zip(nodes, tails, strict=True) for unit in own]
    if isinstance(first := nodes[0], Range):
        ends[:2] = first.low, first.high
    low, high = min(*ends, *values), max(*ends, *values)
    log = low > 0 and all(node.log for node in nodes)
    is_on_grid = not log and not nodes[1:] and all(first.typed(v) is not None for v in values)
    step = first.step if isinstance(first, Range) and is_on_grid else None
    if all(node.integer for node in nodes) and all(value == int(value) for value in values):
        return IntDistribution(int(low), int(high), log, int(step or 1))
    return FloatDistribution(low, high, log, step)


def _plain(value: Any) -> Any:
    return spell(value) if isinstance(value, list | dict) else value


def _as_option(value: Any, distribution: BaseDistribution) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return _plain(value) if _plain(value) in distribution.choices else identity(value)
    return value
