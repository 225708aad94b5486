"""A flow as a function. It does what the same flow does as a command."""

import json
import os
import subprocess
import tempfile
from pathlib import Path


def solve(flow):
    script = Path(__file__).with_name("stages.sh")
    with tempfile.TemporaryDirectory(dir=os.environ["LAB"]) as folder:
        source, target = Path(folder, "input"), Path(folder, "output")
        source.write_text(json.dumps(flow))
        subprocess.run(["bash", script, "flows", "0", source, target], check=True)
        return json.loads(target.read_text())


def solve_revised(flow):
    return {"cost": solve(flow)["cost"] + 1}
