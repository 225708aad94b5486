"""Says what to do about the failures that only a job which travels can have."""

import os
import re
from collections.abc import Iterator, Sequence

from snaketune.model.ends import TaskEnd, Where
from snaketune.model.records import DISK_FULL, FILE_SYSTEM, NOT_STARTED, REJECTED, JobRecord
from snaketune.model.resources import Status
from snaketune.model.travel import EXIT_NO_PYTHON, EXIT_NO_SPACE, ROOT_MARK
from snaketune.store.folder import AttemptFiles, end_of_log
from snaketune.store.starts import starts_of
from snaketune.transfer.code import all_entries, is_sent, place_on_the_node
from snaketune.transfer.runner_zip import OLDEST_PYTHON

_LINES_SEARCHED = 3
_MISSING = re.compile(
    r"(?i)no such file|not found|does not exist|doesn't exist|can(no|')t (open|find)"
)
_LIBRARY = re.compile(r"Run: pip install (\w+)")
_DENIED = re.compile(r"(?i)permission denied|read-only file system")
# The words of HTCondor's holds. Its shadow runs on the access point, and its starter on the node.
_TOO_MUCH = re.compile(r"(?i)max total \w+ bytes exceeded|max_?transfer_?(in|out)put_?mb")
_NOT_BROUGHT = re.compile(r"(?i)transfer input|shadow at \S+ failed to send")
_NOT_BROUGHT_BACK = re.compile(r"(?i)transfer output|starter at \S+ failed to send")
_QUOTED = re.compile(r"""'([^']+)'|"([^"]+)"|‘([^’]+)’""")  # noqa: RUF001  (as coreutils quotes)
_NODE_ROOT = re.compile(rf"^(/\S*?/[0-9a-f]{{12}}\.root|{ROOT_MARK})(?=/)")


def end_by_status(status: Status) -> TaskEnd | None:
    """Return the end of a task that has sent nothing back, if the cause is one of transfer."""
    words = status.reason.rstrip(". ")
    node = status.node or "its node"
    if status.exit_code == EXIT_NO_PYTHON:
        version = ".".join(map(str, OLDEST_PYTHON))
        fix = "Give the stage a 'container' that has it, or ask for such nodes in 'requirements'"
        verdict = NOT_STARTED, f"it needs python3, {version} or newer, and {node} has none. {fix}"
    elif status.exit_code == EXIT_NO_SPACE or (
        status.state == "held" and re.search(r"(?i)input.*no space left", words)
    ):
        fix = "Raise 'request_disk' in the profile, to thrice what the job takes along and writes"
        verdict = DISK_FULL, f"the scratch disk of {node} is full. {fix}"
    elif status.state == "held" and _TOO_MUCH.search(words):
        fix = "Have the stage take along and leave fewer bytes, or ask the pool for a higher limit"
        verdict = REJECTED, f"its files are more than the pool will move: {words}. {fix}"
    elif status.state == "held" and _NOT_BROUGHT.search(words):
        fix = "Check each URL in the stage's 'input' and its 'container'"
        verdict = NOT_STARTED, f"HTCondor could not bring its files to the node: {words}. {fix}"
    elif status.state == "held" and _NOT_BROUGHT_BACK.search(words):
        fix = "Check your quota on the access point, and the pool's limit on a job's output"
        verdict = FILE_SYSTEM, f"HTCondor could not bring its files back: {words}. {fix}"
    else:
        return None
    return TaskEnd("interrupted", *verdict, where=Where(node=status.node))


def explained(end: TaskEnd, files: AttemptFiles, job: JobRecord, task: int) -> TaskEnd:
    """Return the end, as no fault of the trial's if it failed for a file that stayed behind."""
    if library := end.cause == "bad results" and _LIBRARY.search(end.reason):
        problem = f"the Python that starts its job lacks {library[1]}, and so cannot read 'results'"
        reason = f"{problem}. Give the stage a 'container' that has it"
        return end._replace(outcome="interrupted", cause=REJECTED, reason=reason)
    if end.cause != "exit code" and not end.failed_flows:
        return end
    errors = _own_errors(files, job, task).strip().splitlines()
    lines = [*errors[-_LINES_SEARCHED:], *end.failed_flows.values()][:100]
    for line in lines:
        is_denied = bool(_DENIED.search(line))
        for path in _paths_in(line) if is_denied or _MISSING.search(line) else ():
            if why := _why_missing(path, files, job, end, is_denied):
                reason = f"{why}. It said: {line.replace(ROOT_MARK, '').strip()[:300]}"
                return end._replace(
                    outcome="interrupted", cause=REJECTED, reason=reason, failed_flows={}
                )
    failed = {name: why.replace(ROOT_MARK, "") for name, why in end.failed_flows.items()}
    return end._replace(failed_flows=failed)


def _own_errors(files: AttemptFiles, job: JobRecord, task: int) -> str:
    """Return the end of the task's stderr, without what an earlier attempt or start wrote."""
    log = files.output_logs(job, task)[1]
    start = starts_of(files.folder, [job])[-1]
    return end_of_log(log, start.size_before(os.path.relpath(log, files.folder.path)))


def _paths_in(line: str) -> Iterator[str]:
    """Yield what may be a path: what stands in quotes, between colons, or between spaces."""
    yield from filter(None, (text for match in _QUOTED.findall(line) for text in match))
    yield from line.split(": ")[1:]
    yield from (word.rstrip(":.,") for word in line.split()[1:] if "/" in word)


def _why_missing(
    path: str, files: AttemptFiles, job: JobRecord, end: TaskEnd, is_denied: bool
) -> str | None:
    """Return why the node lacks this path although the driver has it, with the fix."""
    assert job.travel
    code = job.travel.code
    trial = files.folder.real_path
    plain = _NODE_ROOT.sub("", path)
    if plain == path and os.path.isabs(path):
        roots = (code.project, os.path.realpath(code.project), *code.outputs, trial)
        if not any(f"{path}/".startswith(f"{root}/") for root in roots):
            return _why_input_moved(path, code.inputs)
        fix = "Write a path from the project's folder, or use $SNAKETUNE_PROJECT or $TRIAL_DIR"
        return f"its script names {path}, which with 'transfer' is not on its node. {fix}"

    here = os.path.normpath(os.path.join(trial, job.cwd, plain))
    if here.startswith(f"{trial}/"):
        if _is_of_an_earlier_start(path, job, end) and os.path.exists(here):
            fix = "Have the script that stores it write a path from $TRIAL_DIR"
            return f"it was given {path}, a path on the node of an earlier job. {fix}"
        return None if is_denied else _why_missing_from_the_trial(here, trial, job)
    if is_denied:  # so it is there, as a shared run's files are
        return None
    name = os.path.relpath(here, code.workdir)
    if name != "." and os.path.exists(f"{code.project}/{name}") and not is_sent(code, name):
        return f"{name} was not sent to its node. Add it to the stage's 'input'"
    return None


def _is_of_an_earlier_start(path: str, job: JobRecord, end: TaskEnd) -> bool:
    """Return whether the path is in the scratch folder of another job, or of an evicted start."""
    root = _NODE_ROOT.match(path)
    if not root or root[0] == ROOT_MARK:
        return False
    # The node has taken its own folder out of the end's reasons.
    reasons = [end.reason, *end.failed_flows.values()]
    return job.token not in path or any(root[0] in reason for reason in reasons)


def _why_missing_from_the_trial(path: str, trial: str, job: JobRecord) -> str | None:
    """Return why the node lacks a file that is in the trial's folder here."""
    assert job.travel
    code = job.travel.code
    if job.flows and job.flows.packed and path == os.path.normpath(f"{trial}/{job.flows.packed}"):
        fix = "Have the stage before put what all flows read in another file"
        return f"with 'transfer', a shard gets only its own lines of {job.flows.packed}. {fix}"
    target = os.path.realpath(path)
    is_the_sweeps = any(target.startswith(f"{root}/") for root in (trial, *code.outputs))
    if is_the_sweeps or not os.path.exists(target):
        return None
    if place_on_the_node(code, all_entries(code), target):
        return None
    problem = f"{os.path.relpath(path, trial)} leads to {target}, which was not sent to its node"
    return f"{problem}. Add it to the stage's 'input'"


def _why_input_moved(path: str, inputs: Sequence[str]) -> str | None:
    for given in filter(os.path.isabs, inputs):
        if f"{path}/".startswith(f"{given.rstrip('/')}/"):
            name = os.path.basename(given.rstrip("/"))
            return f"with 'transfer', its input {given} arrives as {name}. Use that name"
    return None
