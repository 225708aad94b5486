"""How much each parameter, taken alone, tells of a setting's rank."""

from collections.abc import Sequence

import numpy as np
import pandas

from snaketune.report.plots.dimensions import Parameter
from snaketune.report.plots.drawing import Floats

METHOD = "Kruskal-Wallis effect size (η²)"
MIN_SETTINGS = 5


def importances(parameters: Sequence[Parameter], losses: Floats) -> dict[str, float]:
    """Return each parameter's importance, from 0 to 1, the largest first.

    It goes by ranks, which unlike values are not swayed by one diverged trial.
    """
    ranks = pandas.Series(losses).rank()
    shares = {parameter.name: _share(ranks, _groups(parameter)) for parameter in parameters}
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _groups(parameter: Parameter) -> Floats:
    """Return each setting's group: its choice, or the bin of its number.

    Numbers go into bins of equal count, so that an optimum in mid-range shows too.
    """
    positions = parameter.positions
    used = positions[~np.isnan(positions)]
    bins = int(np.clip(np.sqrt(len(used) / 2), 2, 12))
    if parameter.choices or len(np.unique(used)) <= bins:
        return positions
    quantiles = pandas.Series(positions).rank() - 0.5
    return np.floor(quantiles.to_numpy() * bins / len(used))


def _share(ranks: "pandas.Series[float]", groups: Floats) -> float:
    """Return the share of variance between groups, less what chance would give that many groups."""
    grouped = ranks.groupby(groups, dropna=False)
    count = len(ranks)
    group_count = grouped.ngroups
    variance = float(ranks.var())
    if count <= group_count or not variance:
        return 0.0
    statistic = float(((grouped.transform("mean") - ranks.mean()) ** 2).sum()) / variance
    return min(max((statistic - group_count + 1) / (count - group_count), 0.0), 1.0)
