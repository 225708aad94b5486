"""Files of the user's own that the report shows."""

import mimetypes
from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

_MAX_EMBEDDED_BYTES = 25_000_000
_MAX_TEXT_BYTES = 20_000


class Item(NamedTuple):
    """An output that one of the user's rules marks with Snakemake's `report()`."""

    path: Path
    category: str
    caption: str
    """The caption as HTML, of which the page shows the text alone."""
    labels: Mapping[str, str]

    @property
    def mime_type(self) -> str:
        return mimetypes.guess_type(self.path)[0] or "application/octet-stream"

    def data_url(self) -> str | None:
        """Return the file's content as a data URL, or None if it is too large for a page."""
        if self.path.stat().st_size > _MAX_EMBEDDED_BYTES:
            return None
        return f"data:{self.mime_type};base64,{b64encode(self.path.read_bytes()).decode()}"

    def text(self) -> str | None:
        """Return the start of a text file, or None for a page, a picture or other binary data."""
        with self.path.open("rb") as file:
            start = file.read(_MAX_TEXT_BYTES)
            has_more = bool(file.read(1))
        if b"\0" in start or self.mime_type.endswith(("html", "xml", "pdf")):
            return None
        text = start.decode(errors="replace")
        return f"{text}\n…" if has_more else text
