"""What the files say of a driver that runs as a cluster job."""

from typing import NamedTuple

from snaketune.store.tree import Tree


class DriverJobStatus(NamedTuple):
    sentence: str
    """What to tell the user. It is empty if there is nothing to tell."""
    is_active: bool
    """Whether a driver job is running or still to come."""


def driver_job_status(tree: Tree, has_driver: bool) -> DriverJobStatus:
    """Describe the driver job that `snaketune submit` queued, if there is one."""
    files = tree.driver_jobs
    submission = files.submission()
    if not submission:
        return DriverJobStatus("", is_active=False)
    if ending := files.ending(submission.key):
        sentence = f"The driver's job is over: {ending}. 'snaketune logs' has its output."
        return DriverJobStatus("" if has_driver else sentence, is_active=False)

    ids = [job.ids[0] for job in files.jobs(submission.key).values() if job.ids]
    latest = ids[-1] if ids else ""
    backend = submission.resources.backend
    if not has_driver:
        sentence = (
            f"The driver is queued or starting, as {backend} job {latest}. "
            "If that job is gone, run 'snaketune submit' again."
        )
    elif submission.resources.capabilities.has_dependencies and len(ids) > 1:
        sentence = f"It runs as {backend} job {ids[-2]}, and job {latest} waits to take over."
    else:
        sentence = f"It runs as {backend} job {latest}."
    return DriverJobStatus(sentence, is_active=True)
