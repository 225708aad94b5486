"""Run an AC power flow on predicted set points, and measure its violations and its cost."""

import argparse
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from ieee_cases import QUIET, Case, case_with_loads, dispatchable, line_loading
from pypower.idx_brch import RATE_A
from pypower.idx_bus import VM, VMAX, VMIN
from pypower.idx_gen import PG, PMAX, PMIN, QG, QMAX, QMIN, VG
from pypower.runpf import runpf
from pypower.totcost import totcost


def solve(example: dict[str, Any]) -> dict[str, Any]:
    """Judge one prediction. What only a converged flow can tell is None for any other."""
    case = case_with_loads(example["case"], example["pd"], example["qd"])
    predicted, optimal = example["predicted"], example["optimal"]
    errors = np.concatenate(
        [
            np.subtract(predicted["pg"], optimal["pg"]) / case["baseMVA"],
            np.subtract(predicted["vg"], optimal["vg"]),
        ]
    )
    if not np.isfinite(errors).all():
        raise ValueError(f"set points must be finite, got {predicted} and {optimal}")
    result = {"l1_loss": float(np.abs(errors).mean())}

    case["gen"][dispatchable(case), PG] = predicted["pg"]
    case["gen"][:, VG] = predicted["vg"]
    with warnings.catch_warnings():
        # Newton's method overflows or meets singular matrices when it diverges.
        warnings.simplefilter("ignore")
        solved, converged = runpf(case, QUIET)
    if not converged:
        unknown = dict.fromkeys(["violations", "tot_viol", "cost", "obj_diff"])
        return {**result, "converged": False, **unknown}

    broken = violations(solved)
    cost = float(totcost(solved["gencost"], solved["gen"][:, PG]).sum())
    return {
        **result,
        "converged": True,
        "violations": broken,
        "tot_viol": sum(broken.values()),
        "cost": cost,
        "obj_diff": (cost - optimal["cost"]) / optimal["cost"],
    }


def violations(solved: Case) -> dict[str, float]:
    """Return, for each kind of limit, the summed distance beyond it in per unit."""
    bus, gen, base_mva = solved["bus"], solved["gen"], solved["baseMVA"]
    # A rating of zero means no limit.
    line = solved["branch"][solved["branch"][:, RATE_A] > 0]
    loading = line_loading(line)
    return {
        "voltage": beyond(bus[:, VM], bus[:, VMIN], bus[:, VMAX]),
        "active_power": beyond(gen[:, PG], gen[:, PMIN], gen[:, PMAX]) / base_mva,
        "reactive_power": beyond(gen[:, QG], gen[:, QMIN], gen[:, QMAX]) / base_mva,
        "line_loading": beyond(loading, 0.0, line[:, RATE_A]) / base_mva,
    }


def beyond(values: np.ndarray, lower: np.ndarray | float, upper: np.ndarray) -> float:
    return float(np.abs(values - np.clip(values, lower, upper)).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", type=Path, help="one of a trial's flows/*.json")
    parser.add_argument("output", type=Path, help="where to write the result, as JSON")
    args = parser.parse_args()
    result = solve(json.loads(args.input.read_text()))
    args.output.parent.mkdir(parents=True, exist_ok=True)
    args.output.write_text(json.dumps(result, allow_nan=False))


if __name__ == "__main__":
    main()
