"""What all plots share: their look, their ticks and their dots."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from snaketune.decoding import printable
from snaketune.report.phrases import shortened

Floats = NDArray[np.float64]

# Okabe and Ito's colours for colour-blind readers, with a red that is further from the orange.
BLUE, ORANGE, GREEN, RED, PINK = "#0072b2", "#e69f00", "#009e73", "#b2182b", "#cc79a7"
PALE, GREY, SLATE, INK = "#cfd4da", "#9aa3ad", "#56606c", "#1c2430"
STATUS_COLOURS = {"done": BLUE, "failed": RED, "pruned": ORANGE, "running": GREEN, "pending": GREY}
STAGE_COLOURS = (BLUE, GREEN, PINK, "#e69f00", "#56b4e9", "#7f5fb5", "#8c6d31", "#999933")
CROWD = 300
"""More marks than this are drawn as one picture, which keeps the page small and quick."""

_WIDTH = 10.5
_STYLE = {
    "text.parse_math": False,  # a $ in a user's name is a dollar
    "svg.fonttype": "none",
    "svg.hashsalt": "snaketune",
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9ecef",
    "legend.frameon": False,
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], INK),
    **dict.fromkeys(["xtick.color", "ytick.color"], GREY),
}


class Plot(NamedTuple):
    name: str
    """Of its files."""
    title: str
    caption: str
    figure: Figure | None = None
    """Without one, the caption says what is still lacking."""


@contextmanager
def style() -> Iterator[None]:
    """Around drawing and saving. It also sets aside the user's own matplotlibrc."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def panels(count: int, height: float, per_row: int = 1, **shared: Any) -> tuple[Figure, list[Axes]]:
    """`height` is of one row, in inches."""
    rows = -(-count // per_row)
    columns = -(-count // rows)
    figure = Figure(figsize=(_WIDTH, height * rows), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for spare in grid[count:]:
        spare.remove()
    return figure, grid[:count]


def legend(figure: Figure, handles: Sequence[Any]) -> None:
    figure.legend(handles=handles, loc="outside upper right", ncols=len(handles))


def label(text: str, most: int = 36) -> str:
    return shortened(printable(text), most)


def wrapped(name: str, width: int) -> str:
    """On up to three lines, parted after dots and the like. Of more, the middle is left out."""
    lines = [""]
    for part in re.findall(rf"[^._/ ]{{0,{width - 1}}}.", printable(name)):
        if len(lines[-1] + part) > width:
            lines.append("")
        lines[-1] += part
    return "\n".join(lines if len(lines) <= 3 else [f"{lines[0]}…", *lines[-2:]])


def tick_text(value: float, _: object = None) -> str:
    text = f"{value:.10g}"
    if value and not 1e-3 <= abs(value) < 1e6:
        digits, _, power = f"{value:.7e}".partition("e")
        text = f"{digits.rstrip('0').rstrip('.')}e{int(power)}"
    return text


def locator(low: float, high: float, log: bool, whole: bool = False, most: int = 6) -> Any:
    """Round values, also on a log axis that spans less than a power of ten."""
    if not log or high < 5 * low:
        # Values that are close together take many digits to tell apart.
        bins = 2 if max(abs(low), abs(high)) > 1e3 * (high - low) else most - 1
        return ticker.MaxNLocator(bins, integer=whole, steps=[1, 2, 2.5, 5, 10], min_n_ticks=1)
    decades = float(np.log10(high) - np.log10(low))
    steps = (1, 2, 5) if 3 * decades <= most else (1, 3) if 2 * decades <= most + 1 else (1,)
    return ticker.LogLocator(subs=steps, numticks=most - (decades > 5) if len(steps) == 1 else 99)


def tick(
    axis: Axis, low: float, high: float, log: bool, whole: bool = False, most: int = 6
) -> None:
    if log:
        getattr(axis.axes, f"set_{axis.axis_name}scale")("log")  # type: ignore[attr-defined]
    axis.set_major_locator(locator(low, high, log, whole, most))
    axis.set_major_formatter(ticker.FuncFormatter(tick_text))
    axis.set_minor_locator(ticker.NullLocator())


def trial_axis(axis: Axis) -> None:
    axis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    axis.set_label_text("trial")


def dots(axes: Axes, x: Floats, y: Floats, trials: Sequence[int], **look: Any) -> Any:
    """They shrink and fade as they grow in number. In the page, each leads to its trial's row."""
    crowd = max(len(x) / 40, 1)
    defaults = {"s": max(34 / crowd**0.45, 6), "alpha": max(0.85 / crowd**0.2, 0.35)}
    defaults.update({} if "c" in look else {"color": BLUE})
    marks = axes.scatter(x, y, **{"linewidths": 0, "zorder": 2, **defaults, **look})
    if len(x) > CROWD:
        marks.set_rasterized(True)
    elif len(x):
        marks.set_urls([f"#trial-{number}" for number in trials])
    return marks


def star(axes: Axes, x: float, y: float, trial: int) -> Any:
    look = {"marker": "*", "s": 170, "color": ORANGE, "edgecolors": INK, "linewidths": 0.7}
    return dots(axes, np.array([x]), np.array([y]), [trial], alpha=1, zorder=4, **look)


def boxes(
    axes: Axes, sides: Sequence[Sequence[float]], colour: str, name: str, edge: float = 0
) -> Patch:
    """Each is left, right, bottom, top. An `edge` keeps the thinnest in sight."""
    corners = [[(x0, y0), (x1, y0), (x1, y1), (x0, y1)] for x0, x1, y0, y1 in sides]
    crowded = len(sides) > CROWD
    collection = PolyCollection(corners, color=colour, linewidths=edge, antialiaseds=not crowded)
    collection.set_rasterized(crowded)
    axes.add_collection(collection)
    return Patch(color=colour, label=name)
