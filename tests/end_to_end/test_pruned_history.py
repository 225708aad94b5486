"""What a sampler is told of trials that a real sweep pruned."""

import pytest
from support.project import FLOW, METRIC, TRAIN

from snaketune.config.load import load
from snaketune.store.tree import Tree
from snaketune.sweeps.load_sweep import open_sweep


def report(value):
    return f"""echo '{{"step": 1, "val": '$(({value}))'}}' >> {{trial_dir}}/progress.jsonl"""


@pytest.fixture
def told(project, monkeypatch):
    """Runs the values of x in order. The history is then rebuilt from the files, as on resume."""

    def run(xs, train, gate=None, search=(), **top):
        flows = {"command": FLOW, "only_if": gate and {"metric": "val", **gate}}
        search = {"parallel": 1, **dict(search)}
        trials, space = len(xs) * search.get("repeats", 1), {"x": {"choice": xs}}
        project.configure(f"{train}; {TRAIN}", flows, METRIC, trials, search, space=space, **top)
        project.run()
        return again()

    def again():
        monkeypatch.chdir(project.path)
        sweep, _ = open_sweep(load([]), Tree("tune"))
        return [(seen.state, *seen.losses) for seen in sweep.tuner.sampler.history.observations()]

    run.again = again
    return run


@pytest.mark.parametrize(
    ("value", "mode"), [("100 * {params.x}", "min"), ("50 - {params.x}", "max")]
)
def test_a_gated_trial_is_placed_among_the_finished(told, value, mode):
    gate = {"best_fraction": 0.1, "min_trials": 2, "mode": mode}
    found = told([2, 6, 3, 10], report(value), gate)
    assert found == [("done", 2), ("done", 6), ("pruned", 3), ("pruned", 10)]


def test_a_threshold_says_which_end_is_best(told):
    found = told([2, 4, 8], report("50 - {params.x}"), {"above": 45})
    assert found == [("done", 2), ("done", 4), ("pruned", 8)]


def test_a_stopped_training_is_placed_by_its_curve(told):
    train = report("100 * {params.x}") + "; [ {params.x} != 3 ] || sleep 300"
    found = told([2, 6, 3], train, search={"prune": {"metric": "val", "min_trials": 2}})
    assert found == [("done", 2), ("done", 6), ("pruned", 3)]


def test_repeats_give_the_mean_of_their_guesses(told):
    train = report("{params.x} + ({params.x} == 8) * {params.seed}")
    found = told([2, 6, 8], train, {"below": 7}, {"repeats": 2})
    assert found == [("done", 2), ("done", 6), ("pruned", 8.5)]


def test_several_objectives_get_no_guess(told):
    objective = [{"metric": "loss", "mode": "min"}, {"metric": "size", "mode": "max"}]
    train = report("{params.x}") + """; echo '{"size": 0}' > {trial_dir}/results.json"""
    assert told([2, 6, 8], train, {"below": 7}, objective=objective)[2] == ("pruned",)


def test_a_guess_is_no_result_and_gives_way_to_one(told, project):
    assert told([2, 4, 8], report("{params.x} ** 2"), {"below": 20})[2] == ("pruned", 12)
    assert project.rows()[2]["loss"] == ""
    project.snaketune("retry", "2")
    assert told.again()[2] == ("open",)
    project.run()
    assert told.again()[2] == ("done", 8)
