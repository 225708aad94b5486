"""Fit a ridge classifier on all folds but one, and count its mistakes on that one."""

import json
import os
from pathlib import Path

import numpy as np

folder = Path(os.environ["TRIAL_DIR"])
penalty = json.loads((folder / "params.json").read_text())["penalty"]
features, labels = np.load(folder / "features.npy"), np.load(folder / "digits.npz")["labels"]


def validate(flow: dict[str, int]) -> dict[str, int]:
    held_out = np.arange(len(labels)) * flow["of"] // len(labels) == flow["fold"]
    centred = features - features[~held_out].mean(axis=0)
    x, y = centred[~held_out], np.eye(10)[labels[~held_out]]
    weights = np.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T @ y)
    guesses = (centred[held_out] @ weights).argmax(axis=1)
    return {"mistakes": int((guesses != labels[held_out]).sum()), "images": len(guesses)}
