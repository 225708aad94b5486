"""Records from what a script prints: one for each match of a regex."""

import re
from typing import Any, BinaryIO

from snaketune.decoding import parse_number
from snaketune.readers.growing import Reader, Record

_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
_NOT_FINITE = re.compile(r"(?:nan|NaN|inf|Inf(?:inity)?)\b")
_LONGEST_UNMATCHED = 16384


class OutputReader(Reader):
    def __init__(self, path: str, start: int, regex: str) -> None:
        super().__init__(path, start)
        self._regex = re.compile(regex, re.MULTILINE)
        self._spells_nan = bool(re.search(r"(?i)nan|inf(?!o)", re.sub(r"<\w+>", "", regex)))
        self._reset()

    def _reset(self) -> None:
        self._unmatched = ""
        """The last lines, where a match of several lines may have begun."""

    def _text(self, data: bytes) -> str:
        text = data.decode(errors="replace").replace("\0", "")
        if "\x1b" in text:
            text = _TERMINAL_CODES.sub("", text)
        if "\b" in text:  # a progress bar that redraws itself with backspaces
            text = re.sub("\b+", "\n", text)
        return text.replace("\r\n", "\n").replace("\r", "\n")

    def _next(self, file: BinaryIO, final: bool) -> list[Record]:
        text = self._unmatched + self._next_lines(file, final)
        # A pattern of digits would pass over `loss=nan`, and the last finite loss would stand.
        # So it is shown a number of the same length, and the values come from the real text.
        has_nan = not self._spells_nan and any(w in text for w in ("nan", "NaN", "inf", "Inf"))
        shown = _NOT_FINITE.sub(_as_digits, text) if has_nan else text
        records = []
        end = 0
        for match in self._regex.finditer(shown):
            record = {}
            for name in self._regex.groupindex:
                first, last = match.span(name)
                if first < last:
                    record[name] = _value(text[first:last])
            if record:
                records.append(record)
            end = match.end()
        if end and text[end - 1] != "\n":
            end = text.find("\n", end) + 1 or len(text)
        if len(text) - end > _LONGEST_UNMATCHED:
            end = text.find("\n", len(text) - _LONGEST_UNMATCHED) + 1 or len(text)
        self._unmatched = text[end:]
        return records


def _as_digits(match: re.Match[str]) -> str:
    """Return a number as long as the word `nan` or `inf`, unless that is the end of a name."""
    before = match.string[max(match.start() - 1, 0) : match.start()]
    if before.isalnum() or before == "_":
        return match[0]
    return "0.".ljust(len(match[0]), "0")


def _value(text: str) -> Any:
    """Return the number in a group, or else its text."""
    number = parse_number(text)
    if number is None:  # `\S+` also takes the comma or the bracket after a number
        number = parse_number(text.rstrip(".,;)]}|"))
    return text.strip() if number is None else number
