"""The IEEE test cases, as PYPOWER ships them from MATPOWER."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pypower.case14 import case14
from pypower.case30 import case30
from pypower.case118 import case118
from pypower.idx_brch import PF, PT, QF, QT
from pypower.idx_bus import BUS_I, BUS_TYPE, PD, QD, REF
from pypower.idx_gen import GEN_BUS
from pypower.ppoption import ppoption

Case = dict[str, Any]

CASES = {"case14": case14, "case30": case30, "case118": case118}
QUIET = ppoption(VERBOSE=0, OUT_ALL=0)


def base_case(name: str) -> Case:
    """Return a fresh copy of a case, with its published loads."""
    if name not in CASES:
        raise ValueError(f"unknown case {name!r}; choose from {', '.join(CASES)}")
    return CASES[name]()


def case_with_loads(name: str, pd: ArrayLike, qd: ArrayLike) -> Case:
    """Return a case with the given active (MW) and reactive (MVAr) load at each bus."""
    case = base_case(name)
    case["bus"][:, PD] = pd
    case["bus"][:, QD] = qd
    return case


def dispatchable(case: Case) -> np.ndarray:
    """Mark the generators whose power is a set point: the slack's follows from the others."""
    bus = case["bus"]
    return ~np.isin(case["gen"][:, GEN_BUS], bus[bus[:, BUS_TYPE] == REF, BUS_I])


def line_loading(line: np.ndarray) -> np.ndarray:
    """Return each solved line's apparent power in MVA, at the end where it is larger."""
    loading: np.ndarray = np.hypot(line[:, [PF, PT]], line[:, [QF, QT]]).max(axis=1)
    return loading
