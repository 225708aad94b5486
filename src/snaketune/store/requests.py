"""tune/requests/: a numbered file for each command, and beside it the driver's answer."""

from snaketune.model.records import Answer, Request
from snaketune.store import records


class Requests:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.all: dict[int, Request] = {}
        self._answered: set[int] = set()

    def refresh(self) -> bool:
        """Whether there is a new one."""
        count = len(self.all)
        for number, _, rest in (name.partition(".") for name in records.listing(self.folder)):
            if number.isdigit() and rest == "answer.json":
                self._answered.add(int(number))
            elif number.isdigit() and rest == "json" and int(number) not in self.all:
                if request := records.read_if_whole(f"{self.folder}/{number}.json", Request):
                    self.all[int(number)] = request
        return len(self.all) > count

    @property
    def unanswered(self) -> list[int]:
        return sorted(self.all.keys() - self._answered)

    def send(self, request: Request) -> int:
        """Of two senders who pick one number, the second takes the next."""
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
        path = f"{self.folder}/{number}.answer.json"
        answer = records.read_if_whole(path, Answer) if number in self._answered else None
        return answer.text if answer else None
