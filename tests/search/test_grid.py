from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from snaketune.params import flatten, identity
from snaketune.search.entries import SkipRules
from snaketune.search.grid import count_points, grid_points
from snaketune.search.syntax import parse_space

SMALL = st.integers(0, 2)
LEAVES = st.one_of(
    SMALL,
    st.lists(SMALL, min_size=1, unique=True).map(lambda options: {"choice": options}),
    SMALL.map(lambda high: {"randint": [0, high]}),
)
GROUPS = st.dictionaries(st.sampled_from("xy"), LEAVES, min_size=1)
CHOICES = st.lists(GROUPS | LEAVES, min_size=1, max_size=2, unique_by=identity)
NODES = LEAVES | GROUPS | CHOICES.map(lambda options: {"choice": options})


def every_value(raw):
    if not isinstance(raw, dict):
        return [raw]
    if "choice" in raw:
        return [value for option in raw["choice"] for value in every_value(option)]
    if "randint" in raw:
        return list(range(raw["randint"][0], raw["randint"][1] + 1))
    return [dict(zip(raw, row, strict=True)) for row in product(*map(every_value, raw.values()))]


def is_skipped(params, entries):
    flat = flatten(params)
    return any(all(flat.get(key) in wanted for key, wanted in entry.items()) for entry in entries)


@settings(max_examples=300)
@given(NODES, NODES, st.booleans(), st.data())
def test_the_grid_is_the_brute_force_product(first, second, zipped, data):
    raw = {"a": first, "p": {"choice": [2, 0, 1]}, "b": second, "q": {"randint": [0, 2]}}
    space = parse_space(raw, [["q", "p"]] if zipped else [])
    names = st.sampled_from(list(space.leaves))
    entry = st.dictionaries(names, st.lists(SMALL, min_size=1), min_size=1, max_size=3)
    entries = data.draw(st.lists(entry, max_size=4))
    expected = [
        params
        for params in every_value(raw)
        if not (zipped and params["p"] != [2, 0, 1][params["q"]])
        and not is_skipped(params, entries)
    ]
    skip = SkipRules(entries)
    assert list(grid_points(space, skip)) == expected
    assert count_points(space, skip, 10) == min(len(expected), 10)
    assert not any(map(skip.matches, expected))


def test_a_space_of_constants_is_one_point():
    assert list(grid_points(parse_space({"a": [1, 2], "b": {}}))) == [{"a": [1, 2], "b": {}}]


def test_skip_matches_values_by_meaning_and_lists_as_values():
    space = parse_space({"a": {"choice": [1, True, "1", [1, 2], [3]]}})
    left = grid_points(space, SkipRules([{"a": 1.0}, {"a": [3]}]))
    assert repr([params["a"] for params in left]) == "[True, '1', [1, 2]]"


def test_a_zipped_choice_may_lead_with_distributions_of_its_own():
    raw = {"a": {"choice": [{"x": {"randint": [1, 2]}}, "none"]}, "b": {"choice": ["p", "q"]}}
    points = grid_points(parse_space(raw, [["a", "b"]]), SkipRules([{"b": "p", "a.x": 1}]))
    assert list(points) == [{"a": {"x": 2}, "b": "p"}, {"a": "none", "b": "q"}]
