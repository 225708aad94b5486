"""When trials are drawn, and from what."""

from statistics import median

from support.fake_cluster import FakeCluster


def test_later_draws_use_earlier_results(tmp_path):
    """With one seed, blind draws would be the same whichever way the objective points."""
    drawn = {}
    for mode in ("min", "max"):
        top = {"space": {"x": {"uniform": [0, 1]}}, "objective": {"metric": "loss", "mode": mode}}
        cluster = FakeCluster(tmp_path / mode, None, 50, 3, {"algorithm": "tpe"}, **top)
        cluster.run()
        drawn[mode] = [outcome.draw.params["x"] for outcome in cluster.sweep.outcomes.values()]
    assert drawn["min"][:10] == drawn["max"][:10]
    low, high = (median(draws[25:]) for draws in drawn.values())
    assert low < 0.5 < high and high - low > 0.25
