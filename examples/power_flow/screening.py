"""A linear estimate of `weighted`, cheap enough to report while a network trains.

A power flow's outcome is taken as the optimum's, plus the set points' errors times their
sensitivities. The data set holds both.
"""

from collections.abc import Mapping

import numpy as np
from ieee_cases import Case, line_loading
from pypower.idx_brch import RATE_A
from pypower.idx_bus import VM, VMAX, VMIN
from pypower.idx_cost import COST
from pypower.idx_gen import PG, PMAX, PMIN, QG, QMAX, QMIN


def state(solved: Case) -> np.ndarray:
    """Return all that has a limit, in per unit: powers, line loadings, then voltages."""
    gen, loading = solved["gen"], line_loading(solved["branch"])
    return _row(solved, gen[:, PG], gen[:, QG], loading, solved["bus"][:, VM])


def _row(
    case: Case, pg: np.ndarray, qg: np.ndarray, loading: np.ndarray, voltage: np.ndarray
) -> np.ndarray:
    return np.hstack([np.hstack([pg, qg, loading]) / case["baseMVA"], voltage])


def estimate(case: Case, optima: Mapping[str, np.ndarray], errors: np.ndarray) -> float:
    """`optima` is the data set, and `errors` has a row for each of its last profiles."""
    bus, gen, rating = case["bus"], case["gen"], case["branch"][:, RATE_A]
    # A rating of zero means no limit.
    rating = np.where(rating > 0, rating, np.inf)
    lower = _row(case, gen[:, PMIN], gen[:, QMIN], -rating, bus[:, VMIN])
    upper = _row(case, gen[:, PMAX], gen[:, QMAX], rating, bus[:, VMAX])

    states = optima["state"][-len(errors) :] + errors @ optima["sensitivity"]
    violation = np.abs(states - np.clip(states, lower, upper)).sum(axis=1)
    powers = states[:, : len(gen)] * case["baseMVA"]
    cost = np.polyval(case["gencost"][:, COST:].T, powers).sum(axis=1)
    return float(100 * np.mean(violation + np.abs(cost / optima["cost"][-len(errors) :] - 1)))
