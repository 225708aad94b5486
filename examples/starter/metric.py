"""Folds the flows' results into the trial's metrics."""

import json
import sys
from pathlib import Path


def main(trial: Path) -> None:
    results = (trial / "flows" / "results").glob("*.json")
    errors = [json.loads(path.read_text())["error"] for path in results]
    metrics = {"error": sum(errors) / len(errors), "worst_error": max(errors)}
    (trial / "results.json").write_text(json.dumps(metrics))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
