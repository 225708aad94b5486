"""`zip` over choices that list a value more than once."""

from random import Random

import pytest

from snaketune.config.load import validate
from snaketune.errors import BadKey, SnaketuneError
from snaketune.model.searching import new_proposer
from snaketune.model.sources import Results
from snaketune.search.samplers.base import Observation
from snaketune.search.syntax import parse_space

WIDTH, DEPTH = {"choice": [64, 64, 128]}, {"choice": [2, 4, 4]}
PAIRS = [(64, 2), (64, 4), (128, 4)]


def config_of(space, **search):
    raw = {
        "objective": {"metric": "loss", "mode": "min"},
        "space": space,
        "search": {"algorithm": "grid", "zip": ["width", "depth"], **search},
        "stages": {"train": {"command": "true"}},
    }
    return validate(raw, {})


def drawn(config):
    proposer, history, pairs = new_proposer(config), [], []
    while proposal := proposer.propose(len(pairs), history):
        proposer.tell(*proposal)
        history.append(Observation(config.search_space.encode(proposal.params), (len(pairs),)))
        pairs.append((proposal.params["width"], proposal.params["depth"]))
    return pairs


@pytest.mark.parametrize("algorithm", ["grid", "random", "tpe", "auto"])
def test_each_pair_runs_once(algorithm):
    config = config_of({"width": WIDTH, "depth": DEPTH}, algorithm=algorithm, trials=9)
    assert sorted(drawn(config)) == PAIRS


@pytest.mark.parametrize(
    "raw",
    [
        {"width": WIDTH, "depth": DEPTH},
        {"depth": {"randint": [1, 3]}, "width": WIDTH},
        {"width": WIDTH, "depth": {"randint": [1, 3]}},
        {"width": {"choice": [{"n": 1}, {"n": 1.0}, {"n": True}]}, "depth": DEPTH},
    ],
)
def test_each_pair_is_known_again_and_no_other(raw):
    space = parse_space(raw, [["width", "depth"]])
    leader = space.axes[0]
    rows = [space.decode({}, Random(0), {leader.label: leader.nth(row)}) for row in range(3)]
    assert [space.decode(space.encode(params), Random(0)) for params in rows] == rows
    assert space.encode({"width": rows[2]["width"], "depth": rows[0]["depth"]}) is None


def test_initial_and_skip_name_the_later_of_two_equal_values():
    space = {"width": WIDTH, "depth": DEPTH}
    assert drawn(config_of(space, initial=[{"width": 64, "depth": 4}]))[0] == (64, 4)
    assert drawn(config_of(space, skip=[{"width": 64, "depth": 4}])) == [(64, 2), (128, 4)]
    assert drawn(config_of(space, skip=[{"width": 64}])) == [(128, 4)]
    with pytest.raises(SnaketuneError, match="pairs this value with another"):
        config_of(space, initial=[{"width": 128, "depth": 2}])


def test_a_nested_choice_may_repeat_a_value_only_if_it_is_zipped():
    raw = {"model": {"width": WIDTH}, "depth": {"randint": [1, 3]}}
    assert len(parse_space(raw, [["model.width", "depth"]]).axes) == 1
    with pytest.raises(BadKey, match="64 is listed twice"):
        parse_space(raw)


def test_a_pair_that_is_listed_twice_is_refused():
    with pytest.raises(SnaketuneError, match="the same values in places 1 and 2"):
        config_of({"width": WIDTH, "depth": {"choice": [2, 2, 4]}})


def test_a_value_that_two_trials_have_does_not_give_each_its_own_log():
    config = config_of({"width": WIDTH, "depth": DEPTH})
    assert not config.is_per_trial(Results(csv="/logs/{params.width}.csv"))
    assert config.is_per_trial(Results(csv="/logs/{params.width}-{params.depth}.csv"))
