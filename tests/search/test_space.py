import json
import math
from random import Random

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from snaketune.errors import BadKey
from snaketune.params import params_hash
from snaketune.search.entries import pin
from snaketune.search.grid import grid_points
from snaketune.search.syntax import parse_space

NUMBERS = st.integers(-1000, 1000) | st.floats(-1e6, 1e6) | st.sampled_from([0.1, 1 / 3, 1e-9])
POSITIVE = st.integers(1, 1000) | st.floats(1e-9, 1e6) | st.sampled_from([0.1, 0.05, 1 / 3])
UNITS = st.floats(0, 1)


@st.composite
def ranges(draw):
    kind = draw(st.sampled_from(["uniform", "loguniform", "quniform", "qloguniform", "randint"]))
    number = st.integers(-(10**9), 10**9) if kind == "randint" else NUMBERS
    numbers = sorted(draw(st.tuples(*[POSITIVE if "log" in kind else number] * 2)))
    numbers += [draw(POSITIVE)] if kind[0] == "q" else []
    return {kind: numbers} | draw(st.sampled_from([{}, {}, {"type": "int"}, {"type": "float"}]))


def space_of(raw):
    try:
        return parse_space(raw)
    except BadKey:
        assume(False)


def values(raw):
    return json.dumps([point["x"] for point in grid_points(parse_space({"x": raw}))])


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ({"choice": [16, 32, "32", True, None, [1]]}, '[16, 32, "32", true, null, [1]]'),
        ({"quniform": [2, 6, 1]}, "[2, 3, 4, 5, 6]"),
        ({"quniform": [2, 4, 1], "type": "float"}, "[2.0, 3.0, 4.0]"),
        ({"quniform": [0, 1, 0.1]}, json.dumps([tenths / 10 for tenths in range(11)])),
        ({"quniform": [1, 9, 4]}, "[1, 5, 9]"),
        ({"quniform": [1, 10, 4]}, "[4, 8]"),
        ({"qloguniform": ["1e-1", "0.3", "0.1"]}, "[0.1, 0.2, 0.3]"),
        ({"randint": [-1, 1]}, "[-1, 0, 1]"),
        ({"randint": [2**62, 2**62 + 1]}, f"[{2**62}, {2**62 + 1}]"),
        ({"loguniform": [0.5, 3.5], "type": "Integer"}, "[1, 2, 3]"),
        ({"uniform": [2, 2]}, "[2.0]"),
    ],
)
def test_values_are_real_typed_and_exact(raw, expected):
    assert values(raw) == expected


@settings(max_examples=400)
@given(ranges(), UNITS)
def test_a_draw_is_typed_in_bounds_and_stable(raw, unit):
    kind, numbers = next(iter(raw.items()))
    space = space_of({"x": raw})
    params = space.decode({"x": unit}, Random(0))
    whole = kind == "randint" or (kind[0] == "q" and all(number % 1 == 0 for number in numbers))
    assert type(params["x"]).__name__ == raw.get("type", "int" if whole else "float")
    assert numbers[0] <= params["x"] <= numbers[1]
    stored = json.loads(json.dumps(params))
    assert params_hash(stored) == params_hash(params)
    again = space.decode(space.encode(stored), Random(1))
    assert again == (params if space.finite else pytest.approx(params, abs=1e-9))
    assert params_hash(space.decode({}, Random(1), pin(space, stored, ()))) == params_hash(params)


@given(st.sampled_from(["normal", "lognormal"]), st.floats(-9, 9), st.floats(0.01, 5), UNITS)
def test_normal_draws_are_finite_and_found_again(kind, mean, sigma, unit):
    space = parse_space({"x": {kind: [mean, sigma]}, "n": {kind: [mean, sigma], "type": "int"}})
    params = space.decode({"x": unit, "n": unit}, Random(0))
    assert math.isfinite(params["x"]) and type(params["n"]) is int
    assert kind == "normal" or min(params.values()) > 0
    assert space.encode(params)["x"] == pytest.approx(unit, abs=1e-9)


def test_the_ends_of_a_stepped_range_get_their_full_share():
    space = parse_space({"x": {"quniform": [2, 6, 1]}})
    draws = [space.decode({"x": (index + 0.5) / 100}, Random(0))["x"] for index in range(100)]
    assert [draws.count(value) for value in range(2, 7)] == [20] * 5


def test_log_bounds_are_values():
    space = parse_space({"x": {"loguniform": [1e-4, 1]}})
    assert space.decode({"x": 0.5}, Random(0))["x"] == pytest.approx(1e-2)


ADAM = {"name": "adam", "lr": {"randint": [1, 9]}}
SGD = {
    "name": "sgd",
    "lr": {"randint": [1, 9]},
    "decay": {"choice": [0, {"quniform": [1, 2, 0.5]}]},
}


@given(st.integers())
def test_a_conditional_draw_has_its_own_options_keys_and_is_found_again(seed):
    space = parse_space({"opt": {"choice": [ADAM, SGD, "none"]}, "net": {"wide": True}})
    params = space.decode({}, Random(seed))
    opt = params["opt"]
    assert opt == "none" or opt.keys() == {"adam": ADAM, "sgd": SGD}[opt["name"]].keys()
    assert space.decode(space.encode(params), Random(0)) == params


@pytest.mark.parametrize(
    ("raw", "old", "now"),
    [
        ({"x": {"randint": [0, 99]}}, {"x": 5}, {"x": 5}),
        ({"x": {"choice": [64, 32, 16]}}, {"x": 16}, {"x": 16}),
        ({"x": {"choice": [16, 32]}}, {"x": 16.0, "gone": 1}, {"x": 16}),
        ({"x": {"choice": [0, 1]}}, {"x": True}, None),
        ({"x": {"randint": [0, 4]}}, {"x": 5}, None),
        ({"x": {"randint": [0, 9]}}, {"x": "5"}, None),
        ({"x": {"randint": [0, 9]}, "epochs": 2}, {"x": 5, "epochs": 1}, None),
        ({"x": {"randint": [0, 9]}, "y": {"randint": [0, 9]}}, {"x": 5}, None),
        ({"x": {"choice": [{"a": 1}, {"b": 2}]}, "y": 1}, {"x": {"b": 2}}, {"x": {"b": 2}, "y": 1}),
        ({"x": {"choice": [{"a": 1}, {"b": 2}]}}, {"x": {"c": 3}}, None),
        ({"x": {"choice": [ADAM, "none"]}}, {"x": {"name": "sgd", "lr": 3}}, None),
        (
            {"x": {"choice": [SGD, ADAM | {"eps": 1}]}},
            {"x": {"name": "adam", "lr": 3}},
            {"x": {"name": "adam", "lr": 3, "eps": 1}},
        ),
    ],
)
def test_an_edited_space_reads_an_old_trial_by_value_or_not_at_all(raw, old, now):
    space = parse_space(raw)
    point = space.encode(old)
    assert (None if point is None else space.decode(point, Random(0))) == now


def test_an_old_trial_fits_a_zip_only_if_it_is_one_of_the_pairs():
    space = parse_space({"a": {"choice": ["x", "y"]}, "b": {"randint": [1, 2]}}, [["b", "a"]])
    assert space.encode({"a": "y", "b": 2}) == {"a": 1}
    assert space.encode({"a": "y", "b": 1}) is None


def test_the_hash_is_the_documented_one():
    assert params_hash({"b": 0.5, "a": "é"}) == "47150c2f49b21fa95a05d9ada5c0576e"
