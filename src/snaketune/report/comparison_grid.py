"""Lays a study's results out in rows and columns, with all that a reader must know of them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from snaketune.errors import SnaketuneError, alternatives
from snaketune.params import spell
from snaketune.report.comparison import Basis, Mark, Result, check_metric, marks_of, result_of
from snaketune.report.conclusion import why_none_is_confirmed
from snaketune.report.digits import Digits
from snaketune.report.ending import ENDED, FAILED, has_tried_all, state_of
from snaketune.report.phrases import counted, listed
from snaketune.sweeps.view import View

_MOST_DECIMALS = 8
_MOST_NAMED = 4
_MEANINGS: dict[Basis, str] = {
    "new seeds": "the mean of the best setting on new seeds, ± half its 95% interval",
    "repeats": "the best setting's mean in the search, ± half a 95% interval that allows for its "
    "having been picked by that mean. 'confirm' gives an unbiased mean",
    "one run": "the best setting's one run in the search, which flatters it. There are no "
    "intervals, so a difference may be luck. 'confirm: true' gives them",
    "final run": "the best setting's one final run. There are no intervals, so a difference may "
    "be luck",
}


class Cell(NamedTuple):
    search: View
    result: Result | None
    mark: Mark
    mean: str
    """Rounded as the others in its column are."""
    margin: str
    """Half the interval, or "" if it has none."""


class Grid(NamedTuple):
    metric: str
    row_names: Sequence[str]
    columns: Sequence[str]
    """Their headings."""
    rows: Sequence[tuple[Sequence[str], Sequence[Cell | None]]]
    """Each row's values of `row_names`, and its cells. None is a search that is left out."""
    notes: Sequence[str]
    """What the numbers are."""
    warnings: Sequence[str]

    @property
    def cells(self) -> list[Cell]:
        return [cell for _, cells in self.rows for cell in cells if cell]


def grid_of(
    view: View,
    rows: Sequence[str] = (),
    columns: Sequence[str] = (),
    metric: str | None = None,
    mode: str | None = None,
) -> Grid:
    """Return the table of the searches in view. `mode` says which way the metric is better."""
    if not view.study.config.for_each:
        raise SnaketuneError(
            "This sweep is one search, so there is nothing to compare. "
            "'snaketune best' shows its result, and 'for_each' in the config makes it several."
        )
    metric = metric or view.config.objective[0].metric
    check_metric(view, metric)
    mode = mode or next(
        (goal.mode for goal in view.config.objective if goal.metric == metric), None
    )
    row_names, column_names = _layout(list(view.study.config.for_each), rows, columns)
    by_column = defaultdict(list)
    for search in view.searches:
        by_column[_texts(search, column_names)].append(search)
    cells: dict[tuple[str, ...], dict[tuple[str, ...], Cell]] = {
        _texts(search, row_names): {} for search in view.searches
    }
    for column, searches in by_column.items():
        for cell in _column(searches, metric, mode):
            cells[_texts(cell.search, row_names)][column] = cell
    grid = Grid(
        metric,
        row_names,
        columns=[", ".join(column) or metric for column in by_column],
        rows=[(heads, list(map(row.get, by_column))) for heads, row in cells.items()],
        notes=(),
        warnings=list(warnings_on(view)),
    )
    return grid._replace(notes=list(_notes(grid, mode)))


def _layout(
    names: list[str], rows: Sequence[str], columns: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return the names of the rows and of the columns. By default the first is the columns'."""
    given = [*rows, *columns]
    for name in given:
        if name not in names:
            raise SnaketuneError(f"for_each has no '{name}'. {alternatives(name, names)}")
        if given.count(name) > 1:
            raise SnaketuneError(f"'{name}' is given twice. Give it as rows or as columns.")
    rest = [name for name in names if name not in given]
    if rows:
        return list(rows), [*columns, *rest]
    if columns or len(names) == 1:
        return rest, list(columns)
    return names[1:], names[:1]


def _texts(search: View, names: Sequence[str]) -> tuple[str, ...]:
    return tuple(spell(search.config.values[name]) for name in names)


def _column(searches: Sequence[View], metric: str, mode: str | None) -> Iterator[Cell]:
    results = [result_of(search, metric) for search in searches]
    marks = marks_of(results, -1 if mode == "max" else 1)
    intervals = [result.interval for result in results if result]
    margins = [one.high - one.mean for one in intervals if one.high is not None]
    decimals = _decimals_for(margins) if margins and all(margins) else -1
    digits = Digits(interval.mean for interval in intervals)

    def text(value: float) -> str:
        is_plain = 0 <= decimals <= _MOST_DECIMALS and abs(value) < 1e9
        return f"{value:.{decimals}f}" if is_plain else digits.text(value)

    for search, result, mark in zip(searches, results, marks, strict=True):
        mean = margin = ""
        if result:
            high = result.interval.high
            mean = text(result.interval.mean)
            margin = "" if high is None else text(high - result.interval.mean)
        yield Cell(search, result, mark if mode else "", mean, margin)


def _decimals_for(margins: Sequence[float]) -> int:
    """Return the decimals that show two digits of a usual margin, and one of the narrowest."""
    usual = 1 - math.floor(math.log10(median(margins)))
    return max(usual, -math.floor(math.log10(min(margins))))


def _notes(grid: Grid, mode: str | None) -> Iterator[str]:
    by_basis = defaultdict(list)
    for cell in grid.cells:
        if cell.result:
            by_basis[cell.result.basis].append(cell)
    better = {"min": " (lower is better)", "max": " (higher is better)", None: ""}[mode]
    for basis, cells in by_basis.items():
        where = f" in {_named([cell.search for cell in cells])}" if len(by_basis) > 1 else ""
        yield f"{grid.metric}{better}{where} is {_MEANINGS[basis]}."
    repeated = [cell for cell in grid.cells if cell.result and len(cell.result.runs) > 1]
    if failing := [cell.search for cell in repeated if cell.result and cell.result.failed]:
        yield f"Runs failed in {_named(failing)}: that counts against it, and leaves no interval."
    unmoved = (c for c in repeated if not c.margin and c.result and not c.result.failed)
    if searches := [cell.search for cell in unmoved]:
        yield f"Every seed gave one value in {_named(searches)}, so there is no interval."
    if searches := list(_not_compared(grid)):
        yield f"In {_named(searches)} the number of seeds is not the best's, so no tie is tested."
    if lacking := [cell.search for cell in grid.cells if not cell.result]:
        yield f"There is no result for {_named(lacking)}."
    if not mode and len(grid.rows) > 1:
        yield f"{grid.metric} is no objective. To have the best marked, give --mode min or max."


def _not_compared(grid: Grid) -> Iterator[View]:
    """Yield the searches that lack a mark only because their runs do not pair with the best's."""
    for column in zip(*(cells for _, cells in grid.rows), strict=True):
        found = [(cell, len(cell.result.runs)) for cell in column if cell and cell.result]
        of_the_best = next((runs for cell, runs in found if cell.mark == "best"), 1)
        if of_the_best > 1:
            yield from (cell.search for cell, runs in found if runs != of_the_best)


def _has_failed_cases(search: View) -> bool:
    confirmation = search.ranking.confirmation
    best = confirmation.best.reruns if confirmation and confirmation.best else search.ranking.best
    return bool(best and best.failed_cases)


def warnings_on(view: View) -> Iterator[str]:
    """Yield each reason for which the searches in view are no fair match."""
    by_state = defaultdict(list)
    for search in view.searches:
        by_state[state_of(search)].append(search)
    ended = by_state.pop(ENDED, [])
    if failed := by_state.pop(FAILED, []):
        yield f"Failures stopped {_named(failed)}. See 'snaketune status'."
    if unfinished := [search for searches in by_state.values() for search in searches]:
        has = "has" if len(unfinished) == 1 else "have"
        yield f"{_named(unfinished)} {has} not ended, so the table may change."
    if guessed := [search for search in view.searches if _has_failed_cases(search)]:
        yield f"A case failed in the best of {_named(guessed)}, and counts as the worst value seen."
    if refuted := [search for search in view.searches if why_none_is_confirmed(search)]:
        whose = "its number is" if len(refuted) == 1 else "their numbers are"
        yield f"No setting of {_named(refuted)} held up on the new seeds, so {whose} the search's."
    if lacking := [search for search in view.searches if _lacks_its_final_run(search)]:
        fix = "'snaketune retry final' runs it again"
        yield f"The final run of {_named(lacking)} has failed or was stopped. {fix}."
    misfits = [len(search.ranking.misfits()) for search in view.searches]
    if len(set(misfits)) > 1:
        edited = [
            s for s, count in zip(view.searches, misfits, strict=True) if count > min(misfits)
        ]
        has = "has" if len(edited) == 1 else "have"
        yield f"{_named(edited)} {has} trials outside today's space, which cannot be the best."
    by_budget = defaultdict(list)
    for search in ended:
        by_budget[len(search.searched)].append(search)
    if len(by_budget) > 1:
        parts = [f"{counted(n, 'trial')} in {_named(by_budget[n])}" for n in sorted(by_budget)]
        shown = parts if len(parts) <= _MOST_NAMED else [parts[0], f"up to {parts[-1]}"]
        short = [search for search in ended if len(search.searched) < max(by_budget)]
        excuse = (
            " Those with fewer had tried every setting." if all(map(has_tried_all, short)) else ""
        )
        yield f"The budgets were unequal: {'; '.join(shown)}.{excuse}"
    if strays := view.strays:
        yield f"The table leaves out {counted(len(strays), 'trial')} with other values of for_each."


def _lacks_its_final_run(search: View) -> bool:
    return search.final is not None and search.final.status in ("failed", "pruned")


def _named(searches: Sequence[View]) -> str:
    return listed([f"[{search.config.label}]" for search in searches], _MOST_NAMED)
