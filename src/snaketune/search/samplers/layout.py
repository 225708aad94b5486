"""Points as rows of a matrix, with a column an axis, for the samplers that do linear algebra."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from snaketune.search.samplers.novelty import snap
from snaketune.search.space import Choice, Point, Space

Array = NDArray[np.float64]
Indices = NDArray[np.intp]

# A grid finer than this is as good as continuous to a model.
_FINEST_GRID = 1024


class Layout:
    def __init__(self, space: Space) -> None:
        self._axes = space.axes
        self._columns = {axis.label: column for column, axis in enumerate(self._axes)}
        self.width = len(self._axes)
        self.is_choice = np.array([isinstance(axis.distribution, Choice) for axis in self._axes])
        kinds = [axis.distribution for axis in self._axes]
        self._options = np.array([kind.size for kind in kinds if isinstance(kind, Choice)])
        self._grids: dict[int, Array] = {}
        for column, axis in enumerate(self._axes):
            size = axis.distribution.size
            if size and size <= _FINEST_GRID and not self.is_choice[column]:
                probes = np.linspace(0, 1, min(16 * size, 2 * _FINEST_GRID)).tolist()
                self._grids[column] = np.unique([snap(axis, probe) for probe in probes])

    def rows(self, points: Sequence[Point]) -> Array:
        """Return a row for each point. An inactive axis is NaN."""
        rows = [[point.get(label, np.nan) for label in self._columns] for point in points]
        return np.array(rows, dtype=float).reshape(len(points), self.width)

    def point(self, row: Array) -> Point:
        pairs = zip(self._columns, row.tolist(), strict=True)
        return {label: value for label, value in pairs if not math.isnan(value)}

    def random(self, count: int, rng: np.random.Generator) -> Array:
        """Return random rows with a value on every axis. They have yet to be made `valid`."""
        rows = rng.random((count, self.width))
        rows[:, self.is_choice] = np.floor(rows[:, self.is_choice] * self._options)
        return rows

    def least_reach(self, row: Array, reach: Array) -> Array:
        """Return how far a box around `row` must extend, so that every axis can still vary."""
        least = np.full(self.width, max(reach[~self.is_choice].max(initial=0) / 10, 1e-6))
        for column, grid in self._grids.items():
            if len(grid) > 1:
                at = int(np.searchsorted(grid, row[column]))
                least[column] = np.diff(grid)[max(at - 2, 0) : at + 1].max()
        return np.where(np.isnan(row), 0.5, least)

    def valid(self, rows: Array) -> Array:
        """Return `rows` snapped to their grids, with NaN on the axes that are inactive."""
        rows = rows.copy()
        for column, grid in self._grids.items():
            rows[:, column] = grid[np.searchsorted((grid[1:] + grid[:-1]) / 2, rows[:, column])]
        for column, axis in enumerate(self._axes):
            if axis.requires:
                label, index = axis.requires[-1]
                rows[rows[:, self._columns[label]] != index, column] = np.nan
        return rows


class Features:
    """Coordinates in which a choice's options are all one apart, and so have no order.

    Only the options in `known` get a coordinate, so a choice of thousands costs little.
    """

    def __init__(self, layout: Layout, known: Array) -> None:
        self._numeric = np.flatnonzero(~layout.is_choice)
        pairs = [
            (column, option)
            for column in np.flatnonzero(layout.is_choice)
            for option in np.unique(np.nan_to_num(known[:, column], nan=-1))
        ]
        self._choices = np.array([column for column, _ in pairs], dtype=np.intp)
        self._options = np.array([option for _, option in pairs])
        self.columns = np.concatenate([self._numeric, self._choices])
        """The column of the layout that each coordinate comes from."""

    def of(self, rows: Array) -> Array:
        numeric = rows[:, self._numeric]
        choices = rows[:, self._choices]
        chosen = np.where(np.isnan(choices), -1, choices) == self._options
        return np.hstack([np.where(np.isnan(numeric), 0.5, numeric), chosen * np.sqrt(0.5)])
