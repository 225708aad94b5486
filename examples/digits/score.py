"""Fold the mistakes into one error rate."""

import json
import os
from pathlib import Path

folder = Path(os.environ["TRIAL_DIR"])
files = (folder / "folds/results").glob("*.jsonl")
folds = [json.loads(line)["result"] for file in files for line in file.read_text().splitlines()]
error = sum(fold["mistakes"] for fold in folds) / sum(fold["images"] for fold in folds)
(folder / "results.json").write_text(json.dumps({"error": error}))
