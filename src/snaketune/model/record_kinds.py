"""The kinds of record that each task of an attempt has: records/STAGE.N.KIND-TASK.json."""

from collections.abc import Iterable
from enum import Enum


class TaskRecord(Enum):
    TODO = "todo"
    """The flows of a shard, or what one case runs."""
    START = "start"
    """The runner's lock and heartbeat."""
    FAILED = "failed"
    """The flows that have failed so far, for a race."""
    GUESS = "guess"
    """An end whose cause the scheduler may know better."""
    PAUSE = "pause"
    """How a task that travels stood at its last checkpoint. It never leaves the node's files."""
    PART = "part"
    """The task's end."""

    def of(self, task: int) -> str:
        """Return the kind that names this record of that task."""
        return f"{self.value}-{task}"

    def tasks_in(self, kinds: Iterable[str]) -> set[int]:
        """Return the tasks that have this record, among an attempt's kinds."""
        pairs = (kind.partition("-") for kind in kinds)
        return {int(task) for name, _, task in pairs if name == self.value and task.isdecimal()}
