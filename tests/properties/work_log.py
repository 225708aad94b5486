"""Reads the log that the stages keep outside the project, to tell what ran twice."""

from collections import Counter
from typing import NamedTuple

from properties.sweep import FINAL, STAGES


class Work(NamedTuple):
    """One stage, flow or case. A shared stage has None for the parameters that it does not see."""

    stage: str
    a: int | None
    b: int | None
    seed: int | None
    piece: int | None
    """The number of the flow or the case."""

    @property
    def is_final(self):
        return self.stage in FINAL

    def serves(self, trial):
        pairs = zip((self.a, self.b, self.seed), (trial.a, trial.b, trial.seed), strict=True)
        return all(seen is None or seen == value for seen, value in pairs)

    def is_from(self, stage):
        return STAGES.index(self.stage) >= STAGES.index(stage)


class WorkLog:
    def __init__(self, path):
        self._path = path
        path.touch()
        self.events = []
        self.repeated = []
        """Work that was finished again without the user's asking."""
        self.crashed = set()
        """Work that crashed on purpose, and has not been asked for since."""
        self.twin_seed = -1
        """A seed that the search took up after `confirm`, so that two trials log the same work."""
        self.training_variants = 1
        """How many shared runs, each with other stages before it, may log one seedless training."""
        self.enriching_variants = 1
        """Likewise for a shared `enrich`, which may have `augment` before it or not."""
        self._finished = Counter()
        self._archived = 0
        """How many of the events are of sweeps that were put away for good."""
        self._superseded = set()
        """Work whose latest job began before a force, so that its end does not count."""
        self._outdated = set()
        """Final work whose next end does not count, whether or not it has begun."""

    def read(self):
        lines = self._path.read_text().split("\n")[:-1]
        for line in lines[len(self.events) :]:
            event, stage, *numbers = line.split()
            work = Work(stage, *(None if word == "-" else int(word) for word in numbers))
            self.events.append((event, work))
            if event == "began":
                self._superseded.discard(work)
            elif event == "crashed":
                self.crashed.add(work)
            elif event == "finished" and work in self._outdated:
                self._outdated.remove(work)
            elif event == "finished" and work not in self._superseded:
                if self._finished[work] >= self._runs_of(work) and work.seed != self.twin_seed:
                    self.repeated.append(work)
                self._finished[work] += 1
        return self.events

    def _runs_of(self, work):
        if work.stage == "enrich" and work.b is None:
            return self.enriching_variants
        is_seedless = work.seed is None and work.is_from("train") and not work.is_final
        return self.training_variants if is_seedless else 1

    def ask_again(self, is_asked):
        self.read()
        for work in list(filter(is_asked, self._finished)):
            del self._finished[work]

    def start_anew(self):
        self.ask_again(lambda work: True)
        self._archived = len(self.events)

    def force(self, stage):
        self.ask_again(lambda work: work.is_from(stage))
        self._superseded |= {work for _, work in self.events if work.is_from(stage)}

    def supersede_running(self):
        """The jobs under way are no longer wanted, but may finish before they are cancelled."""
        latest = {work: event for event, work in self.read()}
        self._superseded |= {work for work, event in latest.items() if event != "finished"}

    def outdate_finals(self):
        """Each final run is due again. One that has a job goes on to its end first."""
        self.ask_again(lambda work: work.is_final)
        latest = {work: event for event, work in self.events if work.is_final}
        for work in (work for work, event in latest.items() if event in ("began", "held")):
            left = FINAL[FINAL.index(work.stage) :]
            self._outdated |= {work._replace(stage=stage) for stage in left}

    def allow_for_halts(self, done):
        """A job that is halted as its script exits runs again, unless something was built on it."""
        begun = {work for _, work in self.read()[self._archived :]}

        def is_in_doubt(work):
            later = (other for other in begun if not work.is_from(other.stage))
            return not any(map(work.serves, later if work.is_final else (*done, *later)))

        self.ask_again(is_in_doubt)
