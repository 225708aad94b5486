import numpy as np
import pytest

from snaketune.search.samplers.gaussian_process import fit


@pytest.fixture(scope="module")
def model():
    inputs = np.random.default_rng(0).random((40, 3))
    return fit(inputs, 5 + np.sin(6 * inputs[:, 0]), np.array([0, 1, 1]), np.full(2, 0.5))


def test_it_predicts_between_its_inputs(model):
    inputs = np.random.default_rng(1).uniform(0.1, 0.9, (20, 3))
    assert model.predict(inputs)[0] == pytest.approx(5 + np.sin(6 * inputs[:, 0]), abs=0.05)


def test_an_idle_axis_gets_one_long_length_for_all_its_columns(model):
    assert model.lengths[1] == model.lengths[2] > 5 * model.lengths[0]


def test_a_belief_removes_the_uncertainty_at_its_place(model):
    far = np.array([[3.0, 0.5, 0.5]])
    mean, deviation = model.believing(far, np.array([2.0])).predict(far)
    assert mean == pytest.approx(2, abs=0.01) and deviation < model.predict(far)[1] / 20
