"""Fit a scikit-learn network from loads to generator set points."""

import argparse
import pickle
import time
from pathlib import Path

import numpy as np
import trial_folder
from regression import Regression
from sklearn.neural_network import MLPRegressor

DEFAULTS = {
    "case": "case30",
    "seed": 0,
    "epochs": 200,
    "layers": 2,
    "width": 64,
    "activation": "relu",
    "batch_size": 64,
    "learning_rate": 1e-3,
    "weight_decay": 1e-4,
}
REPORT_EVERY = 10


def train(trial_dir: Path) -> None:
    params = trial_folder.read_params(trial_dir, DEFAULTS)
    problem = Regression(params["case"])
    model = MLPRegressor(
        hidden_layer_sizes=[params["width"]] * params["layers"],
        activation=params["activation"],
        batch_size=min(params["batch_size"], len(problem.x_train)),
        learning_rate_init=params["learning_rate"],
        alpha=params["weight_decay"],
        # Given a plain seed, partial_fit would shuffle every epoch the same way.
        random_state=np.random.RandomState(params["seed"]),
    )

    trial_folder.rewind_progress(trial_dir, 0)
    started = time.perf_counter()
    for epoch in range(1, params["epochs"] + 1):
        model.partial_fit(problem.x_train, problem.y_train)
        if epoch % REPORT_EVERY == 0 or epoch == params["epochs"]:
            errors = problem.val_errors(model.predict(problem.x_val))
            trial_folder.report_progress(trial_dir, epoch, errors)
    training_time = time.perf_counter() - started

    outputs = model.predict(problem.x_val)
    (trial_dir / "model.pkl").write_bytes(pickle.dumps(model))
    trial_folder.write_flow_inputs(trial_dir, problem.flow_inputs(outputs))
    trial_folder.write_training_results(
        trial_dir, training_time=training_time, device="cpu", **problem.val_errors(outputs)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial_dir", type=Path, help="a folder that holds params.json")
    train(parser.parse_args().trial_dir)


if __name__ == "__main__":
    main()
