from itertools import product

import pytest

from snaketune.config.load import from_mapping
from snaketune.errors import SnaketuneError
from snaketune.model.searching import new_proposer
from snaketune.search.samplers.base import Observation

SIZES = {"width": {"randint": [1, 64]}, "heads": {"choice": [3, 4, 8]}, "x": {"uniform": [0, 1]}}
OPTIONS = [{"name": "adam"}, {"name": "sgd", "momentum": {"choice": [0, 0.5, 0.9]}}]


def config_of(space, require, **search):
    raw = {"objective": {"metric": "loss", "mode": "min"}, "space": space}
    search = {"trials": 999, "require": require, **search}
    return from_mapping({**raw, "search": search, "stages": {"train": {"command": "x"}}}).config


def drawn(config, most=999):
    proposer, history, found = new_proposer(config), [], []
    while len(found) < most and (proposal := proposer.propose(len(found), history)):
        proposer.tell(*proposal)
        found.append(proposal.params)
        point = config.search_space.encode(proposal.params)
        history.append(Observation(point, "done", (sum(point.values()),)))
    return found


@pytest.mark.parametrize("algorithm", ["random", "tpe", "optuna-tpe", "cmaes", "auto"])
def test_no_algorithm_draws_a_setting_that_fails(algorithm):
    require = ["width % heads == 0", "x > 0.3"]
    found = drawn(config_of(SIZES, require, algorithm=algorithm, trials=20), 20)
    assert len(found) == 20
    assert all(p["width"] % p["heads"] == 0 and p["x"] > 0.3 for p in found)


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("a % b == 0", lambda a, b, c: b and a % b == 0),
        ("1 < a + b <= c ** 2", lambda a, b, c: 1 < a + b <= c**2),
        ("a in [1, 3] or not (b // 2 != c)", lambda a, b, c: a in (1, 3) or b // 2 == c),
        ("(a if c else -b) >= 0", lambda a, b, c: c or b == 0),
        ("a ** 9 ** 9 ** 9 > 0 or b < 0", None),
    ],
)
@pytest.mark.parametrize("algorithm", ["grid", "random"])
def test_a_finite_space_gives_exactly_the_settings_that_pass(text, rule, algorithm):
    space = {name: {"randint": [0, 4]} for name in "abc"}
    if rule is None:
        with pytest.raises(SnaketuneError, match="no setting meets it"):
            config_of(space, text)
        return
    found = [tuple(p.values()) for p in drawn(config_of(space, text, algorithm=algorithm))]
    assert sorted(found) == [abc for abc in product(range(5), repeat=3) if rule(*abc)]


def test_a_huge_grid_is_not_walked_through_what_an_early_axis_rules_out():
    space = {f"x{n}": {"randint": [0, 9]} for n in range(20)}
    (first,) = drawn(config_of(space, ["x0 == 9", "x19 > x1 + 7"], algorithm="grid"), 1)
    assert (first["x0"], first["x1"], first["x19"]) == (9, 0, 8)


def test_it_does_not_apply_to_a_setting_without_the_parameter():
    config = config_of({"opt": {"choice": OPTIONS}}, "opt.momentum > 0.6", algorithm="grid")
    assert [p["opt"] for p in drawn(config)] == [{"name": "adam"}, {"name": "sgd", "momentum": 0.9}]


def test_names_that_python_would_not_take_and_yaml_words():
    space = {"lambda": {"choice": [1, None]}, "batch-size": {"choice": [1, 2]}, "on": True}
    space["kind"] = {"choice": ["lambda", "b"]}
    require = "lambda != null and batch-size > lambda and kind == 'lambda' and on == true"
    found = drawn(config_of(space, require, algorithm="grid", trials=None))
    assert found == [{"lambda": 1, "batch-size": 2, "on": True, "kind": "lambda"}]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("widht > 3", "no parameter 'widht'. Did you mean 'width'"),
        ("width.real > 3", "no parameter 'width.real'"),
        ("abs(width) > 3", "only arithmetic and logic"),
        ("width ^ 2 > 3", "only arithmetic and logic"),
        ("width = 3", "no expression"),
        ("width > 3; x > 0", "no expression"),
        ("width % heads", "neither true nor false"),
        ("width < 'wide'", "no answer for width="),
        ("'a' * width == 'a'", "no answer for width="),
        ("'width > 3'", "names no parameter"),
        ("x == 0.5", "fewer than 1 in 1,000"),
        ("-" * 900 + "x < 0", "nested"),
        ("x + " * 900 + "x < 0", "characters"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_expression_is_refused_with_its_cause(text, words):
    with pytest.raises(SnaketuneError, match=rf"require\[?0?\]?: .*{words}"):
        config_of(SIZES, [text])


def test_an_initial_entry_is_completed_to_pass_or_refused():
    (first,) = drawn(config_of(SIZES, "width % heads == 0", initial=[{"width": 9}]), 1)
    assert (first["width"], first["heads"]) == (9, 3)
    with pytest.raises(SnaketuneError, match=r"search\.require rules it out"):
        config_of(SIZES, "width % heads == 0", initial=[{"width": 7}])
