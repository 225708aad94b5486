"""Lines and tables for the terminal. Users' text is never read as markup or as control codes."""

import os
import sys
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from snaketune.decoding import printable

_GAP = "  "


def console() -> Console:
    """Plain when piped or under NO_COLOR. Long lines are left whole, for grep and for copying."""
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    plain = bool(os.environ.get("NO_COLOR"))
    return Console(color_system=None if plain else "auto", soft_wrap=True)


def line(text: str = "", style: str = "") -> Text:
    return Text(printable(text), style)


def table(rows: Sequence[Sequence[str]], header: bool = True, fit: int | None = None) -> list[Text]:
    """Indented columns. Those that would make it wider than `fit` are left out and marked."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    cut = False
    while fit and len(widths) > 2 and sum(widths) + len(_GAP) * len(widths) + 3 * cut > fit:
        widths = widths[:-1]
        cut = True
    lines = []
    for index, row in enumerate(cells):
        pairs = zip(row, widths, strict=False)
        padded = [cell + " " * (width - cell_len(cell)) for cell, width in pairs]
        text = _GAP.join(["", *padded, *["…"] * cut]).rstrip()
        lines.append(Text(text, "bold" if header and not index else ""))
    return lines


def show(screen: Console, lines: Iterable[Text]) -> None:
    screen.print(Text("\n").join(lines))


def fitting_width(screen: Console) -> int | None:
    return screen.width if screen.is_terminal else None
