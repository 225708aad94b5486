"""Fit a PyTorch network from loads to generator set points, on the GPU if there is one."""

import argparse
import re
import signal
import threading
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import trial_folder
from regression import Regression
from torch import nn

DEFAULTS = {
    "case": "case30",
    "seed": 0,
    "epochs": 5000,
    "modeltype": 4,
    "width": 128,
    "batch_size": 64,
    "learning_rate": "logspace(-3,-5)",
    "optimizer": "adam",
    "activation": "relu",
    "loss_function": "mse",
}
CHOICES: dict[str, dict[str, Any]] = {
    "optimizer": {
        "adam": torch.optim.Adam,
        "adamw": torch.optim.AdamW,
        "rmsprop": torch.optim.RMSprop,
        "sgd": partial(torch.optim.SGD, momentum=0.9),
    },
    "activation": {"relu": nn.ReLU, "elu": nn.ELU, "gelu": nn.GELU, "tanh": nn.Tanh},
    "loss_function": {"mse": nn.MSELoss, "l1": nn.L1Loss, "huber": nn.HuberLoss},
}
REPORT_EVERY = 10
# A node that dies sends no warning.
CHECKPOINT_SECONDS = 300


def chosen(params: dict[str, Any], name: str) -> Any:
    options = CHOICES[name]
    if params[name] not in options:
        raise SystemExit(f"{name} is {params[name]!r}; choose from {', '.join(options)}")
    return options[params[name]]


def learning_rates(schedule: str | float, epochs: int) -> list[float]:
    """Return one rate per epoch: a constant, or 10**a falling to 10**b for "logspace(a,b)"."""
    try:
        if match := re.fullmatch(r"logspace\((.+),(.+)\)", str(schedule)):
            return np.logspace(float(match[1]), float(match[2]), epochs).tolist()
        return [float(schedule)] * epochs
    except ValueError:
        raise SystemExit(
            f'learning_rate is {schedule!r}; give a number or a schedule like "logspace(-4,-7)"'
        ) from None


def build_network(params: dict[str, Any], inputs: int, outputs: int) -> nn.Sequential:
    """Return a fully connected network with `modeltype` hidden layers."""
    layers: list[nn.Module] = []
    for _ in range(params["modeltype"]):
        layers += [nn.Linear(inputs, params["width"]), chosen(params, "activation")()]
        inputs = params["width"]
    return nn.Sequential(*layers, nn.Linear(inputs, outputs))


class Training:
    """A network being fitted, with all that it takes to carry on in another job."""

    def __init__(self, params: dict[str, Any], problem: Regression) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.epoch = 0
        self.seconds = 0.0
        self._x, self._y, self._x_val = (
            torch.from_numpy(array).to(self.device)
            for array in (problem.x_train, problem.y_train, problem.x_val)
        )
        torch.manual_seed(params["seed"])
        self.network = build_network(params, self._x.shape[1], self._y.shape[1]).to(self.device)
        self._rates = learning_rates(params["learning_rate"], params["epochs"])
        self._optimizer = chosen(params, "optimizer")(self.network.parameters())
        self._loss = chosen(params, "loss_function")()
        self._batch_size = params["batch_size"]
        self._shuffler = torch.Generator().manual_seed(params["seed"])

    def run_epoch(self) -> None:
        started = time.perf_counter()
        for group in self._optimizer.param_groups:
            group["lr"] = self._rates[self.epoch]
        order = torch.randperm(len(self._x), generator=self._shuffler).to(self.device)
        for batch in order.split(self._batch_size):
            self._optimizer.zero_grad()
            self._loss(self.network(self._x[batch]), self._y[batch]).backward()
            self._optimizer.step()
        self.epoch += 1
        self.seconds += time.perf_counter() - started

    def validation_outputs(self) -> np.ndarray:
        with torch.no_grad():
            return self.network(self._x_val).cpu().numpy()

    def save(self, path: Path) -> None:
        state = {
            "epoch": self.epoch,
            "seconds": self.seconds,
            "network": self.network.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "shuffler": self._shuffler.get_state(),
        }
        # The job may be killed mid-write, and the last checkpoint must survive that.
        unfinished = path.with_suffix(".partial")
        torch.save(state, unfinished)
        unfinished.replace(path)

    def restore(self, path: Path) -> None:
        state = torch.load(path, map_location="cpu", weights_only=True)
        self.epoch, self.seconds = state["epoch"], state["seconds"]
        self.network.load_state_dict(state["network"])
        self._optimizer.load_state_dict(state["optimizer"])
        self._shuffler.set_state(state["shuffler"])


def train(trial_dir: Path, warned: threading.Event) -> None:
    """Train to the last epoch, saving a checkpoint after any epoch in which `warned` was set."""
    params = trial_folder.read_params(trial_dir, DEFAULTS)
    problem = Regression(params["case"])
    training = Training(params, problem)
    checkpoint = trial_dir / "checkpoint.pt"
    if checkpoint.exists():
        training.restore(checkpoint)
    trial_folder.rewind_progress(trial_dir, training.epoch)
    print(f"training on {training.device} from epoch {training.epoch}", flush=True)

    saved_at = training.seconds
    while training.epoch < params["epochs"]:
        training.run_epoch()
        if training.epoch % REPORT_EVERY == 0 or training.epoch == params["epochs"]:
            errors = problem.val_errors(training.validation_outputs())
            trial_folder.report_progress(trial_dir, training.epoch, errors)
        # Carry on after a warning: an exit would be read as success or failure.
        if warned.is_set() or training.seconds - saved_at > CHECKPOINT_SECONDS:
            warned.clear()
            training.save(checkpoint)
            saved_at = training.seconds
            print(f"checkpoint at epoch {training.epoch}", flush=True)

    outputs = training.validation_outputs()
    torch.save(training.network.cpu().state_dict(), trial_dir / "model.pt")
    trial_folder.write_flow_inputs(trial_dir, problem.flow_inputs(outputs))
    trial_folder.write_training_results(
        trial_dir,
        training_time=training.seconds,
        device=training.device,
        **problem.val_errors(outputs),
    )
    # A forced rerun should start afresh.
    checkpoint.unlink(missing_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial_dir", type=Path, help="a folder that holds params.json")
    warned = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: warned.set())
    train(parser.parse_args().trial_dir, warned)


if __name__ == "__main__":
    main()
