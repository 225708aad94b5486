"""Last words by which a failed script shows that the fault was not its own."""

import re

from snaketune.model import records
from snaketune.model.ends import Verdict

_LAST_LINES = 12
_SIGNS = {
    records.DISK_FULL: (
        r"No space left on device|Disk quota exceeded|PytorchStreamWriter failed writing"
        r"|inline_container\.cc:\d+\] \. unexpected pos"
    ),
    records.FILE_SYSTEM: r"Stale (NFS )?file handle|Input/output error|transport endpoint shutdown",
    records.NO_PROCESSES: (
        r"fork: .*Resource temporarily unavailable|can't start new thread|pthread_create failed"
    ),
    records.OUT_OF_MEMORY: r"Detected \d+ oom[-_]kill event|srun: error: .*: Out Of Memory",
}
_SAID = {
    records.DISK_FULL: "the disk is full",
    records.FILE_SYSTEM: "the file system failed",
    records.NO_PROCESSES: "it may start no more processes. Raise 'ulimit -u', or lower 'parallel'",
    records.OUT_OF_MEMORY: records.OUT_OF_MEMORY,
}


def diagnose(errors: str) -> Verdict | None:
    """Return what the end of an attempt's stderr, or its flows' reasons, show of the machine."""
    lines = [line for line in errors.splitlines() if line.strip()]
    for line in reversed(lines[-_LAST_LINES:]):
        for cause, sign in _SIGNS.items():
            if re.search(sign, line) and "warn" not in line.lower():
                reason = f"{_SAID[cause]}: {line.strip()[-200:]}"
                is_own_fault = cause == records.OUT_OF_MEMORY
                return Verdict("failed" if is_own_fault else "interrupted", cause, reason)
    return None
