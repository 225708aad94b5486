"""Lines and tables for the terminal. Users' text is never read as markup or as control codes."""

import os
import sys
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from snaketune.decoding import printable

_GAP = "  "
_CUT_MARK = "…"
_MIN_COLUMNS = 2


def console() -> Console:
    """Return a console that has no colours when it is piped or under NO_COLOR.

    It leaves long lines whole, for grep and for copying.
    """
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    plain = bool(os.environ.get("NO_COLOR"))
    return Console(color_system=None if plain else "auto", soft_wrap=True)


def line(text: str = "", style: str = "") -> Text:
    return Text(printable(text), style)


def table(
    rows: Sequence[Sequence[str]], header: bool = True, max_width: int | None = None
) -> list[Text]:
    """Lay rows out as indented columns. Those beyond `max_width` are left out, and marked."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    mark = ""
    while max_width and len(widths) > _MIN_COLUMNS:
        if sum(widths) + len(_GAP) * len(widths) + len(mark) <= max_width:
            break
        widths.pop()
        mark = _GAP + _CUT_MARK
    lines = []
    for index, row in enumerate(cells):
        pairs = zip(row, widths, strict=False)
        padded = [cell + " " * (width - cell_len(cell)) for cell, width in pairs]
        text = _GAP + _GAP.join(padded) + mark
        is_header = header and index == 0
        lines.append(Text(text.rstrip(), "bold" if is_header else ""))
    return lines


def section(title: str, body: Iterable[Text]) -> list[Text]:
    """Return an empty line, a title and the body."""
    return [line(), line(title, "bold"), *body]


def show(screen: Console, lines: Iterable[Text]) -> None:
    screen.print(Text("\n").join(lines))


def fitting_width(screen: Console) -> int | None:
    """Return the terminal's width, or None for a pipe, which gets tables whole."""
    return screen.width if screen.is_terminal else None
