import json
from statistics import median

import pytest

from snaketune.params import identity
from snaketune.search import proposals
from snaketune.search.proposals import Proposer
from snaketune.search.samplers.base import Observation, Problem
from snaketune.search.syntax import parse_space

SIX = {"a": {"choice": [16, 32]}, "b": {"quniform": [2, 4, 1]}}
LINE = {"x": {"uniform": [0, 10]}}
OPTIONS = [{"name": "adam"}, {"name": "sgd", "momentum": {"uniform": [0, 1]}}]
ALGORITHMS = ["tpe", "random", "grid"]


def sweep(raw, algorithm, trials, earlier=(), loss=None, seed=0, zips=(), **entries):
    """One start of a driver. Without `loss`, every trial stays in flight."""
    space = parse_space(raw, zips)
    proposer = Proposer(Problem(space, 1, 20, 1), algorithm, seed, **entries)
    drawn = list(earlier)
    for params, origin in drawn:
        proposer.tell(json.loads(json.dumps(params)), origin)

    def history():
        fitting = [(space.encode(params), params) for params, _ in drawn]
        return [
            Observation(point, "done", (loss(params),)) if loss else Observation(point, "open")
            for point, params in fitting
            if point is not None
        ]

    while len(drawn) < trials and (proposal := proposer.propose(len(drawn), history())):
        assert proposer.propose(len(drawn), history()) == proposal
        proposer.tell(*proposal)
        drawn.append(proposal)
    return drawn


def distance(params):
    return abs(params["x"] - 7)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("loss", [None, lambda params: params["b"]], ids=["in flight", "done"])
def test_six_points_give_six_trials(algorithm, loss):
    drawn = sweep(SIX, algorithm, 20, loss=loss)
    assert sorted(json.dumps(params) for params, _ in drawn) == [
        f'{{"a": {a}, "b": {b}}}' for a in (16, 32) for b in (2, 3, 4)
    ]


def test_rare_points_and_overlapping_options_are_each_run_once():
    raw = {"a": {"choice": [1, {"qloguniform": [1, 60, 1]}]}}
    assert sorted(params["a"] for params, _ in sweep(raw, "random", 99)) == list(range(1, 61))


def test_what_remains_leaves_out_the_told_and_the_skipped():
    proposer = Proposer(Problem(parse_space(SIX), 1, 20, 1), "random", 0, skip=[{"b": 4}])
    proposer.tell({"b": 2.0, "a": 16}, "import")
    assert (proposer.remaining(20), proposer.remaining(2)) == (3, 2)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_constants_alone_are_one_trial(algorithm):
    assert [params for params, _ in sweep({"a": 1}, algorithm, 5)] == [{"a": 1}]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_resumed_sweep_draws_what_an_unbroken_one_does(algorithm):
    raw = {"x": {"randint": [0, 1000]}, "y": {"choice": ["p"]}}
    # The second entry can give nothing new, and a new driver does not know that it was tried.
    options = {"loss": distance, "initial": [{"x": 3}, {"x": 3}, {"y": "p"}]}
    unbroken = sweep(raw, algorithm, 12, **options)
    resumed = []
    for trials in range(1, 13):
        resumed = sweep(raw, algorithm, trials, resumed, **options)
    assert resumed == unbroken
    assert len({identity(params) for params, _ in unbroken}) == 12


def test_a_passed_over_initial_entry_does_not_shift_later_draws():
    raw = LINE | {"y": {"choice": ["p", "q"]}}
    options = {"initial": [{"x": 1}, {"x": 1}, {"x": 1}]}
    first = sweep(raw, "random", 4, **options)
    assert sweep(raw, "random", 6, first, **options) == sweep(raw, "random", 6, **options)


def test_another_seed_gives_other_points():
    assert sweep(LINE, "random", 3, seed=1) != sweep(LINE, "random", 3, seed=2)


def test_initial_entries_run_first_also_in_a_conditional_space():
    initial = [{"opt": {"name": "sgd", "momentum": 1}, "x": 2}, {"opt.momentum": 0.5}]
    raw = LINE | {"opt": {"choice": OPTIONS}}
    first, second, third = sweep(raw, "tpe", 3, initial=initial)
    assert json.dumps(first.params) == '{"x": 2.0, "opt": {"name": "sgd", "momentum": 1.0}}'
    assert second.params["opt"] == {"name": "sgd", "momentum": 0.5}
    assert third.origin == "tpe"


def test_an_initial_entry_added_later_runs_next_and_none_runs_again():
    raw = LINE | {"y": {"uniform": [0, 1]}}
    drawn = sweep(raw, "random", 2, initial=[{"x": 1}])
    drawn = sweep(raw, "random", 4, drawn, initial=[{"x": 2}, {"x": 1}])
    assert [params["x"] for params, _ in drawn[::2]] == [1, 2]
    assert drawn[3].origin == "random"


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_skip_and_zip_hold_for_every_algorithm(algorithm):
    raw = SIX | {"c": {"choice": ["p", "q", "r"]}}
    entries = {"skip": [{"a": 32, "c": ["p", "q"]}], "initial": [{"c": "q"}]}
    drawn = sweep(raw, algorithm, 20, loss=lambda _: 0, zips=[["b", "c"]], **entries)
    rows = [tuple(params.values()) for params, _ in drawn]
    assert rows[0] == (16, 3, "q")
    assert sorted(rows) == [(16, 2, "p"), (16, 3, "q"), (16, 4, "r"), (32, 4, "r")]


def test_the_sampler_can_ask_what_is_skipped(monkeypatch):
    problems = []
    monkeypatch.setattr(proposals, "make_sampler", lambda _, problem: problems.append(problem))
    Proposer(Problem(parse_space(SIX), 1, 20, 1), "gp", 0, skip=[{"a": 32}])
    assert [problems[0].allows({"a": index, "b": 0.5}) for index in (0, 1)] == [True, False]


def test_history_from_a_narrower_range_informs_the_search():
    earlier = sweep(LINE, "random", 30)
    wider = {"x": {"uniform": [-50, 50]}}
    later = sweep(wider, "tpe", 45, earlier, loss=distance)[30:]
    flipped = sweep(wider, "tpe", 45, earlier, loss=lambda params: abs(params["x"] + 40))[30:]
    assert abs(median(params["x"] for params, _ in later) - 7) < 10
    assert median(params["x"] for params, _ in flipped) < -10


def test_the_search_goes_on_when_every_trial_has_failed():
    space = parse_space(LINE)
    proposer = Proposer(Problem(space, 1, 40, 1), "tpe", 0)
    failed = []
    for number in range(30):
        proposal = proposer.propose(number, failed)
        proposer.tell(*proposal)
        failed.append(Observation(space.encode(proposal.params), "failed"))
    assert len({seen.point["x"] for seen in failed}) == 30
