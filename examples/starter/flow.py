"""Judges the model on one validation point."""

import json
import math
import sys
from pathlib import Path


def main(source: Path, target: Path) -> None:
    flow = json.loads(source.read_text())
    prediction = sum(w * flow["x"] ** power for power, w in enumerate(flow["weights"]))
    target.write_text(json.dumps({"error": abs(prediction - math.sin(3 * flow["x"]))}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
