"""How a task or an attempt ended, or is asked to. Field names are the keys of format 1."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from snaketune.model.cases import CaseEnd
from snaketune.model.records import Flat, FlowCounts, Values
from snaketune.model.usage import Usage
from snaketune.model.written import Wrote

Ending = Literal["done", "failed", "pruned", "interrupted", "continued", "retry", "redo"]
"""The last two have no job behind them: they open a stage again."""


class Verdict(NamedTuple):
    """An outcome and its grounds: a request to halt, or the answer of a gate or a diagnosis."""

    outcome: Ending
    cause: str = ""
    """One of a few fixed phrases, for grouping."""
    reason: str = ""
    margin: float | None = None
    """By how much the trial lost its race: the mean for a flow, in the units of the race's key."""


class Times(NamedTuple):
    """When it ran, and for how long. Only a whole attempt has the last three."""

    started: float | None = None
    ended: float = 0
    seconds: float = 0
    submitted: float | None = None
    """None if it had no job."""
    cpu_seconds: float = 0
    gpu_seconds: float = 0


class Where(NamedTuple):
    """Where it ran. Only a whole attempt has the last four, which say what each task asked for."""

    host: str = ""
    node: str = ""
    """What the scheduler calls that host."""
    gpus: Sequence[str] = ()
    """The GPUs that were leased for it, each as HOST:UUID."""
    backend: str = ""
    mem: int | None = None
    cpus: int | None = None
    gpu_count: float | None = None


class Measured(NamedTuple):
    """What was read from the files that it left."""

    metrics: Mapping[str, Any] | None = None
    unusable: Mapping[str, str] = {}
    progress: Values | None = None
    """The last values of its learning curve."""
    inputs: int | None = None
    """How many flows it left for the next stage."""
    flows: FlowCounts | None = None
    """How the flows of a whole fan-out went."""
    cases: Sequence[CaseEnd] = ()
    """The stage's cases that have run to their end, in this attempt or in earlier ones."""
    caveat: str = ""
    """Why the metrics may not be the ones that the user means."""


class Ran(NamedTuple):
    """What an attempt ran, as its job record says."""

    command: str = ""
    code: str = ""
    used: Mapping[str, str] = {}
    """The job record's `inputs`."""


class StandsFor(NamedTuple):
    """The shared run behind an end, in the records of those who use that run."""

    shared: str = ""
    """The run's key. Only the first to use a run has `submitted`, and so counts its time."""
    source: str = ""
    """Which of the run's attempts this stands for, or asks to have retried or redone."""


class TaskEnd(NamedTuple):
    """How one task ended. `TaskEnd(*verdict)` is one of which nothing else is known."""

    outcome: Ending
    cause: str = ""
    reason: str = ""
    margin: float | None = None
    times: Flat[Times] = Times()
    where: Flat[Where] = Where()
    measured: Flat[Measured] = Measured()
    unsure: bool = False
    """The scheduler may know better why the job ended."""
    blamed: bool = False
    """The shard timed out, and has failed the flow that it was in."""
    succeeded: int | None = None
    failed_flows: Mapping[str, str] = {}
    usage: Flat[Usage] = Usage()

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.outcome, self.cause, self.reason, self.margin)

    def judged(self, verdict: Verdict) -> "TaskEnd":
        """Return this end with another verdict, and all else as it is."""
        return self._replace(**verdict._asdict())

    def measuring(self, **values: Any) -> "TaskEnd":
        """Return this end with these fields of `measured` set."""
        return self._replace(measured=self.measured._replace(**values))


class End(NamedTuple):
    """How an attempt ended. `End(*verdict)` is one of which nothing else is known."""

    outcome: Ending
    cause: str = ""
    reason: str = ""
    margin: float | None = None
    attempt: int = 0
    upstream: Mapping[str, int] | None = None
    """The attempt of each earlier stage that this one built on."""
    retry: bool = False
    """It failed, and the stage had a retry left."""
    times: Flat[Times] = Times()
    where: Flat[Where] = Where()
    measured: Flat[Measured] = Measured()
    ran: Flat[Ran] = Ran()
    stands_for: Flat[StandsFor] = StandsFor()
    wrote: Wrote | None = None
    """What it did to the folder. None if its job record has no `stock` to compare with."""
    usage: Flat[Usage] = Usage()
    had_job: bool = False
    """An import wrote it for a stage that it, or an earlier import, found begun and unfinished."""
    was_own: bool = False
    """An import wrote it for a stage that the trial had run itself, and not in a shared run."""

    @property
    def is_own(self) -> bool:
        """Whether it is the end of a job in the trial's own folder, before an import or since."""
        return self.was_own or bool(self.times.submitted and not self.stands_for.shared)

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.outcome, self.cause, self.reason, self.margin)
