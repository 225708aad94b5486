"""Reads an HTCondor event log, which tells a job's state without a word to the scheduler."""

import re
from datetime import datetime

from snaketune.jobs.backend import exited
from snaketune.model.resources import Cause, Status

_EVENT = re.compile(r"(?ms)^(\d{3}) \(\d+\.(\d+)\.\d+\) (\S+)[ T](\d\d:\d\d:\d\d)(.*?)^\.\.\.$")
_HOLD_CAUSES: dict[int, Cause] = {34: "oom", 46: "timeout", 47: "timeout"}


def held(code: int, reason: str) -> Status:
    # Pools that enforce memory by policy hold with a generic code and their own words.
    over = re.search(r"(?i)(exceed|over|more).*memory|memory.*(exceed|limit)", reason)
    cause = _HOLD_CAUSES.get(code) or ("oom" if over else None)
    return Status("held", cause, " ".join(reason.split()))


def read_events(text: str) -> dict[int, Status]:
    """The last known status of each process."""
    statuses: dict[int, Status] = {}
    starts: dict[int, datetime | None] = {}
    for code, number, day, clock, body in _EVENT.findall(text):
        process = int(number)
        detail = (body.split("\n")[1:] or [""])[0].strip()
        if code in ("000", "004", "007", "013", "024"):  # submitted, evicted, released and the like
            statuses[process] = Status("queued")
        elif code == "001":
            statuses[process] = Status("running")
            starts[process] = _moment(day, clock)
        elif code == "005" and (end := re.search(r"\((return value|signal) (\d+)\)", body)):
            start, now = starts.get(process), _moment(day, clock)
            seconds = (now - start).total_seconds() if start and now else None
            sign = -1 if end.group(1) == "signal" else 1
            statuses[process] = exited(sign * int(end.group(2)), seconds)
        elif code == "009":
            statuses[process] = Status("ended", "cancelled", f"removed {detail}".strip())
        elif code == "012":
            hold_code = re.search(r"Code (\d+)", body)
            statuses[process] = held(int(hold_code.group(1)) if hold_code else 0, detail)
    return statuses


def _moment(day: str, clock: str) -> datetime | None:
    try:
        return datetime.fromisoformat(f"{day} {clock}")
    except ValueError:
        return None  # older pools leave out the year
