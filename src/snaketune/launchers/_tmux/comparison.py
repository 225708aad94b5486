"""A page that shows several experiments' images side by side."""

import os
import re
import sys
from collections.abc import Sequence
from html import escape
from itertools import takewhile
from pathlib import Path
from urllib.parse import quote

from snaketune.errors import SnaketuneError

_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".svg", ".avif")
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

Column = tuple[str, str | None, Path]
"""An experiment's name, its own label if it has one, and its folder of images."""


def write_comparison(page: Path, title: str, columns: Sequence[Column]) -> None:
    found = [_images(folder) for _, _, folder in columns]
    empty = [str(folder) for (*_, folder), images in zip(columns, found, strict=True) if not images]
    if len(empty) == len(columns):
        raise SnaketuneError(
            f"There are no images in {', '.join(empty[:3]) or 'any folder'}. "
            "Run the test commands first, or check subdir and phase."
        )
    for folder in empty:
        print(f"There are no images in {folder}", file=sys.stderr)
    rows = sorted({row for images in found for row in images}, key=_natural_order)
    prefix = _common_prefix([name for name, _, _ in columns])
    labels = [label or name.removeprefix(prefix) for name, label, _ in columns]
    lines = [
        _HEAD,
        f"<title>{escape(title)}</title>\n<h1>{escape(title)}</h1>",
        f"<p>{len(rows)} image(s) from {len(columns)} experiment(s). Click one for full size.</p>",
        "<table>\n<thead><tr><th>image</th>",
        *(
            f'<th scope="col">{escape(label)}<small>{_breakable(folder)}</small></th>'
            for label, (*_, folder) in zip(labels, columns, strict=True)
        ),
        "</tr></thead>\n<tbody>",
    ]
    for row in rows:
        cells = "".join(_cell(images.get(row), page.parent) for images in found)
        lines.append(f'<tr><th scope="row">{escape(row)}</th>{cells}</tr>')
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text("\n".join([*lines, "</tbody>\n</table>\n"]), "utf-8", errors="replace")


def _images(folder: Path) -> dict[str, Path]:
    """By path less the suffix, so that one experiment's a.png stands beside another's a.jpg."""
    images: dict[str, Path] = {}
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in _IMAGES and not path.name.startswith(".") and path.is_file():
            name = path.relative_to(folder)
            stem = str(name.with_suffix(""))
            images[str(name) if stem in images else stem] = path
    return images


def _breakable(folder: Path) -> str:
    return escape(str(folder)).replace("/", "/<wbr>")


def _cell(image: Path | None, base: Path) -> str:
    if image is None:
        return '<td class="missing">missing</td>'
    url = quote(os.fsencode(os.path.relpath(image, base)))
    tag = f'<img src="{url}" alt="{escape(image.name)}" loading="lazy">'
    return f'<td><a href="{url}">{tag}</a></td>'


def _natural_order(name: str) -> list[str | int]:
    return [int(p) if odd % 2 else p for odd, p in enumerate(re.split(r"([0-9]+)", name))]


def _common_prefix(names: Sequence[str]) -> str:
    """In whole words and numbers, and short enough to leave each name something."""
    pieces = [re.findall(r"(?s)[^\W\d_]+|\d+(?:\.\d+)?(?:e-?\d+)?|.", name) for name in names]
    places = zip(*(parts[:-1] for parts in pieces), strict=False)
    shared = takewhile(lambda place: len(set(place)) == 1, places)
    return "".join(place[0] for place in shared) if len(set(names)) > 1 else ""
