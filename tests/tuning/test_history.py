from snaketune.config.load import from_mapping
from snaketune.model.records import Draw
from snaketune.policy.outcomes import Outcome
from snaketune.tuning.tuner import Tuner


def test_a_long_sweep_shows_its_sampler_the_best_the_latest_and_the_open():
    raw = {"objective": {"metric": "loss", "mode": "min"}, "search": {"trials": 9999}}
    raw |= {"space": {"n": {"uniform": [0, 10_000]}}, "stages": {"train": {"command": "x"}}}
    config = from_mapping(raw).config
    tuner = Tuner(config)
    for n in range(3000):
        status, losses = ("running", ()) if n == 7 else ("done", (abs(n - 1000),))
        outcome = Outcome(Draw(n, "", {"n": n}, "tpe"), status, "train", {}, losses=losses)
        tuner.on_trial(outcome)
        seen = tuner.sampler.history.observations()
        assert len(seen) < 500
    numbers = [round(own.point["n"] * 10_000) for own in seen]
    assert numbers == sorted(numbers)
    assert {7, *range(955, 1045), *range(2700, 3000)} <= set(numbers)
