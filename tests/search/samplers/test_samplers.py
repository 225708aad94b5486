"""What every sampler promises, checked on seeded histories."""

import math
import subprocess
import sys
from dataclasses import replace
from random import Random
from statistics import fmean, median

import pytest

from snaketune.search.samplers import make_sampler
from snaketune.search.samplers.base import Observation, Problem
from snaketune.search.syntax import parse_space

UNIT = {"uniform": [0, 1]}
PLANE = parse_space({"x": UNIT, "y": UNIT})
BRANCHES = [{"name": "plain"}, {"name": "deep", "z": UNIT}, {"name": "wide", "z": UNIT}]
TREE = parse_space({"x": UNIT, "n": {"randint": [1, 9]}, "model": {"choice": BRANCHES}})

every_sampler = pytest.mark.parametrize("algorithm", ["tpe", "optuna-tpe", "cmaes", "gp", "auto"])


def sampler_for(algorithm, space=PLANE, objectives=1, allows=None):
    return make_sampler(algorithm, Problem(space, objectives, 80, 1, allows))


def observe(space, point, judge):
    """`judge` gives the losses, or the state of a trial that has none."""
    result = judge(space.decode(point, Random(0)))
    if isinstance(result, str):
        return Observation(point, result)
    return Observation(point, "done", result)


def scattered(space, judge, count):
    rng = Random(1)
    return [observe(space, space.encode(space.decode({}, rng)), judge) for _ in range(count)]


def sweep(sampler, space, judge, trials):
    """The parameters of each trial, run one at a time."""
    rng, history, drawn = Random(2), [], []
    for seed in range(trials):
        drawn.append(space.decode(sampler.suggest(history, seed), rng))
        history.append(observe(space, space.encode(drawn[-1]), judge))
    return drawn


def bowl(params):
    return (math.dist((params["x"], params["y"]), (0.75, 0.3)),)


def branches(params):
    model = params["model"]
    return (abs(params["x"] - 0.5) / 4 + (model["z"] if model["name"] == "deep" else 1.5),)


@every_sampler
def test_it_learns(algorithm):
    late = sweep(sampler_for(algorithm), PLANE, bowl, 50)[30:]
    # Blind draws lie a median of 0.47 from the optimum.
    assert median(bowl(params)[0] for params in late) < 0.3


@every_sampler
@pytest.mark.parametrize("state", ["failed", "pruned"])
def test_it_avoids_a_region_without_results(algorithm, state):
    def judge(params):
        return state if params["x"] > 0.5 else (abs(params["y"] - 0.5),)

    history, sampler = scattered(PLANE, judge, 60), sampler_for(algorithm)
    # Half of all blind draws would fall there.
    assert sum(sampler.suggest(history, seed)["x"] > 0.5 for seed in range(20)) <= 4


@every_sampler
def test_a_guess_steers_it_as_a_result_would(algorithm):
    history, sampler = scattered(PLANE, bowl, 40), sampler_for(algorithm)
    guessed = history[:2] + [replace(seen, state="pruned") for seen in history[2:]]
    for seed in range(4):
        assert sampler.suggest(guessed, seed) == sampler.suggest(history, seed) != {}


@every_sampler
def test_it_moves_away_from_trials_in_flight(algorithm):
    history, sampler = scattered(PLANE, bowl, 24), sampler_for(algorithm)
    wanted = [sampler.suggest(history, seed) for seed in range(12)]
    busy = history + [Observation(point, "open") for point in wanted]

    def room(known):
        """How far new draws lie from the nearest of `wanted`."""
        points = [sampler.suggest(known, seed) for seed in range(100, 120)]
        return fmean(
            min(math.hypot(p["x"] - q["x"], p["y"] - q["y"]) for q in wanted) for p in points
        )

    assert room(busy) > 1.1 * room(history)


@every_sampler
def test_it_never_asks_for_a_known_or_forbidden_setting(algorithm):
    space = parse_space({"x": {"randint": [0, 5]}, "y": {"randint": [0, 5]}})
    sampler = sampler_for(algorithm, space, allows=lambda point: point["x"] > 1 / 6)
    points = [space.encode({"x": x, "y": y}) for x in range(1, 6) for y in range(4)]
    history = [observe(space, point, lambda p: (p["x"] + p["y"],)) for point in points]
    for seed in range(6):
        params = space.decode(sampler.suggest(history, seed), Random(0))
        point = space.encode(params)
        assert params["x"] > 0 and point not in [seen.point for seen in history]
        history.append(Observation(point, "open"))


@every_sampler
def test_it_learns_a_branch_and_the_axis_inside_it(algorithm):
    history, sampler = scattered(TREE, branches, 60), sampler_for(algorithm, TREE)
    points = [sampler.suggest(history, seed) for seed in range(20)]
    for point in points:
        assert point.keys() == {axis.label for axis in TREE.axes if axis.active(point)}
    models = [TREE.decode(point, Random(0))["model"] for point in points]
    deep = [model["z"] for model in models if model["name"] == "deep"]
    # Blind draws would give 7 of these, with a median of 0.5.
    assert len(deep) >= 12 and median(deep) < 0.3


@every_sampler
@pytest.mark.parametrize("objectives", [2, 4])
def test_it_spreads_along_the_front_of_several_objectives(algorithm, objectives):
    def judge(params):
        x, y = params["x"], abs(params["y"] - 0.3)
        return (x + y, 1 - x + y) * (objectives // 2)

    points = sweep(sampler_for(algorithm, objectives=objectives), PLANE, judge, 70)[35:]
    # The front is the line y = 0.3. Blind draws would give 0.29, with a standard error of 0.032.
    assert fmean(abs(point["y"] - 0.3) for point in points) < 0.29 - 2.5 * 0.032
    assert min(point["x"] for point in points) < 0.5 < max(point["x"] for point in points)


@every_sampler
@pytest.mark.parametrize("count", [40, 400])
def test_the_same_history_gives_the_same_answer(algorithm, count):
    def judge(params):
        return {1: "failed", 2: "pruned", 3: "open"}.get(params["n"]) or branches(params)

    history = scattered(TREE, judge, count)
    used = sampler_for(algorithm, TREE)
    used.suggest(history[:-30:-1], 5)
    used.suggest(history[:30], 5)
    answer = used.suggest(history, 7)
    assert answer == sampler_for(algorithm, TREE).suggest(history, 7)
    assert answer and answer != used.suggest(history[:30], 8)


@every_sampler
@pytest.mark.parametrize(
    "judge",
    [
        lambda _: "open",
        lambda _: "failed",
        lambda _: (1.0,),
        lambda params: (1.7e308 if params["x"] > 0.5 else -1.7e308,),
        lambda params: (params["x"] * 1e-320,),
    ],
    ids=["all in flight", "all failed", "flat", "huge", "tiny"],
)
@pytest.mark.filterwarnings("error")
def test_an_awkward_history_gives_a_point_in_the_space(algorithm, judge):
    space = parse_space({"x": UNIT})
    history = scattered(space, judge, 30)
    for seed in range(3):
        point = sampler_for(algorithm, space).suggest(history, seed)
        assert 0 <= space.decode(point, Random(0))["x"] <= 1


@every_sampler
def test_it_learns_a_space_of_choices_alone(algorithm):
    space = parse_space({name: {"choice": list("pqrs")} for name in "abcd"})
    history = scattered(space, lambda params: (sum(v != "r" for v in params.values()),), 60)
    sampler = sampler_for(algorithm, space)
    drawn = [space.decode(sampler.suggest(history, seed), Random(0)) for seed in range(10)]
    # Blind draws would give 10 of the 40.
    assert sum(value == "r" for params in drawn for value in params.values()) >= 17


def test_tpe_starts_to_learn_although_most_trials_are_pruned():
    history = scattered(PLANE, lambda p: bowl(p) if bowl(p)[0] < 0.25 else "pruned", 30)
    assert sum(seen.state == "done" for seen in history) < 10
    assert sampler_for("tpe").suggest(history, 0).keys() == {"x", "y"}


def test_trials_in_flight_do_not_end_the_start_up_of_tpe():
    history = scattered(PLANE, bowl, 3) + scattered(PLANE, lambda _: "open", 50)[3:]
    assert sampler_for("tpe").suggest(history, 0) == {}


def test_no_sampler_imports_torch():
    script = """
import sys
from snaketune.search.samplers import make_sampler
from snaketune.search.samplers.base import Observation, Problem
from snaketune.search.syntax import parse_space

problem = Problem(parse_space({"x": {"uniform": [0, 1]}}), 1, 40, 1)
history = [Observation({"x": n / 30}, "done", (n,)) for n in range(30)]
for name in ("tpe", "optuna-tpe", "cmaes", "gp", "auto"):
    print(*make_sampler(name, problem).suggest(history, 0))
print("torch" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == ["x"] * 5 + ["False"]


@every_sampler
def test_it_looks_for_the_best_that_is_feasible(algorithm):
    """The bowl's bottom breaks the constraint, so the optimum lies at x = 0.4."""
    sampler, rng, history, drawn = sampler_for(algorithm), Random(2), [], []
    for seed in range(50):
        drawn.append(params := PLANE.decode(sampler.suggest(history, seed), rng))
        violations = (1000 * (params["x"] - 0.4), -1)
        history.append(Observation(PLANE.encode(params), "done", bowl(params), violations))
    assert median(params["x"] for params in drawn[25:]) < 0.45
    assert min(seen.losses[0] for seen in history if seen.feasible) < 0.42


@pytest.mark.parametrize(("algorithm", "trials"), [("cmaes", 120), ("gp", 25)])
def test_it_follows_the_violations_to_a_small_feasible_region(algorithm, trials):
    """Blind draws would take 200 trials."""
    sampler, rng, history = sampler_for(algorithm), Random(2), []
    for seed in range(trials):
        params = PLANE.decode(sampler.suggest(history, seed), rng)
        violation = math.dist(params.values(), (0.1, 0.9)) - 0.04
        history.append(Observation(PLANE.encode(params), "done", bowl(params), (violation,)))
        if violation < 0:
            return
    pytest.fail("nothing feasible was found")


@pytest.mark.parametrize("algorithm", ["optuna-tpe", "cmaes", "auto"])
def test_whole_numbers_serve_as_several_objectives(algorithm):
    history = [
        Observation({"x": n / 12, "y": n * 5 % 12 / 12}, "done", (n, n * 7 % 12)) for n in range(12)
    ]
    point = sampler_for(algorithm, objectives=2).suggest(history, 0)
    assert all(0 <= value <= 1 for value in point.values())
