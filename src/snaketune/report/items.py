"""Files of the user's own that the report shows."""

import mimetypes
from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

_MOST_BYTES, _MOST_TEXT = 25_000_000, 20_000


class Item(NamedTuple):
    path: Path
    category: str
    caption: str
    """As HTML. The page shows its text."""
    labels: Mapping[str, str]

    @property
    def kind(self) -> str:
        return mimetypes.guess_type(self.path)[0] or "application/octet-stream"

    def address(self) -> str | None:
        """The file itself as a URL, unless it is too large for a page."""
        if self.path.stat().st_size > _MOST_BYTES:
            return None
        return f"data:{self.kind};base64,{b64encode(self.path.read_bytes()).decode()}"

    def text(self) -> str | None:
        """The start of a file that is text, and not a page or a picture."""
        with self.path.open("rb") as file:
            start = file.read(_MOST_TEXT)
            more = "\n…" * len(file.read(1))
        plain = b"\0" not in start and not self.kind.endswith(("html", "xml", "pdf"))
        return start.decode(errors="replace") + more if plain else None
