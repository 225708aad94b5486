"""The records that a sweep stores, as typed values. Field names are the keys of format 1."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from snaketune.model.cases import CasePlan
from snaketune.model.job_parts import Allowance, Folders, Hardware, Neighbours, Outputs, Version
from snaketune.model.resources import Resources
from snaketune.model.travel import Travel
from snaketune.model.written import Stock
from snaketune.params import Params

_Group = TypeVar("_Group")
FLAT = "flat"
Flat = Annotated[_Group, FLAT]
"""A group of fields. On disk its keys stand beside those of the record that holds it."""

# Causes that code tells apart. The others only group failures for the reader.
ALLOCATION_END = "allocation end"
DAMAGED = "damaged record"
DISK_FULL = "disk full"
GATE = "gate"
KILLED = "killed"
LOST = "lost"
FILE_SYSTEM = "file system"
NO_PROCESSES = "process limit"
SET_ASIDE = "set aside"
SILENCE = "silence"
SITE_LIMIT = "site limit"
NOT_STARTED = "not started"
OUT_OF_MEMORY = "out of memory"
REJECTED = "rejected"
REPEAT_STOPPED = "repeat stopped"
STOPPED = "stopped"
SUPERSEDED = "superseded"
SHARED_RESULTS = "shared results"
TIMEOUT = "timeout"
UNRECORDED = "unrecorded"

EXIT_UNRECORDED = 74
"""The exit code of a runner that could not write its record."""


class Draw(NamedTuple):
    """A trial's number and parameters. A shared run has one too: see `SharedRun`."""

    number: int
    hash: str
    params: Params
    origin: str
    """What chose the parameters, such as a sampler's name, "repeat" or "import"."""


class Values(NamedTuple):
    metrics: Mapping[str, Any] = {}
    """What JSON can hold."""
    unusable: Mapping[str, str] = {}
    """What each other key was."""


class FlowCounts(NamedTuple):
    total: int
    succeeded: int = 0
    failed: Mapping[str, str] = {}
    """The reason, by the flow's name."""
    tolerated: int = 0
    form: str = ""
    """`native` is a submit file that HTCondor itself runs."""
    submit_file: str | None = None
    takes_output: bool = False
    packed: str | None = None
    """The file with a flow on each line."""


class Todo(NamedTuple):
    flows: Mapping[str, str]
    """One shard's flows by name. Those of a submit file come with their scripts."""
    lines: Mapping[str, Any] = {}
    """Which lines of a packed file are this shard's."""


class Claim(NamedTuple):
    """Whose record counts the time of a shared stage's attempt."""

    number: int
    attempt: int


class Wait(NamedTuple):
    """Why an attempt's job has not started yet."""

    reason: str


class SavedConfig(NamedTuple):
    config: dict[str, Any]
    commands: Mapping[str, str] = {}
    """By stage, the digest of the command for those ends that have none."""
    finished_before: Mapping[str, Sequence[int]] = {}
    """By stage, the trials that had finished when it was added to the end of the config."""
    files: Sequence[str] = ()
    """The config files, from the tune folder."""
    file_digest: str = ""
    """A digest of what they held, before any override."""


class Redo(NamedTuple):
    """Stages that are to be run again. It stands until each has a record of that."""

    trials: Mapping[str, tuple[str, int, bool]]
    """By a trial's number: the stage, the number its record is to have, and if it was forced."""


class Notices(NamedTuple):
    """What the last driver has to tell `status`."""

    set_aside: Mapping[str, str] = {}
    """The reason, by node or GPU."""


class Owner(NamedTuple):
    tune_dir: str
    """The tune folder of the sweep whose results these are, relative to the results' folder."""


class Handover(NamedTuple):
    """What a driver leaves for the jobs that Snakemake starts."""

    config: dict[str, Any]
    cpus: Mapping[str, int]
    tree: str = ""
    workdir: str = ""
    environments: Mapping[str, Any] = {}
    inputs: Mapping[str, Mapping[str, str]] = {}
    code: str = ""


class StopRequest(NamedTuple):
    key: str
    """The `Holder.key` of the driver that is to stop."""
    keep_jobs: bool = False


class Request(NamedTuple):
    """A command to whoever drives the sweep, now or later. The driver itself sends `undo`."""

    kind: Literal["kill", "retry", "pause", "unpause", "add", "set", "undo"]
    trials: Sequence[int] = ()
    values: Mapping[str, Any] = {}
    bases: Mapping[str, Sequence[Any]] = {}
    """For `set`: what the config's own value was, as last run and in its file."""
    request: int = 0
    """For `undo`: the `add`, or the `set` of which `values` names the keys."""
    only: Sequence[Mapping[str, Any]] = ()
    """In a study, it is for the searches that have all the values of one of these. Else for all."""


class Answer(NamedTuple):
    text: str


class Submission(NamedTuple):
    """A driver that runs as a chain of cluster jobs."""

    key: str
    arguments: Sequence[str]
    """For Snakemake."""
    cwd: str
    resources: Resources
    name: str = ""
    folder: str = ""
    """The folder of this record, by the absolute path that the jobs know."""
    notify: str = ""
    """The config's `notify` command, for trouble that leaves no driver to tell of it."""
    stages: Sequence[Resources] = ()
    """What the stages ask of the same queue."""


class DriverJob(NamedTuple):
    """One link of that chain."""

    token: str
    ids: Sequence[str] = ()
    starts: int = 0
    """How often a job has started since one last ran for long, or handed over."""
    has_started: bool = False


class ChainEnd(NamedTuple):
    reason: str


class Holder(NamedTuple):
    """Who has a lock. A runner's is also the record of its start."""

    host: str
    pid: int
    since: str
    started: float
    key: str = ""
    folder: int | None = None
    """The inode of the lock's folder, which differs in a copy, and on some file systems by host."""
    spent: float = 0
    """How long the attempt ran before it was requeued."""
    ran: float | None = None
    """How long it has held the lock, by its own clock. Written once a minute."""
    node: str = ""
    """What the scheduler calls the host."""
    brief: bool = False
    """It is a command and no driver, so it is worth waiting for."""
    namespace: int | None = None
    """The PID namespace in which `pid` counts."""
    path: str = ""
    """The lock's folder, where the original of a copy can be found."""
    has_left: bool = False
    """It has finished, so other hosts need not wait for its heartbeat to lapse."""
    seen: float = 0
    """Its last heartbeat: the file's time, and not stored."""

    @property
    def seconds(self) -> float:
        between = max(self.seen - self.started, 0)  # by two clocks
        agrees = self.ran is None or self.ran <= between <= self.ran + 60
        return (between if agrees else self.ran or 0) + self.spent


class JobRecord(NamedTuple):
    """All that a runner needs, and all that a new driver needs to adopt its job."""

    stage: str
    attempt: int
    upstream: Mapping[str, int]
    """The attempt of each earlier stage that this one builds on."""
    name: str
    token: str
    place: str
    """A digest of the real path of the trial's folder, which differs in a copy."""
    submitted: float
    resources: Resources
    script: str
    cwd: str
    """Where the command runs, relative to the trial's folder."""
    file_timeout: float
    ids: Sequence[str] | None = None
    tasks: int = 1
    flows: FlowCounts | None = None
    cases: CasePlan | None = None
    bell: str | None = None
    """The folder, from the trial's, where the runner leaves word that it has ended."""
    must_run_alone: bool = False
    """It may read its numbers from a file that any other trial would write too."""
    stock: Stock | None = None
    """What the folder held before the command started.

    None if 0.2.0 or an earlier release opened this attempt, or one that it goes on from.
    """
    travel: Travel | None = None
    """What it takes along, if its node cannot see this folder."""
    allowance: Flat[Allowance] = Allowance()
    hardware: Flat[Hardware] = Hardware()
    outputs: Flat[Outputs] = Outputs()
    folders: Flat[Folders] = Folders()
    version: Flat[Version] = Version()
    neighbours: Flat[Neighbours] = Neighbours()

    @property
    def is_native(self) -> bool:
        return self.flows is not None and self.flows.form == "native"

    @property
    def sees_records(self) -> bool:
        """Whether a runner of its own reads these records, and so obeys a halt."""
        return not self.is_native and not self.travel
