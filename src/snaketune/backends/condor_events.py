"""Reads an HTCondor event log, which tells a job's state without a word to the scheduler."""

import re
from datetime import datetime
from itertools import accumulate

from snaketune.backends.backend import exited
from snaketune.model.resources import Cause, Status

_EVENT = re.compile(r"(?ms)^(\d{3}) \((\d+)\.(\d+)\.\d+\) (\S+)[ T](\d\d:\d\d:\d\d)(.*?)^\.\.\.$")
_HOLD_CAUSES: dict[int, Cause] = {34: "oom", 46: "timeout", 47: "timeout"}
_DISK = 104


def held(code: int, reason: str, subcode: int = 0) -> Status:
    """Code 34 is for any resource, and pools' own policies use a generic code and their words."""
    cause = _HOLD_CAUSES.get(code) or _by_policy(reason)
    if code == 34 and (subcode == _DISK or re.search(r"(?i)\bdisk\b", reason)):
        cause = "failed"
        reason = f"{reason.rstrip('. ')}. Raise 'request_disk' in the profile"
    return Status("held", cause, " ".join(reason.split()))


def removed(reason: str) -> Status:
    by_site = "condor_rm" not in reason and (_by_policy(reason) or "PERIODIC" in reason.upper())
    cause: Cause = (_by_policy(reason) or "site limit") if by_site else "cancelled"
    return Status("ended", cause, " ".join(f"removed {reason}".split()))


def _by_policy(reason: str) -> Cause | None:
    if re.search(r"(?i)(exceed|over|more).*memory|memory.*(exceed|limit|>)", reason):
        return "oom"
    about_time = r"(?i)(wall|run|running)[ _-]?(clock)?[ _-]?time|time limit|EnteredCurrentStatus"
    return "site limit" if re.search(about_time, reason) else None


def first_tasks(text: str) -> dict[int, int]:
    """By cluster. Each further executable in a submit file starts one, with processes from 0."""
    sizes: dict[int, int] = {}
    for cluster, process in re.findall(r"(?m)^000 \((\d+)\.(\d+)\.", text):
        sizes[int(cluster)] = max(sizes.get(int(cluster), 0), int(process) + 1)
    return dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))


def read_events(text: str) -> dict[int, Status]:
    """The last known status of each process."""
    statuses: dict[int, Status] = {}
    starts: dict[int, datetime | None] = {}
    nodes: dict[int, str] = {}
    firsts = first_tasks(text)
    for code, cluster, number, day, clock, body in _EVENT.findall(text):
        process = firsts.get(int(cluster), 0) + int(number)
        detail = (body.split("\n")[1:] or [""])[0].strip()
        if code in ("000", "004", "007", "013", "024"):  # submitted, evicted, released and the like
            statuses[process] = Status("queued")
        elif code == "001":
            statuses[process] = Status("running")
            starts[process] = _moment(day, clock)
        elif code == "005" and (end := re.search(r"\((return value|signal) (\d+)\)", body)):
            start = starts.get(process)
            now = _moment(day, clock)
            seconds = (now - start).total_seconds() if start and now else None
            sign = -1 if end.group(1) == "signal" else 1
            statuses[process] = exited(sign * int(end.group(2)), seconds)
        elif code == "009":
            statuses[process] = removed(detail)
        elif code == "012":
            hold = re.search(r"Code (\d+)(?: Subcode (\d+))?", body)
            codes = [int(part or 0) for part in hold.groups()] if hold else [0, 0]
            statuses[process] = held(codes[0], detail, codes[1])
        if code == "001" and (slot := re.search(r"SlotName: \S*@(\S+)", body)):
            nodes[process] = slot[1]
    statuses.update({n: statuses[n]._replace(node=node) for n, node in nodes.items()})
    return statuses


def _moment(day: str, clock: str) -> datetime | None:
    try:
        return datetime.fromisoformat(f"{day} {clock}")
    except ValueError:
        return None  # older pools leave out the year
