"""tune/requests/: a numbered file for each command, and beside it the driver's answer."""

from snaketune.model.records import Answer, Request
from snaketune.store import records


class Requests:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.all: dict[int, Request] = {}
        self.damaged: set[str] = set()
        """The paths of the requests that cannot be read."""
        self._answered: set[int] = set()

    def refresh(self) -> bool:
        """Read the new requests, and return whether there were any, whole or damaged."""
        count = len(self.all) + len(self.damaged)
        for name in records.listing(self.folder):
            digits, _, suffix = name.partition(".")
            if not digits.isdigit():
                continue
            number = int(digits)
            if suffix == "answer.json":
                self._answered.add(number)
            elif suffix == "json" and number not in self.all:
                try:
                    if request := records.read(f"{self.folder}/{name}", Request):
                        self.all[number] = request
                except records.Damaged as error:
                    self.damaged.add(error.path)
        return len(self.all) + len(self.damaged) > count

    @property
    def unanswered(self) -> list[int]:
        return sorted(self.all.keys() - self._answered)

    def send(self, request: Request) -> int:
        """Store a request, and return its number. If another sender took one, use the next."""
        records.make_folder(self.folder)
        self.refresh()
        number = max(self.all, default=0) + 1
        while not records.write(f"{self.folder}/{number}.json", request, replace=False):
            number += 1
        self.all[number] = request
        return number

    def answer(self, number: int, text: str) -> None:
        records.write(f"{self.folder}/{number}.answer.json", Answer(text), sync=False)
        self._answered.add(number)

    def answer_to(self, number: int) -> str | None:
        self.refresh()
        if number not in self._answered:
            return None
        try:
            answer = records.read(f"{self.folder}/{number}.answer.json", Answer)
        except records.Damaged as error:
            return f"Warning: {error}, so the driver's answer is not known."
        return answer.text if answer else None
