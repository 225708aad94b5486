"""Fits a polynomial to a sine wave, and writes one flow input for each validation point."""

import json
import math
import sys
from pathlib import Path


def main(trial: Path) -> None:
    params = json.loads((trial / "params.json").read_text())
    points = [index / 10 - 1 for index in range(21)]
    weights = [0.0] * (params["degree"] + 1)
    for _ in range(params["steps"]):
        for x in points:
            miss = sum(w * x**power for power, w in enumerate(weights)) - math.sin(3 * x)
            step = params["learning_rate"] * miss / len(weights)
            weights = [w - step * x**power for power, w in enumerate(weights)]

    (trial / "flows").mkdir(exist_ok=True)
    for number, x in enumerate([-0.85, -0.45, -0.15, 0.25, 0.55, 0.95], 1):
        (trial / "flows" / f"{number}.json").write_text(json.dumps({"x": x, "weights": weights}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
