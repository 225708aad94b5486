"""STAGE/CASE/: the folder of one case, which is laid out as a trial's and has records of its own.

A case finds there what the earlier stages left. It gets a copy of each small file, so that it can
write to a log or a config of that name, and a link to each large one.
"""

import os
import shutil
from collections.abc import Collection, Sequence

from snaketune.model.cases import CaseEnd, folder_name
from snaketune.model.ends import End
from snaketune.model.records import JobRecord
from snaketune.model.stage_files import CLEANED, PROGRESS, RESULTS_FILES, flag_of
from snaketune.policy.endings import case_end
from snaketune.store import links, records
from snaketune.store.folder import KEPT, LOGS, TrialFolder
from snaketune.store.seals import is_lock

_MOST_COPIED_BYTES = 100_000


def furnish(
    trial: TrialFolder, stage: str, case: str, paired: Sequence[str], hidden: Collection[str]
) -> None:
    """Give the case's folder whatever it lacks of the trial's files.

    Of the `paired` stages it gets only its own case, and the latest one's files at the top as well.
    """
    target = trial.case(stage, case).path
    records.make_folder(f"{target}/records")
    left_out = {"records", "previous", CLEANED, flag_of(stage), *hidden, *paired}
    left_out.update(f"{stage}.{kind}" for kind in LOGS)
    for earlier in paired:
        records.make_folder(f"{target}/{earlier}")
        _give(trial.case(earlier, case).path, f"{target}/{earlier}/{folder_name(case)}", ())
    sources = [trial.case(earlier, case).path for earlier in paired[:1]]
    for source in (*sources, trial.path):
        # The paired stage may be a shared one, which was shown only some of the parameters.
        skipped = left_out if source == trial.path else {*left_out, *KEPT}
        names = [name for name in records.listing(source) if name not in skipped]
        to_make = links.small_folders(f"{source}/{name}" for name in names)
        for name in names:
            _give(f"{source}/{name}", f"{target}/{name}", to_make)


def _give(source: str, target: str, to_make: Collection[str]) -> None:
    """Put `source` at `target`, unless something is there. A folder in `to_make` is made anew."""
    is_taken = os.path.islink(target) or os.path.isfile(target)
    if source in to_make and not is_taken:
        records.make_folder(target)
        for name in records.listing(source):
            _give(f"{source}/{name}", f"{target}/{name}", to_make)
    elif os.path.lexists(target) or _leads_back(source, target):
        return
    elif _is_copied(source):
        # Under another name first, or a kill would leave a part that passes for the whole.
        links.copy_file(source, f"{target}.snaketune-new")
        os.replace(f"{target}.snaketune-new", target)
    else:
        os.symlink(os.path.relpath(source, os.path.dirname(target)), target)


def _leads_back(source: str, target: str) -> bool:
    """Return whether `source` links to `target`, as it may after two stages have been swapped."""
    return not os.path.exists(source) and os.path.realpath(source) == os.path.realpath(target)


def _is_copied(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    if is_lock(path) or os.path.basename(path).lower() in (*RESULTS_FILES, PROGRESS):
        return True  # the case writes to these too
    return not os.path.islink(path) and os.path.getsize(path) <= _MOST_COPIED_BYTES


def jobs_in(case: TrialFolder, stage: str) -> list[JobRecord]:
    """Return the case's jobs, the earliest first."""
    jobs = (case.attempt(stage, number).job_if_whole() for number in attempts_in(case, stage))
    return list(filter(None, jobs))


def attempts_in(case: TrialFolder, stage: str) -> list[int]:
    names = (name for name in records.listing(case.records) if name.endswith(".job.json"))
    parts = (name.split(".") for name in names)
    return sorted(int(number) for its_stage, number, *_ in parts if its_stage == stage)


def recorded_end(trial: TrialFolder, stage: str, name: str) -> CaseEnd | None:
    """Return how the case ended, if its own records say that it is done."""
    case = trial.case(stage, name)
    for number in attempts_in(case, stage)[-1:]:
        end = case.attempt(stage, number).read_if_whole("end", End)
        if end and end.outcome == "done":
            return case_end(name, end, end.ran.command)
    return None


def begun_cases(trial: TrialFolder, stage: str) -> list[str]:
    """Return the path, from the trial's folder, of each case that has started."""
    paths = (f"{stage}/{name}" for name in sorted(records.listing(f"{trial.path}/{stage}")))
    return [path for path in paths if records.stat(f"{trial.path}/{path}/records")]


def other_cases(trial: TrialFolder, stage: str, names: Collection[str]) -> list[str]:
    """Return the paths of the cases that have started, and are not among these."""
    listed = {f"{stage}/{folder_name(name)}" for name in names}
    return [path for path in begun_cases(trial, stage) if path not in listed]


def unlink_other_cases(trial: TrialFolder, stage: str, names: Collection[str]) -> None:
    """Take out the cases that are not among these, from a folder that mirrors a shared run."""
    others = other_cases(trial, stage, names)
    if others:
        links.make_own(trial, stage)
    for path in (f"{trial.path}/{other}" for other in others):
        if os.path.islink(path):
            os.unlink(path)
        else:
            shutil.rmtree(path)
