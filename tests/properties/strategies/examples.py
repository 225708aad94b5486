"""Draws a history. Each of its parts is a few actions that a user would take together."""

from dataclasses import asdict, replace

from hypothesis import strategies as st

from properties import model
from properties.strategies.choices import chance, one_of, sometimes, weighted
from properties.strategies.edits import (
    any_edit,
    change_cases,
    change_for_each,
    change_objective,
    change_what_is_on_top,
    move_stages,
    raise_trials,
    revise,
)
from properties.strategies.sweeps import insertable, revisable, sweeps
from properties.sweep import FINAL, Sweep

PLAIN = asdict(Sweep())
# With a limit on one side of the size, the worst size is known too, and can stand in.
ALLOWED_TO_FAIL = {"always_fails": "case", "max_failed": 1, "crash_in": "", "size_above": None}


def _edit_and_run(draw, sweep):
    return [["edit", any_edit(draw, sweep)], ["run"]]


def _ask_for_an_answer(draw, sweep):
    changes = change_what_is_on_top(draw, sweep)
    then = draw(weighted({_run: 4, _run_and_act: 1, _run_and_interrupt: 1, _cut_short: 1}))
    return [["edit", changes], *then(draw, replace(sweep, **changes))]


def _redo_final(draw, sweep):
    stage = draw(one_of(*FINAL))
    edit = ["edit", {"revised": sorted({f"{stage}.command"} ^ set(sweep.revised))}]
    return [edit, draw(one_of(["run"], ["force", stage], ["cut_short", 1, stage]))]


def _edit_and_force(draw, sweep):
    key = draw(one_of(*revisable(sweep)))
    edit = ["edit", {"revised": sorted({key} ^ set(sweep.revised))}]
    return [edit, ["force", draw(sometimes(25, *sweep.stages, otherwise=key.partition(".")[0]))]]


def _move_stages(draw, sweep):
    """Try the sweep with other stages, and perhaps go back to those that it had."""
    moved = move_stages(draw, sweep)
    more = raise_trials(draw, sweep) if draw(chance(40)) else {}
    actions = [["edit", moved | more], _run_or_force(draw, replace(sweep, **moved))]
    if draw(chance(50)):
        back = {"extras": sweep.extras, "shared": sweep.shared}
        actions += [["edit", back], _run_or_force(draw, sweep)]
    return actions


def _change_cases(draw, sweep):
    return [["edit", change_cases(draw, sweep)], _run_or_force(draw, sweep)]


def _change_for_each(draw, sweep):
    return [["edit", change_for_each(draw, sweep)], ["run"]]


def _only(draw, sweep):
    """Draw the last argument of an action that can be limited to one search, or no argument."""
    return [draw(one_of(0, 1, 2))] if sweep.for_each and draw(chance(60)) else []


def _run_or_force(draw, sweep):
    return ["force", draw(one_of(*sweep.stages))] if draw(chance(50)) else ["run"]


def _force(draw, sweep):
    return [["comment"], ["force", draw(one_of(*sweep.all_stages[::-1]))]]


def _retry(draw, sweep):
    mend = [["edit", revise(draw, sweep)]] if draw(chance(25)) else []
    return [*mend, ["retry", "failed"], ["retry", "pruned"], ["run"]]


def _clean(draw, sweep):
    edit = [["edit", change_objective(draw, sweep)]] if draw(chance(40)) else []
    clean = ["clean", draw(one_of(1, 1, 2, 0)), *_only(draw, sweep)]
    return [*edit, clean, *draw(one_of([], [["run"]]))]


def _put_away(draw, sweep):
    ways = (["archive_and_import", "folders"], ["archive_and_import", "table"], ["archive"])
    moves = (["move", False], ["move", True])
    then = draw(one_of(_run, _force, _retry, _move_stages))
    return [draw(one_of(ways[0], *ways, *moves)), *then(draw, sweep)]


def _import_unfinished(draw, sweep):
    """Import a sweep whose trials have work left, and perhaps edit its config."""
    stage = draw(one_of(*sweep.stages))
    in_parts = [["archive"], ["run_until", stage]]
    stopped = [["archive"], ["stop_in", stage, draw(one_of(*sweep.a))]]
    left = draw(one_of(stopped, in_parts, [["delete_flag"]]))
    then = draw(one_of(_run, _run, _edit_and_run, _move_stages))
    return [*left, ["archive_and_import", "folders"], *then(draw, sweep)]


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
    only = _only(draw, sweep)
    sets = (["set", "trials", 6, *only], ["set", "stop.patience", 9, *only])
    return draw(one_of(add, ["set", "parallel", 2], *sets))


def _steer(draw, sweep):
    if draw(chance(30)):
        return [["edit", raise_trials(draw, sweep)], ["run_paused", *_only(draw, sweep)]]
    return [_request(draw, sweep), ["run"]]


def _place_to_hold(draw, sweep):
    """Draw a stage and a value of `a`, or a phase that follows the search."""
    phases = [name for name, on in (("confirm", sweep.confirm_top), ("final", sweep.final)) if on]
    if phases and draw(chance(60)):
        return draw(one_of(*phases)), "any"
    return draw(one_of("train", *sweep.stages)), draw(one_of(*sweep.a))


def _run_and_act(draw, sweep):
    choices = {
        tuple(_request(draw, sweep)): 1,
        ("kill",): 3,
        ("evict",): 5 if sweep.travelling_stages else 0,
        ("retry", "failed"): 1,
        ("clean", 1): 1,
        ("comment",): 1,
        ("set", "parallel", 2): 9 if sweep.results == "project_csv" else 1,
    }
    actions = draw(st.lists(weighted(choices).map(list), min_size=1, max_size=2))
    if draw(chance(15)):
        actions = [["pause"], *actions, ["unpause"]]
    during = ["during", *_place_to_hold(draw, sweep), actions]
    if ["kill"] in actions and draw(chance(70)):
        return [during, ["retry", "pruned"], ["run"]]
    return [during]


def _run_and_interrupt(draw, sweep):
    how = draw(one_of("SIGKILL", "SIGKILL", "stop", "stop --keep-jobs", "SIGINT"))
    changes = any_edit(draw, sweep) if draw(chance(35)) else {}
    return [["interrupt", *_place_to_hold(draw, sweep), how, changes]]


def _cut_short(draw, sweep):
    return [["cut_short", draw(one_of(1, 2, 4, 7, 12)), ""]]


def _force_and_cut_short(draw, sweep):
    revision, (_, stage) = _edit_and_force(draw, sweep)
    return [revision, ["cut_short", draw(one_of(1, 2, 4, 7)), stage]]


def _run_in_parts(draw, sweep):
    return [["run_until", draw(one_of(*sweep.all_stages))], *_edit_and_run(draw, sweep)]


def _run(draw, sweep):
    return [["run"]]


def _start_again(draw, sweep):
    """Make new work, so that there is a run to act on."""
    more = draw(one_of(["archive"], ["edit", {"b": [1, 2, 3], "trials": 6}]))
    return [more, *draw(one_of(_run_and_act, _run_and_interrupt))(draw, sweep)]


OPENINGS = {_run: 5, _run_and_act: 2, _run_and_interrupt: 2, _run_in_parts: 1, _cut_short: 1}


def _sequels(sweep):
    may_end_badly = sweep.crash_in or sweep.prune or sweep.gates or sweep.race
    return {
        _edit_and_run: 5,
        _edit_and_force: 3,
        _move_stages: 4,
        _change_cases: 10 if sweep.cases else 0,
        _change_for_each: 8 if sweep.for_each else 2,
        _ask_for_an_answer: 4 if sweep.baseline or sweep.confirm_top or sweep.final else 2,
        _redo_final: 2 if sweep.final else 0,
        _put_away: 3,
        _import_unfinished: 2,
        _clean: 2,
        _force: 1,
        _force_and_cut_short: 1,
        _delete_flag: 1,
        _steer: 4 if sweep.for_each else 1,
        _start_again: 1,
        _retry: 3 if may_end_badly else 0,
        _tamper: 2 if "prepare" in sweep.shared_stages else 0,
        _delete_shared: 2 if sweep.shared_stages else 0,
    }


def _example(sweep, history):
    fields = {name: value for name, value in asdict(sweep).items() if value != PLAIN[name]}
    return {"sweep": fields, "history": history}


@st.composite
def histories(draw, sequels=(2, 3, 4)):
    """Draw a sweep, a first run, and what the user does next. It ends with a run."""
    sweep = draw(sweeps(savings_percent=20, may_end_early=True))
    if draw(chance(35)):
        sweep = replace(sweep, extras=[draw(one_of(*insertable(sweep)))])
    first = sweep
    history = []
    for _ in range(1 + draw(one_of(*sequels))):
        choices = _sequels(sweep) if history else OPENINGS
        actions = draw(weighted(choices))(draw, sweep)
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
    if sweep.cases[1:] and 1 in sweep.cases and draw(chance(40)):
        sweep = replace(sweep, **ALLOWED_TO_FAIL, size_below=sweep.size_below or 999)
    return _example(sweep, [["run"]])
