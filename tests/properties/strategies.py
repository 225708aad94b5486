"""Draws examples. One is plain JSON: `{"sweep": {...}, "history": [[action, ...], ...]}`."""

from dataclasses import asdict, replace

from hypothesis import strategies as st

from properties import model
from properties.sweep import Sweep

PLAIN = asdict(Sweep())
ALGORITHMS = ("random", "tpe", "optuna-tpe", "cmaes", "gp", "auto")
VALUES_OF_A = ([1, 2], [1, 2, 3], [2, 3], [3, 1], [1], [3])
VALUES_OF_B = ([1, 2], [2, 3], [1, 2, 3])
SIZE_LIMITS = (80, 100, 113, 128)
GATES = ("bound", "fraction", "curve")
MOST_TRIALS = 12


def one_of(*values):
    return st.sampled_from(values)


def sometimes(percent, *values, otherwise=""):
    """Draw one of the values that often. Hypothesis would favour the ends of a range of numbers."""
    is_drawn = st.sampled_from([False] * (20 - percent // 5) + [True] * (percent // 5))
    return is_drawn.flatmap(lambda yes: one_of(*values) if yes else st.just(otherwise))


def chance(percent):
    return sometimes(percent, True, otherwise=False)


# Sweeps. Each of these returns some fields of a Sweep.


def _stages(draw):
    flows = draw(sometimes(40, "files", "packed", "range", "function", "submit_file"))
    results = draw(sometimes(55, "regex", "csv", "json", "jsonl", "project_csv", otherwise="file"))
    has_a_log = results not in ("file", "project_csv")
    return {
        "prepare": draw(chance(55)),
        "flows": flows,
        "score": draw(sometimes(100 if flows else 50, "file", "regex")),
        "audit": (audit := draw(sometimes(20, "loss", "bytes"))),
        "audit_by_regex": audit == "loss" and draw(chance(50)),
        "results": results,
        "take": draw(one_of("last", "best")) if has_a_log else "last",
        "progress": draw(sometimes(35, "regex", "csv", "json", "jsonl")),
        "passing": draw(
            sometimes(50, "base", "overrides", "json", "yaml", "gin", otherwise="flags")
        ),
        "require_flag": draw(chance(15)),
        "max_failed": draw(one_of(0, 1)) if flows else 0,
        "shards": draw(one_of(1, 2)) if flows else 1,
        "shared": draw(sometimes(45, 1, 1, 2, 3, otherwise=0)),
        "retries": draw(one_of(0, 1)),
        "resources": draw(chance(15)),
        "snapshot": draw(chance(20)),
        "folders": draw(sometimes(20, "renamed", "linked")),
    }


def _search(draw):
    mode = draw(one_of("min", "max"))
    algorithm = draw(sometimes(20, *ALGORITHMS, otherwise="grid"))
    guides = ("initial", "seed") + ("learn_from",) * (algorithm not in ("grid", "random"))
    limit = draw(sometimes(35, "size_below", "size_below", "size_above"))
    return {
        "landscape": draw(one_of(*range(9))),
        "mode": mode,
        "rising": mode == "max",
        "two_objectives": draw(chance(20)),
        **({limit: draw(one_of(*SIZE_LIMITS))} if limit else {}),
        "a": draw(one_of(*VALUES_OF_A)),
        "b": draw(one_of(*VALUES_OF_B)),
        "b_as": draw(sometimes(25, "randint", "quniform", "loguniform", otherwise="choice")),
        "narrowed_by": draw(sometimes(15, "skip", "require", "zip")),
        "algorithm": algorithm,
        "guided_by": draw(sometimes(15 if algorithm == "grid" else 60, *guides)),
        "parallel": draw(one_of(1, 2, 3)),
        "repeats": draw(sometimes(35, 2, 3, otherwise=1)),
    }


def _scripts(draw, sweep):
    fields = {
        "seeds": draw(one_of("close", "wide", "lucky")) if sweep.repeats > 1 else "close",
        "curve": draw(sometimes(60, "dips", "sparse", "folds", "crossing", otherwise="steady")),
        "checkpoint": draw(one_of("model.ckpt", "out/model.ckpt")),
        "unlucky": draw(one_of(*sweep.a, 3)),
        "crash_in": draw(sometimes(35, "train", *sweep.stages)),
        "nan_from": draw(sometimes(15, "train", "score", "audit")),
    }
    if sweep.take == "best":
        fields["curve"] = draw(sometimes(70, "dips", otherwise=fields["curve"]))
    if not sweep.shared and draw(chance(50 if sweep.snapshot else 5)):
        fields["checkpoint"] = "runs"
    if sweep.prepare:
        fields["prepare_leaves"] = draw(sometimes(50, "curve", "curve", "links", "lock"))
    if sweep.score and not sweep.flows and sweep.results == "file":
        fields["score_reads_results"] = draw(chance(50))
    troubles = ["training", *["seed"] * 4 * (sweep.repeats > 1), *["flow"] * 2 * bool(sweep.flows)]
    fields["always_fails"] = draw(sometimes(25, *troubles))
    if sweep.shared and sweep.repeats > 1:
        fields["uses_omits"] = draw(sometimes(30, "seed"))
    elif sweep.shared and sweep.prepare:
        fields["uses_omits"] = draw(sometimes(40 if sweep.passing == "base" else 5, "a"))
    return fields


def _savings(draw, sweep, percent):
    return {
        "prune": (prune := draw(sometimes(percent, "median", "asha", "auto"))),
        "prune_by_val": bool(prune) and draw(chance(25)),
        "gate": draw(sometimes(percent, *GATES)) if sweep.score else "",
        "audit_gate": draw(sometimes(percent, "bound", "fraction")) if sweep.audit else "",
        "race": sweep.flows in ("files", "packed", "function") and draw(chance(percent)),
        "keep_top": draw(sometimes(25, 1, 1, 2, 0, otherwise=None)),
    }


def _entangle(draw, sweep):
    """Switch on features that touch the same files or verdicts, and seldom meet by chance."""
    best_a = min(sweep.a, key=lambda a: (a + sweep.landscape) % 3 * (-1 if sweep.rising else 1))
    healthy = Sweep(landscape=sweep.landscape, rising=sweep.rising)
    best_size = model.metrics(healthy, model.Trial(best_a, draw(one_of(*sweep.b))))["size"]
    rule = sweep.prune or "median"
    shared_prepare = {"prepare": True, "shared": sweep.shared or 1, "checkpoint": "model.ckpt"}
    has_log = {"results": draw(one_of("regex", "csv", "jsonl")), "score_reads_results": False}
    last_stages = {"score": sweep.score or "file", "audit_by_regex": False}
    has_flows = {"flows": "packed", "score": "file", "score_reads_results": False}
    # No other saving ends a trial first, and each trial has finished ones to be compared with.
    alone = {"prune": "", "gate": "", "audit_gate": "", "race": False, "repeats": 1, "parallel": 1}
    knots = [
        {"repeats": 3, "always_fails": "seed", "unlucky": best_a, "nan_from": ""},
        {"repeats": 2, "size_below": best_size + 4, "size_above": None},
        alone | {"prune": rule, "curve": "sparse", "b": [1, 2], "a": [1, 2, 3]},
        has_log | {"take": "best", "curve": "dips", "crash_in": "train", "unlucky": best_a},
        last_stages | {"audit": "bytes", "nan_from": "score", "unlucky": best_a},
        {"prepare": True, "checkpoint": "out/model.ckpt"},
        {"keep_top": 1, "audit": "", "audit_gate": ""},
        shared_prepare | {"prepare_leaves": draw(one_of("links", "", "curve")), "uses_omits": ""},
        alone | has_flows | {"race": True, "two_objectives": draw(chance(60))},
    ]
    return draw(one_of(*knots))


def _kept_small(sweep):
    most = MOST_TRIALS // 2 if sweep.race else MOST_TRIALS
    for smaller in ({"b": sweep.b[:2]}, {"a": sweep.a[:2]}, {"repeats": min(sweep.repeats, 2)}):
        if len(model.trials(sweep)) > most:
            sweep = replace(sweep, **smaller)
    return sweep


@st.composite
def sweeps(draw, savings_percent, may_end_early):
    sweep = Sweep(**_stages(draw), **_search(draw))
    sweep = replace(sweep, **_scripts(draw, sweep))
    sweep = replace(sweep, **_savings(draw, sweep, savings_percent))
    if draw(chance(45)):
        sweep = replace(sweep, **_entangle(draw, sweep))
    sweep = replace(sweep, revised=draw(st.lists(one_of(*_revisable(sweep)), max_size=1)))
    if may_end_early:
        stop = draw(sometimes(15, "target", "patience", "time", "gpu_hours", "failures"))
        sweep = replace(sweep, stop=stop, trials=draw(sometimes(35, 2, 3, otherwise=None)))
    if sweep.crash_in == "flows":  # or the crash would be allowed, and change the mean
        sweep = replace(sweep, max_failed=0)
    return _kept_small(sweep)


def _revisable(sweep):
    """Return the keys whose second value changes what a stage of this sweep computes."""
    stages = [name for name in sweep.stages if (name, sweep.flows) != ("flows", "submit_file")]
    keys = [f"{stage}.{key}" for stage in stages for key in ("command", "setup", "cwd")]
    if sweep.flows == "function":
        keys.remove("flows.cwd")  # the function's file is named from the project
    if sweep.flows in ("packed", "range"):
        keys += ["flows.inputs"] * 3
    by_passing = {"flags": ["train.flag_style"], "base": ["train.base"] * 3}
    return [*keys, "train.extra_params", *by_passing.get(sweep.passing, [])]


# Edits. Each returns the fields that it changes.


def _revise(draw, sweep):
    key = draw(one_of(*_revisable(sweep)))
    return {"revised": sorted({key} ^ set(sweep.revised))}


def _change_space(draw, sweep):
    fields = {"a": draw(one_of(*VALUES_OF_A))}
    if sweep.nan_from or sweep.always_fails:
        fields = draw(one_of(fields, {"a": [sweep.unlucky]}))
    elif draw(chance(30)):
        fields = {"b": draw(one_of(*VALUES_OF_B))}
    return fields | draw(sometimes(50, {"trials": 6}, otherwise={}))


def _change_objective(draw, sweep):
    other_mode = {"mode": "max" if sweep.mode == "min" else "min"}
    limit = {"size_below": draw(one_of(None, *SIZE_LIMITS)), "size_above": None}
    return draw(one_of(other_mode, other_mode, {"two_objectives": not sweep.two_objectives}, limit))


def _change_repeats(draw, sweep):
    repeats = draw(one_of(*sorted({1, 2, 3} - {sweep.repeats})))
    return {"repeats": repeats, "trials": draw(one_of(sweep.trials, 4))}


def _raise_trials(draw, sweep):
    return {"trials": (sweep.trials or 2) + 2}


def _append_stage(draw, sweep):
    if sweep.audit:
        return _revise(draw, sweep)
    gate = draw(sometimes(40, "bound", "fraction"))
    metric = draw(one_of("loss", "bytes"))
    return {"audit": metric, "audit_gate": gate, "audit_by_regex": draw(chance(25))}


def _change_reading(draw, sweep):
    edits = [{"progress": "" if sweep.progress else "jsonl"}]
    if sweep.results not in ("file", "project_csv"):
        edits += [{"take": "best" if sweep.take == "last" else "last"}] * 2
    if sweep.flows and sweep.crash_in != "flows":
        edits += [{"max_failed": 1 - sweep.max_failed}]
    if sweep.checkpoint != "runs":
        edits += [{"shared": 0 if sweep.shared else 1}]
    return draw(one_of(*edits))


def _change_nothing_that_matters(draw, sweep):
    edits = [
        {"resources": not sweep.resources},
        {"retries": 1 - sweep.retries},
        {"shards": 3 - sweep.shards},
        {"parallel": sweep.parallel % 3 + 1},
        {"stop": "", "prune": "", "gate": ""},
        {"keep_top": 1},
    ]
    return draw(one_of(*edits))


EDITS = (
    *[_revise] * 3,
    *[_change_space, _change_objective, _append_stage] * 2,
    _change_repeats,
    _raise_trials,
    _change_reading,
    _change_nothing_that_matters,
)


def _edit(draw, sweep):
    likelier = [_append_stage] * 6 * (sweep.keep_top is not None)
    likelier += [_change_space] * 4 * bool(sweep.nan_from or sweep.always_fails)
    return draw(one_of(*EDITS, *likelier))(draw, sweep)


# Histories. Each of these returns a few actions that a user would take together.


def _edit_and_run(draw, sweep):
    return [["edit", _edit(draw, sweep)], ["run"]]


def _edit_and_force(draw, sweep):
    key = draw(one_of(*_revisable(sweep)))
    edit = ["edit", {"revised": sorted({key} ^ set(sweep.revised))}]
    return [edit, ["force", draw(sometimes(25, *sweep.stages, otherwise=key.partition(".")[0]))]]


def _force(draw, sweep):
    return [["comment"], ["force", draw(one_of(*sweep.stages[::-1]))]]


def _retry(draw, sweep):
    mend = [["edit", _revise(draw, sweep)]] if draw(chance(25)) else []
    return [*mend, ["retry", "failed"], ["retry", "pruned"], ["run"]]


def _clean(draw, sweep):
    edit = [["edit", _change_objective(draw, sweep)]] if draw(chance(40)) else []
    return [*edit, ["clean", draw(one_of(1, 1, 2, 0))], *draw(one_of([], [["run"]]))]


def _put_away(draw, sweep):
    ways = (["archive_and_import", "folders"], ["archive_and_import", "table"], ["archive"])
    moves = (["move", False], ["move", True])
    return [
        draw(one_of(ways[0], *ways, *moves)),
        draw(one_of(["run"], ["force", sweep.stages[-1]])),
    ]


def _tamper(draw, sweep):
    more = {"b": [1, 2, 3] if sweep.b != [1, 2, 3] else [2, 3, 4], "trials": 12}
    return [["tamper"], ["edit", more], ["run"], ["run"], ["force", "prepare"]]


def _delete_flag(draw, sweep):
    return [["delete_flag"], ["run"]]


def _delete_shared(draw, sweep):
    then = _edit_and_run(draw, sweep) if draw(chance(50)) else [["force", sweep.stages[-1]]]
    return [["delete_shared", draw(one_of(*sweep.shared_stages))], *then]


def _request(draw, sweep):
    add = ["add", *draw(one_of(*model.settings(sweep)))]
    sets = (["set", "parallel", 2], ["set", "trials", 6], ["set", "stop.patience", 9])
    return draw(one_of(add, *sets))


def _steer(draw, sweep):
    if draw(chance(30)):
        return [["edit", _raise_trials(draw, sweep)], ["run_paused"]]
    return [_request(draw, sweep), ["run"]]


def _run_and_act(draw, sweep):
    choices = [["kill"]] * 3 + [["retry", "failed"], ["clean", 1], ["comment"]]
    choices += [_request(draw, sweep), ["set", "parallel", 2]]
    choices += [["set", "parallel", 2]] * 8 * (sweep.results == "project_csv")
    actions = draw(st.lists(one_of(*choices), min_size=1, max_size=2))
    if draw(chance(15)):
        actions = [["pause"], *actions, ["unpause"]]
    during = ["during", draw(one_of("train", *sweep.stages)), draw(one_of(*sweep.a)), actions]
    return [during, *[["retry", "pruned"], ["run"]] * (["kill"] in actions and draw(chance(70)))]


def _run_and_interrupt(draw, sweep):
    how = draw(one_of("SIGKILL", "SIGKILL", "stop", "stop --keep-jobs", "SIGINT"))
    changes = _edit(draw, sweep) if draw(chance(35)) else {}
    return [
        ["interrupt", draw(one_of("train", *sweep.stages)), draw(one_of(*sweep.a)), how, changes]
    ]


def _cut_short(draw, sweep):
    return [["cut_short", draw(one_of(1, 2, 4, 7, 12)), ""]]


def _force_and_cut_short(draw, sweep):
    edit, (_, stage) = _edit_and_force(draw, sweep)
    return [edit, ["cut_short", draw(one_of(1, 2, 4, 7)), stage]]


def _run_in_parts(draw, sweep):
    return [["run_until", draw(one_of(*sweep.stages))], *_edit_and_run(draw, sweep)]


def _run(draw, sweep):
    return [["run"]]


def _start_again(draw, sweep):
    """Make new work, so that there is a run to act on."""
    more = draw(one_of(["archive"], ["edit", {"b": [1, 2, 3], "trials": 6}]))
    return [more, *draw(one_of(_run_and_act, _run_and_interrupt))(draw, sweep)]


OPENINGS = (*[_run] * 5, *[_run_and_act, _run_and_interrupt] * 2, _run_in_parts, _cut_short)
SEQUELS = (
    *[_edit_and_run] * 5,
    *[_edit_and_force, _put_away] * 3,
    *[_clean] * 2,
    _force,
    _force_and_cut_short,
    _delete_flag,
    _steer,
    _start_again,
)


def _sequels(sweep):
    may_fail = sweep.crash_in or sweep.prune or sweep.gates or sweep.race
    return [
        *SEQUELS,
        *[_retry] * 3 * bool(may_fail),
        *[_tamper] * 2 * ("prepare" in sweep.shared_stages),
        *[_delete_shared] * 2 * bool(sweep.shared_stages),
    ]


def _example(sweep, history):
    fields = {name: value for name, value in asdict(sweep).items() if value != PLAIN[name]}
    return {"sweep": fields, "history": history}


@st.composite
def histories(draw, sequels=(2, 3, 4)):
    """Draw a sweep, a first run, and what the user does next. It ends with a run."""
    first = sweep = draw(sweeps(savings_percent=20, may_end_early=True))
    history = []
    for _ in range(1 + draw(one_of(*sequels))):
        choices = _sequels(sweep) if history else OPENINGS
        actions = draw(one_of(*choices))(draw, sweep)
        history += actions
        for name, *arguments in actions:
            if name in ("edit", "interrupt"):
                sweep = replace(sweep, **arguments[-1])
    if history[-1][0] == "clean":
        history.append(["run"])
    return _example(first, history)


@st.composite
def thrifty_sweeps(draw):
    """Draw one run of a whole space, with some way to save work."""
    sweep = draw(sweeps(savings_percent=60, may_end_early=False))
    if not (sweep.prune or sweep.gates or sweep.race):
        sweep = replace(sweep, prune=draw(one_of("median", "asha")))
    if draw(chance(50)):  # most failures count as misleading, which leaves less to check
        sweep = replace(sweep, nan_from="", always_fails="", retries=1)
    return _example(sweep, [["run"]])
