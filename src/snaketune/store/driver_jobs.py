"""tune/submitted/: the chain of jobs that `snaketune submit` began, and the driver's output."""

from snaketune.model.records import ChainEnd, DriverJob, Submission
from snaketune.store import records


class DriverJobs:
    def __init__(self, tree: str) -> None:
        self.folder = f"{tree}/submitted"
        self.log = f"{self.folder}/driver.log"

    def submission(self) -> Submission | None:
        return records.read_if_whole(f"{self.folder}/submission.json", Submission)

    def begin(self, submission: Submission) -> None:
        records.make_folder(self.folder)
        for name in records.listing(self.folder):
            if name != "driver.log":
                records.remove(f"{self.folder}/{name}")
        records.write(f"{self.folder}/submission.json", submission)

    def jobs(self, key: str) -> dict[int, DriverJob]:
        """By their places in the chain."""
        parts = (name.split(".") for name in records.listing(self.folder))
        places = sorted(int(p[1]) for p in parts if len(p) == 3 and p[0] == key and p[1].isdigit())
        found = {n: records.read_if_whole(self._path(key, n), DriverJob) for n in places}
        return {place: job for place, job in found.items() if job}

    def write(self, key: str, place: int, job: DriverJob) -> None:
        records.write(self._path(key, place), job)

    def end(self, key: str, reason: str) -> None:
        records.write(self._path(key, "end"), ChainEnd(reason), replace=False)

    def ending(self, key: str) -> str | None:
        records.listing(self.folder)
        end = records.read_if_whole(self._path(key, "end"), ChainEnd)
        return end.reason if end else None

    def _path(self, key: str, name: int | str) -> str:
        return f"{self.folder}/{key}.{name}.json"
