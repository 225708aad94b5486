"""Store scikit-learn's handwritten digits, and list the folds to validate on."""

import json
import os
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

FOLDS = 5

folder, digits = Path(os.environ["TRIAL_DIR"]), load_digits()
np.savez(folder / "digits.npz", images=digits.images / 16, labels=digits.target)
(folder / "folds").mkdir(exist_ok=True)
lines = [json.dumps({"fold": fold, "of": FOLDS}) + "\n" for fold in range(FOLDS)]
(folder / "folds/inputs.jsonl").write_text("".join(lines))
