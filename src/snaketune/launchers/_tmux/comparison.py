"""A page that shows several experiments' images side by side."""

import os
import re
import sys
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from snaketune.errors import SnaketuneError

_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".svg", ".avif")
_WORD_NUMBER_OR_CHARACTER = re.compile(r"[^\W\d_]+|\d+(?:\.\d+)?(?:e-?\d+)?|.", re.DOTALL)
_HEAD = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="script-src 'none'">
<style>
:root { color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif; }
body { margin: 1.5rem; }
h1 { font-size: 1.4rem; margin: 0; }
p, small, .missing { color: GrayText; }
table { border-spacing: 0; }
th, td { padding: 6px; border-bottom: 1px solid #8884; overflow-wrap: anywhere; }
thead th { position: sticky; top: 0; background: Canvas; width: 256px; min-width: 128px; }
thead th:first-child { width: 9rem; min-width: 6rem; text-align: left; }
tbody th { font-weight: normal; text-align: left; }
td { text-align: center; }
small { display: block; font-weight: normal; }
img { display: block; width: 100%; min-height: 2rem; }
</style>"""


class Column(NamedTuple):
    """One experiment on the page."""

    name: str
    label: str | None
    """The heading. Without one, it is the name less what all the names start with."""
    folder: Path


def write_comparison(page: Path, title: str, columns: Sequence[Column]) -> None:
    found = [_images(column.folder) for column in columns]
    empty = [
        str(column.folder) for column, images in zip(columns, found, strict=True) if not images
    ]
    if len(empty) == len(columns):
        raise SnaketuneError(
            f"There are no images in {', '.join(empty[:3]) or 'any folder'}. "
            "Run the test commands first, or check subdir and phase."
        )
    for folder in empty:
        print(f"There are no images in {folder}", file=sys.stderr)
    rows = sorted({row for images in found for row in images}, key=_natural_order)
    prefix = _common_prefix([column.name for column in columns])
    lines = [
        _HEAD,
        f"<title>{escape(title)}</title>\n<h1>{escape(title)}</h1>",
        f"<p>{len(rows)} image(s) from {len(columns)} experiment(s). Click one for full size.</p>",
        "<table>\n<thead><tr><th>image</th>",
        *(_heading(column, prefix) for column in columns),
        "</tr></thead>\n<tbody>",
    ]
    for row in rows:
        cells = "".join(_cell(images.get(row), page.parent) for images in found)
        lines.append(f'<tr><th scope="row">{escape(row)}</th>{cells}</tr>')
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text("\n".join([*lines, "</tbody>\n</table>\n"]), "utf-8", errors="replace")


def _images(folder: Path) -> dict[str, Path]:
    """Return a folder's images by path less the suffix, so that a.png stands beside an a.jpg."""
    images: dict[str, Path] = {}
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in _IMAGES and not path.name.startswith(".") and path.is_file():
            name = path.relative_to(folder)
            stem = str(name.with_suffix(""))
            images[str(name) if stem in images else stem] = path
    return images


def _heading(column: Column, common_prefix: str) -> str:
    label = column.label or column.name.removeprefix(common_prefix)
    breakable_path = escape(str(column.folder)).replace("/", "/<wbr>")
    return f'<th scope="col">{escape(label)}<small>{breakable_path}</small></th>'


def _cell(image: Path | None, base: Path) -> str:
    if image is None:
        return '<td class="missing">missing</td>'
    url = quote(os.fsencode(os.path.relpath(image, base)))
    tag = f'<img src="{url}" alt="{escape(image.name)}" loading="lazy">'
    return f'<td><a href="{url}">{tag}</a></td>'


def _natural_order(name: str) -> list[str | int]:
    """Return a key by which "a2" sorts before "a10"."""
    parts = re.split(r"([0-9]+)", name)  # the numbers are at the odd indices
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _common_prefix(names: Sequence[str]) -> str:
    """Return the whole words and numbers that all names start with, leaving each something."""
    if len(set(names)) <= 1:
        return ""
    split_names = [_WORD_NUMBER_OR_CHARACTER.findall(name)[:-1] for name in names]
    prefix = ""
    for pieces in zip(*split_names, strict=False):
        if len(set(pieces)) > 1:
            break
        prefix += pieces[0]
    return prefix
